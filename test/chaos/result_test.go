package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

// result is the format of bin/chaos.json and bin/soak.json.
type result struct {
	Version int `json:"version"`
	// Passed is false too if a route stood still, which no count need show.
	Passed  bool    `json:"passed"`
	Machine string  `json:"machine"`
	Seed    uint64  `json:"seed"`
	Seconds float64 `json:"seconds"`
	Faults  int     `json:"faults"`
	checker.Counts
	LastingBreaks int `json:"lasting_breaks"`
	FalseVerified int `json:"false_verified"`

	Routes   map[string]checker.Counts `json:"routes"`
	Recovery map[string]recovery       `json:"recovery"`
	Usage    []trend                   `json:"usage,omitempty"`
}

// recovery is in seconds. Together, it includes what is left of the round's other faults.
type recovery struct {
	Faults         int     `json:"faults"`
	Alone          float64 `json:"alone,omitempty"`
	TogetherMedian float64 `json:"together_median,omitempty"`
	TogetherMax    float64 `json:"together_max,omitempty"`
}

// check hands a route's end state to the checker.
func (r *rig) check(t *testing.T, route *route, faults []checker.Span) checker.Counts {
	ctx, cancel := context.WithTimeout(t.Context(), 5*testenv.Patience)
	defer cancel()
	evidence, err := checker.ReadDatabase(ctx, r.db, route.Route)
	require.NoError(t, err)
	require.NoError(t, route.flow.broker.readCopies(ctx, route, evidence.Copy))
	require.NoError(t, evidence.ReadFailures(filepath.Join(r.failuresDir(), route.Name)))
	r.readDeadLetters(t, route)
	for n := range route.deadLetters {
		evidence.DeadLetter(n)
	}
	counts := evidence.Judge(faults)
	require.Equal(t, route.writer.taken(), counts.Messages, "PostgreSQL itself lost commits of %s", route.Name)
	return counts
}

func (r *run) judge(t *testing.T) result {
	res := result{
		Version: 1, Machine: report.New("chaos").Machine, Seed: *seed, Faults: len(r.outcomes),
		Routes: map[string]checker.Counts{}, Recovery: map[string]recovery{},
	}
	for _, route := range r.routes() {
		var faults []checker.Span
		for _, o := range r.outcomes {
			if o.canRepeatAttempts(route) {
				faults = append(faults, o.span)
			}
		}
		res.Routes[route.Name] = r.check(t, route, faults)
		res.Add(res.Routes[route.Name])
	}
	together := map[string][]float64{}
	for _, o := range r.outcomes {
		name, seconds := o.kind.name, o.recovery.Round(10*time.Millisecond).Seconds()
		times := res.Recovery[name]
		if times.Faults++; o.alone {
			times.Alone = seconds
		} else {
			together[name] = append(together[name], seconds)
			times.TogetherMedian, times.TogetherMax = report.Median(together[name]), slices.Max(together[name])
		}
		res.Recovery[name] = times
		if o.broke != nil {
			res.LastingBreaks++
			if wrong := o.broke.FalseVerified(); wrong > 0 {
				res.FalseVerified += wrong
				t.Logf("%s was taken for Verified: %+v", name, *o.broke)
			}
		}
	}
	res.Usage = r.usage.trends()
	res.Seconds = time.Since(r.began).Round(time.Second).Seconds()
	return res
}

func (r result) err() error {
	errs := []error{r.Err()}
	if r.FalseVerified > 0 {
		errs = append(errs, fmt.Errorf("%d audits said Verified during a lasting break", r.FalseVerified))
	}
	for _, trend := range r.Usage {
		if !trend.Flat {
			errs = append(errs, fmt.Errorf("%s of %s grew from %.0f to %.0f", trend.Gauge, trend.Process, trend.Early, trend.Late))
		}
	}
	return errors.Join(errs...)
}

func (r result) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }
	counts := func(name string, c checker.Counts) {
		line("%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d", name, c.Messages, c.Lost, c.RepeatedEffects, c.Reordered, c.ExcessAttempts, c.WireDuplicates, c.DeadLettered, c.DeadLetteredEarly)
	}
	line("\nROUTE\tMESSAGES\tLOST\tREPEATED\tREORDERED\tPAST LIMIT\tWIRE DUPLICATES\tDEAD LETTERS\tOF THOSE EARLY")
	for _, name := range slices.Sorted(maps.Keys(r.Routes)) {
		counts(name, r.Routes[name])
	}
	counts("all", r.Counts)
	line("\nSECONDS TO RECOVER FROM\tFAULTS\tALONE\tTOGETHER, MEDIAN\tMAX")
	for _, name := range slices.Sorted(maps.Keys(r.Recovery)) {
		times := r.Recovery[name]
		line("%s\t%d\t%s\t%s\t%s", name, times.Faults, seconds(times.Alone), seconds(times.TogetherMedian), seconds(times.TogetherMax))
	}
	if len(r.Usage) > 0 {
		line("\nPROCESS\tGAUGE\tEARLY\tLATE\tFLAT")
	}
	for _, trend := range r.Usage {
		line("%s\t%s\t%.0f\t%.0f\t%t", trend.Process, trend.Gauge, trend.Early, trend.Late, trend.Flat)
	}
	line("\nSeed %d: %d faults in %.0f s. %d audits said Verified during %d lasting breaks.", r.Seed, r.Faults, r.Seconds, r.FalseVerified, r.LastingBreaks)
	_ = table.Flush()
}

func seconds(value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f", value)
}

func (r result) write(t *testing.T, name string) {
	text, err := json.MarshalIndent(r, "", "  ")
	require.NoError(t, err)
	require.NoError(t, sandbox.WriteFiles(filepath.Join(testenv.Root(t), "bin"), map[string]string{name: string(text) + "\n"}))
}
