package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waybill-operator/waybill/pkg/ledger"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

// The mail goes out and its reply is lost. The ledger asks, and sends no second one.
func Example() {
	ctx := context.Background()
	pool, drop := example.Database()
	defer drop()
	sent := map[string]string{} // the provider's records

	receipts := example.Must(ledger.Open(ctx, pool, ledger.Config{
		Effect: "receipt-email",
		Lookup: func(_ context.Context, key string) (string, error) {
			if id, found := sent[key]; found {
				return id, nil
			}
			return "", ledger.ErrNotApplied
		},
	}))
	defer receipts.Close()

	for range 2 {
		fmt.Println(receipts.Do(ctx, "order-7", func(_ context.Context, key string) (string, error) {
			fmt.Println("sending")
			sent[key] = "mail-1"
			return "", errors.New("timeout")
		}))
	}

	sent["by-hand"] = "mail-2"
	discrepancies := example.Must(receipts.Reconcile(ctx, time.Now().Add(-time.Hour), time.Now(), func(yield func(ledger.Record, error) bool) {
		for key, id := range sent {
			if !yield(ledger.Record{Key: key, Reference: id}, nil) {
				return
			}
		}
	}))
	for _, d := range discrepancies {
		fmt.Println(d.Kind, d.References)
	}
	// Output:
	// sending
	// mail-1 <nil>
	// mail-1 <nil>
	// MissingInLedger [mail-2]
}

// A provider that honours idempotency keys needs only the key.
func ExampleKey() {
	fmt.Println(ledger.Key("card-charge", "order-1"))
	// Output: 64e4a5a9-63e2-81a2-8863-55b165f67217
}
