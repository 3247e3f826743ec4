package replay

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheCollectorIsRelaxedOnceUntilTheLastLongPassEnds(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(50))
	percent := func() int {
		now := debug.SetGCPercent(-1)
		debug.SetGCPercent(now)
		return now
	}
	first := relaxCollector()
	during := percent()
	assert.Greater(t, during, 50)
	second := relaxCollector()
	first()
	assert.Equal(t, during, percent())
	second()
	assert.Equal(t, 50, percent())
}
