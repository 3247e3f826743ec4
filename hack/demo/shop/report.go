package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// tally counts rows, and then orders by what became of them.
type tally struct {
	orders, reservations, charges, receipts int
	complete, repeated, untouchedPoison     int
}

func (s *shop) tally(ctx context.Context) (tally, error) {
	var t tally
	err := s.db.QueryRow(ctx, `
		WITH counts AS (
			SELECT product, coalesce(r.n, 0) AS r, coalesce(c.n, 0) AS c, coalesce(p.n, 0) AS p, coalesce(m.n, 0) AS m
			FROM orders
			LEFT JOIN (SELECT order_id AS id, count(*) AS n FROM reservations GROUP BY 1) r USING (id)
			LEFT JOIN (SELECT order_id AS id, count(*) AS n FROM provider_charges GROUP BY 1) c USING (id)
			LEFT JOIN (SELECT order_id AS id, count(*) AS n FROM payments GROUP BY 1) p USING (id)
			LEFT JOIN (SELECT order_id AS id, count(*) AS n FROM provider_mails GROUP BY 1) m USING (id))
		SELECT count(*), coalesce(sum(r), 0), coalesce(sum(c), 0), coalesce(sum(m), 0),
			count(*) FILTER (WHERE (r, c, p, m) = (1, 1, 1, 1)),
			count(*) FILTER (WHERE greatest(r, c, p, m) > 1),
			count(*) FILTER (WHERE greatest(r, c, p, m) = 0 AND product = $1)
		FROM counts`, missingProduct,
	).Scan(&t.orders, &t.reservations, &t.charges, &t.receipts, &t.complete, &t.repeated, &t.untouchedPoison)
	return t, err
}

func (t tally) check(dead int) error {
	switch {
	case t.orders == 0:
		return errors.New("there are no orders")
	case t.repeated > 0:
		return fmt.Errorf("%d orders had an effect more than once", t.repeated)
	case t.complete != t.orders-dead || t.untouchedPoison != dead:
		return fmt.Errorf("%d orders are complete and %d poison orders untouched, where %d and %d were expected",
			t.complete, t.untouchedPoison, t.orders-dead, dead)
	}
	return nil
}

func (s *shop) report(ctx context.Context) error {
	for deadline := time.Now().Add(s.wait); ; time.Sleep(200 * time.Millisecond) {
		t, err := s.tally(ctx)
		if err != nil {
			return err
		}
		if err = t.check(s.dead); err != nil && t.repeated == 0 && time.Now().Before(deadline) {
			continue
		}
		fmt.Printf("orders        %5d\nreservations  %5d\ncharges       %5d\nreceipts      %5d\nrepeated      %5d\n",
			t.orders, t.reservations, t.charges, t.receipts, t.repeated)
		return err
	}
}
