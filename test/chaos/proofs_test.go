package chaos

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

// proof is one ordered route on which one program is built wrong.
type proof struct {
	*rig
	t     *testing.T
	flow  *flow
	route *route
}

// startProof returns when a first batch has had its effects. Its confirms and acks may still be on their way.
func startProof(t *testing.T, brokerName, pkg string, mutations ...mutation) *proof {
	t.Parallel()
	f := newFlow(brokerName, "Poll").withRoute(library, true)
	shared := map[string]func(*testing.T) broker{kafka: sharedKafka, rabbitMQ: sharedRabbitMQ}
	r := &rig{
		flows: []*flow{f}, brokers: map[string]broker{brokerName: shared[brokerName](t)},
		programs: programs(t), replicas: 1, databaseURL: testenv.Postgres(t).URL,
	}
	r.programs["/"+filepath.Base(pkg)] = build(t, pkg, filepath.Join(t.TempDir(), "mutant"), mutations...)
	r.start(t)
	p := &proof{r, t, f, f.routes[0]}
	p.commitBatches(1)
	p.awaitEffects(0)
	return p
}

func (p *proof) commitBatches(n int) {
	for range n {
		require.NoError(p.t, p.commit(p.t.Context(), p.route, 0))
	}
}

func (p *proof) await(what, condition string, args ...any) {
	testenv.WaitFor(p.t, what, func() (holds bool) {
		require.NoError(p.t, p.db.QueryRow(p.t.Context(), "SELECT "+condition, args...).Scan(&holds))
		return holds
	})
}

// awaitEffects waits for those of the batch that starts at a number.
func (p *proof) awaitEffects(first int) {
	p.await("the effects of a batch", "count(DISTINCT n) = $2 FROM effects WHERE n >= $1 AND n < $1 + $2::int", first, batch)
}

func (p *proof) kill(deployment string) {
	replicas := p.replicasOf(deployment)
	require.Len(p.t, replicas, 1)
	require.NoError(p.t, replicas[0].Kill())
}

// verdict sends later messages for the keys of the second batch, which is the one that meets the
// fault. The route is ordered, so when those have arrived nothing of that batch is still on its way.
func (p *proof) verdict() checker.Counts {
	const cycle = 2 * keysPerWriter
	p.commitBatches(cycle / batch)
	for first := 2 * batch; first < p.route.writer.taken(); first += batch {
		p.awaitEffects(first)
	}
	return p.check(p.t, p.route, nil)
}

func TestTheCheckerCatchesASettleBeforeTheConfirm(t *testing.T) {
	// The reader settles, because the sender may still be waiting for the first batch's confirms when the link is cut.
	const engine, offer = "internal/relay/engine.go", "e.offered.Store(&batch)"
	p := startProof(t, rabbitMQ, relayPackage,
		mutation{engine, "e.source.Settle(ctx, receipts)", "error(nil)"},
		mutation{engine, offer, "if err := e.source.Settle(intake, []any{batch.Receipt}); err != nil { return err }; " + offer})
	p.flow.brokerLink.Cut()
	p.commitBatches(1)
	p.await("the relay to settle rows that it cannot send", "NOT EXISTS (SELECT FROM "+p.flow.table()+")")
	p.kill(p.flow.name + "-relay")
	p.flow.brokerLink.Heal()

	counts := p.verdict()
	assert.Equal(t, batch, counts.Lost)
	assert.ErrorContains(t, counts.Err(), "lost messages")
}

func TestTheCheckerCatchesAnAckBeforeTheCommit(t *testing.T) {
	const handle = "results := c.invoke()"
	p := startProof(t, kafka, servicePackage,
		mutation{"pkg/consumer/call.go", handle, "for _, j := range jobs { e.source.Ack(j.Delivery) }; " + handle},
		mutation{"pkg/consumer/settle.go", "e.source.Ack(j.Delivery)", ""})
	p.flow.libraryDatabaseLink.Stall()
	p.commitBatches(1)
	k := p.flow.broker.(*kafkaBroker)
	testenv.WaitFor(t, "the consumer to ack what it cannot commit", func() bool {
		offsets, err := k.Admin.FetchOffsets(t.Context(), k.group(p.route))
		var acked int64
		for _, partition := range offsets[k.topic(p.route)] {
			acked += partition.At
		}
		return err == nil && acked > batch
	})
	p.kill(p.route.Name)
	p.flow.libraryDatabaseLink.Heal()

	counts := p.verdict()
	assert.Positive(t, counts.Lost)
	assert.ErrorContains(t, counts.Err(), "lost messages")
}

func TestTheCheckerCatchesAMissingMarker(t *testing.T) {
	p := startProof(t, rabbitMQ, servicePackage, mutation{"pkg/inbox/claim.go", "pgstore.Key(key)", "pgstore.Key(key)[:0]"})
	p.flow.libraryBrokerLink.DropRequests()
	p.commitBatches(1)
	p.awaitEffects(batch)
	p.kill(p.route.Name)
	p.flow.libraryBrokerLink.Heal()

	counts := p.verdict()
	assert.GreaterOrEqual(t, counts.RepeatedEffects, batch)
	assert.ErrorContains(t, counts.Err(), "repeated effects")
}
