package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/waybill-operator/waybill/internal/topology"
)

// provenBrokers is how many brokers, the lowest by id, stand for a cluster. Two connections then have
// one in common although each saw another broker down.
const provenBrokers = 3

// Cluster reads the cluster's identity and members.
func (a *Admin) Cluster(ctx context.Context) (topology.Cluster, error) {
	// Readings bypass the client's own metadata, by which it finds brokers and routes writes.
	defer a.client.ForceMetadataRefresh()
	var cluster topology.Cluster
	err := a.withWitness(ctx, func(w *witness) error {
		meta, err := metadataRequest(nil).RequestWith(ctx, a.broker(w.id))
		if err != nil {
			return err
		}
		if meta.ClusterID == nil || *meta.ClusterID == "" {
			return errors.New("the broker gives no cluster id")
		}
		brokers, err := a.readBrokers(ctx, w, meta)
		if err != nil {
			return err
		}
		versions, err := a.versionsOf(ctx, w.id)
		if err != nil {
			return err
		}
		addresses := a.provenAddresses(ctx, w, brokers)
		cluster = topology.Cluster{
			ID: *meta.ClusterID, Addresses: addresses, Version: strings.TrimPrefix(versions.VersionGuess(), "v"), Nodes: len(brokers),
		}
		for _, b := range brokers {
			if b.Online {
				cluster.NodesOnline++
			} else {
				cluster.Alarms = append(cluster.Alarms, fmt.Sprintf("broker %d is offline", b.ID))
			}
		}
		return nil
	})
	return cluster, err
}

// readBrokers adds to the live brokers of the metadata those that are registered and down, which
// Kafka lists from 4.0 on.
func (a *Admin) readBrokers(ctx context.Context, w *witness, meta *kmsg.MetadataResponse) ([]topology.KafkaBroker, error) {
	var brokers []topology.KafkaBroker
	for _, b := range meta.Brokers {
		brokers = append(brokers, topology.KafkaBroker{ID: b.NodeID, Rack: text(b.Rack), Online: true})
	}
	if w.speaks(kmsg.DescribeCluster, 2) {
		req := kmsg.NewPtrDescribeClusterRequest()
		req.IncludeFencedBrokers = true
		resp, err := req.RequestWith(ctx, a.broker(w.id))
		if err == nil {
			err = refusal(resp.ErrorCode, resp.ErrorMessage)
		}
		if err != nil {
			return nil, err
		}
		brokers = brokers[:0]
		for _, b := range resp.Brokers {
			brokers = append(brokers, topology.KafkaBroker{ID: b.NodeID, Rack: text(b.Rack), Online: !b.IsFenced})
		}
	}
	slices.SortFunc(brokers, func(x, y topology.KafkaBroker) int { return cmp.Compare(x.ID, y.ID) })
	return brokers, nil
}

// logins holds, by broker id, the address that last answered a request for metadata, which Kafka does
// only after the login. The addresses in an answer prove nothing, since a broker can list any.
type logins struct{ addresses sync.Map }

// OnBrokerRead implements kgo.HookBrokerRead.
func (l *logins) OnBrokerRead(from kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if err == nil && key == kmsg.Metadata.Int16() {
		l.addresses.Store(from.NodeID, net.JoinHostPort(from.Host, strconv.Itoa(int(from.Port))))
	}
}

// provenAddresses lists where the witness and the first brokers have accepted the login.
func (a *Admin) provenAddresses(ctx context.Context, w *witness, brokers []topology.KafkaBroker) []string {
	ids := []int32{w.id}
	var asking sync.WaitGroup
	for _, b := range brokers[:min(len(brokers), provenBrokers)] {
		ids = append(ids, b.ID)
		if _, known := a.logins.addresses.Load(b.ID); !known && b.Online {
			asking.Go(func() { _, _ = metadataRequest(nil).RequestWith(ctx, a.broker(b.ID)) }) // one that fails is left out
		}
	}
	asking.Wait()
	var addresses []string
	for _, id := range ids {
		if address, known := a.logins.addresses.Load(id); known {
			addresses = append(addresses, address.(string))
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}
