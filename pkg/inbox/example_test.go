package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/pkg/outbox"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

// The marker, the reservation and the next event commit together. In a service,
// the handler goes to consumer.New; here it is called as a consumer would call it.
func Example() {
	ctx := context.Background()
	pool, drop := example.Database(`CREATE TABLE reservations (order_id text)`, example.Must(outbox.Default.Schema()))
	defer drop()

	box := example.Must(inbox.Open(ctx, pool, inbox.Config{Settings: delivery.DefaultSettings(), Consumer: "inventory"}))
	defer box.Close()
	handle := box.Handler(func(ctx context.Context, tx pgx.Tx, m *delivery.Received) error {
		if _, err := tx.Exec(ctx, `INSERT INTO reservations VALUES ($1)`, string(m.Key)); err != nil {
			return err
		}
		_, err := outbox.Insert(ctx, tx, outbox.Message{
			Topic: "inventory.reserved", Key: string(m.Key), Payload: m.Payload,
			Headers: map[string]string{delivery.HeaderCausationID: m.ID},
		})
		if m.Attempt == 1 {
			return errors.New("the warehouse is busy")
		}
		return err
	})

	for attempt := 1; attempt <= 3; attempt++ {
		err := handle(ctx, &delivery.Received{Message: delivery.Message{ID: "m1", Key: []byte("order-7"), Payload: []byte(`{}`)}, Attempt: attempt})
		fmt.Println(example.Value(pool, `SELECT count(*) FROM reservations`), example.Value(pool, `SELECT count(*) FROM outbox`), err)
	}
	// Output:
	// 0 0 the warehouse is busy
	// 1 1 <nil>
	// 1 1 <nil>
}

// One statement does a whole batch. The message that breaks it is found, and the rest commit.
func ExampleInbox_BatchHandler() {
	ctx := context.Background()
	pool, drop := example.Database(`CREATE TABLE readings (value integer)`)
	defer drop()

	box := example.Must(inbox.Open(ctx, pool, inbox.Config{Settings: delivery.DefaultSettings(), Consumer: "analytics"}))
	defer box.Close()
	handle := box.BatchHandler(func(ctx context.Context, tx pgx.Tx, messages []*delivery.Received) error {
		values := make([]string, len(messages))
		for i, m := range messages {
			values[i] = string(m.Payload)
		}
		_, err := tx.Exec(ctx, `INSERT INTO readings SELECT unnest($1::text[])::integer`, values)
		return err
	})

	var batch []*delivery.Received
	for i, value := range []string{"1", "20", "many", "300"} {
		batch = append(batch, &delivery.Received{Message: delivery.Message{ID: strconv.Itoa(i), Payload: []byte(value)}})
	}
	for _, err := range handle(ctx, batch) {
		fmt.Print(err == nil, " ")
	}
	fmt.Println(example.Value(pool, `SELECT sum(value) FROM readings`))
	// Output: true true false true 321
}

// A producer sent one refund twice, under different message ids.
func Example_businessKey() {
	ctx := context.Background()
	pool, drop := example.Database()
	defer drop()

	settings := delivery.DefaultSettings()
	settings.Deduplication.Strategy = delivery.BusinessKey
	box := example.Must(inbox.Open(ctx, pool, inbox.Config{
		Settings: settings, Consumer: "refunds",
		Key: func(m *delivery.Received) (string, error) { return string(m.Payload), nil },
	}))
	defer box.Close()
	handle := box.Handler(func(_ context.Context, _ pgx.Tx, m *delivery.Received) error {
		fmt.Printf("%s, from message %s\n", m.Payload, m.ID)
		return nil
	})

	for _, id := range []string{"m1", "m2"} {
		example.Check(handle(ctx, &delivery.Received{Message: delivery.Message{ID: id, Payload: []byte("refund-7")}}))
	}
	// Output: refund-7, from message m1
}

// Each message holds a product's whole state, so only a newer one matters.
func Example_versionCheck() {
	ctx := context.Background()
	pool, drop := example.Database()
	defer drop()

	settings := delivery.DefaultSettings()
	settings.Deduplication.Strategy, settings.Ordering = delivery.VersionCheck, delivery.PerKey
	box := example.Must(inbox.Open(ctx, pool, inbox.Config{
		Settings: settings, Consumer: "catalogue",
		Version: func(m *delivery.Received) (int64, error) { return strconv.ParseInt(string(m.Payload), 10, 64) },
	}))
	defer box.Close()
	handle := box.Handler(func(_ context.Context, _ pgx.Tx, m *delivery.Received) error {
		fmt.Printf("%s is at version %s\n", m.Key, m.Payload)
		return nil
	})

	for _, version := range []string{"1", "3", "3", "2", "4"} {
		example.Check(handle(ctx, &delivery.Received{Message: delivery.Message{Key: []byte("kettle"), Payload: []byte(version)}}))
	}
	// Output:
	// kettle is at version 1
	// kettle is at version 3
	// kettle is at version 4
}
