package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/internal/relayspec"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	prefetch = 2000
	ackEvery = 250
)

// bareWindows are the numbers of unconfirmed messages that the bare publisher is tried with.
var bareWindows = []int{256, 1024, 4096}

func (b *bench) rabbitMQ(ctx context.Context) error {
	if err := b.stopConnect(); err != nil {
		return err
	}
	const sweep = "sweep, a twentieth to a quorum queue"
	name := func(window int) string { return fmt.Sprintf("%s, %d unconfirmed", subjectBare, window) }
	var trials []trial
	for _, window := range bareWindows {
		trials = append(trials, trial{name(window), b.bareDrain(ctx, standard(b.rows/20), window)})
	}
	if err := b.compare(sweep, 1, trials...); err != nil {
		return err
	}
	window := bareWindows[0]
	for _, other := range bareWindows {
		if b.value(sweep, name(other), unitRate) > b.value(sweep, name(window), unitRate) {
			window = other
		}
	}
	s := standard(b.rows)
	if err := b.dropSlots(ctx, s); err != nil {
		return err
	}
	return errors.Join(b.compare(scenarioRabbitMQ, b.rounds,
		trial{subjectPoll, b.drainOf(ctx, s, b.waybill(relayspec.ModePoll), b.openQueue)},
		trial{subjectBare, b.bareDrain(ctx, s, window)},
		trial{subjectWatermill, b.watermillDrain(ctx, standard(max(100, b.rows/250)))}), b.dropBacklog(s))
}

func (b *bench) openQueue(_ context.Context, count *tally) (_ *destination, err error) {
	name, url := b.newName(), b.servers.RabbitMQ.URL("/")
	conn, err := amqp.Dial(url)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, conn.Close())
		}
	}()
	channel, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	_, err = channel.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
	if err := errors.Join(err, channel.ExchangeDeclare(name, amqp.ExchangeTopic, true, false, false, false, nil),
		channel.QueueBind(name, name, name, false, nil), channel.Qos(prefetch, 0, false)); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(name, "tally", false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	var consumer sync.WaitGroup
	consumer.Go(func() {
		for d := range deliveries {
			id := d.MessageId
			if id == "" {
				id, _ = d.Headers[watermillIDHeader].(string)
			}
			count.add(id, len(d.Body), time.Now())
			if d.DeliveryTag%ackEvery == 0 {
				if err := d.Ack(true); err != nil {
					count.fail(err)
				}
			}
		}
	})
	return &destination{
		name: name, connection: delivery.Connection{RabbitMQ: &delivery.RabbitMQConnection{URL: url}},
		close: func() error {
			_, err := channel.QueueDelete(name, false, false, false)
			err = errors.Join(err, channel.ExchangeDelete(name, false, false), conn.Close())
			consumer.Wait()
			return err
		},
	}, nil
}

// inProcess runs work in this process, as a mover that is settled when work returns.
func inProcess(ctx context.Context, work func(context.Context) error) *moving {
	ctx, cancel := context.WithCancel(ctx)
	var (
		result error
		done   = make(chan struct{})
	)
	finished := func() (bool, error) {
		select {
		case <-done:
			return true, result
		default:
			return false, nil
		}
	}
	began := time.Now()
	go func() {
		defer close(done)
		result = work(ctx)
	}()
	return &moving{
		began: began, settled: finished,
		failure: func() error { _, err := finished(); return err },
		stop:    func() error { cancel(); <-done; return nil },
	}
}

// bareDrain publishes from memory what the relay would, with no database behind it.
func (b *bench) bareDrain(ctx context.Context, s shape, window int) func() (figures, error) {
	return func() (figures, error) {
		var bodies [][]byte
		for _, payload := range payloads(s.bytes) {
			bodies = append(bodies, []byte(payload))
		}
		count := newTally(s, 0)
		move := func(ctx context.Context, _ *database, to *destination) (*moving, error) {
			return inProcess(ctx, func(ctx context.Context) error { return publishBare(ctx, to, s, bodies, window) }), nil
		}
		return observe(ctx, nil, move, b.openQueue, count, func(m *moving) (figures, error) { return m.drain(ctx, count) })
	}
}

func publishBare(ctx context.Context, to *destination, s shape, bodies [][]byte, window int) (err error) {
	conn, err := amqp.Dial(to.connection.RabbitMQ.URL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := channel.Confirm(false); err != nil {
		return err
	}
	confirms := channel.NotifyPublish(make(chan amqp.Confirmation, window))
	began := time.Now()
	for sent, confirmed := 0, 0; confirmed < s.rows; {
		if sent < s.rows && sent-confirmed < window {
			if err := channel.PublishWithContext(ctx, to.name, to.name, true, false, amqp.Publishing{
				DeliveryMode: amqp.Persistent, MessageId: rowID(sent), Body: bodies[sent%len(bodies)],
				ContentType: "application/json", Timestamp: began,
				Headers: amqp.Table{delivery.HeaderKey: fmt.Sprintf("order-%d", sent%s.keys)},
			}); err != nil {
				return err
			}
			sent++
			continue
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case confirm := <-confirms:
			if !confirm.Ack {
				return errors.New("the broker did not confirm a message")
			}
			confirmed++
		}
	}
	return nil
}
