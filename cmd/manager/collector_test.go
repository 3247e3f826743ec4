package main

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheCollectorIsRelaxedOnceUntilTheLastLongReplayEnds(t *testing.T) {
	percent := func() int {
		now := debug.SetGCPercent(-1)
		debug.SetGCPercent(now)
		return now
	}
	defer debug.SetGCPercent(percent())
	c := tuneCollector()
	assert.Equal(t, usualPercent, percent())
	first := c.relax()
	during := percent()
	assert.Greater(t, during, usualPercent)
	second := c.relax()
	first()
	assert.Equal(t, during, percent())
	second()
	assert.Equal(t, usualPercent, percent())
}
