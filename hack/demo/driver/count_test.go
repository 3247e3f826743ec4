package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The demo's verdict rests on the tally, so it must be able to fail.
func TestTallyAcceptsDuplicatesAndNothingElse(t *testing.T) {
	a, b, stray := []byte(`{"order":"a"}`), []byte(`{"order":"b"}`), []byte(`{"order":"c"}`)
	committed := []string{"a", "b"}

	withCopies := newTally(committed, [][]byte{a, b, a}, 1)
	assert.Equal(t, tally{committed: 2, delivered: 2, duplicated: 1, deadLettered: 1}, withCopies)
	assert.NoError(t, withCopies.check(2, 1))
	assert.ErrorContains(t, withCopies.check(3, 1), "2 rows were committed, not 3")
	assert.ErrorContains(t, withCopies.check(2, 0), "1 messages were dead-lettered, not 0")
	assert.ErrorContains(t, newTally(committed, [][]byte{a, a}, 0).check(2, 0), "1 messages were lost")
	assert.ErrorContains(t, newTally(committed, [][]byte{a, b, stray}, 0).check(2, 0), "match no committed row")
}
