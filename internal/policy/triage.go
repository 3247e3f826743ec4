package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

// Decision is a plan sorted by what may be done with each change.
type Decision struct {
	// Apply may be written now.
	Apply []topology.Change
	// Unmanaged are what only `management: Full`, or the source's owner, would write.
	Unmanaged []topology.Change
	// Unapproved can lose or reorder messages, and wait for a person.
	Unapproved []topology.Change
	// Contested would undo another writer's setting yet again.
	Contested []topology.Change
	// Waiting and Blocked are as in the plan.
	Waiting string
	Blocked *topology.Problem
}

// Triage decides which changes of a plan may be made. contested names the settings to leave alone.
func Triage(resource *v1alpha1.DeliveryPolicy, p *topology.Policy, plan topology.Plan, contested func(topology.Change) bool) Decision {
	d := Decision{Waiting: plan.Waiting, Blocked: plan.Blocked}
	exchange, exchangeMissing := foreignExchange(p, plan)
	if exchangeMissing {
		d.Blocked = &topology.Problem{
			Reason:  topology.ReasonSourceMissing,
			Message: fmt.Sprintf("%s does not exist, and this namespace may only subscribe to it: ask its owner to create it", exchange),
		}
	}
	d.Apply = slices.Grow(d.Apply, len(plan.Changes))
	for _, change := range plan.Changes {
		switch {
		case p.Management == topology.Observe,
			change.Source && !p.OwnsSource,
			change.Object == exchange,
			change.Source && exchangeMissing && change.Object.Kind == topology.Binding:
			d.Unmanaged = append(d.Unmanaged, change)
		// Asking for deletionPolicy: Delete is itself the approval.
		case change.Risk != "" && resource.DeletionTimestamp == nil && !listed(resource, v1alpha1.AnnotationApprove, Approval(resource, change)):
			d.Unapproved = append(d.Unapproved, change)
		case contested(change):
			d.Contested = append(d.Contested, change)
		default:
			d.Apply = append(d.Apply, change)
		}
	}
	if len(d.Apply) == 0 {
		d.Apply = nil
	}
	return d
}

// foreignExchange is the source exchange of a tenant that may only subscribe to it.
func foreignExchange(p *topology.Policy, plan topology.Plan) (exchange topology.Object, missing bool) {
	if !p.SubscribesOnly || p.RabbitMQ == nil {
		return topology.Object{}, false
	}
	exchange = topology.Object{Kind: topology.Exchange, Name: p.RabbitMQ.Exchange}
	return exchange, slices.ContainsFunc(plan.Changes, func(c topology.Change) bool {
		return c.Object == exchange && c.Action == topology.Create
	})
}

// Approval is the token that approves one change of one generation of one resource. An annotation
// that is left behind therefore approves nothing later.
func Approval(resource *v1alpha1.DeliveryPolicy, change topology.Change) string {
	return token(resource.UID, resource.Generation, change.Object, change.Description)
}

// SettingOf names the setting that an update alters.
func SettingOf(change topology.Change) string {
	if change.Setting == "" {
		return change.Object.String()
	}
	return change.Setting + " of " + change.Object.String()
}

func token(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return hex.EncodeToString(sum[:5])
}

// Tokens lists the approvals or acknowledgements in one of a policy's annotations.
func Tokens(resource *v1alpha1.DeliveryPolicy, annotation string) []string {
	return strings.Fields(strings.ReplaceAll(resource.Annotations[annotation], ",", " "))
}

func listed(resource *v1alpha1.DeliveryPolicy, annotation, value string) bool {
	return slices.Contains(Tokens(resource, annotation), value)
}

func annotateCommand(resource *v1alpha1.DeliveryPolicy, annotation, value string) string {
	return fmt.Sprintf("kubectl -n %s annotate --overwrite dpol %s %s=%s", resource.Namespace, resource.Name, annotation, value)
}
