package chaos

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/testenv"
)

// busiestOf returns the process that uses the most CPU in the next moment.
func busiestOf(processes []*sandbox.Process) (*sandbox.Process, error) {
	used := make([]time.Duration, len(processes))
	for _, pause := range []time.Duration{0, pollEvery} {
		time.Sleep(pause)
		for i, p := range processes {
			total, err := report.CPUTime(p.PID())
			if err != nil {
				return nil, err
			}
			used[i] = total - used[i]
		}
	}
	return processes[slices.Index(used, slices.Max(used))], nil
}

// gauge is something that a leak makes grow. Growth up to a quarter plus slack is noise.
type gauge struct {
	name  string
	slack float64
	read  func(pid int, metricsAddr string) (float64, error)
}

var gauges = []gauge{
	{"resident_bytes", 8 << 20, func(pid int, _ string) (float64, error) {
		bytes, err := report.RSS(pid)
		return float64(bytes), err
	}},
	{"goroutines", 10, goroutines},
	{"connections", 4, sockets},
}

func metricsPage(addr string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testenv.Patience}
	response, err := client.Get("http://" + addr + "/metrics")
	if err != nil {
		return "", err
	}
	page, err := io.ReadAll(response.Body)
	return string(page), errors.Join(err, response.Body.Close())
}

func goroutines(_ int, addr string) (float64, error) {
	page, err := metricsPage(addr)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(page, "\ngo_goroutines ")
	value, _, _ := strings.Cut(rest, "\n")
	return strconv.ParseFloat(value, 64)
}

func sockets(pid int, _ string) (count float64, err error) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, file := range files {
		// A file that has been closed since is none.
		if link, _ := os.Readlink(file); strings.HasPrefix(link, "socket:") {
			count++
		}
	}
	return count, err
}

// usage holds a series for each Deployment and gauge. Replicas are added up, since work moves between them.
type usage struct {
	series map[string]map[string][]float64
	pids   map[string]int
}

func (u *usage) sample(t *testing.T, r *rig) {
	if u.series == nil {
		u.series, u.pids = map[string]map[string][]float64{}, map[string]int{}
	}
	groups := map[string][]*sandbox.Process{"manager": r.managers}
	for _, f := range r.flows {
		groups[f.name+"-relay"] = r.replicasOf(f.name + "-relay")
	}
	for _, route := range r.routes() {
		groups[route.Name] = r.replicasOf(route.Name)
	}
	for name, processes := range groups {
		require.NotEmpty(t, processes, name)
		if u.series[name] == nil {
			u.series[name] = map[string][]float64{}
		}
		for _, g := range gauges {
			var sum float64
			for _, p := range processes {
				if first, seen := u.pids[p.Name]; seen {
					require.Equal(t, first, p.PID(), "%s has restarted, which would hide a leak", p.Name)
				}
				u.pids[p.Name] = p.PID()
				value, err := g.read(p.PID(), metricsAddr(p))
				require.NoError(t, err, "%s of %s", g.name, p.Name)
				sum += value
			}
			u.series[name][g.name] = append(u.series[name][g.name], sum)
		}
	}
}

func metricsAddr(p *sandbox.Process) string {
	for _, arg := range p.Args {
		if name, addr, _ := strings.Cut(arg, "="); name == "--listen" || name == "--metrics-bind-address" {
			return addr
		}
	}
	return ""
}

// trend compares the median of a series' last quarter with that of its second. The first is warm-up.
type trend struct {
	Process string    `json:"process"`
	Gauge   string    `json:"gauge"`
	Early   float64   `json:"early"`
	Late    float64   `json:"late"`
	Flat    bool      `json:"flat"`
	Samples []float64 `json:"samples"`
}

const fewestSamples = 8

func (g gauge) trend(process string, samples []float64) trend {
	n := len(samples)
	early, late := report.Median(slices.Clone(samples[n/4:n/2])), report.Median(slices.Clone(samples[n-n/4:]))
	return trend{process, g.name, early, late, late <= early*1.25+g.slack, samples}
}

// trends has none for a run that a failure cut too short.
func (u *usage) trends() (all []trend) {
	for _, process := range slices.Sorted(maps.Keys(u.series)) {
		for _, g := range gauges {
			if samples := u.series[process][g.name]; len(samples) >= fewestSamples {
				all = append(all, g.trend(process, samples))
			}
		}
	}
	return all
}

func TestALeakIsToldFromWarmUpAndSpikes(t *testing.T) {
	g := gauge{slack: 4}
	assert.True(t, g.trend("", []float64{5, 20, 30, 40, 41, 39, 90, 40, 42, 40, 95, 43}).Flat)
	assert.False(t, g.trend("", []float64{30, 33, 36, 39, 42, 45, 48, 51, 54, 57, 60, 63}).Flat)
}
