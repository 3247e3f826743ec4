package v1alpha1

// RelaySource is where rows come from.
type RelaySource struct {
	// Postgres is an outbox table in PostgreSQL.
	Postgres PostgresSource `json:"postgres"`
}

// PostgresSource locates an outbox table and maps its rows to messages.
// +kubebuilder:validation:XValidation:rule="self.mode == 'WAL' || !has(self.wal)",fieldPath=".wal",message="only WAL mode has a slot: set mode to WAL, or remove wal"
// +kubebuilder:validation:XValidation:rule="self.mode == 'WAL' || self.?completion.?type.orValue('none') != 'Keep'",fieldPath=".completion.type",message="Poll would send a kept row again: use Delete or Mark, or set mode to WAL"
// +kubebuilder:validation:XValidation:rule="has(self.wal) ? has(oldSelf.wal) && self.wal == oldSelf.wal : !has(oldSelf.wal)",fieldPath=".wal",message="the slot and publication hold the relay's place and cannot change: create another relay"
// +kubebuilder:validation:XValidation:rule="has(self.database) ? has(oldSelf.database) && self.database == oldSelf.database : !has(oldSelf.database)",fieldPath=".database",message="database cannot change: create another relay"
type PostgresSource struct {
	// SecretRef holds the connection string. An omitted key means fqdn-uri or uri, or else the keys
	// host, port, dbname, username and password, so CloudNativePG's Secret works as it is.
	SecretRef SecretKeyRef `json:"secretRef"`
	// CASecretRef holds the CA of the server's certificate, under a key such as ca.crt, and turns
	// on sslmode=verify-full. Only the certificates reach the pod. Omitted leaves TLS to the
	// connection string.
	// +optional
	CASecretRef *SecretRef `json:"caSecretRef,omitempty"`
	// Database overrides the one in the Secret. It cannot change.
	// +optional
	Database Identifier `json:"database,omitempty"`
	// Table is name or schema.name, as in SQL: double quotes keep upper case. It cannot change.
	// +kubebuilder:validation:MaxLength=160
	// +kubebuilder:validation:Pattern=`^(("([^"]|"")+"|[\pL_][\pL\pN_$]*)\.)?("([^"]|"")+"|[\pL_][\pL\pN_$]*)$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="table cannot change: create another relay"
	Table string `json:"table"`
	// Mode is Poll, which reads the table and needs no special rights, or WAL, which reads logical
	// replication and keeps commit order. It cannot change.
	// +optional
	// +kubebuilder:default=Poll
	// +kubebuilder:validation:Enum=Poll;WAL
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="mode cannot change: drain this relay, then create it again"
	Mode string `json:"mode,omitempty"`
	// Format is the table's layout, which gives the defaults of columns. It cannot change.
	// +optional
	// +kubebuilder:default=Waybill
	// +kubebuilder:validation:Enum=Waybill;Debezium
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="format cannot change: create another relay"
	Format string `json:"format,omitempty"`
	// Columns maps a table that differs from the format's.
	// +optional
	Columns *Columns `json:"columns,omitempty"`
	// Completion is what happens to a row once the broker has confirmed it.
	// +optional
	Completion *Completion `json:"completion,omitempty"`
	// WAL names an existing slot and publication, such as a stopped Debezium connector's. It cannot change.
	// +optional
	WAL *WALSource `json:"wal,omitempty"`
}

// Identifier is a PostgreSQL name, spelt exactly and with no quotes.
// +kubebuilder:validation:MinLength=1
// +kubebuilder:validation:MaxLength=63
type Identifier string

// Columns names the columns of a message. An omitted one is the format's. Key, headers and
// createdAt are optional in the table, and "-" says not to use one that is there.
// +kubebuilder:validation:XValidation:rule="!(has(self.topic) && has(self.topicTemplate))",message="a row has one destination: remove topic or topicTemplate"
type Columns struct {
	// Order is an integer filled by a sequence, by which Poll reads. Omitted means seq.
	// +optional
	Order Identifier `json:"order,omitempty"`
	// ID is the message id: a uuid, text or an integer. Omitted means id.
	// +optional
	ID Identifier `json:"id,omitempty"`
	// Topic holds the Kafka topic or the RabbitMQ routing key. Omitted means topic.
	// +optional
	Topic Identifier `json:"topic,omitempty"`
	// TopicTemplate is a constant destination, or text in which {column} stands for that column's
	// value. The Debezium format's is outbox.event.{aggregatetype}.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	// +kubebuilder:validation:XValidation:rule="self.matches('^([^{}]|[{][^{}]+[}])*$') && !self.contains('${')",message="write a column as {name}, with no $ and no other braces"
	TopicTemplate string `json:"topicTemplate,omitempty"`
	// Key is the unit of ordering. Omitted means key, or aggregateid in the Debezium format.
	// +optional
	Key Identifier `json:"key,omitempty"`
	// Payload is jsonb, json, text or bytea. Omitted means payload.
	// +optional
	Payload Identifier `json:"payload,omitempty"`
	// Headers holds a JSON object. Omitted means headers, or none in the Debezium format.
	// +optional
	Headers Identifier `json:"headers,omitempty"`
	// HeaderColumns are sent as headers, in this order.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	HeaderColumns []HeaderColumn `json:"headerColumns,omitempty"`
	// CreatedAt is a timestamp that gives a row's age. Omitted means created_at, or none in the
	// Debezium format.
	// +optional
	CreatedAt Identifier `json:"createdAt,omitempty"`
}

// HeaderColumn sends a column as a header.
type HeaderColumn struct {
	// Column holds the value.
	Column Identifier `json:"column"`
	// Header is its name. Omitted means the column's.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	Header string `json:"header,omitempty"`
}

// Completion says how a confirmed row is settled.
// +kubebuilder:validation:XValidation:rule="(self.type == 'Mark') == has(self.column)",message="column holds the mark: set both type Mark and column, or neither"
// +kubebuilder:validation:XValidation:rule="self.type == 'Mark' || !has(self.cleanupAfter)",fieldPath=".cleanupAfter",message="only marked rows are cleaned up: set type to Mark, or remove cleanupAfter"
type Completion struct {
	// Type is Delete; Mark, which sets column; or Keep, which leaves the table alone and needs WAL
	// mode. With no completion it is Delete, or Keep for the Debezium format in WAL mode.
	// +kubebuilder:validation:Enum=Delete;Mark;Keep
	Type string `json:"type"`
	// Column is a timestamp that is set to now, or a boolean that is set to true.
	// +optional
	Column Identifier `json:"column,omitempty"`
	// CleanupAfter deletes marked rows this long after their timestamp mark or, with a boolean
	// mark, after createdAt. Omitted keeps them.
	// +optional
	CleanupAfter Duration `json:"cleanupAfter,omitempty"`
}

// WALSource names the objects of logical replication.
type WALSource struct {
	// Slot is the replication slot. Omitted means a name derived from the table.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9_]+$`
	Slot string `json:"slot,omitempty"`
	// Publication covers the table. Omitted means a name derived from the table.
	// +optional
	Publication Identifier `json:"publication,omitempty"`
}
