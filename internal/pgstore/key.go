package pgstore

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

const (
	// maxKey leaves room for two keys in one B-tree entry, whose limit is 2,704 bytes.
	maxKey       = 1024
	digestPrefix = "sha256:"
)

// Key returns text that PostgreSQL can store and index for any key. A key that
// is too long, is not UTF-8 or holds a NUL becomes its digest. So does one that
// looks like a digest, which keeps different keys different.
func Key(key string) string {
	if len(key) <= maxKey && utf8.ValidString(key) && strings.IndexByte(key, 0) < 0 && !strings.HasPrefix(key, digestPrefix) {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return digestPrefix + hex.EncodeToString(sum[:])
}
