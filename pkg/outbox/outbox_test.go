package outbox_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/outbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestMessageSharesTheFateOfItsTransactionInEveryQueryMode(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	const table outbox.Table = `public."Out'box"`
	schema, err := table.Schema()
	require.NoError(t, err)
	db.Exec(t, schema)

	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		config, err := pgx.ParseConfig(db.URL)
		require.NoError(t, err)
		config.DefaultQueryExecMode = mode
		conn, err := pgx.ConnectConfig(t.Context(), config)
		require.NoError(t, err)

		const chosen = "0b9f3c1e-5d53-4f0e-9a57-7d1f2f6e8a11"
		var generated string
		require.NoError(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) (err error) {
			if generated, err = table.Insert(t.Context(), tx, outbox.Message{Topic: "bare"}); err != nil {
				return err
			}
			_, err = table.Insert(t.Context(), tx, outbox.Message{ID: chosen, Topic: "full", Key: "k", Payload: []byte(`{"a":1}`), Headers: map[string]string{"h": "v"}})
			return err
		}), mode)
		require.ErrorIs(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error {
			_, err := table.Insert(t.Context(), tx, outbox.Message{Topic: "rolled back"})
			require.NoError(t, err)
			return assert.AnError
		}), assert.AnError)

		rows, _ := conn.Query(t.Context(), `WITH gone AS (DELETE FROM "Out'box" RETURNING *) SELECT concat_ws('|', id, topic, key, payload, headers) FROM gone ORDER BY seq`)
		got, err := pgx.CollectRows(rows, pgx.RowTo[string])
		require.NoError(t, err)
		assert.Equal(t, []string{generated + "|bare", chosen + `|full|k|{"a": 1}|{"h": "v"}`}, got, mode)
		require.NoError(t, conn.Close(t.Context()))
	}
}

func TestMessageThatWouldBeParkedIsRefusedBeforeTheDatabaseIsAsked(t *testing.T) {
	t.Parallel()
	for want, message := range map[string]outbox.Message{
		"no topic":       {},
		`"id" is taken`:  {Topic: "t", Headers: map[string]string{"id": "x"}},
		"not UTF-8 text": {Topic: "t", Headers: map[string]string{"h": "\xff"}},
	} {
		_, err := outbox.Insert(t.Context(), nil, message)
		assert.ErrorContains(t, err, want)
	}
	_, err := outbox.Table("outbox; DROP TABLE orders").Insert(t.Context(), nil, outbox.Message{Topic: "t"})
	assert.ErrorContains(t, err, "not a table name")
}
