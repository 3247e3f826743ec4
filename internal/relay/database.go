package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/internal/secret"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	connectTimeout = 10 * time.Second
	// queryTimeout is generous because a dead link is noticed sooner, by the lease.
	queryTimeout = 2 * time.Minute
)

// connConfig reads the connection's files as they are now.
func connConfig(p relayspec.Postgres, application string) (*pgx.ConnConfig, error) {
	invalid := func(message, remedy string) error {
		return &relayspec.Problem{Reason: relayspec.ReasonInvalidSecret, Message: message, Remedy: remedy}
	}
	uri := strings.TrimSpace(p.URI)
	if p.SecretDir != "" {
		var err error
		if uri, err = uriFromSecret(p); err != nil {
			return nil, invalid(err.Error(), "The PostgreSQL Secret needs the key uri, or else host, dbname, username and password.")
		}
	}
	if p.CAFile != "" {
		uri = withCA(uri, p.CAFile)
	}
	config, err := pgx.ParseConfig(uri)
	if missing, ok := errors.AsType[*os.PathError](err); ok {
		return nil, invalid("a TLS file for PostgreSQL cannot be read: "+missing.Error(), "Mount the file, or correct its path.")
	}
	if err != nil {
		// The library's message quotes the string, and cannot always find the password in it.
		return nil, invalid("the PostgreSQL connection string, or a certificate that it names, cannot be parsed",
			"Write postgresql://user:password@host:5432/database, percent-encode the password, and give certificates as PEM.")
	}
	config.Database = cmp.Or(p.Database, config.Database)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.RuntimeParams["application_name"] = application
	config.RuntimeParams["client_encoding"] = "UTF8"
	return config, nil
}

func uriFromSecret(p relayspec.Postgres) (string, error) {
	values, err := secret.Read(&delivery.Secret{Dir: p.SecretDir})
	if err != nil {
		return "", err
	}
	if key := cmp.Or(p.URIKey, "uri"); p.URIKey != "" || values.Get(key) != "" || values.Get("host") == "" {
		uri, err := values.Require(key)
		return strings.TrimSpace(uri), err
	}
	user, err := values.Require("username", "user")
	uri := url.URL{
		Scheme: "postgresql", User: url.UserPassword(user, values.Get("password")),
		Host: net.JoinHostPort(values.Get("host"), cmp.Or(values.Get("port"), "5432")), Path: "/" + values.Get("dbname", "database"),
	}
	return uri.String(), err
}

// withCA appends settings, which override earlier ones in both syntaxes.
func withCA(uri, caFile string) string {
	mode := "verify-full"
	if strings.Contains(uri, "sslmode=verify-ca") {
		mode = "verify-ca"
	}
	if !strings.HasPrefix(uri, "postgres://") && !strings.HasPrefix(uri, "postgresql://") {
		return fmt.Sprintf("%s sslmode=%s sslrootcert='%s'", uri, mode, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(caFile))
	}
	base, query, _ := strings.Cut(uri, "?")
	var settings []string
	for setting := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(setting, "="); name != "" && name != "sslmode" && name != "sslrootcert" {
			settings = append(settings, setting)
		}
	}
	settings = append(settings, "sslmode="+mode, "sslrootcert="+strings.ReplaceAll(url.QueryEscape(caFile), "+", "%20"))
	return base + "?" + strings.Join(settings, "&")
}

// openPool reads the Secret again for each connection, to follow a rotation.
func openPool(ctx context.Context, connConfig func() (*pgx.ConnConfig, error)) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig("")
	if err != nil {
		return nil, err
	}
	// Two for reading, and one each for the lease, settling, parking, facts and clean-up.
	config.MaxConns, config.MaxConnIdleTime = 7, time.Minute
	config.BeforeConnect = func(_ context.Context, next *pgx.ConnConfig) error {
		fresh, err := connConfig()
		if err != nil {
			return err
		}
		*next = *fresh
		next.DialFunc = gulping(fresh.DialFunc)
		return nil
	}
	return pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
}

// closePool does not wait out a stalled server, which the library gives 15 seconds.
func closePool(pool *pgxpool.Pool) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// literal quotes text for SQL, whatever standard_conforming_strings is.
func literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}
