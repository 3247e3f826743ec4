package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	firstPoll, slowestPoll = 20 * time.Millisecond, 500 * time.Millisecond
	// quietFor is how long a replay may stand still before the plugin says why.
	quietFor = 3 * time.Second
	// outageLimit is how long the API server may be away while a replay is followed.
	outageLimit    = time.Minute
	cleanUpTimeout = 10 * time.Second
)

func (c *cluster) startReplay(ctx context.Context, spec v1alpha1.DeadLetterReplaySpec) (*v1alpha1.DeadLetterReplay, error) {
	replay := &v1alpha1.DeadLetterReplay{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: replayKind.name},
		ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, GenerateName: spec.TargetRef.Name + "-" + strings.ToLower(spec.Action) + "-"},
		Spec:       spec,
	}
	if err := c.create(ctx, replayKind, replay); err != nil {
		return nil, fmt.Errorf("ask for the %s: %w", strings.ToLower(spec.Action), err)
	}
	return replay, nil
}

// preview has the manager list what a spec matches, and leaves nothing behind.
func (a *app) preview(ctx context.Context, c *cluster, of v1alpha1.DeadLetterReplaySpec, timeout time.Duration) (*v1alpha1.DeadLetterReplay, error) {
	replay, err := c.startReplay(ctx, v1alpha1.DeadLetterReplaySpec{
		Action: string(delivery.Preview), TargetRef: of.TargetRef, Filter: of.Filter, MaxMessages: of.MaxMessages, RequestedBy: of.RequestedBy,
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		if err := c.delete(ctx, replayKind, replay.Name); err != nil && !apierrors.IsNotFound(err) {
			a.notef("Warning: the preview %s was left behind: %s", replay.Name, err)
		}
	}()
	return replay, a.follow(ctx, c, replay, timeout)
}

// follow updates a replay until it has ended. It polls, which needs no right but get and outlasts
// a restart of the API server.
func (a *app) follow(ctx context.Context, c *cluster, replay *v1alpha1.DeadLetterReplay, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no end after %s", timeout))
		defer cancel()
	}
	progress := &progress{app: a, moved: time.Now()}
	defer progress.clear()
	for pause, lastRead := firstPoll, time.Now(); !replay.Status.Phase.Final(); pause = min(pause+pause/4, slowestPoll) {
		progress.show(&replay.Status)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %s", context.Cause(ctx), standing(&replay.Status))
		case <-time.After(pause):
		}
		var latest v1alpha1.DeadLetterReplay
		switch err := c.get(ctx, replayKind, replay.Name, &latest); {
		case err == nil:
			*replay, lastRead = latest, time.Now()
		case apierrors.IsNotFound(err):
			return errors.Join(errDeleted, errors.New("it had got to: "+standing(&replay.Status)))
		case apierrors.IsForbidden(err), time.Since(lastRead) > outageLimit:
			return err
		}
	}
	return nil
}

var errDeleted = errors.New("the DeadLetterReplay was deleted before its end")

func standing(s *v1alpha1.DeadLetterReplayStatus) string {
	if s.Phase == "" {
		return "the manager has not taken it up; check that it runs and watches this namespace"
	}
	return string(s.Phase) + ": " + s.Summary
}

// progress draws a bar on a terminal, and says anywhere why a replay stands still.
type progress struct {
	app      *app
	bar      *progressbar.ProgressBar
	examined int64
	moved    time.Time
	said     string
}

func (p *progress) show(s *v1alpha1.DeadLetterReplayStatus) {
	if s.Examined != p.examined {
		p.examined, p.moved = s.Examined, time.Now()
	}
	if why := standing(s); time.Since(p.moved) > quietFor && why != p.said {
		p.clear()
		p.said = why
		p.app.notef("Waiting: %s", why)
	}
	if s.Total == 0 || !isLive(p.app.ErrOut) {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(s.Total, progressbar.OptionSetWriter(p.app.ErrOut), progressbar.OptionShowCount())
	}
	p.bar.ChangeMax64(s.Total)
	_ = p.bar.Set64(min(s.Examined, s.Total))
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
