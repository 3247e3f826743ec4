package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	leaseName = "waybill-manager"
	// A standby takes the lease leaseDuration after it last saw it renewed.
	leaseDuration = 15 * time.Second
	renewEvery    = 2 * time.Second
	renewDeadline = 10 * time.Second
	// leaseTrusted is how long one renewal lets the manager work.
	leaseTrusted = renewEvery + renewDeadline
)

// lease is the election's lock, and says at once when a leader can no longer count on it. client-go
// says so too late: after a freeze, or with the lease in another's hands, it goes on trying for
// renewDeadline, and then waits on the API server to release it.
//
// Only the election's one goroutine calls its methods.
type lease struct {
	resourcelock.Interface
	lost chan error
	// expiry is set while the lease is held.
	expiry *time.Timer
}

func newLease() *lease { return &lease{lost: make(chan error, 1)} }

func (l *lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && l.expiry != nil && record.HolderIdentity != l.Identity() {
		l.lose("another has taken it")
	}
	return record, raw, err
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Create)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.write(ctx, record, l.Interface.Update)
}

func (l *lease) write(ctx context.Context, record resourcelock.LeaderElectionRecord, send func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	// A standby may see the write long before its answer comes back.
	until := time.Now().Add(leaseTrusted)
	if err := send(ctx, record); err != nil {
		return err
	}
	if l.expiry != nil {
		l.expiry.Stop()
		l.expiry = nil
	}
	if record.HolderIdentity == l.Identity() {
		l.expiry = time.AfterFunc(time.Until(until), func() { l.lose("it was not renewed for " + leaseTrusted.String()) })
	}
	return nil
}

func (l *lease) lose(cause string) {
	select {
	case l.lost <- fmt.Errorf("lost the lease %s, as %s: if this repeats, check the API server and this pod's CPU", leaseName, cause):
	default:
	}
}
