package sandbox

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// PgBouncerConfig describes a pooler. The zero value pools by transaction.
type PgBouncerConfig struct {
	// Settings are added to the [pgbouncer] section.
	Settings map[string]string
}

// PgBouncer is a running pooler.
type PgBouncer struct {
	*Process
	Addr string
	// URL is the one that it was started for, leading through the pooler.
	URL string
}

// StartPgBouncer starts a pooler for the server and user of a postgres:// URL.
func StartPgBouncer(ctx context.Context, dir, postgresURL string, cfg PgBouncerConfig) (*PgBouncer, error) {
	program, err := tools.PgBouncer.Program(ctx, "pgbouncer")
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(postgresURL)
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	password, _ := target.User.Password()
	err = WriteFiles(dir, map[string]string{
		"users": fmt.Sprintf("%q %q\n", target.User.Username(), password),
		"pgbouncer.ini": fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\nunix_socket_dir =\n", target.Hostname(), target.Port()) +
			keyValues("%s = %s", map[string]string{
				"listen_addr": Loopback, "listen_port": strconv.Itoa(ports[0]), "pool_mode": "transaction",
				"auth_type": "scram-sha-256", "auth_file": "users", "admin_users": target.User.Username(),
			}, cfg.Settings),
	})
	if err != nil {
		return nil, err
	}
	target.Host = Addr(Loopback, ports[0])
	b := &PgBouncer{Addr: target.Host, URL: target.String(), Process: &Process{
		Name: "pgbouncer", Args: []string{program, "pgbouncer.ini"},
		Dir: dir, LogFile: filepath.Join(dir, "log"), NotRoot: true, Ready: Listening(target.Host),
	}}
	return b, b.Start(ctx)
}
