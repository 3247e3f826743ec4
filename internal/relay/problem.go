package relay

import (
	"errors"
	"strings"

	"github.com/waybill-operator/waybill/internal/pgstore"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// The SQLSTATEs that the relay tells apart.
const (
	codeInsufficientPrivilege = "42501"
	codeUndefinedObject       = "42704"
	codeUniqueViolation       = "23505"
	codeNoSuchSchema          = "3F000"
	codeLimitExceeded         = "53400"
)

func hasCode(err error, code string) bool { return pgstore.SQLState(err) == code }

// problemOf explains an error that ended a session.
func problemOf(err error) *relayspec.Problem {
	if problem, ok := errors.AsType[*relayspec.Problem](err); ok {
		return problem
	}
	problem := &relayspec.Problem{Reason: relayspec.ReasonDatabaseUnreachable, Message: strings.Join(strings.Fields(err.Error()), " "),
		Remedy: "Check that PostgreSQL is up, and its address and TLS settings. The relay keeps trying."}
	switch code := pgstore.SQLState(err); {
	case strings.HasPrefix(code, "28"):
		problem.Reason, problem.Remedy = relayspec.ReasonDatabaseAuthFailed, "Correct the user and password in the Secret, or pg_hba.conf."
	case code == "3D000":
		problem.Remedy = "Create the database, or name another."
	case code == codeInsufficientPrivilege:
		problem.Reason, problem.Remedy = relayspec.ReasonPermissionDenied, "Grant the relay's role that right."
	case code == "25006":
		problem.Reason, problem.Remedy = relayspec.ReasonDatabaseReadOnly, "Connect the relay to the primary, with a role that may write."
	case code == "", strings.HasPrefix(code, "08"), strings.HasPrefix(code, "57P"), code == "53300":
	default:
		problem.Reason, problem.Remedy = relayspec.ReasonDatabaseError, "See PostgreSQL's log. The relay keeps trying."
	}
	return problem
}
