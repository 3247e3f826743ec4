package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"
)

// tally compares the events that PostgreSQL committed with the messages that a broker holds.
type tally struct {
	committed, delivered, duplicated, lost, deadLettered int
	// invented counts messages for which nothing was committed.
	invented int
}

func newTally(committedOrders []string, payloads [][]byte, deadLettered int) tally {
	t := tally{committed: len(committedOrders), deadLettered: deadLettered}
	copies := map[string]int{}
	for _, order := range committedOrders {
		copies[order] = 0
	}
	for _, payload := range payloads {
		var event struct{ Order string }
		err := json.Unmarshal(payload, &event)
		seen, committed := copies[event.Order]
		switch {
		case err != nil || !committed:
			t.invented++
			continue
		case seen == 0:
			t.delivered++
		default:
			t.duplicated++
		}
		copies[event.Order]++
	}
	t.lost = len(copies) - t.delivered
	return t
}

// check accepts duplicates: a relay resends what a crash left unconfirmed, and consumers drop the copies.
func (t tally) check(committed, deadLettered int) error {
	switch {
	case t.lost > 0:
		return fmt.Errorf("%d messages were lost", t.lost)
	case t.invented > 0:
		return fmt.Errorf("%d messages match no committed row", t.invented)
	case t.committed != committed:
		return fmt.Errorf("%d rows were committed, not %d", t.committed, committed)
	case t.deadLettered != deadLettered:
		return fmt.Errorf("%d messages were dead-lettered, not %d", t.deadLettered, deadLettered)
	}
	return nil
}

type hop struct {
	name, broker string
	// committedSQL lists the orders for which an event was committed.
	committedSQL string
	// read returns the hop's messages and the number of its dead letters.
	read                    func(context.Context) ([][]byte, int, error)
	committed, deadLettered int
}

func (d *demo) hops() []hop {
	rabbitMQ := func(ctx context.Context) ([][]byte, int, error) {
		payloads, err := d.readWitness(ctx)
		dead, deadErr := d.queueDepth(orderDLQ)
		return payloads, dead, errors.Join(err, deadErr)
	}
	kafka := func(topic, group string) func(context.Context) ([][]byte, int, error) {
		return func(ctx context.Context) ([][]byte, int, error) {
			payloads, err := d.readTopic(ctx, topic)
			dead, deadErr := d.readTopic(ctx, group+"."+topic+".dlq")
			return payloads, len(dead), errors.Join(err, deadErr)
		}
	}
	good := d.orders - poison
	return []hop{
		{"order.placed", "RabbitMQ", "SELECT id::text FROM orders", rabbitMQ, d.orders, poison},
		{"inventory.reserved", "Kafka", "SELECT order_id::text FROM reservations", kafka("inventory.reserved", "payments"), good, 0},
		{"payment.collected", "Kafka", "SELECT order_id::text FROM payments", kafka("payment.collected", "notifications"), good, 0},
	}
}

func (d *demo) count(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stuckAfter)
	defer cancel()
	var wrong []error
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\nMessages, read from PostgreSQL and the brokers\n\nEVENT\tBROKER\tCOMMITTED\tDELIVERED\tDUPLICATED\tLOST\tDEAD-LETTERED")
	for _, h := range d.hops() {
		rows, _ := d.db.Query(ctx, h.committedSQL)
		orders, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		payloads, dead, err := h.read(ctx)
		if err != nil {
			return err
		}
		t := newTally(orders, payloads, dead)
		_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%d\t%d\n", h.name, h.broker, t.committed, t.delivered, t.duplicated, t.lost, t.deadLettered)
		if err := t.check(h.committed, h.deadLettered); err != nil {
			wrong = append(wrong, fmt.Errorf("%s: %w", h.name, err))
		}
	}
	wrong = append(wrong, table.Flush())
	fmt.Print("\nEffects, read from the services' tables and the provider's\n\n")
	return errors.Join(append(wrong, d.shop(ctx, "report", "--dead="+strconv.Itoa(poison)))...)
}
