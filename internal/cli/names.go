package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/manifest"
)

// kind is one of Waybill's resources.
type kind struct{ name, plural, short string }

var (
	policyKind     = &kind{v1alpha1.KindDeliveryPolicy, "deliverypolicies", "dpol"}
	relayKind      = &kind{v1alpha1.KindOutboxRelay, "outboxrelays", "obr"}
	connectionKind = &kind{"BrokerConnection", "brokerconnections", "bconn"}
	replayKind     = &kind{"DeadLetterReplay", "deadletterreplays", "dlr"}
)

func (k *kind) isSpelt(word string) bool {
	word = strings.TrimSuffix(strings.ToLower(word), "."+v1alpha1.GroupVersion.Group)
	return word == strings.ToLower(k.name) || word == k.plural || word == k.short
}

// reference is a name on the command line, with the kinds that it may be of.
type reference struct {
	kinds []*kind
	name  string
}

// parseReference takes NAME or KIND/NAME.
func parseReference(text string, kinds ...*kind) (reference, error) {
	word, name, qualified := strings.Cut(text, "/")
	if !qualified {
		return reference{kinds, text}, nil
	}
	var forms []string
	for _, k := range kinds {
		if k.isSpelt(word) && name != "" {
			return reference{[]*kind{k}, name}, nil
		}
		forms = append(forms, k.short+"/NAME")
	}
	return reference{}, fmt.Errorf("%q is not NAME or %s: give a namespace with -n", text, strings.Join(forms, " or "))
}

// covers reports whether a resource is meant. A reference with no name means all of its kinds.
func (r reference) covers(k *kind, name string) bool {
	return slices.Contains(r.kinds, k) && (r.name == "" || r.name == name)
}

func (r reference) notFound(where string, known []string) error {
	var kinds []string
	for _, k := range r.kinds {
		kinds = append(kinds, k.name)
	}
	if r.name == "" {
		return fmt.Errorf("there is no %s in %s: check -n and --context", strings.Join(kinds, " or "), where)
	}
	return fmt.Errorf("there is no %s named %q in %s%s", strings.Join(kinds, " or "), r.name, where, manifest.Suggest(r.name, known))
}

// names lists what can be listed, for suggestions.
func (c *cluster) names(ctx context.Context, kinds ...*kind) (names []string, err error) {
	for _, k := range kinds {
		items, listErr := list[metav1.PartialObjectMetadata](ctx, c, k, "")
		if err == nil && !apierrors.IsForbidden(listErr) {
			err = listErr
		}
		for _, item := range items {
			names = append(names, item.Name)
		}
	}
	return names, err
}

// find reads the one resource that a name on the command line stands for.
func find[T any](ctx context.Context, c *cluster, text string, kinds ...*kind) (found *T, foundKind *kind, _ error) {
	ref, err := parseReference(text, kinds...)
	if err != nil {
		return nil, nil, err
	}
	var forbidden error
	for _, k := range ref.kinds {
		resource := new(T)
		switch err := c.get(ctx, k, ref.name, resource); {
		case apierrors.IsNotFound(err):
		case apierrors.IsForbidden(err):
			forbidden = errors.Join(forbidden, err)
		case err != nil:
			return nil, nil, err
		case found != nil:
			return nil, nil, fmt.Errorf("more than one resource is named %s: say %s/%[1]s or %[3]s/%[1]s", ref.name, foundKind.short, k.short)
		default:
			found, foundKind = resource, k
		}
	}
	if found != nil {
		return found, foundKind, nil
	} else if forbidden != nil {
		return nil, nil, forbidden
	}
	known, err := c.names(ctx, ref.kinds...)
	if err != nil {
		return nil, nil, err
	}
	return nil, nil, ref.notFound(c.where(), known)
}

func (a *app) completeNames(kinds ...*kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		c, err := a.connect(false)
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		word, _, qualified := strings.Cut(typed, "/")
		if !qualified {
			names, _ := c.names(cmd.Context(), kinds...)
			return completions(names, typed)
		}
		names, _ := c.names(cmd.Context(), slices.DeleteFunc(slices.Clone(kinds), func(k *kind) bool { return !k.isSpelt(word) })...)
		for i := range names {
			names[i] = word + "/" + names[i]
		}
		return completions(names, typed)
	}
}

func (a *app) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	config, _ := a.kube.ToRawKubeConfigLoader().RawConfig()
	return completions(slices.Collect(maps.Keys(config.Contexts)), typed)
}

func (a *app) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	var namespaces metav1.PartialObjectMetadataList
	if c, err := a.connect(true); err == nil {
		_ = do(cmd.Context(), c.client.Get().AbsPath("/api/v1/namespaces"), &namespaces)
	}
	var names []string
	for _, namespace := range namespaces.Items {
		names = append(names, namespace.Name)
	}
	return completions(names, typed)
}

func completions(names []string, typed string) ([]string, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
	return slices.Compact(slices.Sorted(slices.Values(names))), cobra.ShellCompDirectiveNoFileComp
}
