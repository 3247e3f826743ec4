package report

import (
	"fmt"
	"os"
	"strconv"
	"strings"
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

// FamilyCPUTime is CPUTime for a process of one thread together with its children, living or ended, to 10 ms.
func FamilyCPUTime(pid int) (time.Duration, error) {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	if err != nil {
		return 0, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	// These are utime, stime, cutime and cstime. The name before them may hold spaces.
	const firstTime, tick = 11, 10 * time.Millisecond
	var total time.Duration
	for _, field := range strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:]))[firstTime:][:4] {
		ticks, _ := strconv.Atoi(field)
		total += time.Duration(ticks) * tick
	}
	for field := range strings.FieldsSeq(string(children)) {
		child, _ := strconv.Atoi(field)
		used, _ := CPUTime(child) // it may have just ended
		total += used
	}
	return total, nil
}

// ResetPeakRSS has PeakRSS count from now.
func ResetPeakRSS(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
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
