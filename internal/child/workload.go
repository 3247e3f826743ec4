// Package child renders the Kubernetes objects that run a relay or a dispatcher. It does no I/O.
package child

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"path"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

// The labels of every child and its pods.
const (
	LabelManagedBy = "app.kubernetes.io/managed-by"
	LabelComponent = "app.kubernetes.io/component"
	LabelInstance  = "app.kubernetes.io/instance"
	ManagedBy      = "waybill"
)

// PortName names the port on which a pod serves health, status and metrics.
const PortName = "http"

const (
	mountRoot   = "/etc/waybill"
	configMount = "config"
)

// Component is the program that a workload runs.
type Component string

// The components.
const (
	ComponentRelay      Component = "relay"
	ComponentDispatcher Component = "dispatcher"
)

// Name is that of the Deployment, ConfigMap and PodDisruptionBudget of a resource.
func (c Component) Name(owner string) string { return owner + "-" + string(c) }

// Labels select the pods of a resource.
func (c Component) Labels(owner string) map[string]string {
	return map[string]string{LabelManagedBy: ManagedBy, LabelComponent: string(c), LabelInstance: owner}
}

// Image is what children run. It comes from the manager's flags, never from a resource.
type Image struct {
	Name        string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

// Workload is a program with its config files and mounted Secrets.
type Workload struct {
	component Component
	owner     metav1.Object
	replicas  int32
	pod       v1alpha1.PodSettings
	args      []string
	files     map[string]string
	volumes   []corev1.Volume
	// restartOn rolls the pods when it changes, for a program that reads its files only at start.
	restartOn string
}

func newWorkload(component Component, owner metav1.Object, replicas int32, pod *v1alpha1.PodSettings) *Workload {
	w := &Workload{component: component, owner: owner, replicas: max(replicas, 1), files: map[string]string{}}
	if pod != nil {
		w.pod = *pod
	}
	w.mountConfigMap(configMount, component.Name(owner.GetName()))
	return w
}

// addFile puts a file in the workload's ConfigMap and returns its path in the pod.
func (w *Workload) addFile(name, content string) string {
	w.files[name] = content
	return path.Join(mountRoot, configMount, name)
}

func (w *Workload) mountConfigMap(role, name string) string {
	return w.mount(role, corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}})
}

// mountSecret returns the Secret's folder in the pod. With keys, only those are there.
func (w *Workload) mountSecret(role, name string, keys ...string) string {
	source := &corev1.SecretVolumeSource{SecretName: name}
	for _, key := range keys {
		source.Items = append(source.Items, corev1.KeyToPath{Key: key, Path: key})
	}
	return w.mount(role, corev1.VolumeSource{Secret: source})
}

func (w *Workload) mount(role string, source corev1.VolumeSource) string {
	w.volumes = append(w.volumes, corev1.Volume{Name: role, VolumeSource: source})
	return path.Join(mountRoot, role)
}

func (w *Workload) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.owner.GetNamespace(), Name: w.component.Name(w.owner.GetName()), Labels: w.labels()}
}

func (w *Workload) labels() map[string]string { return w.component.Labels(w.owner.GetName()) }

// ConfigMap holds the workload's files, none of which is secret.
func (w *Workload) ConfigMap() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: w.meta(), Data: w.files}
}

// DisruptionBudget lets a drain take one pod at a time. It is nil for a single pod, which it could
// not protect.
func (w *Workload) DisruptionBudget() *policyv1.PodDisruptionBudget {
	if w.replicas < 2 {
		return nil
	}
	return &policyv1.PodDisruptionBudget{ObjectMeta: w.meta(), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:                   &metav1.LabelSelector{MatchLabels: w.labels()},
		MaxUnavailable:             new(intstr.FromInt32(1)),
		UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
	}}
}

// Deployment runs the workload under the restricted Pod Security Standard, with no API token.
func (w *Workload) Deployment(image Image) *appsv1.Deployment {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: merged(w.pod.Labels, w.labels()), Annotations: merged(w.pod.Annotations)},
		Spec: corev1.PodSpec{
			Containers:                   []corev1.Container{w.container(image)},
			Volumes:                      w.volumes,
			AutomountServiceAccountToken: new(false),
			// A Service named postgres or pg would otherwise set variables that clients read.
			EnableServiceLinks: new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			NodeSelector:              w.pod.NodeSelector,
			Tolerations:               w.pod.Tolerations,
			Affinity:                  w.pod.Affinity,
			TopologySpreadConstraints: w.spread(),
			PriorityClassName:         w.pod.PriorityClassName,
		},
	}
	if w.restartOn != "" {
		template.Annotations["waybill.dev/config"] = w.restartOn
	}
	for _, name := range image.PullSecrets {
		template.Spec.ImagePullSecrets = append(template.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return &appsv1.Deployment{ObjectMeta: w.meta(), Spec: appsv1.DeploymentSpec{
		Replicas:             new(w.replicas),
		Selector:             &metav1.LabelSelector{MatchLabels: w.labels()},
		RevisionHistoryLimit: new(int32(2)),
		Template:             template,
	}}
}

func (w *Workload) container(image Image) corev1.Container {
	probe := func(path string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString(PortName)}},
			PeriodSeconds: period, TimeoutSeconds: 5, SuccessThreshold: 1, FailureThreshold: failures,
		}
	}
	container := corev1.Container{
		Name:            string(w.component),
		Image:           image.Name,
		ImagePullPolicy: image.PullPolicy,
		Command:         []string{"/" + string(w.component)},
		Args:            append([]string{"--listen=:" + strconv.Itoa(relayspec.Port)}, w.args...),
		Ports:           []corev1.ContainerPort{{Name: PortName, ContainerPort: relayspec.Port, Protocol: corev1.ProtocolTCP}},
		LivenessProbe:   probe(relayspec.LivePath, 10, 6),
		ReadinessProbe:  probe(relayspec.ReadyPath, 5, 3),
		// No memory limit: the programs bound themselves, and one large message must not kill them.
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("64Mi"),
		}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	if w.pod.Resources != nil {
		container.Resources = *w.pod.Resources
	}
	for _, volume := range w.volumes {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: path.Join(mountRoot, volume.Name), ReadOnly: true})
	}
	return container
}

// spread keeps a standby off the active pod's node where it can, unless the resource places its pods itself.
func (w *Workload) spread() []corev1.TopologySpreadConstraint {
	if len(w.pod.TopologySpreadConstraints) > 0 {
		return w.pod.TopologySpreadConstraints
	}
	return []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway,
		LabelSelector: &metav1.LabelSelector{MatchLabels: w.labels()},
	}}
}

func merged(layers ...map[string]string) map[string]string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

// Hash is a short digest of values that hold no secret.
func Hash(values ...any) string {
	sum := sha256.Sum256([]byte(toJSON(values)))
	return hex.EncodeToString(sum[:8])
}

func toJSON(value any) string {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		panic(err) // only this package's plain data comes here
	}
	return string(text) + "\n"
}
