package cli

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/manifest"
	"github.com/waybill-operator/waybill/internal/policy"
)

// signOff is something that a person grants by adding tokens to an annotation of a policy.
type signOff struct {
	annotation, noun, verb, done string
	// open lists what waits.
	open func(*v1alpha1.DeliveryPolicy) ([]signable, error)
}

type signable struct{ token, text string }

func (a *app) approveCommand() *cobra.Command {
	return a.signOffCommand(&cobra.Command{
		Use: "approve POLICY [TOKEN...]", Short: "Approve waiting changes that can lose or reorder messages",
		Long: "Approve waiting changes that can lose or reorder messages.\n\nIt shows each change with its risk and asks. An approval holds for that change of the present spec alone.",
	}, signOff{annotation: v1alpha1.AnnotationApprove, noun: "change", verb: "Approve", done: "Approved", open: awaitedChanges})
}

func awaitedChanges(p *v1alpha1.DeliveryPolicy) (open []signable, _ error) {
	if p.Status.ObservedGeneration < p.Generation {
		return nil, fmt.Errorf("the manager has yet to plan the present spec of %s: try again in a moment", p.Name)
	}
	for _, awaited := range policy.AwaitedApprovals(p) {
		open = append(open, signable{awaited.Token, awaited.Token + ", " + awaited.Change})
	}
	return open, nil
}

func (a *app) acknowledgeCommand() *cobra.Command {
	return a.signOffCommand(&cobra.Command{
		Use: "acknowledge POLICY [ID...]", Aliases: []string{"ack"}, Short: "Clear incidents that have ended and been checked",
		Long: "Clear incidents that have ended and been checked.\n\nIt shows each window in which messages may have been lost, and asks. One that still lasts stays.",
	}, signOff{annotation: v1alpha1.AnnotationAcknowledge, noun: "ended incident", verb: "Acknowledge", done: "Acknowledged", open: endedIncidents})
}

func endedIncidents(p *v1alpha1.DeliveryPolicy) (open []signable, _ error) {
	for _, incident := range p.Status.Incidents {
		if incident.Until != nil {
			open = append(open, signable{incident.ID, describeIncident(incident)})
		}
	}
	if len(open) == 0 && len(p.Status.Incidents) > 0 {
		return nil, fmt.Errorf("incident %s still lasts: mend its cause first", p.Status.Incidents[0].ID)
	}
	return open, nil
}

func (a *app) signOffCommand(cmd *cobra.Command, s signOff) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = arguments(1, math.MaxInt), a.completeNames(policyKind)
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.signOff(cmd.Context(), s, args[0], args[1:], *yes)
	}
	return cmd
}

func (a *app) signOff(ctx context.Context, s signOff, name string, chosen []string, yes bool) error {
	c, err := a.connect(false)
	if err != nil {
		return err
	}
	resource, _, err := find[v1alpha1.DeliveryPolicy](ctx, c, name, policyKind)
	if err != nil {
		return err
	}
	open, err := s.open(resource)
	if err != nil {
		return err
	}
	var tokens []string
	for _, item := range open {
		if len(chosen) == 0 || slices.Contains(chosen, item.token) {
			tokens = append(tokens, item.token)
			a.notef("  %s", item.text)
		}
	}
	for _, token := range chosen {
		if !slices.Contains(tokens, token) {
			var known []string
			for _, item := range open {
				known = append(known, item.token)
			}
			return fmt.Errorf("%s has no %s %q to %s%s", resource.Name, s.noun, token, strings.ToLower(s.verb), manifest.Suggest(token, known))
		}
	}
	if len(tokens) == 0 {
		return a.resultf("%s has no %s to %s.", resource.Name, s.noun, strings.ToLower(s.verb))
	}
	what := counted(int64(len(tokens)), s.noun) + " of " + resource.Namespace + "/" + resource.Name
	if !yes && len(chosen) == 0 {
		if err := a.confirm(ctx, s.verb+" "+what+"?"); err != nil {
			return err
		}
	}
	// Earlier tokens stay, as the manager may not have acted on them yet.
	tokens = append(tokens, policy.Tokens(resource, s.annotation)...)
	annotations := map[string]string{s.annotation: strings.Join(slices.Compact(slices.Sorted(slices.Values(tokens))), ",")}
	if err := c.patch(ctx, policyKind, resource.Name, map[string]any{"metadata": map[string]any{"annotations": annotations}}); err != nil {
		return err
	}
	return a.resultf("%s %s.", s.done, what)
}
