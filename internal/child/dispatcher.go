package child

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// TokenKey is the key of the dispatcher's bearer token in its Secret.
func TokenKey(ref *v1alpha1.SecretKeyRef) string { return cmp.Or(ref.Key, "token") }

// Dispatcher is the workload of a policy with spec.dispatch, whose settings are in the named ConfigMap.
func Dispatcher(resource *v1alpha1.DeliveryPolicy, broker Broker, settings delivery.Settings, settingsConfigMap string) *Workload {
	dispatch, service := resource.Spec.Dispatch, resource.Spec.Dispatch.Service
	w := newWorkload(ComponentDispatcher, resource, dispatch.Replicas, resource.Spec.Pod)
	if resource.Spec.Suspend {
		w.replicas = 0
	}
	// The kubelet expands $(NAME) in arguments, and reads $$ as $.
	target := fmt.Sprintf("http://%s.%s.svc:%d%s", service.Name, resource.Namespace, service.Port, strings.ReplaceAll(cmp.Or(service.Path, "/"), "$", "$$"))
	w.args = []string{
		"--settings-dir=" + w.mountConfigMap("delivery", settingsConfigMap),
		"--connection-file=" + w.addFile("connection.json", toJSON(w.connect(broker))),
		"--target=" + target,
	}
	if ref := dispatch.BearerTokenSecretRef; ref != nil {
		w.args = append(w.args, "--token-file="+path.Join(w.mountSecret("token", ref.Name, TokenKey(ref)), TokenKey(ref)))
	}
	w.restartOn = Hash(w.files, settings.Keys())
	return w
}
