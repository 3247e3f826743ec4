// Command paths runs each feature by each interface at two sizes, so that a cost which grows faster
// than its work stands out. docs/benchmarks/paths.md gives the method.
package main

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/example"
)

// sizes are a path's numbers of items.
type sizes struct{ smoke, small, large, tenfold int }

// path builds a fixture of n items, and measures one step or several on it.
type path struct {
	name string
	sizes
	run func(m *meter, n int)
}

func main() {
	chosen := flag.String("paths", "", "run only the paths whose names match this `pattern`")
	smoke := flag.Bool("small", false, "run once at a tiny size, to see that it works")
	tenfold := flag.Bool("tenfold", false, "run each path at its largest size in place of the large one")
	list := flag.Bool("list", false, "print the paths and their sizes, and run none")
	flag.Parse()
	pattern, err := regexp.Compile(*chosen)
	if err != nil {
		fail("-paths: %v", err)
	}
	// The paths that leave the broker busy with deleted topics come last.
	paths := slices.DeleteFunc(slices.Concat(libraryPaths(), relayPaths(), clusterPaths), func(p path) bool { return !pattern.MatchString(p.name) })
	if len(paths) == 0 {
		fail("no path matches %q: see -list", *chosen)
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(io.Discard, nil)))

	if *list {
		for _, p := range paths {
			fmt.Printf("%-36s %+v\n", p.name, p.sizes)
		}
		return
	}
	all := runAll(paths, func(s sizes) []int {
		switch {
		case *smoke:
			return []int{s.smoke}
		case *tenfold:
			return []int{s.small, s.tenfold}
		}
		return []int{s.small, s.large}
	})
	if err := all.write(); err != nil {
		fail("%v", err)
	}
	if len(all.failures) > 0 {
		fail("these failed: %q", all.failures)
	}
}

func runAll(paths []path, counts func(sizes) []int) *results {
	scope := example.Begin("paths")
	defer scope.End()
	// The sandbox's server is in another process namespace, where its CPU time cannot be read.
	server := testenv.StartPostgres(scope, sandbox.PostgresConfig{FullSpeed: true})
	example.Check(os.Setenv("POSTGRES_URL", server.URL()))
	all := &results{postmaster: server.PID(), costs: map[string][]cost{}}
	for _, p := range paths {
		for _, n := range counts(p.sizes) {
			all.run(p, n)
		}
	}
	return all
}

func fail(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "paths benchmark: "+format+"\n", args...)
	os.Exit(1)
}

func (r *results) run(p path, n int) {
	began := time.Now()
	r.survive(fmt.Sprint(p.name, " at ", n), func() {
		scope := example.Begin(p.name)
		defer scope.End()
		p.run(&meter{TB: scope, results: r, size: n}, n)
	})
	fmt.Fprintf(os.Stderr, "%s at %d took %.1f s with its fixture\n", p.name, n, time.Since(began).Seconds())
}

// survive notes a failure, which is a panic in a scope, and lets the rest go on.
func (r *results) survive(what string, work func()) {
	defer func() {
		if cause := recover(); cause != nil {
			fmt.Fprintf(os.Stderr, "FAILED %s: %v\n", what, cause)
			r.failures = append(r.failures, what)
		}
	}()
	work()
}
