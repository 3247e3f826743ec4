package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/pkg/consumer"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

// workload is a backlog, and what a handler that takes no time makes of it.
type workload struct {
	dispatched bool
	// keys, if set, turns on PerKey.
	keys, bytes int
	// failsOnce is the share of messages, as one in so many, whose first attempt fails.
	failsOnce int
	// hopeless messages all go to the dead letters.
	hopeless bool
}

func workloadPaths() (paths []path) {
	many, failures := sizes{100, 1000, 10_000, 100_000}, sizes{100, 500, 5000, 15_000}
	for _, broker := range []subscription.Broker{subscription.Kafka, subscription.RabbitMQ} {
		add := func(name string, s sizes, w workload) {
			paths = append(paths, path{fmt.Sprintf(name, broker), s, func(m *meter, n int) { w.drain(m, broker, n) }})
		}
		add("library/%s-hot-key", many, workload{keys: 1})
		add("library/%s-retries", failures, workload{failsOnce: 3})
		add("dispatcher/%s-ordered-retries", failures, workload{dispatched: true, keys: 1000, failsOnce: 3})
		add("dispatcher/%s-dead-letters", failures, workload{dispatched: true, hopeless: true})
		add("dispatcher/%s-large", sizes{4, 20, 200, 600}, workload{dispatched: true, bytes: 900 << 10})
	}
	return append(paths, path{"dispatcher/kafka-hot-key", failures, func(m *meter, n int) { workload{dispatched: true, keys: 1}.drain(m, subscription.Kafka, n) }})
}

func subscribe(m *meter, broker subscription.Broker, settings delivery.Settings) *subscription.Subscription {
	if broker == subscription.Kafka {
		return subscription.OnKafka(m, testenv.Kafka(m), settings, 12)
	}
	return subscription.New(m, broker, settings)
}

// service is the handler's side of a workload.
type service struct {
	workload
	mu sync.Mutex
	// done holds the messages that have had their last answer, and next the one that each key has come to.
	done  map[int]bool
	next  map[int]int
	fault error
}

func (s *service) handle(id string, attempt, bytes int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, err := strconv.Atoi(id)
	switch {
	case err != nil || bytes != s.bytes:
		s.fault = fmt.Errorf("message %q has %d bytes", id, bytes)
	case s.failsOnce > 0 && int(crc32.ChecksumIEEE([]byte(id)))%s.failsOnce == 0 && attempt == 1:
		return errors.New("not this time")
	case s.keys > 0 && !s.done[i]:
		if s.next[i%s.keys] != i/s.keys {
			s.fault = fmt.Errorf("message %d is out of its key's order", i)
		}
		s.next[i%s.keys]++
	}
	if s.done[i] = true; s.hopeless {
		return consumer.Permanent(errors.New("never"))
	}
	return nil
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	bytes, _ := io.Copy(io.Discard, r.Body)
	attempt, _ := strconv.Atoi(r.Header.Get("Waybill-Attempt"))
	if err := s.handle(r.Header.Get("Waybill-Message-Id"), attempt, int(bytes)); delivery.IsPermanent(err) {
		w.WriteHeader(http.StatusUnprocessableEntity)
	} else if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (w workload) drain(m *meter, broker subscription.Broker, n int) {
	settings := subscription.Settings()
	if w.bytes = cmp.Or(w.bytes, 256); w.keys > 0 {
		settings.Ordering = delivery.PerKey
	}
	settings.Retry.Backoff.Initial = 10 * time.Millisecond
	s, payload, messages := subscribe(m, broker, settings), make([]byte, w.bytes), make([]delivery.Message, n)
	_, _ = rand.Read(payload) // it never fails
	for i := range messages {
		messages[i] = delivery.Message{ID: strconv.Itoa(i), Key: []byte(strconv.Itoa(i % cmp.Or(w.keys, n))), Payload: payload}
		if broker == subscription.RabbitMQ {
			// The same on the wire, but published without a round trip for each message of a key.
			messages[i].Key, messages[i].Headers = nil, delivery.Headers{{Key: delivery.HeaderKey, Value: messages[i].Key}}
		}
	}
	s.Publish(m, messages...)

	debug.FreeOSMemory()
	handler, pid := &service{workload: w, done: map[int]bool{}, next: map[int]int{}}, os.Getpid()
	if w.dispatched {
		server := httptest.NewServer(handler)
		m.Cleanup(server.Close)
		pid = testenv.Start(m, nil, testenv.Binary(m, "dispatcher"), append(s.DispatcherFlags(m), "--target", server.URL, "--listen", testenv.FreeAddr(m))...).PID()
	} else {
		c, err := consumer.New(s.Config(), func(_ context.Context, message *consumer.Message) error {
			return handler.handle(message.ID, message.Attempt, len(message.Payload))
		})
		m.check(err)
		subscription.Run(m, c)
	}
	m.measure("", n, pid, func() func() {
		m.await("every message", func() bool {
			handler.mu.Lock()
			defer handler.mu.Unlock()
			m.check(handler.fault)
			return len(handler.done) == n
		})
		if w.hopeless {
			letters := depth(m, s, deadLettersOf(s.Settings))
			m.await("every dead letter", func() bool { return letters() >= n })
		}
		return nil
	})
}

func deadLettersOf(s delivery.Settings) string {
	if s.Kafka != nil {
		return s.Kafka.DeadLetterTopic
	}
	return s.RabbitMQ.DeadLetterQueue
}

// depth returns a counter of the messages in a topic or queue on the subscription's broker.
func depth(m *meter, s *subscription.Subscription, name string) func() int {
	if s.Kafka == nil {
		channel := s.VHost.Channel(m)
		return func() int {
			queue, err := channel.QueueDeclarePassive(name, true, false, false, false, nil)
			m.check(err)
			return queue.Messages
		}
	}
	return func() (count int) {
		starts, startErr := s.Kafka.Admin.ListStartOffsets(m.Context(), name)
		ends, endErr := s.Kafka.Admin.ListEndOffsets(m.Context(), name)
		m.check(cmp.Or(startErr, endErr, starts.Error(), ends.Error()))
		for partition, end := range ends[name] {
			count += int(end.Offset - starts[name][partition].Offset)
		}
		return count
	}
}
