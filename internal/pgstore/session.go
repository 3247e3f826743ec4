package pgstore

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// DurableCommit is an SQL expression that makes the current transaction's
// commit wait for the WAL flush, whatever the server or the role sets. It keeps
// remote_apply, the one setting that is stronger. In a RETURNING list it costs
// no statement of its own.
const DurableCommit = `CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN set_config('synchronous_commit', 'on', true) END`

// SQLState returns the code of the server's error in err, or "".
func SQLState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// IsOutage reports whether the server said that it cannot serve anyone now, as
// opposed to refusing one statement.
func IsOutage(err error) bool {
	switch code := SQLState(err); code {
	case "25006", // read_only_sql_transaction: a demoted primary
		"53100", // disk_full
		"53300", // too_many_connections
		"57P01", // admin_shutdown
		"57P02", // crash_shutdown
		"57P03", // cannot_connect_now
		"58030": // io_error
		return true
	case "08P01": // protocol_violation: also raised for one statement's bad parameters
		return false
	default:
		return strings.HasPrefix(code, "08") // connection_exception
	}
}

// IsContention reports whether the transaction lost to another one, so that
// running it again at once is likely to work.
func IsContention(err error) bool {
	code := SQLState(err)
	return code == "40001" || code == "40P01" // serialization_failure, deadlock_detected
}
