package inbox_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/pkg/inbox"
	"github.com/waybill-operator/waybill/test/testenv"
)

func readDoc(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", path))
	require.NoError(t, err)
	return string(text)
}

// The page is the contract for other languages, so its SQL is run here against the library.
func TestTheDocumentedSQLSharesMarkersWithTheLibrary(t *testing.T) {
	t.Parallel()
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(readDoc(t, "other-languages.md"), -1) {
		blocks = append(blocks, match[1])
	}
	require.Len(t, blocks, 5)
	markerTable, mark, prune, versionTable, advance := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4]

	want, err := inbox.Schema(delivery.ProcessedMessages, inbox.DefaultTable)
	require.NoError(t, err)
	assert.Equal(t, want, markerTable)
	assert.Contains(t, readDoc(t, "recipes/schema.sql"), want)
	want, err = inbox.Schema(delivery.VersionCheck, inbox.DefaultVersionTable)
	require.NoError(t, err)
	assert.Equal(t, want, versionTable)

	f := newFixture(t, testenv.Postgres(t).URL)
	f.exec(markerTable + versionTable)
	rows := func(sql string, args ...any) int {
		tag, err := f.pool.Exec(t.Context(), sql, append([]any{"kafka:inventory:orders"}, args...)...)
		require.NoError(t, err)
		return int(tag.RowsAffected())
	}

	handle := f.open().Handler(apply)
	assert.Equal(t, 1, rows(mark, "by-sql"))
	require.NoError(t, handle(t.Context(), message("by-sql", "repeat")))
	require.NoError(t, handle(t.Context(), message("by-go", "new")))
	assert.Zero(t, rows(mark, "by-go"))
	f.exec(`UPDATE waybill_inbox SET processed_at = now() - interval '31 days' WHERE key = 'by-go'`)
	assert.Equal(t, 1, rows(prune, "30d"))

	require.NoError(t, f.open(payloadIsVersion).Handler(apply)(t.Context(), keyed("a", "2")))
	assert.Equal(t, []int{0, 1}, []int{rows(advance, "a", 2), rows(advance, "a", 3)})
	assert.Equal(t, []string{"new", "2"}, f.effects())
}
