package relayspec

import "time"

// Where a relay serves HTTP.
const (
	// Port is the default port.
	Port = 8080
	// StatusPath serves Status as JSON.
	StatusPath = "/status"
	// LivePath answers 200 while the process runs.
	LivePath = "/healthz"
	// ReadyPath answers 200 once the config is read, whatever the state of the
	// database and the broker: a relay takes no traffic, and says what is wrong
	// at StatusPath.
	ReadyPath = "/readyz"
	// MetricsPath serves Prometheus metrics.
	MetricsPath = "/metrics"
)

// Role is what one replica is doing.
type Role string

// The roles.
const (
	// RoleStarting has not yet got as far as the lease. Problem may say why.
	RoleStarting Role = "Starting"
	// RoleActive holds the lease.
	RoleActive Role = "Active"
	// RoleStandby waits for the lease.
	RoleStandby Role = "Standby"
	// RoleSuspended sends nothing, as its config asks.
	RoleSuspended Role = "Suspended"
	// RoleConflicted reads nothing, because another owner claims the table.
	RoleConflicted Role = "Conflicted"
)

// Status is what one replica reports. It holds no credential, key or payload.
type Status struct {
	Version int    `json:"version"`
	Owner   string `json:"owner"`
	Role    Role   `json:"role"`
	// Epoch is that of the lease, while active. Of two replicas that say
	// Active, the one with the higher epoch is.
	Epoch int64 `json:"epoch,omitempty"`
	// Table is the schema-qualified table, once found.
	Table string `json:"table,omitempty"`
	// RoutesRevision is the Routes.Revision in force.
	RoutesRevision string `json:"routesRevision,omitempty"`
	// Problem is what keeps rows from flowing now.
	Problem *Problem `json:"problem,omitempty"`
	// ClaimedBy is the other owner, when Conflicted.
	ClaimedBy string `json:"claimedBy,omitempty"`
	// Topics are the first 64 topics or routing keys that this process has had confirmed, sorted.
	Topics []string `json:"topics,omitempty"`
	// Task is the progress of Config.Task, from an active or suspended replica.
	Task *TaskStatus `json:"task,omitempty"`
	// Facts come from an active or suspended replica, every few seconds.
	Facts *Facts `json:"facts,omitempty"`
}

// Problem is a fault with its remedy. The relay keeps trying, and recovers by
// itself once the fault is mended.
type Problem struct {
	// Reason is one of the Reason constants, fit for a condition.
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Remedy is a sentence, often with the SQL to run.
	Remedy string `json:"remedy,omitempty"`
}

func (p *Problem) Error() string {
	if p.Remedy == "" {
		return p.Message
	}
	return p.Message + ". " + p.Remedy
}

// The reasons of a Problem.
const (
	ReasonInvalidConfig       = "InvalidConfig"
	ReasonInvalidSecret       = "InvalidSecret"
	ReasonDatabaseUnreachable = "DatabaseUnreachable"
	ReasonDatabaseAuthFailed  = "DatabaseAuthFailed"
	ReasonDatabaseReadOnly    = "DatabaseReadOnly"
	ReasonDatabaseError       = "DatabaseError"
	ReasonPermissionDenied    = "PermissionDenied"
	ReasonTableMissing        = "TableMissing"
	ReasonTableMismatch       = "TableMismatch"
	ReasonTableUnsafe         = "TableUnsafe"
	ReasonNewerFormat         = "NewerFormat"
	ReasonConflicted          = "Conflicted"
	ReasonBrokerUnavailable   = "BrokerUnavailable"
	ReasonBrokerRefused       = "BrokerRefused"
	ReasonParkedTableFull     = "ParkedTableFull"
	// The reasons of WAL mode. With ReasonSlotGap, rows may have been missed.
	ReasonWALUnavailable      = "WALUnavailable"
	ReasonSlotUnusable        = "SlotUnusable"
	ReasonSlotInUse           = "SlotInUse"
	ReasonSlotGap             = "SlotGap"
	ReasonPublicationUnusable = "PublicationUnusable"
)

// Facts is one reading of the database.
type Facts struct {
	ObservedAt time.Time `json:"observedAt"`
	Backlog    Backlog   `json:"backlog"`
	Parked     Parked    `json:"parked"`
	Database   Database  `json:"database"`
	// Slot is set in WAL mode.
	Slot *Slot `json:"slot,omitempty"`
}

// Backlog describes the rows that wait to be sent, parked ones aside.
type Backlog struct {
	Rows int64 `json:"rows"`
	// Estimated says that Rows was not counted exactly.
	Estimated bool `json:"estimated,omitempty"`
	// OldestAgeSeconds is the age of the first waiting row.
	OldestAgeSeconds float64 `json:"oldestAgeSeconds"`
}

// Parked describes the parked table.
type Parked struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
	// Groups has the ten largest groups, causes before ParkQueued.
	Groups []ParkedGroup `json:"groups,omitempty"`
}

// ParkedGroup is the parked rows of one topic and reason.
type ParkedGroup struct {
	Reason ParkReason `json:"reason"`
	Topic  string     `json:"topic"`
	Rows   int64      `json:"rows"`
	// Detail explains one of the rows.
	Detail string    `json:"detail"`
	Since  time.Time `json:"since"`
}

// ParkReason is why a row is parked.
type ParkReason string

// The reasons for parking.
const (
	// ParkInvalid is a row that is too large or cannot be made a message.
	ParkInvalid ParkReason = "Invalid"
	// ParkNoRoute is a row with no topic or binding to take it.
	ParkNoRoute ParkReason = "NoRoute"
	// ParkNotAllowed is a row outside Config.Destinations.
	ParkNotAllowed ParkReason = "NotAllowed"
	// ParkRouteHeld is a row on a route in Routes.Held.
	ParkRouteHeld ParkReason = "RouteHeld"
	// ParkRefused is a row for a destination that the broker refuses while it answers.
	ParkRefused ParkReason = "Refused"
	// ParkQueued is a row behind a parked one of its key and topic.
	ParkQueued ParkReason = "Queued"
)

// Database is what the server promises for a committed row.
type Database struct {
	// Version is server_version_num.
	Version int `json:"version"`
	// Fsync is the server's setting. Without it a crash can lose any commit.
	Fsync bool `json:"fsync"`
	// SynchronousCommit is the setting that the relay's own session starts with.
	SynchronousCommit string `json:"synchronousCommit"`
	// SynchronousReplication says that a commit waits for a standby.
	SynchronousReplication bool `json:"synchronousReplication"`
	// Standbys counts the replication connections that are not logical. With
	// one and no SynchronousReplication, a failover can lose committed rows.
	Standbys int `json:"standbys"`
	// VacuumBlocker is set while something keeps vacuum from settled rows.
	VacuumBlocker *VacuumBlocker `json:"vacuumBlocker,omitempty"`
}

// VacuumBlocker is the holder of the oldest snapshot.
type VacuumBlocker struct {
	// Holder names it, such as `backend 412 (user report, application psql)`.
	Holder string `json:"holder"`
	// AgeSeconds is how long it is known to have held on.
	AgeSeconds float64 `json:"ageSeconds"`
	Remedy     string  `json:"remedy"`
}

// Slot is the state of a replication slot.
type Slot struct {
	Name   string `json:"name"`
	Active bool   `json:"active"`
	// WALStatus is reserved, extended, unreserved or lost, and empty while
	// there is no such slot.
	WALStatus string `json:"walStatus"`
	// Failover says that standbys may keep a copy of the slot.
	Failover bool `json:"failover"`
	// RetainedBytes is the WAL that the slot keeps on disk.
	RetainedBytes int64 `json:"retainedBytes"`
	// LagBytes is the WAL past the confirmed position.
	LagBytes int64 `json:"lagBytes"`
	// SafeBytes is how much more WAL may be written before the slot is lost.
	// It is nil when max_slot_wal_keep_size sets no limit.
	SafeBytes *int64 `json:"safeBytes,omitempty"`
	// WaitsForStandbys says that synchronized_standby_slots is set, so that no
	// row is sent which a failover could erase.
	WaitsForStandbys bool `json:"waitsForStandbys"`
	// Gap says why rows may have been missed. The relay sends nothing until a
	// person has chosen how to go on.
	Gap string `json:"gap,omitempty"`
	// Dropped says that WAL.Retire is set and that the slot is gone.
	Dropped bool `json:"dropped,omitempty"`
	// DropCommand is the SQL that drops the slot, and with it any unsent rows.
	DropCommand string `json:"dropCommand"`
}
