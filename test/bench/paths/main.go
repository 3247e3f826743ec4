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
	tenfold := flag.Bool("tenfold", false, "run the large size about ten times larger")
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

	var all results
	for _, p := range paths {
		counts := []int{p.small, p.large}
		switch {
		case *list:
			fmt.Printf("%-36s %+v\n", p.name, p.sizes)
			continue
		case *smoke:
			counts = []int{p.smoke}
		case *tenfold:
			counts[1] = p.tenfold
		}
		for _, n := range counts {
			all.run(p, n)
		}
	}
	if *list {
		return
	}
	if err := all.write(); err != nil {
		fail("%v", err)
	}
	if len(all.failures) > 0 {
		fail("these failed: %q", all.failures)
	}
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
