package main

import (
	"context"
	"encoding/json"
	"os"
	"path"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
)

// sessionTimeout is the least that Kafka allows by default.
const sessionTimeout = 6 * time.Second

// consume handles a policy's messages in batches. The policy is named for its route.
func (s *service) consume(ctx context.Context, settingsDir, connectionFile string) (err error) {
	config := consumer.Config{SessionTimeout: sessionTimeout}
	if config.Settings, err = delivery.SettingsFromDir(settingsDir); err != nil {
		return err
	}
	connection, err := os.ReadFile(connectionFile)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(connection, &config.Connection); err != nil {
		return err
	}
	box, err := inbox.Open(ctx, s.db, inbox.Config{Settings: config.Settings})
	if err != nil {
		return err
	}
	defer box.Close()
	route := path.Base(config.Settings.Policy)
	c, err := consumer.NewBatch(config, box.BatchHandler(func(ctx context.Context, tx pgx.Tx, messages []*delivery.Received) error {
		numbers, keys := make([]int, len(messages)), make([]string, len(messages))
		for i, m := range messages {
			n, err := strconv.Atoi(string(m.Payload))
			if err == nil {
				err = s.failures.try(route, n, m.Attempt)
			}
			if err != nil {
				return inbox.Blame(m, err)
			}
			numbers[i], keys[i] = n, string(m.Key)
		}
		_, err := tx.Exec(ctx, `INSERT INTO effects (route, n, key) SELECT $1, * FROM unnest($2::int[], $3::text[])`, route, numbers, keys)
		return err
	}))
	if err != nil {
		return err
	}
	return c.Run(ctx)
}
