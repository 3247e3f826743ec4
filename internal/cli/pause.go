package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// suspendable is what policies, relays and replays have in common.
type suspendable struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Suspend  bool      `json:"suspend"`
		Dispatch *struct{} `json:"dispatch"`
	} `json:"spec"`
	Status struct {
		Phase v1alpha1.ReplayPhase `json:"phase"`
	} `json:"status"`
}

func (a *app) suspendCommand(suspend bool) *cobra.Command {
	kinds := []*kind{policyKind, relayKind, replayKind}
	cmd := &cobra.Command{Use: "resume NAME", Short: "Let a paused dispatcher, relay or replay go on", Args: arguments(1, 1), ValidArgsFunction: a.completeNames(kinds...)}
	var value any // null removes the field
	if suspend {
		cmd.Use, cmd.Short, value = "pause NAME", "Stop a policy's dispatcher, a relay or a replay; messages wait", true
	}
	cmd.Example = fmt.Sprintf("  kubectl waybill %s notifications\n  kubectl waybill %[1]s obr/orders", cmd.Name())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := a.connect(false)
		if err != nil {
			return err
		}
		resource, k, err := find[suspendable](cmd.Context(), c, args[0], kinds...)
		if err != nil {
			return err
		}
		name := k.name + " " + c.namespace + "/" + resource.Metadata.Name
		switch {
		case k == policyKind && resource.Spec.Dispatch == nil:
			return fmt.Errorf("%s has no dispatcher, so Waybill does not run its consumer: scale the workload itself, and messages wait on the broker meanwhile", name)
		case resource.Status.Phase.Final():
			return fmt.Errorf("%s has already ended as %s", name, resource.Status.Phase)
		case suspend && resource.Spec.Suspend:
			return a.resultf("%s is already paused.", name)
		case !suspend && !resource.Spec.Suspend:
			return a.resultf("%s is not paused.", name)
		}
		if err := c.patch(cmd.Context(), k, resource.Metadata.Name, map[string]any{"spec": map[string]any{"suspend": value}}); err != nil {
			return err
		}
		if suspend {
			return a.resultf("%s is pausing: work under way finishes, and the rest waits.", name)
		}
		return a.resultf("%s is resuming.", name)
	}
	return cmd
}
