package ledger_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/ledger"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestALedgerOpensOnTheTableThatAMigrationMadeFromSchema(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	schema, err := ledger.Schema("Charges")
	require.NoError(t, err)
	db.Exec(t, schema)

	l, err := ledger.Open(t.Context(), db.Pool, ledger.Config{Effect: "charge", Table: "Charges"})
	require.NoError(t, err)
	defer l.Close()
	_, err = l.Do(t.Context(), "order", new(provider).charge)
	require.NoError(t, err)
	var entries int
	require.NoError(t, db.Pool.QueryRow(t.Context(), `SELECT count(*) FROM "Charges"`).Scan(&entries))
	assert.Equal(t, 1, entries)
}
