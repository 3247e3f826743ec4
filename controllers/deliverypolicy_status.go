package controllers

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/internal/topology"
)

// Reasons of events, beside those of conditions.
const (
	eventRepaired = "Repaired"
	eventApproved = "Approved"
	eventIncident = "Incident"
	eventDeleted  = "Deleted"
	eventRetained = "Retained"
)

// saveStatus writes a status that differs from the stored one, and records an event for each transition.
func (a *auditor) saveStatus(ctx context.Context, t *task, status v1alpha1.DeliveryPolicyStatus) error {
	m := t.memory
	if order, err := resourceversion.CompareResourceVersion(t.resource.ResourceVersion, m.savedVersion); err == nil && order >= 0 {
		m.saved, m.savedVersion, m.savedMetadata = t.resource.Status, t.resource.ResourceVersion, nil
	}
	if !worthWriting(m.saved, status, t.resource.UID) {
		m.shareSaved()
		return nil
	}
	previous, metadata, version := m.saved, m.savedMetadata, m.savedVersion
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		written, err := a.statuses.put(ctx, *cmp.Or(metadata, &t.resource.ObjectMeta), version, &status)
		if apierrors.IsConflict(err) {
			// Someone edited the resource. This status names the generation that it describes, so it still holds.
			stored, readErr := a.storedPolicy(ctx, t.resource)
			metadata, written, err = new(stored.ObjectMeta), stored.ResourceVersion, cmp.Or(readErr, err)
		}
		version = written
		return err
	})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	m.saved, m.savedVersion, m.savedMetadata = status, version, metadata
	regarding := *t.resource
	regarding.ResourceVersion = version
	a.transitionEvents(&regarding, previous, status)
	return nil
}

func worthWriting(saved, status v1alpha1.DeliveryPolicyStatus, uid types.UID) bool {
	if auditTimeIsFresh(saved.LastAuditTime, status.LastAuditTime, uid) {
		status.LastAuditTime = saved.LastAuditTime
	}
	return !equality.Semantic.DeepEqual(saved, status)
}

// auditTimeIsFresh lets the audit time alone go stale for eight to ten minutes. The spread keeps resources
// that were made together from all being written in one audit.
func auditTimeIsFresh(saved, latest *metav1.Time, uid types.UID) bool {
	refresh := 8*time.Minute + time.Duration(crc32.ChecksumIEEE([]byte(uid))%100)*time.Second
	return saved != nil && latest != nil && latest.Sub(saved.Time) < refresh
}

func (a *auditor) transitionEvents(resource *v1alpha1.DeliveryPolicy, previous, status v1alpha1.DeliveryPolicyStatus) {
	for _, incident := range status.Incidents {
		if !slices.ContainsFunc(previous.Incidents, func(known v1alpha1.Incident) bool { return known.ID == incident.ID }) {
			a.event(resource, corev1.EventTypeWarning, eventIncident, "Open "+incident.ID, incident.Cause)
		}
	}
	was, ready := meta.FindStatusCondition(previous.Conditions, v1alpha1.ConditionReady), meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	isReady := ready.Status == metav1.ConditionTrue
	// A policy that is born Ready has changed nothing worth a second write.
	if was == nil && !isReady || was != nil && was.Reason != ready.Reason {
		a.event(resource, eventType(isReady || ready.Reason == v1alpha1.ReasonProgressing), ready.Reason, "Audit", ready.Message)
		return
	}
	for _, now := range status.Boundaries {
		i := slices.IndexFunc(previous.Boundaries, func(b v1alpha1.Boundary) bool { return b.Name == now.Name })
		if i >= 0 && previous.Boundaries[i].State != now.State {
			holds := now.State == policy.Verified || now.State == policy.Declared
			a.event(resource, eventType(holds), string(now.State), "Audit "+now.Name, now.Name+": "+now.Summary)
		}
	}
}

func eventType(good bool) string {
	if good {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

func (a *auditor) repairEvent(resource *v1alpha1.DeliveryPolicy, change topology.Change) {
	a.event(resource, corev1.EventTypeWarning, eventRepaired, actionOf(change), "the broker had drifted, so Waybill had to "+change.Description)
}

func (a *auditor) approvalEvent(resource *v1alpha1.DeliveryPolicy, change topology.Change) {
	a.event(resource, corev1.EventTypeNormal, eventApproved, actionOf(change), "applied the approved change: "+change.Description)
}

// actionOf is short, and differs for each change.
func actionOf(change topology.Change) string {
	return fmt.Sprintf("%s %08x", change.Action, crc32.ChecksumIEEE([]byte(change.Description)))
}
