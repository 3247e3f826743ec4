package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

// ConnectionKey is the BrokerConnection that a resource in the given namespace refers to.
func ConnectionKey(namespace string, ref v1alpha1.ConnectionRef) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(ref.Namespace, namespace), Name: ref.Name}
}

// Access is what one namespace may do with a connection.
type Access struct {
	Connection *v1alpha1.BrokerConnection
	Namespace  string
	// Own and Subscribe are a tenant's names: each a whole name, or a start followed by *. They are
	// empty for the connection's own namespace, which may use any name.
	Own, Subscribe []string
}

// Admit opens a connection to a namespace with the given labels, or says why it stays closed.
func Admit(connection *v1alpha1.BrokerConnection, namespace string, namespaceLabels labels.Set) (Access, error) {
	access := Access{Connection: connection, Namespace: namespace}
	if !access.Tenant() {
		return access, nil
	}
	sharing := connection.Spec.Sharing
	if sharing == nil {
		return Access{}, problem(v1alpha1.ReasonNotShared,
			"%s serves only its own namespace: ask its owner to set sharing, or make a connection in namespace %s", access, namespace)
	}
	selector, err := metav1.LabelSelectorAsSelector(&sharing.NamespaceSelector)
	if err != nil {
		return Access{}, problem(v1alpha1.ReasonNotShared, "%s has an invalid sharing.namespaceSelector: ask its owner to mend it: %v", access, err)
	}
	if !selector.Matches(namespaceLabels) {
		return Access{}, problem(v1alpha1.ReasonNotShared,
			"%s is shared with namespaces that match %s: ask for namespace %s to be labelled so", access, selector, namespace)
	}
	if sharing.NamePrefix != "" {
		access.Own = []string{strings.ReplaceAll(sharing.NamePrefix, "{namespace}", namespace) + "*"}
	}
	for _, grant := range sharing.Grants {
		if grant.Namespace != namespace {
			continue
		}
		for _, pattern := range grant.Own {
			access.Own = append(access.Own, string(pattern))
		}
		for _, pattern := range grant.Subscribe {
			access.Subscribe = append(access.Subscribe, string(pattern))
		}
	}
	return access, nil
}

// String names the connection.
func (a Access) String() string {
	return "BrokerConnection " + a.Connection.Namespace + "/" + a.Connection.Name
}

// Tenant reports whether the namespace is another than the connection's.
func (a Access) Tenant() bool { return a.Namespace != a.Connection.Namespace }

// MayOwn is nil if the namespace may create, change, publish to and consume from the object.
func (a Access) MayOwn(o topology.Object) error {
	if !a.Tenant() || matchesAny(a.Own, o.Name) {
		return nil
	}
	return a.notGranted(o, "own", a.Own)
}

// MaySubscribe is nil if the namespace may read from the topic or exchange.
func (a Access) MaySubscribe(o topology.Object) error {
	if !a.Tenant() || matchesAny(a.Own, o.Name) || matchesAny(a.Subscribe, o.Name) {
		return nil
	}
	return a.notGranted(o, "subscribe", slices.Concat(a.Own, a.Subscribe))
}

// MayMoveMessages is nil if a pod of the namespace has credentials to run with.
func (a Access) MayMoveMessages(credentials *v1alpha1.SecretRef) error {
	if credentials != nil || !a.Tenant() || !needsLogin(a.Connection.Spec) {
		return nil
	}
	return problem(v1alpha1.ReasonCredentialsRequired,
		"the credentials of %s stay in its namespace: set credentialsSecretRef to a Secret with a broker login for namespace %s", a, a.Namespace)
}

func needsLogin(spec v1alpha1.BrokerConnectionSpec) bool {
	k := spec.Kafka
	return k == nil || k.SASL != nil || k.TLS != nil && k.TLS.ClientSecretRef != nil
}

func (a Access) notGranted(o topology.Object, right string, allowed []string) error {
	return problem(v1alpha1.ReasonNotGranted,
		"%s is outside what namespace %s may use on %s %v: choose one of those names, or ask the connection's owner to add it to sharing.grants under %s",
		o, a.Namespace, a, allowed, right)
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		start, open := strings.CutSuffix(pattern, "*")
		return name == pattern || open && strings.HasPrefix(name, start)
	})
}

func problem(reason, format string, args ...any) error {
	return &topology.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
