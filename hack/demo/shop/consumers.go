package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/pkg/ledger"
)

// sessionTimeout is the least that Kafka allows by default, so that the demo
// does not wait long for a killed member.
const sessionTimeout = 6 * time.Second

// inventory commits the reservation, the marker and the next event together.
func (s *shop) inventory(ctx context.Context) error {
	return s.consume(ctx, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		e, err := parseEvent(m.Payload)
		if err != nil {
			return err
		}
		err = tx.QueryRow(ctx, `SELECT cents FROM products WHERE name = $1`, e.Product).Scan(&e.Cents)
		if errors.Is(err, pgx.ErrNoRows) {
			return errors.New("the product is not in the catalogue")
		} else if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `INSERT INTO reservations VALUES ($1, $2)`, e.Order, e.Product); err != nil {
			return err
		}
		return emit(ctx, tx, inventoryOutbox, "inventory.reserved", e, causedBy(m))
	})
}

// payments charges a card, which no rollback undoes. Every attempt sends the
// same key, so the provider answers a repeat with the first charge.
func (s *shop) payments(ctx context.Context) error {
	return s.consume(ctx, func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
		e, err := parseEvent(m.Payload)
		if err != nil {
			return err
		}
		charge, err := s.callProvider(ctx, http.MethodPost, "/charges", ledger.Key("card-charge", e.Order), e)
		if err != nil {
			return fmt.Errorf("charge the card: %w", err)
		}
		if _, err := tx.Exec(ctx, `INSERT INTO payments VALUES ($1, $2)`, e.Order, charge); err != nil {
			return err
		}
		return emit(ctx, tx, paymentsOutbox, "payment.collected", e, causedBy(m))
	})
}

func causedBy(m *consumer.Message) map[string]string {
	return map[string]string{delivery.HeaderCausationID: m.ID}
}

func (s *shop) consume(ctx context.Context, handle inbox.Handler) error {
	settings, err := delivery.SettingsFromDir(s.settingsDir)
	if err != nil {
		return err
	}
	box, err := inbox.Open(ctx, s.db, inbox.Config{Settings: settings})
	if err != nil {
		return err
	}
	defer box.Close()

	config := consumer.Config{Settings: settings, SessionTimeout: sessionTimeout}
	if settings.Kafka != nil {
		config.Connection.Kafka = &delivery.KafkaConnection{BootstrapServers: strings.Fields(strings.ReplaceAll(os.Getenv("KAFKA_BROKERS"), ",", " "))}
	} else {
		config.Connection.RabbitMQ = &delivery.RabbitMQConnection{URL: os.Getenv("AMQP_URL")}
	}
	c, err := consumer.New(config, box.Handler(handle))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}
