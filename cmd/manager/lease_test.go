package main

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// storedLease stands in for the API server, so that the election can run on a fake clock.
type storedLease struct {
	record atomic.Pointer[resourcelock.LeaderElectionRecord]
	hangs  atomic.Bool
}

func (*storedLease) Identity() string   { return "this" }
func (*storedLease) Describe() string   { return leaseName }
func (*storedLease) RecordEvent(string) {}

func (s *storedLease) reach(ctx context.Context) error {
	if s.hangs.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (s *storedLease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	if err := s.reach(ctx); err != nil {
		return nil, nil, err
	}
	record := s.record.Load()
	if record == nil {
		return nil, nil, apierrors.NewNotFound(schema.GroupResource{}, leaseName)
	}
	raw, err := json.Marshal(record)
	return record, raw, err
}

func (s *storedLease) Create(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	s.record.Store(&record)
	return nil
}

func (s *storedLease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if err := s.reach(ctx); err != nil {
		return err
	}
	if s.record.Load().HolderIdentity != s.Identity() {
		return apierrors.NewConflict(schema.GroupResource{}, leaseName, nil)
	}
	s.record.Store(&record)
	return nil
}

func (s *storedLease) giveToAnother() {
	s.record.Store(&resourcelock.LeaderElectionRecord{HolderIdentity: "other", LeaseDurationSeconds: 3600})
}

// elect runs client-go's election until stop is called.
func elect(t *testing.T, stored *storedLease) (l *lease, stop func()) {
	l = newLease()
	l.Interface = stored
	ctx, cancel := context.WithCancel(logr.NewContext(t.Context(), logr.Discard()))
	stopped := make(chan struct{})
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: l, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: renewEvery, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() { close(stopped) }},
	})
	synctest.Wait()
	return l, func() {
		cancel()
		<-stopped
	}
}

func TestALeaderThatCannotRenewKnowsBeforeAStandbyMayTakeOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := &storedLease{}
		l, stop := elect(t, stored)
		defer stop()
		stored.hangs.Store(true)
		require.ErrorContains(t, <-l.lost, "not renewed for 12s")
		assert.Less(t, time.Since(stored.record.Load().RenewTime.Time), leaseDuration)
	})
}

func TestALeaderWhoseLeaseIsTakenKnowsAtItsNextRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored, began := &storedLease{}, time.Now()
		l, stop := elect(t, stored)
		defer stop()
		stored.giveToAnother()
		require.ErrorContains(t, <-l.lost, "another has taken it")
		assert.Equal(t, renewEvery, time.Since(began))
	})
}

func TestNeitherLeadingNorStandingByNorStoppingLosesTheLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		free, taken := &storedLease{}, &storedLease{}
		taken.giveToAnother()
		for _, stored := range []*storedLease{free, taken} {
			l, stop := elect(t, stored)
			time.Sleep(10 * leaseDuration)
			stop()
			time.Sleep(leaseDuration)
			assert.Empty(t, l.lost)
		}
		assert.Empty(t, free.record.Load().HolderIdentity, "a leader that stops releases the lease")
	})
}
