package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// Reasons of the Publish hop, beside those that a relay reports.
const (
	ReasonRelayConfirms           = "RelayConfirms"
	ReasonNoRelay                 = "NoRelay"
	ReasonPodCrashing             = "PodCrashing"
	ReasonRowsParked              = "RowsParked"
	ReasonDatabaseNotDurable      = "DatabaseNotDurable"
	ReasonAsynchronousReplication = "AsynchronousReplication"
	ReasonVacuumBlocked           = "VacuumBlocked"
	ReasonSlotNotFailoverSafe     = "SlotNotFailoverSafe"
	ReasonSlotNearLimit           = "SlotNearLimit"
	ReasonSlotUnbounded           = "SlotUnbounded"
)

// maxFactsAge is far above a relay's own interval, to leave room for two nodes' clocks.
const maxFactsAge = 2 * time.Minute

// auditRelay judges the hop from the table to the broker by what a pod reports. The first finding
// is the summary when nothing is wrong.
func auditRelay(resource *v1alpha1.OutboxRelay, seen *relayspec.Status, now time.Time) []Finding {
	var findings []Finding
	if seen.Problem != nil {
		findings = append(findings, problemFinding(seen.Problem))
	}
	facts := seen.Facts
	if facts == nil || now.Sub(facts.ObservedAt) > maxFactsAge {
		return append(findings, publishFinding(Unknown, ReasonNotRead, "the database has not been read", ""))
	}
	waitsFor := "acks from all in-sync replicas"
	if resource.Spec.RabbitMQ != nil {
		waitsFor = "confirms and returns"
	}
	findings = append(findings, publishFinding(Verified, ReasonRelayConfirms, "waits for "+waitsFor+"; "+replication(facts.Database), ""))
	if seen.Role == relayspec.RoleSuspended {
		findings = append(findings, publishFinding(AtRisk, v1alpha1.ReasonSuspended, "suspended, so rows wait in the database", "set suspend to false to send them"))
	}
	return slices.Concat(findings, databaseFindings(facts.Database), slotFindings(facts.Slot, facts.Database), parkedFindings(facts.Parked))
}

func publishFinding(state v1alpha1.State, reason, summary, remedy string) Finding {
	return Finding{Hop: Publish, State: state, Reason: reason, Summary: summary, Remedy: strings.TrimSuffix(remedy, ".")}
}

func problemFinding(p *relayspec.Problem) Finding {
	state := Unknown
	switch p.Reason {
	case relayspec.ReasonBrokerUnavailable, relayspec.ReasonBrokerRefused, relayspec.ReasonParkedTableFull:
		state = AtRisk // the rows are safe in the database
	case relayspec.ReasonTableUnsafe, relayspec.ReasonSlotGap, relayspec.ReasonPublicationUnusable:
		state = Broken
	}
	return publishFinding(state, p.Reason, p.Message, p.Remedy)
}

func replication(db relayspec.Database) string {
	if db.SynchronousReplication {
		return "commits reach a standby"
	}
	return "commits are on one server"
}

func databaseFindings(db relayspec.Database) []Finding {
	var findings []Finding
	if !db.Fsync {
		findings = append(findings, publishFinding(AtRisk, ReasonDatabaseNotDurable,
			"PostgreSQL runs with fsync off, so a crash can lose committed rows", "set fsync to on"))
	}
	if db.SynchronousCommit == "off" {
		findings = append(findings, publishFinding(AtRisk, ReasonDatabaseNotDurable,
			"synchronous_commit is off, so a crash can lose the last commits", "set synchronous_commit to on"))
	}
	if db.Standbys > 0 && !db.SynchronousReplication {
		findings = append(findings, publishFinding(AtRisk, ReasonAsynchronousReplication,
			"replication is asynchronous, so a failover can lose committed rows", "set synchronous_standby_names, with synchronous_commit on"))
	}
	if blocker := db.VacuumBlocker; blocker != nil {
		findings = append(findings, publishFinding(Verified, ReasonVacuumBlocked, blocker.Holder+" keeps vacuum from sent rows", blocker.Remedy))
	}
	return findings
}

func slotFindings(slot *relayspec.Slot, db relayspec.Database) []Finding {
	if slot == nil || slot.Dropped {
		return nil
	}
	var findings []Finding
	add := func(state v1alpha1.State, reason, summary, remedy string) {
		findings = append(findings, publishFinding(state, reason, "slot "+slot.Name+" "+summary, remedy))
	}
	const raiseLimit = "raise max_slot_wal_keep_size, and mend what holds the relay back"
	switch {
	case slot.Gap != "":
		add(Broken, relayspec.ReasonSlotGap, "may have missed rows: "+slot.Gap, "")
	case slot.WALStatus == "lost":
		add(Broken, relayspec.ReasonSlotGap, "has lost WAL that it had not sent", raiseLimit)
	case slot.WALStatus == "":
		add(Unknown, ReasonNotRead, "does not exist yet", "")
		return findings
	case slot.WALStatus == "unreserved":
		add(AtRisk, ReasonSlotNearLimit, "is past its limit, and is lost at the next checkpoint", raiseLimit)
	case slot.SafeBytes == nil:
		add(Verified, ReasonSlotUnbounded, "can keep WAL without limit while the relay is stopped", "alert on its retained WAL, which can fill the database's disk")
	case *slot.SafeBytes < slot.RetainedBytes/3:
		add(AtRisk, ReasonSlotNearLimit, fmt.Sprintf("keeps %s of WAL, and is lost after %s more", roundBytes(slot.RetainedBytes), roundBytes(*slot.SafeBytes)), raiseLimit)
	}
	switch {
	case db.Standbys == 0:
	case !slot.Failover:
		add(AtRisk, ReasonSlotNotFailoverSafe, "is on the primary alone, so a failover loses it",
			"use PostgreSQL 17 or later with sync_replication_slots on the standbys, or use Poll mode")
	case !slot.WaitsForStandbys:
		add(AtRisk, ReasonSlotNotFailoverSafe, "does not wait for its copy on a standby, so a failover can lose it or erase sent rows",
			"set synchronized_standby_slots on the primary, and sync_replication_slots on the standbys")
	}
	return findings
}

func parkedFindings(parked relayspec.Parked) []Finding {
	var findings []Finding
	for _, group := range parked.Groups {
		remedy := parkedRemedies[group.Reason]
		if remedy == "" {
			continue // rows behind another, which leave with it
		}
		findings = append(findings, publishFinding(AtRisk, ReasonRowsParked,
			fmt.Sprintf("%s parked for %q: %s", Round(group.Rows), group.Topic, group.Detail), remedy+" (the rows are in "+parked.Table+")"))
	}
	return findings
}

var parkedRemedies = map[relayspec.ParkReason]string{
	relayspec.ParkInvalid:    "mend the row, or raise the limit that it breaks",
	relayspec.ParkNoRoute:    "apply a DeliveryPolicy for that destination",
	relayspec.ParkRefused:    "mend that destination on the broker, and they leave by themselves",
	relayspec.ParkNotAllowed: "ask the connection's owner to add the topic to sharing.grants",
	relayspec.ParkRouteHeld:  "mend the DeliveryPolicy on that route which is not yet Programmed",
}

func roundBytes(bytes int64) string {
	const step = 64 << 20 // a slot that keeps up moves within a few segments, which is no news
	if bytes < step {
		return "under 64 MiB"
	}
	return Round(bytes>>20) + " MiB"
}

// PublishFindings judges a policy's Publish hop by the relays that feed it.
func PublishFindings(relays []*v1alpha1.OutboxRelay, namespace string) []Finding {
	var findings []Finding
	for _, relay := range relays {
		name, verdict := relay.Name, relay.Status.Publish
		if relay.Namespace != namespace {
			name = relay.Namespace + "/" + name
		}
		switch verdict.State {
		case Verified:
			findings = append(findings, publishFinding(Verified, verdict.Reason, "relay "+name+" "+verdict.Summary, ""))
		case "":
			findings = append(findings, publishFinding(Unknown, ReasonNotRead, "relay "+name+" has not reported yet", ""))
		default:
			finding := publishFinding(verdict.State, verdict.Reason, "relay "+name+": "+verdict.Summary,
				fmt.Sprintf("see the warnings of OutboxRelay %s in namespace %s", relay.Name, relay.Namespace))
			finding.Loss = verdict.Reason == relayspec.ReasonSlotGap
			findings = append(findings, finding)
		}
	}
	if len(findings) == 0 {
		return []Finding{publishFinding(Declared, ReasonNoRelay, "no relay seen on this route; producers must wait for confirms", "")}
	}
	return findings
}
