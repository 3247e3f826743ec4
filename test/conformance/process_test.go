package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

const scriptVariable = "CONFORMANCE_SCRIPT"

// moment is a point in the handling of a message.
type moment string

const (
	beforeBegin   moment = "before BEGIN"
	inTransaction moment = "in the transaction"
	afterCommit   moment = "after COMMIT"
	// afterFailure is when the consumer logs a retry, of whichever message.
	afterFailure moment = "after a failure"
)

// script tells the test binary to be a consumer, and how to come to grief.
type script struct {
	Settings   delivery.Settings
	Connection delivery.Connection
	// Database, if set, has messages handled through an inbox there.
	Database string
	// Output, if set, has messages copied to that topic in Kafka transactions.
	Output string
	// The process kills itself when the message Victim reaches KillAt.
	Victim string
	KillAt moment
	// Failing is a message that always fails.
	Failing string
}

func TestMain(m *testing.M) {
	text := os.Getenv(scriptVariable)
	if text == "" {
		// The cases mostly wait, so more can run than there are cores. A -parallel on the command line wins.
		_ = flag.Set("test.parallel", "8")
		goleak.VerifyTestMain(m)
	}
	var s script
	err := json.Unmarshal([]byte(text), &s)
	if err == nil {
		err = s.play(context.Background())
	}
	fmt.Println(err)
	os.Exit(1)
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// Write takes the consumer's log.
func (s script) Write(line []byte) (int, error) {
	if s.KillAt == afterFailure && bytes.Contains(line, []byte("Retrying a message")) {
		die()
	}
	return os.Stderr.Write(line)
}

func (s script) play(ctx context.Context) error {
	reach := func(now moment, m *consumer.Message) {
		if m.ID == s.Victim && now == s.KillAt {
			die()
		}
	}
	work := failing(s.Failing)
	if s.Database != "" {
		pool, err := pgxpool.New(ctx, s.Database)
		if err != nil {
			return err
		}
		box, err := inbox.Open(ctx, pool, inbox.Config{Settings: s.Settings})
		if err != nil {
			return err
		}
		work = box.Handler(func(ctx context.Context, tx pgx.Tx, m *consumer.Message) error {
			defer reach(inTransaction, m)
			return applyEffect(ctx, tx, m)
		})
	}
	var failed atomic.Bool
	handler := func(ctx context.Context, m *consumer.Message) error {
		if s.KillAt == afterFailure && m.ID == s.Failing && failed.Swap(true) {
			select {} // the retry got here before the kill
		}
		fmt.Printf("handling %s attempt %d\n", m.ID, m.Attempt)
		reach(beforeBegin, m)
		defer reach(afterCommit, m)
		return work(ctx, m)
	}

	config := consumer.Config{Settings: s.Settings, Connection: s.Connection, Logger: slog.New(slog.NewTextHandler(s, nil))}
	var c *consumer.Consumer
	var err error
	if s.Output == "" {
		c, err = consumer.New(config, handler)
	} else {
		// A successor waits this long for a transaction that was left open.
		config.SessionTimeout = 3 * time.Second
		c, err = consumer.NewKafkaTransaction(config, copyTo(s.Output, handler))
	}
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

// process is a consumer in a process of its own, over all its lives.
type process struct {
	*sandbox.Process
	route *route
}

func (r *route) spawn(s script) process {
	s.Settings, s.Connection = r.settings, r.connection
	text, err := json.Marshal(s)
	require.NoError(r.t, err)
	self, err := os.Executable()
	require.NoError(r.t, err)
	return process{testenv.Start(r.t, []string{scriptVariable + "=" + string(text)}, self), r}
}

func (p process) awaitDeath() {
	p.route.t.Helper()
	testenv.WaitFor(p.route.t, "the consumer to be killed", func() bool { return !p.Running() })
	require.ErrorContains(p.route.t, p.Wait(p.route.t.Context()), "killed")
	p.route.noticeDeath()
}

func (p process) revive() { require.NoError(p.route.t, p.Restart(p.route.t.Context())) }

func (p process) attemptsOf(id string) (numbers []int) {
	for _, match := range regexp.MustCompile(`handling `+id+` attempt (\d+)`).FindAllStringSubmatch(p.Log(), -1) {
		number, _ := strconv.Atoi(match[1])
		numbers = append(numbers, number)
	}
	return numbers
}
