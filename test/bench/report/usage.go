package report

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns the user and system time that all threads of a running process have used.
func CPUTime(pid int) (time.Duration, error) {
	// This is the clock that clock_getcpuclockid(3) returns. It is finer than /proc's ticks.
	const schedulerClock = 2
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used); err != nil {
		return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
}

// PeakRSS returns the most bytes that a running process has held in memory.
func PeakRSS(pid int) (int64, error) { return memory(pid, "VmHWM") }

// RSS returns the bytes that a running process holds in memory now.
func RSS(pid int) (int64, error) { return memory(pid, "VmRSS") }

func memory(pid int, field string) (int64, error) {
	value, err := procField(fmt.Sprintf("/proc/%d/status", pid), field)
	if err != nil {
		return 0, err
	}
	var kibibytes int64
	_, err = fmt.Sscanf(value, "%d kB", &kibibytes)
	return kibibytes << 10, err
}
