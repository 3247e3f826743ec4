package ladder_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/hack/sandbox/tools"
	"github.com/waybill-operator/waybill/test/testenv"
)

// versionVariable runs this package on a broker of its own, of that version.
const versionVariable = "WAYBILL_TEST_RABBITMQ"

var (
	versions = map[string]tools.Tool{"3.13": tools.RabbitMQ313, "4.1": tools.RabbitMQ41, "4.2": tools.RabbitMQ42}
	// ownBroker is nil when the tests use the sandbox's.
	ownBroker *sandbox.RabbitMQ
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if name := os.Getenv(versionVariable); name != "" {
		version, known := versions[name]
		if !known {
			return fmt.Errorf("%s is %q: use 3.13, 4.1 or 4.2", versionVariable, name)
		}
		var dir string
		if dir, err = os.MkdirTemp("", "waybill-rabbitmq-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		if ownBroker, err = sandbox.StartRabbitMQ(context.Background(), dir, sandbox.RabbitMQConfig{Version: version}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, ownBroker.Processes().Kill()) }()
	}
	m.Run()
	return nil
}

func newVHost(t *testing.T) *testenv.VHost {
	t.Helper()
	if ownBroker != nil {
		return testenv.RabbitMQOn(t, ownBroker.Endpoints())
	}
	return testenv.RabbitMQ(t)
}
