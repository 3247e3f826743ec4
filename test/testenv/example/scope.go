// Package example lets runnable examples and benchmark programs, which have no
// testing.T, use the servers of package testenv.
package example

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
)

// Scope is as much of testing.TB as the test helpers use. A failure is printed, and ends in a panic.
type Scope struct {
	testing.TB
	name     string
	ctx      context.Context
	cancel   context.CancelFunc
	cleanups []func()
	failed   atomic.Bool
}

// Begin starts a scope. Defer its End.
func Begin(name string) *Scope {
	s := &Scope{name: name}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// End runs the clean-ups, last first, and panics if anything has failed.
func (s *Scope) End() {
	defer func() {
		if s.Failed() {
			s.FailNow()
		}
	}()
	for _, cleanup := range s.cleanups {
		defer cleanup()
	}
	s.cancel()
}

// Helper does nothing.
func (s *Scope) Helper() {}

// Name is the name given to Begin.
func (s *Scope) Name() string { return s.name }

// Context ends just before the clean-ups run.
func (s *Scope) Context() context.Context { return s.ctx }

// Cleanup has End call f.
func (s *Scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// Failed reports whether anything has failed.
func (s *Scope) Failed() bool { return s.failed.Load() }

// Logf prints to standard error, which is no part of an example's output.
func (s *Scope) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", s.name, fmt.Sprintf(format, args...))
}

// Errorf prints a failure and goes on.
func (s *Scope) Errorf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed.Store(true)
}

// FailNow panics.
func (s *Scope) FailNow() {
	s.failed.Store(true)
	panic(s.name + " failed")
}

// Fatalf prints a failure and panics.
func (s *Scope) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.FailNow()
}

// TempDir makes a folder that End removes.
func (s *Scope) TempDir() string {
	dir := Must(os.MkdirTemp("", "waybill-"))
	s.Cleanup(func() { Check(os.RemoveAll(dir)) })
	return dir
}
