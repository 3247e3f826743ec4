package ledger

import (
	"crypto/sha256"
	"fmt"
)

// Key returns the idempotency key of one side effect of one operation, such as
// Key("card-charge", orderID). It is the same on every attempt, in every
// process and after a replay, and differs between the effects of one operation.
// A provider that honours idempotency keys needs nothing more.
//
// The key has the form of a UUID (version 8), which nearly every provider
// accepts. It is the first 16 bytes of the SHA-256 of
// "1:<bytes in effect>:<effect>:<operation>", with the version and variant bits
// set, and will never change.
func Key(effect, operation string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "1:%d:%s:%s", len(effect), effect, operation))
	sum[6] = sum[6]&0x0f | 0x80
	sum[8] = sum[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[0:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}
