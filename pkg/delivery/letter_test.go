package delivery_test

import (
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

func TestTheLargestLetterReadsBackAndFitsItsHeadroom(t *testing.T) {
	now, name := time.Date(2027, 1, 2, 3, 4, 5, 123456789, time.UTC), strings.Repeat("n", 255)
	letter := delivery.Letter{
		Reason: delivery.ReasonAttemptsExhausted, Attempts: 20, FailedAt: now, DueAt: now, Error: strings.Repeat("e", delivery.MaxLetterError), Consumer: name,
		Origin: delivery.Origin{Topic: name, Exchange: name, Time: now, Position: &delivery.Position{Partition: math.MaxInt32, Offset: math.MaxInt64}},
	}
	read, err := delivery.ParseLetter(letter.Headers())
	require.NoError(t, err)
	assert.Equal(t, letter, read)
	size := 0
	for _, header := range letter.Headers() {
		assert.True(t, delivery.IsLetterHeader(header.Key))
		size += len(header.Key) + len(header.Value) + 8
	}
	assert.Less(t, size, delivery.LetterHeadroom)
}

func TestALetterLeavesOutATimeThatItCouldNotReadBack(t *testing.T) {
	read, err := delivery.ParseLetter(delivery.Letter{Origin: delivery.Origin{Time: time.Unix(1<<50, 0)}}.Headers())
	require.NoError(t, err)
	assert.Zero(t, read.Origin.Time)
}

func TestABadLetterNamesItsHeader(t *testing.T) {
	_, err := delivery.ParseLetter(nil)
	require.ErrorIs(t, err, delivery.ErrNoLetter)
	for key, value := range map[string]string{
		delivery.HeaderLetterFormat: "2", delivery.HeaderLetterAttempts: "-1", delivery.HeaderLetterDueAt: "soon", delivery.HeaderLetterOriginOffset: "",
	} {
		_, err := delivery.ParseLetter(append(delivery.Letter{}.Headers(), delivery.Header{Key: key, Value: []byte(value)}))
		assert.ErrorContains(t, err, key)
	}
}

func FuzzParseLetter(f *testing.F) {
	f.Add("3", "2027-01-02T03:04:05.5+01:00", "7", "\xffcause")
	f.Add("0", "", "0", strings.Repeat("é", 600))
	f.Fuzz(func(t *testing.T, attempts, due, offset, cause string) {
		headers := delivery.Letter{}.Headers()
		for key, value := range map[string]string{
			delivery.HeaderLetterAttempts: attempts, delivery.HeaderLetterDueAt: due, delivery.HeaderLetterError: cause,
			delivery.HeaderLetterOriginOffset: offset, delivery.HeaderLetterOriginPartition: attempts,
		} {
			headers = append(headers, delivery.Header{Key: key, Value: []byte(value)})
		}
		letter, err := delivery.ParseLetter(headers)
		if err != nil {
			return
		}
		require.True(t, utf8.ValidString(letter.Error) && len(letter.Error) <= delivery.MaxLetterError)
		again, err := delivery.ParseLetter(letter.Headers())
		require.NoError(t, err)
		require.Equal(t, letter, again)
	})
}
