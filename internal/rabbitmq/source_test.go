package rabbitmq

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/internal/source"
)

func TestThePrefetchShrinksForLargeMessagesAndGrowsBack(t *testing.T) {
	now := time.Now()
	w := prefetchWindow{wanted: 128, count: 128, bytes: 1000}
	w.restart(now)
	assert.False(t, w.resize(5000, 1, 5000, now), "one message is always let in")
	require.True(t, w.resize(100, 11, 1100, now))
	assert.Equal(t, 8, w.count)

	w.restart(now)
	assert.False(t, w.resize(100, 8, 800, now))
	assert.False(t, w.resize(1, 8, 8, now.Add(regrowAfter)), "a large one came within the period")
	require.True(t, w.resize(1, 8, 8, now.Add(2*regrowAfter)))
	assert.Equal(t, 128, w.count)
}

func journalMessage(writer writerID, note source.Note) []byte {
	return note.Append(append(append([]byte{journalFormat}, writer[:]...), make([]byte, len(fingerprint{}))...))
}

func emptyJournal() *attemptJournal {
	return &attemptJournal{Source: &Source{self: writerID{1}}, notes: map[fingerprint]source.Note{}}
}

func TestTheJournalKeepsTheLastNoteAndNotThisProcesssMarks(t *testing.T) {
	j, other, running := emptyJournal(), writerID{2}, source.Note{Failures: 2, Mark: source.Alone}
	for _, step := range []struct {
		writer     writerID
		note, want source.Note
		caughtUp   bool
	}{
		{other, running, running, false},
		{j.self, running, source.Note{Failures: 2}, false},
		{j.self, source.Note{Failures: 3}, source.Note{Failures: 2}, true},
		{other, source.Note{}, source.Note{}, true},
	} {
		require.NoError(t, j.apply(journalMessage(step.writer, step.note), step.caughtUp))
		assert.Equal(t, step.want, j.notes[fingerprint{}])
	}
	assert.Empty(t, j.notes)

	newer := journalMessage(other, running)
	newer[0]++
	assert.ErrorIs(t, j.apply(newer, true), errNewerJournal)
}

func FuzzJournalMessage(f *testing.F) {
	f.Add(journalMessage(writerID{2}, source.Note{Failures: 1, Due: time.Now(), Mark: source.Shared}))
	f.Fuzz(func(t *testing.T, body []byte) {
		j := emptyJournal()
		_ = j.apply(body, false)
		for _, note := range j.notes {
			again, rest, err := source.ReadNote(note.Append(nil))
			require.NoError(t, err)
			require.Empty(t, rest)
			require.Equal(t, note, again)
		}
	})
}
