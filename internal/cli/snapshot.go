package cli

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// snapshot is what the cluster held at one time.
type snapshot struct {
	time              time.Time
	server, namespace string
	// wanted chooses among the resources. The others are here as they may be part of a flow.
	wanted      reference
	policies    []v1alpha1.DeliveryPolicy
	relays      []v1alpha1.OutboxRelay
	connections []v1alpha1.BrokerConnection
	// unread says which of the wanted kinds could not be listed.
	unread error
}

// collect reads the policies and relays. It fails only if it has none of those wanted to show.
// Without flows, a name spares it the reading of all the others.
func (a *app) collect(ctx context.Context, args []string, allNamespaces, flows bool) (*snapshot, error) {
	s := &snapshot{wanted: reference{kinds: []*kind{policyKind, relayKind}}}
	c, err := a.connect(allNamespaces)
	if err == nil && len(args) > 0 {
		s.wanted, err = parseReference(args[0], s.wanted.kinds...)
	}
	if err != nil {
		return nil, err
	}
	only := s.wanted.name
	if flows {
		only = ""
	}
	var policiesErr, relaysErr error
	var reads sync.WaitGroup
	reads.Go(func() { s.policies, policiesErr = list[v1alpha1.DeliveryPolicy](ctx, c, policyKind, only) })
	reads.Go(func() { s.relays, relaysErr = list[v1alpha1.OutboxRelay](ctx, c, relayKind, only) })
	if flows {
		// Connections only show that two of them lead to one cluster, and a tenant cannot read them.
		reads.Go(func() { s.connections, _ = list[v1alpha1.BrokerConnection](ctx, c, connectionKind, "") })
	}
	reads.Wait()
	s.time, s.server, s.namespace = c.now(), c.server, c.namespace

	if slices.Contains(s.wanted.kinds, policyKind) {
		s.unread = policiesErr
	}
	if slices.Contains(s.wanted.kinds, relayKind) && relaysErr != nil && (s.unread == nil || s.unread.Error() != relaysErr.Error()) {
		s.unread = errors.Join(s.unread, relaysErr)
	}
	var known []string
	for k, names := range map[*kind][]string{policyKind: namesOf(s.policies), relayKind: namesOf(s.relays)} {
		if slices.Contains(s.wanted.kinds, k) {
			known = append(known, names...)
		}
	}
	switch {
	case len(known) > 0 && (s.wanted.name == "" || slices.Contains(known, s.wanted.name)):
		return s, nil
	case s.unread != nil:
		return nil, s.unread
	case only != "":
		known, _ = c.names(ctx, s.wanted.kinds...) // only for a suggestion
	}
	// An audit of nothing must not pass a pipeline that has the wrong namespace.
	return nil, s.wanted.notFound(c.where(), known)
}

func namesOf[T any, P interface {
	*T
	GetName() string
}](resources []T) []string {
	names := make([]string, len(resources))
	for i := range resources {
		names[i] = P(&resources[i]).GetName()
	}
	return names
}
