package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/testenv"
)

// The demo's verdict is this report, so it must be able to fail.
func TestTheReportAcceptsOnlyOneOfEachEffect(t *testing.T) {
	db := testenv.Postgres(t)
	s := &shop{db: db.Pool, count: 3, poison: 1, rate: 1000}
	report := func(dead int) error {
		s.dead = dead
		return s.report(t.Context())
	}
	require.NoError(t, s.setup(t.Context()))
	require.NoError(t, s.setup(t.Context()))
	require.ErrorContains(t, report(0), "no orders")
	require.NoError(t, s.order(t.Context()))

	db.Exec(t, `INSERT INTO reservations SELECT id, product FROM orders WHERE product = 'kettle';
		INSERT INTO payments SELECT order_id, '' FROM reservations;
		INSERT INTO provider_charges (key, order_id, cents) SELECT order_id, order_id, 1 FROM reservations`)
	require.ErrorContains(t, report(1), "0 orders are complete")

	db.Exec(t, `INSERT INTO provider_mails (key, order_id, cents) SELECT order_id, order_id, 1 FROM reservations`)
	require.NoError(t, report(1))
	require.ErrorContains(t, report(0), "where 3 and 0 were expected")

	db.Exec(t, `INSERT INTO provider_charges (key, order_id, cents) SELECT 'fresh key', order_id, 1 FROM reservations LIMIT 1`)
	require.ErrorContains(t, report(1), "1 orders had an effect more than once")
}
