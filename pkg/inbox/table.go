package inbox

import (
	"fmt"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// The tables that an inbox uses unless [Config] names another.
const (
	DefaultTable        = "waybill_inbox"
	DefaultVersionTable = "waybill_versions"
)

// ownRows goes with a condition on the key. The subquery hides the name from the planner, which
// takes a consumer that is newer than the statistics to have no rows, and would then walk them all
// in the index on processed_at.
const ownRows = `consumer = (SELECT $1::text)`

// claimSQL holds the statements that take one claim or many. Each returns the
// keys that were new, and waits for a transaction that holds the same key.
type claimSQL struct {
	one, many string
	// lock locks a row that exists, and makes the commit durable.
	lock string
}

// layout is a table together with the statements that claim rows in it.
type layout struct {
	defaultTable string
	format       pgstore.Format
	// insert has %s for the table and for the rows, which are one or many.
	insert, one, many string
}

var (
	markers = layout{
		defaultTable: DefaultTable,
		format: pgstore.Format{Kind: "inbox", Version: 1, DDL: `CREATE TABLE %[1]s (
  consumer     text COLLATE "C" NOT NULL,
  key          text COLLATE "C" NOT NULL,
  processed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (consumer, key)
);
CREATE INDEX ON %[1]s (consumer, processed_at);
`},
		insert: `INSERT INTO %s (consumer, key) %s ON CONFLICT (consumer, key) DO NOTHING`,
		one:    `VALUES ($1, $2)`,
		many:   `SELECT $1, unnest($2::text[])`,
	}

	versions = layout{
		defaultTable: DefaultVersionTable,
		format: pgstore.Format{Kind: "versions", Version: 1, DDL: `CREATE TABLE %[1]s (
  consumer text COLLATE "C" NOT NULL,
  key      text COLLATE "C" NOT NULL,
  version  bigint NOT NULL,
  PRIMARY KEY (consumer, key)
);
`},
		// The comparison and the write are one statement, under the row's lock.
		insert: `INSERT INTO %s AS seen (consumer, key, version) %s
			ON CONFLICT (consumer, key) DO UPDATE SET version = excluded.version WHERE seen.version < excluded.version`,
		one:  `VALUES ($1, $2, $3)`,
		many: `SELECT $1, unnest($2::text[]), unnest($3::bigint[])`,
	}
)

func layoutOf(strategy delivery.Strategy) layout {
	if strategy == delivery.VersionCheck {
		return versions
	}
	return markers
}

func (l layout) claims(table pgstore.Table) claimSQL {
	const returning = ` RETURNING key, ` + pgstore.DurableCommit
	return claimSQL{
		one:  fmt.Sprintf(l.insert, table, l.one) + returning,
		many: fmt.Sprintf(l.insert, table, l.many) + returning,
		lock: fmt.Sprintf(`SELECT %s FROM %s WHERE %s AND key = $2 FOR KEY SHARE`, pgstore.DurableCommit, table, ownRows),
	}
}

// Schema returns the SQL that creates the table of a strategy, for a migration
// tool or a role that may create tables when the consumer's may not.
func Schema(strategy delivery.Strategy, table string) (string, error) {
	t, err := pgstore.NewTable(table, layoutOf(strategy).format)
	if err != nil {
		return "", err
	}
	return t.Schema(), nil
}
