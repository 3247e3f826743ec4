package wal_test

import (
	"net/url"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/test/testenv"
)

func connect(t *testing.T, url string) *testenv.Database {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return &testenv.Database{URL: url, Pool: pool}
}

func TestAnotherReadersSlotIsTakenOverOnlyOnceItStops(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.insert("sent-by-the-connector")
	r.exec("CREATE TABLE other (n int); CREATE TABLE second (LIKE outboxevent); CREATE PUBLICATION dbz_publication FOR ALL TABLES")
	r.exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", r.db.Name)
	connector, err := pgconn.Connect(t.Context(), r.db.URL+"?replication=database")
	require.NoError(t, err)
	require.NoError(t, pglogrepl.StartReplication(t.Context(), connector, r.db.Name, 0, pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names 'dbz_publication'"},
	}))
	r.exec("INSERT INTO other VALUES (1)")
	r.insertAndDelete("unsent")

	r.config.Postgres.WAL.Slot = r.db.Name
	relay := r.start()
	require.Contains(t, relay.awaitProblem(relayspec.ReasonSlotInUse).Message, r.db.Name)
	require.NoError(t, connector.Close(t.Context()))
	r.expect("unsent")
	require.True(t, value[bool](r, "SELECT failover"+ownSlot))
	relay.stop()

	r.config.Postgres.Table = "second"
	second := r.start()
	require.Contains(t, second.awaitProblem(relayspec.ReasonSlotUnusable).Message, "relay of another table")
	second.stop()

	r.config.Postgres.Table, r.config.Postgres.WAL.Retire = "outboxevent", true
	r.start()
	r.await("SELECT count(*) = 0 FROM waybill_slots")
	require.Zero(t, value[int](r, "SELECT count(*)"+ownSlot))
	require.Equal(t, 1, value[int](r, "SELECT count(*) FROM pg_publication"), "the publication is not the relay's to drop")
}

func TestPublicationYoungerThanItsSlotIsAGap(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", r.db.Name)
	r.insert("unpublished")
	r.config.Postgres.WAL.Slot = r.db.Name
	relay := r.start()
	r.follow(relay.awaitProblem(relayspec.ReasonPublicationUnusable))
	r.insertAndDelete("published")
	relay.closeGap("did not exist", refill)
	r.expect("unpublished", "published")
}

func TestPublicationThatHidesRowsIsRefusedWithSQLThatMendsIt(t *testing.T) {
	t.Parallel()
	for fault, definition := range map[string]string{
		"does not publish inserts":    "FOR TABLE outboxevent WITH (publish = 'update')",
		"does not include table":      "",
		"has a row filter":            "FOR TABLE outboxevent WHERE (id <> 'row')",
		`leaves out column "payload"`: "FOR TABLE outboxevent (id, aggregatetype, aggregateid)",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.exec("CREATE PUBLICATION theirs " + definition)
			r.config.Postgres.WAL.Publication = "theirs"
			problem := r.start().awaitProblem(relayspec.ReasonPublicationUnusable)
			require.Contains(t, problem.Message, fault)
			r.exec("BEGIN;" + insertSQL("row") + "COMMIT")
			r.follow(problem)
			r.expect("row")
		})
	}
}

func TestTableWhoseRowsDoNotReachTheSlotWholeIsRefused(t *testing.T) {
	t.Parallel()
	for fault, change := range map[string]string{
		"inherit from":  "CREATE TABLE child () INHERITS (outboxevent)",
		"not generated": "ALTER TABLE outboxevent DROP aggregateid, ADD aggregateid text GENERATED ALWAYS AS (id) STORED",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.exec(change)
			require.Contains(t, r.start().awaitProblem(relayspec.ReasonPublicationUnusable).Error(), fault)
		})
	}
}

func TestUserWithFewRightsIsToldWhatToGrant(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	role := r.db.Name
	r.exec("CREATE ROLE " + role + " LOGIN PASSWORD 'password'; GRANT CREATE ON SCHEMA public TO " + role + "; GRANT SELECT ON outboxevent TO " + role)
	address, err := url.Parse(r.db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(role, "password")
	r.config.Postgres.URI = address.String()
	r.insert("old")
	relay := r.start()
	r.follow(relay.awaitProblem(relayspec.ReasonPermissionDenied))
	r.follow(relay.awaitProblem(relayspec.ReasonPublicationUnusable))
	r.expect("old")
	r.insertAndDelete("new")
	r.expect("old", "new")

	r.config.Postgres.WAL.Retire = true
	require.NoError(t, relay.Configure(r.config))
	r.await("SELECT count(*) = 0 FROM waybill_slots")
}

func TestSlotThatCannotBeReadIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.startStreaming().stop()
	own := r.slot()
	r.config.Postgres.WAL.Slot = r.db.Name
	relay := r.start()
	require.Contains(t, relay.awaitProblem(relayspec.ReasonSlotUnusable).Message, "is read through replication slot "+own)
	relay.stop()

	r.exec("SELECT pg_drop_replication_slot($1), pg_create_physical_replication_slot($2)", own, r.db.Name)
	require.Contains(t, r.start().awaitProblem(relayspec.ReasonSlotUnusable).Message, "is a physical slot")
}

func TestServerWithoutLogicalWALIsRefused(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, testenv.StartPostgres(t, sandbox.PostgresConfig{Settings: map[string]string{"wal_level": "replica"}}))
	require.Contains(t, r.start().awaitProblem(relayspec.ReasonWALUnavailable).Remedy, "wal_level = logical")
}
