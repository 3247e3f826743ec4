package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox"
	"github.com/waybill-operator/waybill/test/chaos/checker"
	"github.com/waybill-operator/waybill/test/testenv"
)

// reach is how much a fault can disturb.
type reach int

const (
	oneFlow reach = iota
	oneBroker
	everything
)

// trait is something about a kind that a plan or the checker must know.
type trait int

const (
	// ownBrokers would disturb other users of shared brokers.
	ownBrokers trait = 1 << iota
	// restarts ends a process of the product, and any leak with it.
	restarts
	// sparesConsumers comes between no consumer and its broker or database, and so excuses no repeated attempt.
	sparesConsumers
)

// kind is a way to do damage and to undo it.
type kind struct {
	name string
	// part is what it needs to itself, within its reach.
	part  string
	reach reach
	// broker limits it to that broker's flows.
	broker string
	traits trait
	// longest bounds a hold, which is at least half as long.
	longest time.Duration
	run     func(*strike) error
}

const (
	brief = 3 * time.Second
	// pastLeases can outlast a relay's lease, a library consumer's session and a broker node's.
	pastLeases = 10 * time.Second
)

var kinds = []*kind{
	{"kill-relay", "relay", oneFlow, "", restarts | sparesConsumers, 0, onRelay(kill)},
	{"freeze-relay", "relay", oneFlow, "", sparesConsumers, pastLeases + brief, onRelay(freeze)},
	{"kill-consumer", library, oneFlow, "", restarts, 0, onConsumer(library, kill)},
	{"freeze-consumer", library, oneFlow, "", 0, pastLeases, onConsumer(library, freeze)},
	{"kill-dispatcher", dispatcher, oneFlow, "", restarts, 0, onConsumer(dispatcher, kill)},
	{"freeze-dispatcher", dispatcher, oneFlow, "", 0, pastLeases, onConsumer(dispatcher, freeze)},
	{"kill-manager", "manager", everything, "", restarts | sparesConsumers, brief, onManager(killNode)},
	{"freeze-manager", "manager", everything, "", sparesConsumers, brief, onManager(freeze)},

	{"kill-kafka-leader", "nodes", oneBroker, kafka, ownBrokers, brief, onNode(leader, killNode)},
	{"kill-kafka-coordinator", "nodes", oneBroker, kafka, ownBrokers, brief, onNode(coordinator, killNode)},
	{"freeze-kafka-leader", "nodes", oneBroker, kafka, ownBrokers, pastLeases, onNode(leader, freeze)},
	{"kill-rabbitmq-leader", "nodes", oneBroker, rabbitMQ, ownBrokers, brief, onNode(leader, killNode)},
	{"kill-rabbitmq-follower", "nodes", oneBroker, rabbitMQ, ownBrokers, brief, onNode(follower, killNode)},
	{"freeze-rabbitmq-leader", "nodes", oneBroker, rabbitMQ, ownBrokers, pastLeases, onNode(leader, freeze)},
	{"memory-alarm", "nodes", oneBroker, rabbitMQ, ownBrokers, 2 * brief, alarm("set_vm_memory_high_watermark", "0", "0.6")},
	{"disk-alarm", "nodes", oneBroker, rabbitMQ, ownBrokers, 2 * brief, alarm("set_disk_free_limit", "1000000GB", "50MB")},

	{"crash-postgres", "postgres", everything, "", 0, brief, func(s *strike) error { return s.rig.postgres.crash(s) }},
	{"fail-over-postgres", "postgres", everything, "", 0, 0, func(s *strike) error { return s.rig.postgres.failOver(s) }},

	{"cut-broker-link", "broker links", oneFlow, "", 0, brief, onLinks(brokerLinks, (*testenv.Proxy).Cut)},
	{"stall-broker-link", "broker links", oneFlow, "", 0, pastLeases, onLinks(brokerLinks, (*testenv.Proxy).Stall)},
	{"drop-confirms", "broker links", oneFlow, "", 0, brief, onLinks(brokerLinks, (*testenv.Proxy).DropReplies)},
	{"drop-acks", "broker links", oneFlow, "", 0, brief, onLinks(consumerLinks, (*testenv.Proxy).DropRequests)},
	{"cut-database-link", "database links", oneFlow, "", 0, brief, onLinks(databaseLinks, (*testenv.Proxy).Cut)},
	{"stall-database-link", "database links", oneFlow, "", 0, pastLeases, onLinks(databaseLinks, (*testenv.Proxy).Stall)},
	{"drop-commit-replies", "database links", oneFlow, "", 0, brief, onLinks(databaseLinks, (*testenv.Proxy).DropReplies)},

	{"edit-policy", "policy", oneFlow, "", restarts, 0, editPolicy},
	{"rotate-kafka-password", "password", oneBroker, kafka, ownBrokers, brief, rotateBrokerPassword},
	{"rotate-rabbitmq-password", "password", oneBroker, rabbitMQ, 0, brief, rotateBrokerPassword},
	{"rotate-postgres-password", "password", everything, "", sparesConsumers, brief, rotateDatabasePassword},

	{"lasting-weak-topic", "settings", oneFlow, kafka, sparesConsumers, 0, weaken},
	{"lasting-weak-queue", "settings", oneFlow, rabbitMQ, sparesConsumers, 0, weaken},
	{"lasting-broker-outage", "broker links", oneFlow, kafka, 0, 0, func(s *strike) error { return s.outage(s.flow.brokerLink, "Storage") }},
	{"lasting-database-outage", "database links", oneFlow, "", sparesConsumers, 0, func(s *strike) error { return s.outage(s.flow.databaseLink, "Publish") }},
}

// canRepeatAttempts reports whether the fault can keep a route's consumers from recording an attempt.
func (f fault) canRepeatAttempts(r *route) bool {
	ofOtherConsumers := (f.kind.part == library || f.kind.part == dispatcher) && f.kind.part != r.consumer
	return f.touches(r.flow) && f.kind.traits&sparesConsumers == 0 && !ofOtherConsumers
}

// strike is a fault being carried out.
type strike struct {
	fault
	ctx context.Context
	rig *rig
	// end says that the damage is over, before any tidying up. It is implied by the return of run.
	end func()
	// broke is set by a lasting break.
	broke *checker.Break
}

func (s *strike) hold() { s.sleep(s.length) }

func (s *strike) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
}

// insist repeats a step that another fault of the round can make fail.
func (s *strike) insist(step func(context.Context) error) error { return sandbox.Await(s.ctx, step) }

func (s *strike) route() *route { return s.flow.routes[s.variant%len(s.flow.routes)] }

func (f *flow) routeOf(consumer string) *route {
	return f.routes[slices.IndexFunc(f.routes, func(r *route) bool { return r.consumer == consumer })]
}

// kill leaves the restart to what runs the pods.
func kill(_ *strike, p *sandbox.Process) error { return p.Kill() }

func freeze(s *strike, p *sandbox.Process) error {
	if err := p.Freeze(); err != nil {
		return err
	}
	s.hold()
	// A pod may have been replaced meanwhile.
	if err := p.Thaw(); err != nil && p.Running() {
		return err
	}
	return nil
}

// onPod harms the replica that works hardest, which for a relay is the active one.
func (s *strike) onPod(deployment string, harm func(*strike, *sandbox.Process) error) error {
	return s.insist(func(context.Context) error {
		replicas := s.rig.replicasOf(deployment)
		if len(replicas) == 0 {
			return fmt.Errorf("%s has no running pod", deployment)
		}
		busiest, err := busiestOf(replicas)
		if err != nil {
			return err
		}
		return harm(s, busiest)
	})
}

func onRelay(harm func(*strike, *sandbox.Process) error) func(*strike) error {
	return func(s *strike) error { return s.onPod(s.flow.name+"-relay", harm) }
}

func onConsumer(consumer string, harm func(*strike, *sandbox.Process) error) func(*strike) error {
	return func(s *strike) error { return s.onPod(s.flow.routeOf(consumer).Name, harm) }
}

// Some variants spare the library's link, so that its consumers meet what the relay's trouble leaves.
func brokerLinks(s *strike) []*testenv.Proxy {
	return []*testenv.Proxy{s.flow.brokerLink, s.flow.libraryBrokerLink}[:1+s.variant%2]
}

func consumerLinks(s *strike) []*testenv.Proxy {
	return []*testenv.Proxy{s.flow.libraryBrokerLink, s.flow.brokerLink}[:1+s.variant%2]
}

func databaseLinks(s *strike) []*testenv.Proxy {
	relay, consumers := s.flow.databaseLink, s.flow.libraryDatabaseLink
	return [][]*testenv.Proxy{{relay}, {consumers}, {relay, consumers}}[s.variant%3]
}

func onLinks(pick func(*strike) []*testenv.Proxy, harm func(*testenv.Proxy)) func(*strike) error {
	return func(s *strike) error {
		for _, link := range pick(s) {
			harm(link)
			defer link.Heal()
		}
		s.hold()
		return nil
	}
}

// editPolicy changes the retry delays. The manager rolls a dispatcher; a library's consumers are restarted here.
func editPolicy(s *strike) error {
	route := s.route()
	route.edits++
	if err := s.rig.apply(s.rig.policy(route)); err != nil {
		return err
	}
	err := s.insist(func(ctx context.Context) error {
		var policy stored
		err := s.rig.get(ctx, "deliverypolicies/"+route.Name, &policy)
		if err == nil && policy.Status.AppliedGeneration != policy.Metadata.Generation {
			err = fmt.Errorf("the edit is not in place: %+v", policy.Status.Conditions)
		}
		return err
	})
	if err != nil || route.consumer != library {
		return err
	}
	for _, p := range s.rig.replicasOf(route.Name) {
		// One that another fault has just killed restarts as well.
		if stopErr := p.Stop(); stopErr != nil && p.Running() {
			err = errors.Join(err, stopErr)
		}
	}
	return err
}

// rotate ends the old password's connections at once, and hands out the new one only later.
func (s *strike) rotate(set func(context.Context, string) error, links func(*flow) []*testenv.Proxy, share func(string) error) error {
	password := newPassword()
	if err := s.insist(func(ctx context.Context) error { return set(ctx, password) }); err != nil {
		return err
	}
	for _, f := range s.rig.flows {
		if s.touches(f) {
			for _, link := range links(f) {
				link.CloseConnections()
			}
		}
	}
	s.hold()
	return share(password)
}

func rotateBrokerPassword(s *strike) error {
	return s.rotate(s.flow.broker.setPassword,
		func(f *flow) []*testenv.Proxy { return []*testenv.Proxy{f.brokerLink, f.libraryBrokerLink} },
		func(password string) error { return s.rig.shareBrokerPassword(s.flow.brokerName, password) })
}

func rotateDatabasePassword(s *strike) error {
	return s.rotate(s.rig.setDatabasePassword, func(f *flow) []*testenv.Proxy { return []*testenv.Proxy{f.databaseLink} }, s.rig.shareDatabasePassword)
}

func weaken(s *strike) error {
	set := func(weak bool) error {
		return s.insist(func(ctx context.Context) error { return s.flow.broker.weaken(ctx, s.route(), weak) })
	}
	if err := set(true); err != nil {
		return err
	}
	return errors.Join(s.watchAudits(s.flow.broker.weakHop()), set(false))
}

func (s *strike) outage(link *testenv.Proxy, hop string) error {
	link.Cut()
	defer link.Heal()
	return s.watchAudits(hop)
}

// lasting leaves time for an audit after checker.Notice.
const lasting = checker.Notice + 3*time.Second

// watchAudits records what status says of a broken hop, until the break has lasted and status shows it.
func (s *strike) watchAudits(hop string) error {
	s.broke = &checker.Break{Policy: s.route().Name, Hop: hop, From: time.Now()}
	for ; ; s.sleep(2 * pollEvery) {
		var policy stored
		if err := s.rig.get(s.ctx, "deliverypolicies/"+s.broke.Policy, &policy); err != nil {
			return err
		}
		audit := policy.audit(hop)
		s.broke.Audits = append(s.broke.Audits, audit)
		if age := audit.Seen.Sub(s.broke.From); age >= checker.Stale || age >= lasting && audit.State != "Verified" {
			return nil
		}
	}
}

func (r round) String() string {
	var names []string
	for _, f := range r.faults {
		names = append(names, f.kind.name+map[bool]string{true: "@" + f.flow.name}[f.kind.reach == oneFlow])
	}
	return strings.Join(names, " ")
}
