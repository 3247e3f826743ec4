package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/testenv"
)

const (
	patience  = 5 * time.Minute
	pollPause = 5 * time.Millisecond
)

// cost is what one step took at one size.
type cost struct {
	size, items         int
	wall, cpu, postgres time.Duration
	peakBytes           int64
}

func (c cost) each(total time.Duration) float64 { return total.Seconds() * 1e6 / float64(c.items) }

type results struct {
	// postmaster is the process of the database server.
	postmaster int
	steps      []string
	costs      map[string][]cost
	failures   []string
}

// meter is a path's scope at one size.
type meter struct {
	testing.TB
	results *results
	size    int
}

func (m *meter) check(err error) { require.NoError(m, err) }

func (m *meter) await(what string, done func() bool) {
	for began := time.Now(); !done(); time.Sleep(max(pollPause, time.Since(began)/100)) {
		if time.Since(began) > patience {
			m.Fatalf("waited %s for %s", patience, what)
		}
	}
}

func (m *meter) number(db *testenv.Database, sql string, args ...any) (n int) {
	m.check(db.Pool.QueryRow(m.Context(), sql, args...).Scan(&n))
	return n
}

// measure records a step as the work of a process that outlives it. work returns a check of the
// result, or nil, which runs off the clock.
func (m *meter) measure(step string, items, pid int, work func() (check func())) {
	m.check(report.ResetPeakRSS(pid))
	cpu, postgres := m.cpuTimes(pid)
	began := time.Now()
	check := work()
	c := cost{items: items, wall: time.Since(began)}
	c.cpu, c.postgres = m.cpuTimes(pid)
	c.cpu, c.postgres = c.cpu-cpu, c.postgres-postgres
	var err error
	c.peakBytes, err = report.PeakRSS(pid)
	if m.check(err); check != nil {
		check()
	}
	m.record(step, c)
}

func (m *meter) cpuTimes(pid int) (subject, postgres time.Duration) {
	subject, err := report.CPUTime(pid)
	m.check(err)
	postgres, err = report.FamilyCPUTime(m.results.postmaster)
	m.check(err)
	return subject, postgres
}

// command records a step that is one run of a program, whose output must hold mark once for each item.
// A failure spares the path's other steps.
func (m *meter) command(step string, items int, mark string, cmd *exec.Cmd) {
	m.results.survive(m.Name()+": "+step, func() {
		var out, messages strings.Builder
		cmd.Stdout, cmd.Stderr = &out, &messages
		c, began, ended := cost{items: items}, time.Now(), make(chan error)
		m.check(cmd.Start())
		go func() { ended <- cmd.Wait() }()
		// The peak that wait(2) reports starts at the parent's.
		for ticks := time.Tick(time.Millisecond); c.wall == 0; {
			select {
			case <-ticks:
				peak, _ := report.PeakRSS(cmd.Process.Pid) // fails once it has ended
				c.peakBytes = max(c.peakBytes, peak)
			case err := <-ended:
				c.wall, c.cpu = time.Since(began), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()
				require.NoError(m, err, "%.1000s%.1000s", &messages, &out)
			}
		}
		require.Equal(m, items, strings.Count(out.String(), mark), "times that %q is in: %.1000s", mark, &out)
		m.record(step, c)
	})
}

func (m *meter) record(step string, c cost) {
	r, name := m.results, strings.TrimSuffix(m.Name()+": "+step, ": ")
	c.size = m.size
	if !slices.Contains(r.steps, name) {
		r.steps = append(r.steps, name)
	}
	r.costs[name] = append(r.costs[name], c)
	fmt.Fprintln(os.Stderr, " ", strings.ReplaceAll(c.row(name), "\t", "  "))
}

func (c cost) row(name string) string {
	return fmt.Sprintf("%s\t%d\t%d\t%.3f\t%.3f\t%.2f\t%d\t%.1f\t%.1f",
		name, c.size, c.items, c.wall.Seconds(), c.cpu.Seconds(), c.postgres.Seconds(), c.peakBytes>>20, c.each(c.wall), c.each(c.cpu+c.postgres))
}

func (r *results) write() error {
	file, table := report.New("paths"), tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\npaths on %s\n\nPATH\tSIZE\tITEMS\tWALL s\tCPU s\tPOSTGRES s\tPEAK MiB\tWALL µs/item\tCPU µs/item\tGROWTH\n", file.Machine)
	for _, name := range r.steps {
		for i, c := range r.costs[name] {
			growth := ""
			if first := r.costs[name][0]; i > 0 {
				file.Ratio(name, c.each(c.cpu+c.postgres)/first.each(first.cpu+first.postgres))
				growth = fmt.Sprintf("%.2f", file.Ratios[name])
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\n", c.row(name), growth)
			add := func(subject string, value float64, unit string) {
				file.Measurements = append(file.Measurements, report.Measurement{Scenario: fmt.Sprint(name, " at ", c.size), Subject: subject, Value: value, Unit: unit})
			}
			add("items", float64(c.items), "items")
			add("wall time", c.wall.Seconds(), "s")
			add("CPU", c.cpu.Seconds(), "s")
			add("PostgreSQL's CPU", c.postgres.Seconds(), "s")
			add("peak memory", float64(c.peakBytes)/(1<<20), "MiB")
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return file.Save()
}
