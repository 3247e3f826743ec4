package rabbitmq

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

// A channel's window sizes a buffer, so small calls get small channels.
const smallWindow, largeWindow = 16, 2048

var errBlocked = errors.New("RabbitMQ blocks publishers")

// publisherLink is one connection and its idle channels.
type publisherLink struct {
	conn    *amqp.Connection
	socket  *corkedSocket
	options PublisherOptions
	// alarm is the reason why the broker blocks the connection.
	alarm     atomic.Pointer[string]
	abandoned atomic.Bool

	mu   sync.Mutex
	idle []*confirmChannel
}

func dialPublisherLink(ctx context.Context, c *delivery.RabbitMQConnection, options PublisherOptions) (*publisherLink, error) {
	link := &publisherLink{options: options}
	var err error
	link.conn, err = dialThrough(ctx, c, options.Name, func(socket net.Conn) net.Conn {
		link.socket = &corkedSocket{Conn: socket, buffer: bufio.NewWriterSize(socket, 64<<10)}
		return link.socket
	})
	if err != nil {
		return nil, err
	}
	blockings := link.conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	go func() {
		for blocking := range blockings { // ends with the connection
			if blocking.Active {
				link.alarm.Store(&blocking.Reason)
			} else {
				link.alarm.Store(nil)
			}
		}
	}()
	return link, nil
}

func (l *publisherLink) blocked() error {
	if reason := l.alarm.Load(); reason != nil && !l.conn.IsClosed() {
		return fmt.Errorf("%w: %s", errBlocked, *reason)
	}
	return nil
}

func (l *publisherLink) usable() bool { return !l.abandoned.Load() && !l.conn.IsClosed() }

// abandon ends every call that is stuck on the connection. A blocked connection
// that has none stays open, to tell when the alarm is over.
func (l *publisherLink) abandon() {
	l.abandoned.Store(true)
	if l.blocked() == nil || l.socket.held.Load() > 0 {
		l.drop()
	}
}

func (l *publisherLink) drop() { _ = l.socket.Close() }

func (l *publisherLink) close() {
	defer l.drop()
	if l.usable() && l.blocked() == nil {
		defer time.AfterFunc(time.Second, l.drop).Stop()
		_ = l.conn.Close() // a courtesy, which keeps a warning out of the broker's log
	}
}

func (l *publisherLink) take(messages int) (*confirmChannel, error) {
	window := smallWindow
	if messages > smallWindow {
		window = largeWindow
	}
	l.mu.Lock()
	l.idle = slices.DeleteFunc(l.idle, func(c *confirmChannel) bool { return c.IsClosed() })
	if i := slices.IndexFunc(l.idle, func(c *confirmChannel) bool { return cap(c.returns) >= window }); i >= 0 {
		channel := l.idle[i]
		l.idle = slices.Delete(l.idle, i, i+1)
		l.mu.Unlock()
		return channel, nil
	}
	l.mu.Unlock()

	l.socket.held.Add(1)
	defer l.socket.held.Add(-1)
	channel, err := l.openWithExchange()
	if err != nil {
		return nil, err
	}
	if err := channel.Confirm(false); err != nil {
		return nil, err
	}
	return &confirmChannel{
		Channel: channel, link: l,
		returns: channel.NotifyReturn(make(chan amqp.Return, window)),
		closes:  channel.NotifyClose(make(chan *amqp.Error, 1)),
	}, nil
}

func (l *publisherLink) give(channel *confirmChannel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idle = append(l.idle, channel)
}

// openWithExchange looks before it declares, so that an exchange of another
// type, or a user with no configure permission, is no obstacle.
func (l *publisherLink) openWithExchange() (*amqp.Channel, error) {
	channel, err := l.conn.Channel()
	if err != nil || l.options.DeclareAs == "" {
		return channel, err
	}
	err = channel.ExchangeDeclarePassive(l.options.Exchange, l.options.DeclareAs, true, false, false, false, nil)
	refusal, refused := errors.AsType[*amqp.Error](err)
	if !refused {
		return channel, err
	}
	if channel, err = l.conn.Channel(); err != nil || refusal.Code != amqp.NotFound {
		return channel, err
	}
	return channel, channel.ExchangeDeclare(l.options.Exchange, l.options.DeclareAs, true, false, false, false, nil)
}
