package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
)

// PostgresConfig describes a server. The zero value is a small one with logical replication.
type PostgresConfig struct {
	Host string
	// Settings are added to postgresql.conf, unquoted.
	Settings map[string]string
	// HBA lines come before those that let every role in by password.
	HBA []string
	// TLS turns TLS on, and trusts client certificates from the same authority.
	TLS *Cert
	// FullSpeed gives production-like memory.
	FullSpeed bool
}

// Postgres is a running server whose superuser is postgres.
type Postgres struct {
	*Process
	Addr     string
	Password string
	DataDir  string
}

// URL is the superuser's address for the database postgres.
func (p *Postgres) URL() string {
	return (&url.URL{Scheme: "postgres", User: url.UserPassword("postgres", p.Password), Host: p.Addr, Path: "/postgres"}).String()
}

// StartPostgres makes a new server in dir.
func StartPostgres(ctx context.Context, dir string, cfg PostgresConfig) (*Postgres, error) {
	password := rand.Text()
	if err := WriteFiles(dir, map[string]string{"password": password}); err != nil {
		return nil, err
	}
	// Few SCRAM iterations, because tests connect thousands of times.
	return startPostgres(ctx, dir, cfg, password, "initdb", "--username=postgres", "--pwfile="+filepath.Join(dir, "password"),
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--set=scram_iterations=64")
}

// StartStandby makes a streaming replica of p in dir.
func (p *Postgres) StartStandby(ctx context.Context, dir string, cfg PostgresConfig) (*Postgres, error) {
	return startPostgres(ctx, dir, cfg, p.Password, "pg_basebackup", "--dbname="+p.URL(), "--write-recovery-conf", "--checkpoint=fast")
}

// Promote turns a standby into a primary and waits until it takes writes.
func (p *Postgres) Promote(ctx context.Context) error {
	conn, err := pgconn.Connect(ctx, p.URL())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.Exec(ctx, "SELECT pg_promote(true, 300)").ReadAll()
	if err != nil {
		return err
	}
	if string(results[0].Rows[0][0]) != "t" {
		return errors.New("the standby was not promoted in time")
	}
	return nil
}

// startPostgres fills the data folder with one of PostgreSQL's programs and starts a server on it.
func startPostgres(ctx context.Context, dir string, cfg PostgresConfig, password, program string, args ...string) (*Postgres, error) {
	home, err := tools.PostgreSQL.Install(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	p := &Postgres{Addr: Addr(cfg.Host, ports[0]), Password: password, DataDir: filepath.Join(dir, "data")}
	fill := exec.CommandContext(ctx, filepath.Join(home, "bin", program), append(args, "--no-sync", "--pgdata="+p.DataDir)...)
	fill.SysProcAttr = &syscall.SysProcAttr{}
	hideRoot(fill.SysProcAttr)
	if err := tools.Run(fill); err != nil {
		return nil, err
	}
	if err := WriteFiles(p.DataDir, cfg.files(ports[0])); err != nil {
		return nil, err
	}
	p.Process = &Process{
		Name: "postgres", Args: []string{filepath.Join(home, "bin", "postgres"), "-D", p.DataDir},
		Dir: dir, LogFile: filepath.Join(dir, "log"), NotRoot: true, StopSignal: syscall.SIGINT,
		Ready: postgresReady(p.URL()),
	}
	return p, p.Start(ctx)
}

func postgresReady(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, url)
		if err == nil {
			return conn.Close(ctx)
		}
		// A server whose own rules turn the probe away is up all the same.
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == "28000" {
			return nil
		}
		return err
	}
}

func (cfg PostgresConfig) files(port int) map[string]string {
	settings := map[string]string{
		"listen_addresses": cmp.Or(cfg.Host, Loopback), "port": strconv.Itoa(port),
		"wal_level": "logical", "max_connections": "200", "max_wal_senders": "20", "max_replication_slots": "20",
		"max_prepared_transactions": "20", "timezone": "UTC", "log_timezone": "UTC", "scram_iterations": "64",
		// Unlike the default, these go with the data folder when the server is killed.
		"dynamic_shared_memory_type": "mmap",
		"shared_buffers":             "64MB", "jit": "off",
	}
	if cfg.FullSpeed {
		settings["shared_buffers"], settings["max_wal_size"] = "1GB", "4GB"
	}
	if cfg.TLS != nil {
		settings["ssl"], settings["ssl_ca_file"] = "on", cfg.TLS.CAFile
		settings["ssl_cert_file"], settings["ssl_key_file"] = cfg.TLS.CertFile, cfg.TLS.KeyFile
	}
	for key, value := range cfg.Settings {
		settings[key] = value
	}
	for key, value := range settings {
		settings[key] = strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(value)
	}
	return map[string]string{
		"postgresql.conf": "unix_socket_directories = ''\n" + keyValues("%s = '%s'", settings),
		"pg_hba.conf":     strings.Join(cfg.HBA, "\n") + "\nhost all all all scram-sha-256\nhost replication all all scram-sha-256\n",
	}
}
