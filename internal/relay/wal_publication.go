package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/waybill-operator/waybill/internal/relayspec"
)

// debeziumPublication is the name that Debezium gives its publication unless told another.
const debeziumPublication = "dbz_publication"

// publication is the one through which a session's table is read.
type publication struct {
	*Session
	server walServer
	name   string
}

func (p publication) sql() string { return pgx.Identifier{p.name}.Sanitize() }

// fingerprintSQL is an expression made of the identities of the catalog rows that put the table in
// the publication. PostgreSQL replaces such a row when its filter or column list changes, so an
// equal fingerprint means that no insert went unpublished in between.
func (p publication) fingerprintSQL() string {
	bySchema := "NULL"
	if p.server.version >= postgres15 {
		bySchema = `(SELECT oid FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = c.relnamespace)`
	}
	return `coalesce((SELECT concat_ws('/', c.oid, c.relpersistence, p.oid, p.pubinsert, p.pubviaroot OR c.relkind <> 'p',
			c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
			(SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid), ` + bySchema + `)
		FROM pg_publication p, pg_class c WHERE p.pubname = ` + literal(p.name) + ` AND c.oid = to_regclass(` + literal(p.Table.SQL()) + `)
			AND c.oid = ` + fmt.Sprint(p.Table.OID) + `), '')`
}

// fingerprint is empty if there is no such publication, or if the table has been replaced.
func (p publication) fingerprint(ctx context.Context) (string, error) {
	var fingerprint string
	err := p.DB.QueryRow(ctx, `SELECT `+p.fingerprintSQL()).Scan(&fingerprint)
	return fingerprint, err
}

// createSQL publishes inserts only: with deletes too, a table that has no replica identity would refuse them.
func (p publication) createSQL() string {
	return "CREATE PUBLICATION " + p.sql() + " FOR TABLE " + p.Table.SQL() + " WITH (publish = 'insert', publish_via_partition_root = true);"
}

// establish creates the publication, or points the relay's own at the table as it is now.
func (p publication) establish(ctx context.Context, exists bool) error {
	sql := p.createSQL()
	if exists {
		alter := "ALTER PUBLICATION " + p.sql()
		sql = alter + " SET TABLE " + p.Table.SQL() + "; " + alter + " SET (publish = 'insert', publish_via_partition_root = true);"
	}
	_, err := p.DB.Exec(ctx, sql)
	if hasCode(err, codeInsufficientPrivilege) {
		return p.problem("cannot be set up by the relay's user", "As the table's owner, run: "+sql)
	}
	return err
}

// check refuses a publication that would leave out rows or a mapped column. PostgreSQL itself does not.
func (p publication) check(ctx context.Context) error {
	var (
		inserts, viaRoot, listed, filtered, inherited bool
		columns                                       []string
	)
	err := p.DB.QueryRow(ctx, `
		SELECT p.pubinsert, p.pubviaroot, t.j IS NOT NULL, t.j->>'rowfilter' IS NOT NULL, EXISTS (SELECT FROM pg_inherits WHERE inhparent = $4::oid),
			ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = $4::oid AND attgenerated = '' AND coalesce(t.j->'attnames' ? attname, true))
		FROM pg_publication p LEFT JOIN (
			SELECT to_jsonb(t) j FROM pg_publication_tables t WHERE pubname = $1 AND schemaname = $2 AND tablename = $3) t ON true
		WHERE p.pubname = $1`, p.name, p.Table.Schema, p.Table.Name, int64(p.Table.OID)).Scan(&inserts, &viaRoot, &listed, &filtered, &inherited, &columns)
	alter := "Run: ALTER PUBLICATION " + p.sql()
	add := alter + " ADD TABLE " + p.Table.SQL() + ";"
	addAnew := alter + " DROP TABLE " + p.Table.SQL() + "; ALTER PUBLICATION " + p.sql() + " ADD TABLE " + p.Table.SQL() + ";"
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return p.problem("does not exist", "Name the publication that the slot was read with. If it is gone for good, run: "+p.createSQL())
	case err != nil:
		return fmt.Errorf("read publication %s: %w", p.name, err)
	case inherited && !p.Table.Partitioned:
		return p.problem("cannot publish the rows of tables that inherit from "+p.Table.SQL()+" under its name", "Use declarative partitioning, or Poll mode.")
	case !inserts:
		return p.problem("does not publish inserts", alter+" SET (publish = 'insert');")
	case p.Table.Partitioned && !viaRoot:
		return p.problem("publishes the table's partitions under their own names", alter+" SET (publish_via_partition_root = true);")
	case !listed:
		return p.problem("does not include table "+p.Table.SQL(), add)
	case filtered:
		return p.problem("has a row filter, which would hide rows", addAnew)
	}
	for _, column := range p.Table.Columns {
		if !slices.Contains(columns, column.Name) {
			return p.problem("leaves out column "+column.SQL(), "Map a column that is not generated, or remove the column list. "+addAnew)
		}
	}
	return nil
}

func (p publication) problem(fault, remedy string) error {
	return &relayspec.Problem{Reason: relayspec.ReasonPublicationUnusable, Message: "publication " + p.name + " " + fault, Remedy: remedy}
}
