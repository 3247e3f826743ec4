package controllers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/child"
	"github.com/waybill-operator/waybill/internal/observe"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/relayspec"
)

const (
	podTimeout = 3 * time.Second
	// crashMemory is longer than the kubelet's longest pause between restarts.
	crashMemory = 6 * time.Minute
	// annotationRefreshed is changed to make the kubelet update a pod's mounted files now, and not
	// at its next round, a minute or so later.
	annotationRefreshed = "waybill.dev/refreshed"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch;patch

// askPods puts each pod's report in the outcome, or why it gives none.
func (a *auditor) askPods(ctx context.Context, resource *v1alpha1.OutboxRelay, deployment *appsv1.Deployment, o *policy.RelayOutcome) error {
	var list corev1.PodList
	if err := a.client.List(ctx, &list, client.InNamespace(resource.Namespace), client.MatchingLabels(child.ComponentRelay.Labels(resource.Name))); err != nil {
		return fmt.Errorf("list the relay's pods: %w", err)
	}
	pods := list.Items
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	reports, silences := make([]*relayspec.Status, len(pods)), make([]string, len(pods))
	var asking sync.WaitGroup
	for i := range pods {
		asking.Go(func() { reports[i], silences[i] = askPod(ctx, &pods[i], resource) })
	}
	asking.Wait()

	o.Silence = cmp.Or(cmp.Or(silences...), rolloutFailure(deployment), "Deployment "+child.ComponentRelay.Name(resource.Name)+" has no pod yet")
	for i, report := range reports {
		o.Crashing = cmp.Or(o.Crashing, recentCrash(&pods[i]))
		if report != nil {
			o.Reports = append(o.Reports, policy.PodReport{Pod: pods[i].Name, Status: *report})
			a.logFailure(ctx, a.refreshFiles(ctx, &pods[i], report, o.Revision), "refresh a relay's files", client.ObjectKeyFromObject(&pods[i]))
		}
	}
	return nil
}

func askPod(ctx context.Context, pod *corev1.Pod, resource *v1alpha1.OutboxRelay) (report *relayspec.Status, silence string) {
	if why := whyNotRunning(pod); why != "" {
		return nil, fmt.Sprintf("pod %s is not running (%s): describe it to see why", pod.Name, why)
	}
	ctx, cancel := context.WithTimeout(ctx, podTimeout)
	defer cancel()
	report, err := observe.RelayStatus(ctx, pod, child.PortName)
	switch {
	case err != nil:
		// The error has addresses and timings that differ at each try, and status is written when it changes.
		return nil, fmt.Sprintf("pod %s does not answer the manager: if that lasts, read its log, and let the manager reach its port %d through any NetworkPolicy", pod.Name, relayspec.Port)
	case report.Version != relayspec.Version || report.Owner != resource.Namespace+"/"+resource.Name:
		return nil, fmt.Sprintf("pod %s is not running this relay's config: read its log", pod.Name)
	}
	return report, ""
}

// whyNotRunning is "" for a pod that can be asked.
func whyNotRunning(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil && container.Name == string(child.ComponentRelay) {
			return cmp.Or(waiting.Reason, "Waiting")
		}
	}
	if pod.Status.Phase != corev1.PodRunning || pod.Status.PodIP == "" {
		return string(cmp.Or(pod.Status.Phase, corev1.PodPending))
	}
	return ""
}

// recentCrash describes a pod that keeps dying, which between its deaths can look as if it were just starting.
func recentCrash(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if end := container.LastTerminationState.Terminated; end != nil && container.RestartCount > 1 && time.Since(end.FinishedAt.Time) < crashMemory {
			return fmt.Sprintf("pod %s keeps restarting (%s, exit code %d)", pod.Name, end.Reason, end.ExitCode)
		}
	}
	return ""
}

// refreshFiles hastens a new config, and the new password that may be the cure for a problem.
func (a *auditor) refreshFiles(ctx context.Context, pod *corev1.Pod, report *relayspec.Status, revision string) error {
	var pause time.Duration
	switch {
	case revision != "" && report.RoutesRevision != revision:
		pause = relayRecheck / 2
	case report.Problem != nil && report.Role != relayspec.RoleConflicted:
		pause = a.options.AuditInterval
	default:
		return nil
	}
	if last, err := time.Parse(time.RFC3339Nano, pod.Annotations[annotationRefreshed]); err == nil && time.Since(last).Abs() < pause {
		return nil
	}
	before := client.MergeFrom(pod.DeepCopy())
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, annotationRefreshed, time.Now().UTC().Format(time.RFC3339Nano))
	return client.IgnoreNotFound(a.client.Patch(ctx, pod, before))
}
