package report

import (
	"bytes"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUsageAgreesWithTheKernelsOtherAccount(t *testing.T) {
	const size = 64 << 20
	require.Len(t, bytes.Repeat([]byte{1}, size), size)
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))

	used, err := CPUTime(os.Getpid())
	require.NoError(t, err)
	assert.InDelta(t, time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds(), used.Seconds(), 0.1)
	peak, err := PeakRSS(os.Getpid())
	require.NoError(t, err)
	assert.InDelta(t, size*1.5, peak, size/2)
}

func TestMedian(t *testing.T) {
	assert.Equal(t, 2.0, Median([]float64{9, 1, 2}))
	assert.Equal(t, 2.5, Median([]float64{9, 1, 2, 3}))
}
