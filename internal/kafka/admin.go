package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/waybill-operator/waybill/pkg/delivery"
)

const (
	// readTimeout bounds each request of a reading, so that one silent broker leaves time to ask
	// the others.
	readTimeout = 5 * time.Second
	// writeTimeout bounds each write.
	writeTimeout = 20 * time.Second
	// witnessTries is how many brokers are asked before the cluster counts as unreachable.
	witnessTries = 2
)

// Admin reads and changes the topics and groups of one cluster. It is safe for concurrent use.
//
// It speaks the protocol through kmsg and not kadm, which serves metadata from a cache and fails
// a whole batch when one name in it is not authorized.
type Admin struct {
	client *kgo.Client
	scans  scanCache
	logins *logins
	// moves keeps one change of the brokers' shared throttle rates apart from the next.
	moves sync.Mutex

	mu      sync.Mutex
	witness *witness
	// shunned is the last witness that failed.
	shunned int32
	// unseen holds when each topic was created that no reading has shown yet.
	unseen map[string]time.Time
}

// NewAdmin checks the connection's settings and Secrets. It connects on first use.
func NewAdmin(c *delivery.KafkaConnection, clientID string, more ...kgo.Opt) (*Admin, error) {
	answered := &logins{}
	// The caller comes back by itself, and an error now names its cause, which a timeout does not.
	options := []kgo.Opt{
		kgo.RequestRetries(3), kgo.RequestTimeoutOverhead(readTimeout), kgo.WithHooks(answered),
		kgo.RetryBackoffFn(func(try int) time.Duration { return time.Duration(try) * 100 * time.Millisecond }),
	}
	client, err := NewClient(c, clientID, append(options, more...)...)
	if err != nil {
		return nil, err
	}
	return &Admin{client: client, logins: answered, shunned: -1, unseen: map[string]time.Time{}}, nil
}

// Close closes the client.
func (a *Admin) Close() { a.client.Close() }

// witness is the one broker that is asked for metadata until it fails. Each broker learns of a
// change in its own time, so asking any would show a new topic and then not show it.
type witness struct {
	id       int32
	versions *kversion.Versions
}

func (w *witness) speaks(key kmsg.Key, version int16) bool {
	highest, ok := w.versions.LookupMaxKeyVersion(key.Int16())
	return ok && highest >= version
}

// broker sends requests to one broker, each under readTimeout.
type broker struct{ *kgo.Broker }

func (b broker) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return b.RetriableRequest(ctx, req)
}

func (a *Admin) broker(id int32) broker { return broker{a.client.Broker(int(id))} }

// withWitness runs a read against the witness, and against another broker if that fails.
func (a *Admin) withWitness(ctx context.Context, read func(*witness) error) error {
	var err error
	for range witnessTries {
		var w *witness
		if w, err = a.currentWitness(ctx); err != nil {
			break
		}
		if err = read(w); err == nil {
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		a.shun(w.id)
	}
	return explain(err, "read the cluster")
}

func (a *Admin) currentWitness(ctx context.Context) (*witness, error) {
	a.mu.Lock()
	w, shunned := a.witness, a.shunned
	a.mu.Unlock()
	if w != nil {
		return w, nil
	}

	listCtx, cancel := context.WithTimeout(ctx, 3*readTimeout)
	defer cancel()
	meta, err := metadataRequest(nil).RequestWith(listCtx, a.client)
	if err != nil {
		return nil, err
	}
	brokers := meta.Brokers
	slices.SortFunc(brokers, func(x, y kmsg.MetadataResponseBroker) int { return cmp.Compare(x.NodeID, y.NodeID) })
	next := max(0, slices.IndexFunc(brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID > shunned }))
	err = errors.New("the cluster lists no broker")
	for i := range brokers {
		id := brokers[(next+i)%len(brokers)].NodeID
		var versions *kversion.Versions
		if versions, err = a.versionsOf(ctx, id); err == nil {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.witness = cmp.Or(a.witness, &witness{id: id, versions: versions})
			return a.witness, nil
		}
		if ctx.Err() != nil {
			break
		}
		a.shun(id)
	}
	return nil, err
}

func (a *Admin) shun(id int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.witness == nil || a.witness.id == id {
		a.witness, a.shunned = nil, id
	}
}

func (a *Admin) versionsOf(ctx context.Context, id int32) (*kversion.Versions, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "waybill", "1"
	resp, err := req.RequestWith(ctx, a.broker(id))
	if err != nil {
		return nil, err
	}
	return kversion.FromApiVersionsResponse(resp), kerr.ErrorForCode(resp.ErrorCode)
}

// metadataRequest asks for exactly these topics, and never makes the broker create one.
func metadataRequest(topics []string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = false
	req.Topics = make([]kmsg.MetadataRequestTopic, len(topics))
	for i := range topics {
		req.Topics[i].Topic = &topics[i]
	}
	return req
}

func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
