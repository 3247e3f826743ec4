package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/topology"
)

// maxWriters bounds the jobs that one Apply runs side by side. The broker commits their writes to
// its metadata store in batches.
const maxWriters = 128

// Apply carries out the jobs side by side and the changes of each in order, up to its first failure.
func (a *Admin) Apply(ctx context.Context, jobs []*topology.Job) {
	var next atomic.Int64
	var writers sync.WaitGroup
	for range a.writersFor(ctx, len(jobs)) {
		writers.Go(func() {
			w := writer{Admin: a}
			defer w.close(ctx)
			for i := next.Add(1) - 1; i < int64(len(jobs)); i = next.Add(1) - 1 {
				w.run(ctx, jobs[i])
			}
		})
	}
	writers.Wait()
}

// writersFor leaves most of the connection's channels, which a broker may keep few, to other calls.
func (a *Admin) writersFor(ctx context.Context, jobs int) int {
	writers := min(jobs, maxWriters)
	if writers > 1 {
		if conn, err := a.dial(ctx); err == nil {
			return min(writers, max(int(conn.Config.ChannelMax)/4, 1))
		}
	}
	return writers
}

// writer makes changes one after another, on a channel of its own.
type writer struct {
	*Admin
	channel *amqp.Channel
	// owner is the connection of channel.
	owner *amqp.Connection
}

// errNotDrained skips a delete. The next plan looks again.
var errNotDrained = errors.New("the queue is not drained")

func (w *writer) run(ctx context.Context, job *topology.Job) {
	job.Applied = slices.Grow(job.Applied, len(job.Changes))
	for _, change := range job.Changes {
		switch err := w.apply(ctx, change.Op); {
		case err == nil:
			job.Applied = append(job.Applied, change)
		case !errors.Is(err, errNotDrained):
			job.Err = explainChange(change, err)
			return
		}
	}
}

func explainChange(change topology.Change, err error) error {
	if problem, ok := errors.AsType[*topology.Problem](err); ok {
		return &topology.Problem{Reason: problem.Reason, Message: fmt.Sprintf("cannot %s: %s", change.Description, problem.Message)}
	}
	return fmt.Errorf("cannot %s: %w", change.Description, err)
}

func (w *writer) apply(ctx context.Context, op any) error {
	switch op := op.(type) {
	case topology.DeclareQueue:
		return w.onChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(op.Name, true, false, false, false, amqp.Table(op.Arguments))
			if err == nil {
				w.noteDeclared(op.Name, time.Now())
			}
			return err
		})
	case topology.DeclareExchange:
		return w.onChannel(ctx, func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(op.Name, op.Type, true, false, op.Internal, false, amqp.Table(op.Arguments))
		})
	case topology.Bind:
		return w.bind(ctx, topology.RabbitBinding(op))
	case topology.Unbind:
		return w.unbind(ctx, topology.RabbitBinding(op))
	case topology.DeleteQueue:
		return w.deleteQueue(ctx, op.Name)
	case topology.DeleteDrainedQueue:
		if err := w.checkDrained(ctx, op.Name); err != nil {
			return err
		}
		return w.deleteQueue(ctx, op.Name)
	case topology.DeleteExchange:
		return w.onChannel(ctx, func(ch *amqp.Channel) error { return ch.ExchangeDelete(op.Name, false, false) })
	case topology.PutPolicy:
		return w.api.call(ctx, request{method: http.MethodPut, path: []string{"policies", w.vhost, op.Name}, body: op, needs: needsPolicymaker}, nil)
	case topology.DeletePolicy:
		return w.remove(ctx, needsPolicymaker, "policies", w.vhost, op.Name)
	case topology.AddMember:
		return w.api.call(ctx, request{
			method: http.MethodPost, path: []string{"queues", "quorum", w.vhost, op.Queue, "replicas", "add"},
			body: map[string]string{"node": op.Node}, needs: needsAdministrator,
		}, nil)
	}
	return fmt.Errorf("%T is no change to RabbitMQ", op)
}

func (w *writer) bind(ctx context.Context, b topology.RabbitBinding) error {
	return w.onChannel(ctx, func(ch *amqp.Channel) error {
		if b.To.Kind == topology.Exchange {
			return ch.ExchangeBind(b.To.Name, b.Key, b.From, false, amqp.Table(b.Arguments()))
		}
		return ch.QueueBind(b.To.Name, b.Key, b.From, false, amqp.Table(b.Arguments()))
	})
}

func (w *writer) unbind(ctx context.Context, b topology.RabbitBinding) error {
	if b.ForeignID != "" {
		// AMQP needs the exact types of the arguments, which JSON has lost.
		return w.remove(ctx, "the permissions write and read on these names", "bindings", w.vhost, "e", b.From, string(b.To.Kind[:1]), b.To.Name, b.ForeignID)
	}
	return w.onChannel(ctx, func(ch *amqp.Channel) error {
		if b.To.Kind == topology.Exchange {
			return ch.ExchangeUnbind(b.To.Name, b.Key, b.From, false, amqp.Table(b.Arguments()))
		}
		return ch.QueueUnbind(b.To.Name, b.Key, b.From, amqp.Table(b.Arguments()))
	})
}

func (w *writer) remove(ctx context.Context, needs string, path ...string) error {
	if err := w.api.call(ctx, request{method: http.MethodDelete, path: path, needs: needs}, nil); !isNotFound(err) {
		return err
	}
	return nil
}

func (w *writer) deleteQueue(ctx context.Context, name string) error {
	return w.onChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// checkDrained takes three looks. The queue's own totals include held dead letters, but are some
// seconds old. A passive declare is current, but sees only the ready, and none if the queue is slow
// to count (see countTimeout). A get waits for the queue's leader.
func (w *writer) checkDrained(ctx context.Context, name string) error {
	var totals wireCounts
	if err := w.api.get(ctx, w.in("queues", noStats+"&enable_queue_totals=true", name), &totals); isNotFound(err) {
		return errNotDrained
	} else if err != nil {
		return err
	}
	if totals.Messages == nil || *totals.Messages > 0 {
		return errNotDrained
	}
	var drained bool
	err := w.onChannel(ctx, func(ch *amqp.Channel) error {
		ready, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
		if err != nil || ready.Messages > 0 || ready.Consumers > 0 {
			return err
		}
		message, found, err := ch.Get(name, false)
		if found {
			return message.Reject(true)
		}
		drained = true
		return err
	})
	if err == nil && !drained {
		return errNotDrained
	}
	return err
}

// onChannel runs one AMQP call. A refusal closes the channel, so the next call opens another.
func (w *writer) onChannel(ctx context.Context, call func(*amqp.Channel) error) error {
	if err := ctx.Err(); err != nil {
		return w.explainAMQP(err)
	}
	if w.channel == nil || w.channel.IsClosed() {
		conn, err := w.dial(ctx)
		if err != nil {
			return err
		}
		w.channel, w.owner = nil, conn
	}
	err := interruptible(ctx, w.owner, func() (err error) {
		if w.channel == nil {
			if w.channel, err = w.owner.Channel(); err != nil {
				return err
			}
		}
		return call(w.channel)
	})
	if err != nil {
		return w.explainAMQP(err)
	}
	return nil
}

func (w *writer) close(ctx context.Context) {
	if w.channel != nil {
		_ = interruptible(ctx, w.owner, w.channel.Close)
	}
}

// interruptible ends the connection if the call outlasts its time, as the client's calls take no context.
func interruptible(ctx context.Context, conn *amqp.Connection, call func() error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.CloseDeadline(time.Now()) })
	err := call()
	if !keep() && err != nil {
		return ctx.Err()
	}
	return err
}
