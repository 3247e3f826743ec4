package outbox_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/outbox"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

func ExampleInsert() {
	ctx := context.Background()
	schema, _ := outbox.Default.Schema()
	pool, drop := example.Database(schema, "CREATE TABLE orders (id text PRIMARY KEY)")
	defer drop()

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders VALUES ($1)", "order-42"); err != nil {
			return err
		}
		_, err := outbox.Insert(ctx, tx, outbox.Message{Topic: "order.placed", Key: "order-42", Payload: []byte(`{"total": 1999}`)})
		return err
	})

	var waiting string
	_ = pool.QueryRow(ctx, "SELECT topic FROM outbox").Scan(&waiting)
	fmt.Println(waiting, err)
	// Output: order.placed <nil>
}
