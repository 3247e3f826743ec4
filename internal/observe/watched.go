package observe

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Watched makes an object outside the given namespaces read as missing. A cache that is limited to
// them fails instead, as if the fault would pass. No namespaces means all.
func Watched(c client.Client, namespaces []string) client.Client {
	if len(namespaces) == 0 {
		return c
	}
	return watched{c, namespaces}
}

type watched struct {
	client.Client
	namespaces []string
}

func (w watched) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if key.Namespace != "" && !slices.Contains(w.namespaces, key.Namespace) {
		return apierrors.NewNotFound(schema.GroupResource{}, key.String())
	}
	return w.Client.Get(ctx, key, object, options...)
}
