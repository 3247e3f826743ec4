package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/manifest"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// plan is what a set of manifests would come to on a broker that has nothing yet.
type plan struct {
	Version   int                `json:"version"`
	Valid     bool               `json:"valid"`
	Faults    []*manifest.Fault  `json:"faults,omitempty"`
	Resources []*plannedResource `json:"resources,omitempty"`
	// Skipped counts the documents that are not Waybill's.
	Skipped int `json:"skipped,omitempty"`
}

type plannedResource struct {
	Kind      string          `json:"kind"`
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	Summary   string          `json:"summary"`
	Objects   []plannedObject `json:"objects,omitempty"`
	Attempts  []attempt       `json:"attempts,omitempty"`
	// Then is what becomes of a message whose last attempt fails.
	Then   string   `json:"then,omitempty"`
	Rights []right  `json:"rights,omitempty"`
	Notes  []string `json:"notes,omitempty"`

	document manifest.Document
	resource metav1.Object
	policy   *topology.Policy
}

// attempt is one delivery. Elapsed adds up the delays, and leaves out the time spent handling.
type attempt struct {
	Number  int    `json:"number"`
	Delay   string `json:"delay,omitempty"`
	Elapsed string `json:"elapsed,omitempty"`
}

type planner struct {
	plan
	namespace string
	// seen has each resource's document, by kind, namespace and name.
	seen            map[[3]string]manifest.Document
	connections     map[types.NamespacedName]*v1alpha1.BrokerConnection
	namespaceLabels map[string]labels.Set
	owners          policy.Owners
	peers           map[nodeKey][]*topology.Policy
}

func newPlanner(namespace string) *planner {
	return &planner{
		plan: plan{Version: formatVersion}, namespace: namespace, seen: map[[3]string]manifest.Document{},
		connections: map[types.NamespacedName]*v1alpha1.BrokerConnection{}, namespaceLabels: map[string]labels.Set{}, peers: map[nodeKey][]*topology.Policy{},
	}
}

func (pl *planner) refuse(faults ...*manifest.Fault) { pl.Faults = append(pl.Faults, faults...) }

// admit takes in one document.
func (pl *planner) admit(ctx context.Context, d manifest.Document) {
	kind := d.Text("kind")
	if !d.IsWaybill() {
		pl.skip(d)
		return
	}
	var resource metav1.Object
	switch kind {
	case connectionKind.name:
		resource = &v1alpha1.BrokerConnection{}
	case relayKind.name:
		resource = &v1alpha1.OutboxRelay{}
	case replayKind.name:
		resource = &v1alpha1.DeadLetterReplay{}
	default:
		resource = &v1alpha1.DeliveryPolicy{}
	}
	if faults := d.Admit(ctx, pl.namespace, resource); len(faults) > 0 {
		pl.refuse(faults...)
		return
	}
	key := [3]string{kind, resource.GetNamespace(), resource.GetName()}
	if first, twice := pl.seen[key]; twice {
		pl.refuse(d.Faultf("metadata.name", "%s %s/%s is also at %s:%d, and one would replace the other: rename or remove one",
			kind, key[1], key[2], first.File, first.Line("metadata.name")))
		return
	}
	pl.seen[key] = d
	if connection, ok := resource.(*v1alpha1.BrokerConnection); ok {
		pl.connections[types.NamespacedName{Namespace: key[1], Name: key[2]}] = connection
	}
	pl.Resources = append(pl.Resources, &plannedResource{Kind: kind, Namespace: key[1], Name: key[2], document: d, resource: resource})
}

// skip passes over another kind of resource, but for a Namespace's labels, which open shared connections.
func (pl *planner) skip(d manifest.Document) {
	if d.Text("kind") == "" || d.Text("apiVersion") == "" {
		pl.refuse(d.Faultf("", "this is no Kubernetes resource: it needs apiVersion and kind"))
		return
	}
	if pl.Skipped++; d.Text("kind") != "Namespace" {
		return
	}
	name := d.Text("metadata", "name")
	metadata, _ := d.Object["metadata"].(map[string]any)
	given, _ := metadata["labels"].(map[string]any)
	pl.namespaceLabels[name] = labels.Set{"kubernetes.io/metadata.name": name}
	for key, value := range given {
		pl.namespaceLabels[name][key] = fmt.Sprint(value)
	}
}

// finish resolves the resources against each other, as the manager would.
func (pl *planner) finish() *plan {
	for _, r := range pl.Resources {
		var err error
		switch resource := r.resource.(type) {
		case *v1alpha1.BrokerConnection:
			r.Summary = "A connection to " + policy.BrokerName(resource.Spec) + "."
		case *v1alpha1.DeadLetterReplay:
			spec := &resource.Spec
			r.Summary = fmt.Sprintf("%s of what %s %s failed on before %s.", spec.Action, spec.TargetRef.Kind, spec.TargetRef.Name, stamp(spec.Filter.Before.Time))
		case *v1alpha1.OutboxRelay:
			err = pl.resolveRelay(r, resource)
		case *v1alpha1.DeliveryPolicy:
			err = pl.resolvePolicy(r, resource)
		}
		if err != nil {
			pl.refuse(r.document.Faultf("spec", "%s %s would not be accepted: %v", r.Kind, r.Name, err))
		}
		// No later step finds a fault, and the documents are as large as all that is planned from them.
		r.document = manifest.Document{}
	}
	pl.seen = nil
	for _, r := range pl.Resources {
		if resource, ok := r.resource.(*v1alpha1.DeliveryPolicy); ok && r.policy != nil {
			if r.policy.Kafka != nil {
				r.policy.Peers = pl.peers[topicKey(resource)]
			}
			r.planObjects(resource)
			r.Rights = policyRights(r.policy)
		}
	}
	if pl.Valid = len(pl.Faults) == 0; !pl.Valid {
		pl.Resources = nil
	}
	return &pl.plan
}

func (pl *planner) access(r *plannedResource, ref v1alpha1.ConnectionRef, kafka bool) (policy.Access, error) {
	key := policy.ConnectionKey(r.Namespace, ref)
	connection := pl.connections[key]
	if connection == nil {
		r.Notes = append(r.Notes, "BrokerConnection "+key.String()+" is not in the manifests, so its kind of broker, grants and floors were not checked.")
		return standIn(r.Namespace, kafka), nil
	}
	namespaceLabels, known := pl.namespaceLabels[r.Namespace]
	if !known && connection.Namespace != r.Namespace && connection.Spec.Sharing != nil {
		r.Notes = append(r.Notes, "Namespace "+r.Namespace+" is not in the manifests, so it is taken to match the connection's namespaceSelector.")
		connection = connection.DeepCopy()
		connection.Spec.Sharing.NamespaceSelector = metav1.LabelSelector{}
	}
	return policy.Admit(connection, r.Namespace, namespaceLabels)
}

func (pl *planner) resolveRelay(r *plannedResource, resource *v1alpha1.OutboxRelay) error {
	access, err := pl.access(r, resource.Spec.ConnectionRef, resource.Spec.RabbitMQ == nil)
	if err != nil {
		return err
	}
	config, err := policy.ResolveRelay(resource, access)
	if err != nil {
		return err
	}
	source := config.WithDefaults().Postgres
	r.Summary = fmt.Sprintf("Table %s to %s: mode %s, format %s, completion %s.",
		source.Table, policy.BrokerName(access.Connection.Spec), source.Mode, source.Format, source.Completion.Type)
	if exchange := config.RabbitMQ.Exchange; exchange != "" {
		r.Objects = []plannedObject{{Kind: topology.Exchange, Name: exchange, Created: true}}
	} else {
		r.Notes = append(r.Notes, "A relay creates no topic: each that its rows name needs a DeliveryPolicy, or must exist.")
	}
	r.Rights = relayRights(config)
	return nil
}

func scopeOf(resource *v1alpha1.DeliveryPolicy) policy.Scope {
	return policy.Scope{ClusterID: policy.ConnectionKey(resource.Namespace, resource.Spec.ConnectionRef).String()}
}

func topicKey(resource *v1alpha1.DeliveryPolicy) nodeKey {
	return nodeKey{scopeOf(resource), string(topology.Topic), resource.Spec.Kafka.Topic}
}

func (pl *planner) resolvePolicy(r *plannedResource, resource *v1alpha1.DeliveryPolicy) error {
	access, err := pl.access(r, resource.Spec.ConnectionRef, resource.Spec.Kafka != nil)
	if err != nil {
		return err
	}
	p, err := policy.Resolve(resource, access)
	if err != nil {
		return err
	}
	if err := pl.owners.Claim(scopeOf(resource), p, topology.Claims(p)); err != nil {
		return err
	}
	r.policy = p
	if p.Kafka != nil {
		pl.peers[topicKey(resource)] = append(pl.peers[topicKey(resource)], p)
		if p.Kafka.Group == "" {
			r.Summary = "A Kafka topic with no consumer group, management " + string(p.Management) + "."
			return nil
		}
	}
	r.Summary = fmt.Sprintf("%s on %s: ordering %s, timeout %s, concurrency %d, management %s.",
		guaranteeOf(p), policy.BrokerName(access.Connection.Spec), p.Ordering, delivery.FormatDuration(p.Timeout), p.Concurrency, p.Management)
	r.planAttempts(p)
	return nil
}

func (r *plannedResource) planAttempts(p *topology.Policy) {
	r.Attempts = []attempt{{Number: 1}}
	var elapsed time.Duration
	for i, delay := range p.Retry.Delays() {
		elapsed += delay
		r.Attempts = append(r.Attempts, attempt{Number: i + 2, Delay: delivery.FormatDuration(delay), Elapsed: spellOut(elapsed)})
	}
	kept := ", kept " + strings.ToLower(delivery.FormatDuration(p.DeadLetterRetention))
	switch {
	case p.Guarantee == delivery.AtMostOnce:
		r.Then = "dropped"
	case p.Kafka != nil:
		r.Then = p.Kafka.DeadLetterTopic + kept
	default:
		r.Then = p.RabbitMQ.DeadLetterQueue + kept
	}
	if p.Kafka != nil && !p.Dispatched && p.Guarantee != delivery.AtMostOnce {
		r.Notes = append(r.Notes, "Kafka does not retry by itself: the timeline holds for the Go library, or a consumer that follows it.")
	}
}

// spellOut writes 155s as 2m35s.
func spellOut(d time.Duration) string {
	var parts []string
	for _, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second, time.Millisecond} {
		parts, d = append(parts, delivery.FormatDuration(d-d%unit)), d%unit
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part[0] == '0' }), "")
}
