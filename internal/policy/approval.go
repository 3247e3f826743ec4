package policy

import (
	"fmt"
	"strings"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
)

const (
	approvalWarning = "Approval: "
	approvalCommand = "; to approve, run: "
)

func approvalMessage(resource *v1alpha1.DeliveryPolicy, change topology.Change) string {
	return fmt.Sprintf("waiting to %s, since %s", change.Description, change.Risk) +
		approvalCommand + annotateCommand(resource, v1alpha1.AnnotationApprove, Approval(resource, change))
}

// AwaitedApproval is a change that waits for a person.
type AwaitedApproval struct {
	Token string
	// Change says what would be done, and its risk.
	Change string
}

// AwaitedApprovals reads back from a policy's status the changes that it asks to have approved.
func AwaitedApprovals(resource *v1alpha1.DeliveryPolicy) (awaited []AwaitedApproval) {
	command := approvalCommand + annotateCommand(resource, v1alpha1.AnnotationApprove, "")
	for _, warning := range resource.Status.Warnings {
		text, isApproval := strings.CutPrefix(warning, approvalWarning)
		if at := strings.LastIndex(text, command); isApproval && at >= 0 {
			awaited = append(awaited, AwaitedApproval{Token: text[at+len(command):], Change: text[:at]})
		}
	}
	return awaited
}
