package relay

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

func TestMissingTablesAreCreatedOrTheirSQLIsGiven(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.asPlainRole()
	relay := r.start()
	r.runRemedy(relay.awaitProblem(relayspec.ReasonTableMissing))
	r.runRemedy(*relay.await("the relay's own tables to be asked for", func(s relayspec.Status) bool {
		return s.Problem != nil && strings.Contains(s.Problem.Message, "outbox_parked")
	}).Problem)

	// The rights that were printed are enough to send, park and release.
	r.db.Exec(t, `INSERT INTO outbox (topic, key, headers) VALUES ('orders', 'a', '[]')`)
	r.awaitCount("outbox_parked", 1)
	r.db.Exec(t, "UPDATE outbox_parked SET headers = NULL")
	r.awaitMessages("orders", 1)
	r.awaitCount("outbox_parked", 0)
	relay.awaitRole(relayspec.RoleActive)
}

func TestUnfitTableIsRefusedAndItsRemedyMendsIt(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	role := r.asPlainRole()
	const columns = "id uuid DEFAULT gen_random_uuid(), topic text, key text, payload jsonb"
	table := func(more string) string { return "CREATE TABLE outbox (" + columns + more + ");" }
	standard := table(", seq bigserial PRIMARY KEY")
	for _, tt := range []struct {
		name, sql, reason, message string
		postgres                   relayspec.Postgres
		// order is the column that the remedy has the user name.
		order string
	}{
		{name: "unlogged", sql: standard + "ALTER TABLE outbox SET UNLOGGED", reason: relayspec.ReasonTableUnsafe, message: "unlogged"},
		{name: "unlogged partition", reason: relayspec.ReasonTableUnsafe, message: "part is unlogged",
			sql: "CREATE TABLE outbox (seq bigserial PRIMARY KEY, " + columns + ") PARTITION BY RANGE (seq); CREATE UNLOGGED TABLE part PARTITION OF outbox DEFAULT"},
		{name: "row security", reason: relayspec.ReasonTableUnsafe, message: "row-level security",
			sql: standard + "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY tenant ON outbox USING (key = 'mine')"},
		{name: "cached sequence", sql: standard + "ALTER SEQUENCE outbox_seq_seq CACHE 20", reason: relayspec.ReasonTableUnsafe, message: "caches 20"},
		{name: "cycling sequence", sql: standard + "ALTER SEQUENCE outbox_seq_seq CYCLE", reason: relayspec.ReasonTableUnsafe, message: "starts over"},
		{name: "order by a timestamp", sql: table(", at timestamptz"), postgres: relayspec.Postgres{Columns: relayspec.Columns{Order: "at"}},
			reason: relayspec.ReasonTableUnsafe, message: `"at" of "public"."outbox" is timestamp`, order: "waybill_seq"},
		{name: "order with no sequence", sql: table(", seq bigint DEFAULT 7"), reason: relayspec.ReasonTableUnsafe, message: "not filled by a sequence", order: "waybill_seq"},
		{name: "nullable order", sql: table(", seq bigserial UNIQUE") + "ALTER TABLE outbox ALTER seq DROP NOT NULL", reason: relayspec.ReasonTableUnsafe, message: "may be NULL"},
		{name: "no order", sql: table(""), reason: relayspec.ReasonTableMismatch, message: `no column "seq"`},
		{name: "no index", sql: table(", seq bigserial"), reason: relayspec.ReasonTableMismatch, message: "no index"},
		{name: "no payload", sql: standard + "ALTER TABLE outbox DROP payload", reason: relayspec.ReasonTableMismatch, message: `no column "payload" (it has id, key, seq, topic)`},
		{name: "payload of another type", sql: standard + "ALTER TABLE outbox ALTER payload TYPE int USING 1", reason: relayspec.ReasonTableMismatch, message: "is integer and must be jsonb"},
		{name: "named column missing", sql: standard, postgres: relayspec.Postgres{Columns: relayspec.Columns{Headers: `Meta"; --`}},
			reason: relayspec.ReasonTableMismatch, message: `no column "Meta""; --"`},
		{name: "mark that starts set", sql: standard + "ALTER TABLE outbox ADD sent timestamptz DEFAULT now()",
			postgres: relayspec.Postgres{Completion: relayspec.Completion{Column: "sent"}}, reason: relayspec.ReasonTableUnsafe, message: "does not start as NULL"},
		{name: "mark that starts as true", sql: standard + "ALTER TABLE outbox ADD sent boolean NOT NULL DEFAULT true",
			postgres: relayspec.Postgres{Completion: relayspec.Completion{Column: "sent"}}, reason: relayspec.ReasonTableUnsafe, message: "starts as true"},
		{name: "no right to delete", sql: standard + "REVOKE DELETE ON outbox FROM " + role, reason: relayspec.ReasonPermissionDenied, message: "lacks DELETE"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			r := r.another()
			r.t, r.timing.maxBackoff = t, 20*time.Millisecond
			r.db.Exec(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO PUBLIC;"+
				"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO "+role+";"+tt.sql)
			tt.postgres.URI = r.config.Postgres.URI
			r.config.Postgres = tt.postgres
			relay := r.start()
			problem := relay.awaitProblem(tt.reason)
			assert.Contains(t, problem.Message, tt.message)

			r.runRemedy(problem)
			if tt.order != "" {
				r.config.Postgres.Columns.Order = tt.order
				r.save()
			}
			r.db.Exec(t, "INSERT INTO outbox (topic) VALUES ($1)", tt.name)
			r.awaitMessages(tt.name, 1)
			r.awaitCount("outbox t WHERE to_jsonb(t)->>'sent' IS NULL", 0)
		})
	}
}

func TestTablesOfANewerFormatOrAnotherOwnerAreLeftAlone(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	r.withOutbox().db.Exec(t, "CREATE TABLE outbox_parked (theirs int)")
	relay := r.start()
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonTableMismatch).Message, "not marked as Waybill's")
	r.db.Exec(t, "COMMENT ON TABLE outbox_parked IS 'Waybill parked rows, format 2'")
	assert.Contains(t, relay.awaitProblem(relayspec.ReasonNewerFormat).Message, "has format 2")
	r.db.Exec(t, "DROP TABLE outbox_parked")
	relay.awaitRole(relayspec.RoleActive)

	r.db.Exec(t, "ALTER TABLE outbox SET UNLOGGED")
	relay.awaitProblem(relayspec.ReasonTableUnsafe)
}

func TestExistingTablesAreMappedAndCompleted(t *testing.T) {
	t.Parallel()
	r, _ := memoryRig(t)
	long := strings.Repeat("é", 31)
	for _, tt := range []struct {
		name, sql string
		postgres  relayspec.Postgres
		want      delivery.Message
		// completed selects one row once the work is done.
		completed string
	}{{
		name: "quoted names, a bigint id, a template and column headers",
		sql: `CREATE SCHEMA "My.App"; CREATE TABLE "My.App"."Out""box" ("offset" serial PRIMARY KEY, "Type" varchar(20), region int, "User" uuid, body json, urgent boolean, trace text);
			INSERT INTO "My.App"."Out""box" VALUES (DEFAULT, 'Order', 7, '0b9f3c1e-5d53-4f0e-9a57-7d1f2f6e8a11', '{"b":1,  "a":2}', true, NULL)`,
		postgres: relayspec.Postgres{Table: `"My.App"."Out""box"`, Columns: relayspec.Columns{
			Order: "offset", ID: "offset", TopicTemplate: "events.{Type}.{region}", Key: "User", Payload: "body",
			HeaderColumns: []relayspec.HeaderColumn{{Column: "Type", Header: "eventType"}, {Column: "urgent"}, {Column: "trace"}},
		}},
		want: delivery.Message{ID: "1", Topic: "events.Order.7", Key: []byte("0b9f3c1e-5d53-4f0e-9a57-7d1f2f6e8a11"), Payload: []byte(`{"b":1,  "a":2}`),
			Headers: delivery.Headers{{Key: "eventType", Value: []byte("Order")}, {Key: "urgent", Value: []byte("true")}, {Key: "trace"}}},
		completed: `(SELECT WHERE NOT EXISTS (SELECT FROM "My.App"."Out""box")) gone`,
	}, {
		name: "a padded text id, bytea, a constant topic and a timestamp mark",
		sql: `CREATE DOMAIN blob AS bytea; CREATE TABLE marked (seq bigserial, id char(10), key text, payload blob, headers text, sent_at timestamp);
			CREATE INDEX ON marked (seq) WHERE sent_at IS NULL;
			INSERT INTO marked VALUES (DEFAULT, 'old', 'a', '', NULL, '2001-01-01'), (DEFAULT, 'm-1', 'a', '\x00ff5c', ' {"h": [1, {"x": "}"}]} ', NULL)`,
		postgres: relayspec.Postgres{Table: "marked", Columns: relayspec.Columns{TopicTemplate: "constant", Key: relayspec.NoColumn},
			Completion: relayspec.Completion{Column: "sent_at", CleanupAfter: relayspec.Duration(24 * time.Hour)}},
		want:      delivery.Message{ID: "m-1", Topic: "constant", Payload: []byte{0, 0xff, '\\'}, Headers: delivery.Headers{{Key: "h", Value: []byte(`[1, {"x": "}"}]`)}}},
		completed: "(SELECT FROM marked HAVING count(*) = 1 AND bool_and(id = 'm-1' AND sent_at IS NOT NULL)) cleaned",
	}, {
		name: "partitions, a name at the length limit and a boolean mark",
		sql: `CREATE TABLE ` + long + ` (seq bigint GENERATED BY DEFAULT AS IDENTITY, id text, topic text, payload text, done boolean, created_at timestamptz, PRIMARY KEY (seq, created_at)) PARTITION BY RANGE (created_at);
			CREATE TABLE past PARTITION OF ` + long + ` FOR VALUES FROM (MINVALUE) TO ('2002-01-01'); CREATE TABLE present PARTITION OF ` + long + ` DEFAULT;
			INSERT INTO ` + long + ` VALUES (DEFAULT, 'old', 'parts', '', true, '2001-01-01'), (DEFAULT, 'p-1', 'parts', '', NULL, now())`,
		postgres:  relayspec.Postgres{Table: long, Completion: relayspec.Completion{Column: "done", CleanupAfter: relayspec.Duration(time.Hour)}},
		want:      delivery.Message{ID: "p-1", Topic: "parts", Payload: []byte{}},
		completed: "(SELECT FROM " + long + " HAVING count(*) = 1 AND bool_and(id = 'p-1' AND done IS TRUE)) cleaned",
	}} {
		t.Run(tt.name, func(t *testing.T) {
			r := r.another()
			r.t = t
			r.db.Exec(t, tt.sql)
			tt.postgres.URI = r.db.URL
			r.config.Postgres = tt.postgres
			// Going by way of the parked table shows that it keeps a row whole.
			r.config.Routes = &relayspec.Routes{Held: []string{"#"}}
			relay := r.start()
			relay.awaitFacts("the row to park", func(f *relayspec.Facts) bool { return f.Parked.Rows == 1 })
			r.config.Routes = &relayspec.Routes{}
			r.save()
			require.Equal(t, []delivery.Message{tt.want}, r.awaitMessages(tt.want.Topic, 1))
			r.awaitCount(tt.completed, 1)
		})
	}
}
