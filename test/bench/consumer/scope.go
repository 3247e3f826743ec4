package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// scope is as much of testing.TB as the test helpers use, so that a program can share them.
type scope struct {
	testing.TB
	name     string
	ctx      context.Context
	cleanups []func()
	failed   atomic.Bool
}

// scoped runs f and then its clean-ups, and reports whether all went well.
func scoped(name string, f func(testing.TB)) bool {
	ctx, cancel := context.WithCancel(context.Background())
	s := &scope{name: name, ctx: ctx}
	apart(func() { f(s) })
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		apart(cleanup)
	}
	return !s.Failed()
}

func inScope(t testing.TB, name string, f func(testing.TB) float64) (value float64) {
	if !scoped(name, func(t testing.TB) { value = f(t) }) {
		t.FailNow()
	}
	return value
}

// apart gives f a goroutine that FailNow can end.
func apart(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (s *scope) Helper()                  {}
func (s *scope) Name() string             { return s.name }
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }
func (s *scope) Failed() bool             { return s.failed.Load() }

func (s *scope) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", s.name, fmt.Sprintf(format, args...))
}

func (s *scope) Errorf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed.Store(true)
}

func (s *scope) FailNow() {
	s.failed.Store(true)
	runtime.Goexit()
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.FailNow()
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "waybill-bench-")
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, os.RemoveAll(dir)) })
	return dir
}
