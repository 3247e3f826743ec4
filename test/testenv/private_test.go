package testenv_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

func countRows(ctx context.Context, url string) (n int, err error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close(ctx) }()
	return n, conn.QueryRow(ctx, "SELECT count(*) FROM kept", pgx.QueryExecModeExec).Scan(&n)
}

func TestPrivatePostgres(t *testing.T) {
	t.Parallel()
	cert := testenv.Issue(t, testenv.NewCA(t), "postgres")
	primary := testenv.StartPostgres(t, sandbox.PostgresConfig{TLS: &cert})
	db := testenv.DatabaseOn(t, primary.URL())
	db.Exec(t, "CREATE TABLE kept AS SELECT 1")
	holdsTheRow := func(t *testing.T, url string) {
		n, err := countRows(t.Context(), url)
		require.NoError(t, err)
		assert.Equal(t, 1, n)
	}

	t.Run("freezing silences open connections", func(t *testing.T) {
		require.NoError(t, primary.Freeze())
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, db.Pool.Ping(ctx), context.DeadlineExceeded)
		require.NoError(t, primary.Thaw())
	})
	t.Run("a crash keeps commits", func(t *testing.T) {
		require.NoError(t, primary.Restart(t.Context()))
		assert.Contains(t, primary.Log(), "automatic recovery in progress")
		holdsTheRow(t, db.URL+"?sslmode=verify-full&sslrootcert="+cert.CAFile)
	})
	t.Run("PgBouncer leads to it", func(t *testing.T) {
		holdsTheRow(t, testenv.StartPgBouncer(t, db.URL, sandbox.PgBouncerConfig{}).URL)
	})
	t.Run("a standby takes over", func(t *testing.T) {
		standby := testenv.StartStandby(t, primary, sandbox.PostgresConfig{})
		require.NoError(t, primary.Kill())
		require.NoError(t, standby.Promote(t.Context()))
		holdsTheRow(t, strings.Replace(db.URL, primary.Addr, standby.Addr, 1))
		testenv.DatabaseOn(t, standby.URL())
	})
}

func TestPrivateServerDiesWithItsTestProcess(t *testing.T) {
	t.Parallel()
	const role = "TESTENV_BE_KILLED"
	if os.Getenv(role) != "" {
		fmt.Println(testenv.StartValkey(t).PID())
		time.Sleep(testenv.Patience)
		return
	}
	victim := testenv.Start(t, []string{role + "=1", "TMPDIR=" + t.TempDir()}, os.Args[0], "-test.run=^"+t.Name()+"$")
	var server int
	testenv.WaitFor(t, "the server's process id", func() bool {
		lines := strings.Split(strings.TrimSpace(victim.Log()), "\n")
		server, _ = strconv.Atoi(lines[len(lines)-1])
		return server != 0
	})
	require.True(t, sandbox.Alive(server))
	require.NoError(t, victim.Signal(syscall.SIGKILL))
	testenv.WaitFor(t, "the server's end", func() bool { return !sandbox.Alive(server) })
}
