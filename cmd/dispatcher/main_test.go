package main

import (
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/internal/kafka"
	"github.com/waybill-operator/waybill/pkg/delivery"
	"github.com/waybill-operator/waybill/test/bench/report"
	"github.com/waybill-operator/waybill/test/subscription"
	"github.com/waybill-operator/waybill/test/testenv"
)

type post struct {
	id              string
	attempt, status int
	header          http.Header
}

// service answers each POST as its answer function says, and keeps them all.
type service struct {
	addr string
	// conns has every connection as its keys.
	conns sync.Map

	mu     sync.Mutex
	answer func(post) int
	posts  []post
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/login" {
		return
	}
	p := post{id: r.Header.Get("Idempotency-Key"), header: r.Header}
	p.attempt, _ = strconv.Atoi(r.Header.Get("Waybill-Attempt"))
	s.mu.Lock()
	answer := s.answer
	s.mu.Unlock()
	p.status = answer(p)
	s.mu.Lock()
	s.posts = append(s.posts, p)
	s.mu.Unlock()
	w.Header().Set("Location", "/login")
	w.WriteHeader(p.status)
}

func (s *service) listen(t *testing.T) {
	listener, err := net.Listen("tcp", s.addr)
	require.NoError(t, err)
	server := &http.Server{Handler: s, ConnState: func(conn net.Conn, _ http.ConnState) { s.conns.Store(conn, nil) }}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

// crash drops every connection, as the death and restart of the service would. It lists them
// first, to spare those that the dispatcher opens once it has noticed.
func (s *service) crash() {
	for conn := range maps.Collect(s.conns.Range) {
		_ = conn.(net.Conn).Close()
	}
}

func (s *service) answers(answer func(post) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = answer
}

func always(status int) func(post) int { return func(post) int { return status } }

// await returns the posts that got status, once there are count of them.
func (s *service) await(t *testing.T, count, status int) (posts []post) {
	t.Helper()
	testenv.WaitFor(t, strconv.Itoa(count)+" answers of "+strconv.Itoa(status), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		posts = slices.DeleteFunc(slices.Clone(s.posts), func(p post) bool { return p.status != status })
		return len(posts) >= count
	})
	return posts
}

func attempts(posts []post) map[string][]int {
	all := map[string][]int{}
	for _, p := range posts {
		all[p.id] = append(all[p.id], p.attempt)
	}
	return all
}

// scene is the real program between a real broker and a service.
type scene struct {
	*subscription.Subscription
	service    *service
	dispatcher *sandbox.Process
	listen     string
}

func start(t *testing.T, broker subscription.Broker, settings delivery.Settings, flags ...string) scene {
	return startOn(t, subscription.New(t, broker, settings), flags...)
}

func startOn(t *testing.T, source *subscription.Subscription, flags ...string) scene {
	s := scene{Subscription: source, service: &service{addr: testenv.FreeAddr(t)}, listen: testenv.FreeAddr(t)}
	flags = slices.Concat(flags, s.DispatcherFlags(t), []string{"--listen", s.listen, "--target", "http://" + s.service.addr + "/events"})
	s.dispatcher = testenv.Start(t, nil, testenv.Binary(t, "dispatcher"), flags...)
	testenv.WaitFor(t, "the dispatcher to be ready", func() bool {
		status, _ := s.get("/readyz")
		return status == http.StatusOK
	})
	return s
}

func (s scene) get(path string) (status int, body string) {
	response, err := http.Get("http://" + s.listen + path)
	if err != nil {
		return 0, ""
	}
	defer func() { _ = response.Body.Close() }()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

func (s scene) awaitPause(t *testing.T) {
	t.Helper()
	testenv.WaitFor(t, "intake to pause", func() bool {
		_, metrics := s.get("/metrics")
		return slices.ContainsFunc(strings.Split(metrics, "\n"), func(line string) bool {
			return strings.HasPrefix(line, "waybill_consumer_paused") && strings.HasSuffix(line, " 1")
		})
	})
}

func TestAnOutageLongerThanAllRetriesSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		s := start(t, broker, subscription.Settings())
		s.Publish(t, subscription.Numbered("m", 2)...)
		s.awaitPause(t)
		for _, path := range []string{"/healthz", "/readyz"} {
			status, _ := s.get(path)
			assert.Equal(t, http.StatusOK, status, "a restart would not bring the service back")
		}

		s.service.answers(always(http.StatusServiceUnavailable))
		s.service.listen(t)
		s.service.await(t, 3, http.StatusServiceUnavailable)
		s.service.answers(always(http.StatusTooManyRequests))
		s.service.await(t, 3, http.StatusTooManyRequests)
		s.service.answers(always(http.StatusNoContent))
		assert.Equal(t, map[string][]int{"m-0": {1}, "m-1": {1}}, attempts(s.service.await(t, 2, http.StatusNoContent)))
		assert.Empty(t, s.DeadLetters(t, 0))
	})
}

func TestWhenEveryMessageFailsIntakePausesUntilOneSucceeds(t *testing.T) {
	t.Parallel()
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		const backlog = 200
		settings := subscription.Settings()
		settings.Concurrency, settings.Retry.MaxAttempts = 4, 5
		settings.Retry.Backoff.Initial = time.Second
		s := start(t, broker, settings)
		s.service.answers(always(http.StatusNotFound))
		s.service.listen(t)
		s.Publish(t, subscription.Numbered("m", backlog)...)
		s.awaitPause(t)
		failed := len(s.service.await(t, 10, http.StatusNotFound))
		assert.Less(t, len(s.service.await(t, failed+2, http.StatusNotFound)), backlog/2, "only probes go on")

		s.service.answers(always(http.StatusOK))
		assert.Len(t, attempts(s.service.await(t, backlog, http.StatusOK)), backlog)
		assert.Empty(t, s.DeadLetters(t, 0))
	})
}

func TestARunOfBadMessagesStillDrains(t *testing.T) {
	t.Parallel()
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		settings := subscription.Settings()
		settings.Concurrency, settings.Retry.MaxAttempts = 1, 1
		s := start(t, broker, settings)
		s.service.answers(func(p post) int {
			if strings.HasPrefix(p.id, "bad") {
				return http.StatusInternalServerError
			}
			return http.StatusOK
		})
		s.service.listen(t)
		bad := subscription.Numbered("bad", 13)
		s.Publish(t, slices.Concat(bad, subscription.Numbered("good", 5))...)
		assert.Len(t, s.service.await(t, 5, http.StatusOK), 5)
		assert.ElementsMatch(t, subscription.IDs(bad), subscription.IDs(s.DeadLetters(t, len(bad))))
	})
}

func TestOnlyA2xxAcksAndOnlyA422SkipsTheRetries(t *testing.T) {
	t.Parallel()
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		token := filepath.Join(t.TempDir(), "token")
		require.NoError(t, os.WriteFile(token, []byte("hunter2\n"), 0o600))
		s := start(t, broker, subscription.Settings(), "--token-file", token)
		s.service.answers(func(p post) int {
			status, _ := strconv.Atoi(p.id)
			return status
		})
		s.service.listen(t)
		headers := delivery.Headers{{Key: "traceparent", Value: []byte("00-ab-cd-01")}, {Key: "note", Value: []byte("two\nlines")}}
		for _, id := range []string{"302", "400", "422", "202"} {
			s.Publish(t, delivery.Message{ID: id, Payload: []byte("4111-1111"), Headers: headers})
		}

		assert.ElementsMatch(t, []string{"302", "400", "422"}, subscription.IDs(s.DeadLetters(t, 3)))
		for status, want := range map[int][]int{302: {1, 2, 3}, 400: {1, 2, 3}, 422: {1}, 202: {1}} {
			posts := s.service.await(t, len(want), status)
			assert.Equal(t, want, attempts(posts)[strconv.Itoa(status)], status)
			last := posts[len(posts)-1].header
			assert.Equal(t, "Bearer hunter2", last.Get("Authorization"))
			assert.Equal(t, "00-ab-cd-01", last.Get("Traceparent"))
			assert.Equal(t, []string{"note=two%0Alines"}, last.Values("Waybill-Escaped-Header"))
		}
		assert.NotRegexp(t, "hunter2|4111-1111", s.dispatcher.Log())
	})
}

func TestAMessageThatCrashesTheServiceDiesWithoutItsNeighbours(t *testing.T) {
	t.Parallel()
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		const neighbours = 5
		s := start(t, broker, subscription.Settings())
		var firstRound sync.WaitGroup
		firstRound.Add(neighbours + 1)
		var seen sync.Map
		crashed := make(chan struct{})
		s.service.answers(func(p post) int {
			_, again := seen.LoadOrStore(p.id, nil)
			if !again {
				firstRound.Done()
				firstRound.Wait()
			}
			switch {
			case p.id == "killer":
				time.Sleep(50 * time.Millisecond) // long enough for neighbours to join it, if they may
				s.service.crash()
				if !again {
					close(crashed)
				}
			case !again:
				<-crashed
			default:
				time.Sleep(100 * time.Millisecond)
				return http.StatusOK
			}
			return http.StatusInternalServerError
		})
		s.service.listen(t)
		s.Publish(t, append(subscription.Numbered("m", neighbours), delivery.Message{ID: "killer"})...)

		s.service.await(t, neighbours, http.StatusOK)
		assert.Equal(t, []string{"killer"}, subscription.IDs(s.DeadLetters(t, 1)))
		for id, got := range attempts(s.service.await(t, neighbours, http.StatusOK)) {
			// The first crash costs no attempt if the request had gone on a spare connection of the pool.
			assert.Contains(t, [][]int{{1}, {2}}, got, id)
		}
	})
}

func TestSIGTERMFinishesWhatIsInFlight(t *testing.T) {
	t.Parallel()
	subscription.OnEachBroker(t, func(t *testing.T, broker subscription.Broker) {
		settings := subscription.Settings()
		settings.Concurrency = 1
		s := start(t, broker, settings)
		s.service.answers(func(p post) int {
			if p.id == "slow" {
				assert.NoError(t, s.dispatcher.Signal(syscall.SIGTERM))
				time.Sleep(200 * time.Millisecond)
			}
			return http.StatusOK
		})
		s.service.listen(t)
		s.Publish(t, delivery.Message{ID: "slow"})
		require.NoError(t, s.dispatcher.Wait(t.Context()))

		s.Publish(t, delivery.Message{ID: "next"})
		require.NoError(t, s.dispatcher.Restart(t.Context()))
		assert.Equal(t, map[string][]int{"slow": {1}, "next": {1}}, attempts(s.service.await(t, 2, http.StatusOK)))
	})
}

func TestLargeRetriesThatWaitOnManyPartitionsStayWithinTheMemoryLimit(t *testing.T) {
	t.Parallel()
	const partitions = 64
	k := testenv.Kafka(t)
	source := subscription.OnKafka(t, k, subscription.Settings(), 1)
	// The group reads every topic that is named as a tier is.
	tier := source.Settings.Kafka.Group + "." + source.Settings.Kafka.Topic + ".retry.1h"
	_, err := k.Admin.CreateTopic(t.Context(), partitions, 1, map[string]*string{"min.insync.replicas": new("1")}, tier)
	require.NoError(t, err)
	k.AwaitTopic(t, tier)

	// Each partition has one batch, in which the delivery of a retry that is due shows that the one that waits was fetched.
	writer := k.Client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(), kgo.ProducerBatchMaxBytes(2<<20))
	written, large := kgo.AbortingFirstErrPromise(writer), make([]byte, 1<<20)
	for partition := range int32(partitions) {
		for _, m := range []delivery.Message{{}, {Payload: large, Headers: delivery.Letter{Attempts: 1, DueAt: time.Now().Add(time.Hour)}.Headers()}} {
			record := kafka.Record(&m)
			record.Topic, record.Partition = tier, partition
			writer.Produce(t.Context(), record, written.Promise())
		}
	}
	require.NoError(t, writer.Flush(t.Context()))
	require.NoError(t, written.Err())

	s := startOn(t, source)
	s.service.answers(always(http.StatusOK))
	s.service.listen(t)
	assert.Len(t, s.service.await(t, partitions, http.StatusOK), partitions)
	peak, err := report.PeakRSS(s.dispatcher.PID())
	require.NoError(t, err)
	assert.Less(t, peak>>20, int64(64), "MiB")
}
