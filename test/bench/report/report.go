// Package report prints a benchmark's table, writes bin/bench-<name>.json, and reads what
// processes have used.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

// Report is one benchmark's results.
type Report struct {
	// Version is that of the file's format.
	Version      int                `json:"version"`
	Name         string             `json:"name"`
	Machine      string             `json:"machine"`
	Measurements []Measurement      `json:"measurements"`
	Ratios       map[string]float64 `json:"ratios"`
}

// Measurement is one line of the table.
type Measurement struct {
	// Scenario is the work done, and Subject what did it.
	Scenario string  `json:"scenario"`
	Subject  string  `json:"subject"`
	Value    float64 `json:"value"`
	Unit     string  `json:"unit"`
}

// New starts the report of the benchmark in test/bench/<name>.
func New(name string) *Report {
	return &Report{Version: 1, Name: name, Machine: machine(), Ratios: map[string]float64{}}
}

// Add records a measurement, and shows it on standard error as progress.
func (r *Report) Add(scenario, subject string, value float64, unit string) {
	fmt.Fprintf(os.Stderr, "%s, %s: %s %s\n", scenario, subject, number(value), unit)
	r.Measurements = append(r.Measurements, Measurement{scenario, subject, value, unit})
}

// Ratio records a headline figure.
func (r *Report) Ratio(key string, value float64) { r.Ratios[key] = value }

// Write prints the table and writes the file. It fails if a figure is infinite or not a number.
func (r *Report) Write() error {
	if err := r.print(os.Stdout); err != nil {
		return err
	}
	return r.Save()
}

// Save writes the file alone, for a benchmark that prints a table of its own.
func (r *Report) Save() error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	root, err := sandbox.RepoRoot()
	if err != nil {
		return err
	}
	return sandbox.WriteFiles(filepath.Join(root, "bin"), map[string]string{"bench-" + r.Name + ".json": string(text) + "\n"})
}

func (r *Report) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintf(table, "\n%s on %s\n\nSCENARIO\tSUBJECT\tRESULT\n", r.Name, r.Machine)
	for _, m := range r.Measurements {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s %s\n", m.Scenario, m.Subject, number(m.Value), m.Unit)
	}
	_, _ = fmt.Fprint(table, "\nRATIO\tVALUE\n")
	for _, key := range slices.Sorted(maps.Keys(r.Ratios)) {
		_, _ = fmt.Fprintf(table, "%s\t%s\n", key, number(r.Ratios[key]))
	}
	return table.Flush()
}

// Median returns the middle of repeated measurements, or NaN if there are none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func machine() string {
	description := fmt.Sprintf("%d cores, %s", runtime.NumCPU(), runtime.Version())
	if model, err := procField("/proc/cpuinfo", "model name"); err == nil {
		return model + ", " + description
	}
	return description
}

// procField returns the value of the first "name: value" line in a file.
func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}
