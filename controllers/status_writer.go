package controllers

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// statusWriter makes the manager's most frequent request. The usual client would also send the spec,
// which the API server decodes, compares and throws away, and would decode the whole answer.
type statusWriter struct{ api rest.Interface }

func newStatusWriter(mgr ctrl.Manager) (statusWriter, error) {
	kind := v1alpha1.GroupVersion.WithKind(v1alpha1.KindDeliveryPolicy)
	api, err := apiutil.RESTClientForGVK(kind, true, false, mgr.GetConfig(), serializer.NewCodecFactory(mgr.GetScheme()), mgr.GetHTTPClient())
	return statusWriter{api}, err
}

// put replaces the status of a policy that is still at the given version, and returns its new version.
// It sends all the metadata: an API server can strike a label or annotation that is left out from the
// fields of whoever applied it, who could then never remove it.
func (w statusWriter) put(ctx context.Context, resource metav1.ObjectMeta, version string, status *v1alpha1.DeliveryPolicyStatus) (string, error) {
	resource.ResourceVersion, resource.ManagedFields = version, nil
	body, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta              `json:"metadata"`
		Status   *v1alpha1.DeliveryPolicyStatus `json:"status"`
	}{
		metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.KindDeliveryPolicy},
		resource,
		status,
	})
	if err != nil {
		return "", err
	}
	result := w.api.Put().Namespace(resource.Namespace).Resource("deliverypolicies").Name(resource.Name).SubResource("status").
		Param("fieldManager", managerName).Param("fieldValidation", metav1.FieldValidationIgnore).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx)
	text, err := result.Raw()
	if err != nil {
		return "", result.Error() // with the server's own words
	}
	var answer struct {
		Metadata struct{ ResourceVersion string }
	}
	err = json.Unmarshal(text, &answer)
	return answer.Metadata.ResourceVersion, err
}
