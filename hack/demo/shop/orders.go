package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/outbox"
)

const (
	inventoryOutbox outbox.Table = "inventory_outbox"
	paymentsOutbox  outbox.Table = "payments_outbox"

	stockedProduct = "kettle"
	missingProduct = "teapot"
)

//go:embed schema.sql
var schema string

// event is the payload on all three hops. Inventory adds the price.
type event struct {
	Order   string `json:"order"`
	Product string `json:"product"`
	Cents   int    `json:"cents,omitempty"`
}

func parseEvent(payload []byte) (event, error) {
	var e event
	if err := json.Unmarshal(payload, &e); err != nil || e.Order == "" {
		return e, delivery.Permanent(errors.New("the payload is not an order event"))
	}
	return e, nil
}

// emit adds e to an outbox, so that it is published if and only if tx commits.
func emit(ctx context.Context, tx pgx.Tx, table outbox.Table, topic string, e event, headers map[string]string) error {
	payload, err := json.Marshal(e)
	if err != nil {
		return err
	}
	_, err = table.Insert(ctx, tx, outbox.Message{Topic: topic, Key: e.Order, Payload: payload, Headers: headers})
	return err
}

func (s *shop) setup(ctx context.Context) error {
	sql := schema
	for _, table := range []outbox.Table{outbox.Default, inventoryOutbox, paymentsOutbox} {
		create, err := table.Schema()
		if err != nil {
			return err
		}
		sql += create
	}
	_, err := s.db.Exec(ctx, sql)
	return err
}

func (s *shop) order(ctx context.Context) error {
	if s.rate < 1 {
		return errors.New("--rate must be 1 or more")
	}
	ticker := time.NewTicker(max(time.Second/time.Duration(s.rate), 1))
	defer ticker.Stop()
	for i := range s.count {
		e := event{Product: stockedProduct}
		if i < s.poison {
			e.Product = missingProduct
		}
		err := pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
			if err := tx.QueryRow(ctx, `INSERT INTO orders (product) VALUES ($1) RETURNING id::text`, e.Product).Scan(&e.Order); err != nil {
				return err
			}
			return emit(ctx, tx, outbox.Default, "order.placed", e, nil)
		})
		if err != nil {
			return fmt.Errorf("place order %d: %w", i+1, err)
		}
		<-ticker.C
	}
	return nil
}

func (s *shop) mend(ctx context.Context) error {
	_, err := s.db.Exec(ctx, `INSERT INTO products VALUES ($1, 2200) ON CONFLICT DO NOTHING`, missingProduct)
	return err
}
