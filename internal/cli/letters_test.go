package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFractionOfASecondNeverWidensTheFilter(t *testing.T) {
	now := time.Date(2027, 1, 2, 13, 0, 0, 0, time.UTC)
	for after, want := range map[string]string{"2027-01-02T12:00:00.5Z": "2027-01-02T12:00:01Z", "2027-01-02T12:00:00Z": "2027-01-02T12:00:00Z"} {
		r := letterRequest{after: after}
		require.NoError(t, r.setTimes(now, false))
		sent, err := r.spec.Filter.After.MarshalQueryParameter()
		require.NoError(t, err)
		assert.Equal(t, want, sent)
	}
}
