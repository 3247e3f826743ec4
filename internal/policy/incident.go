package policy

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// ReasonDrift is the reason of an incident in which the broker differed from the policy.
const ReasonDrift = "Drift"

const (
	reasonEarlierIncidents = "EarlierIncidents"
	maxIncidents           = 10
	maxExposures           = 5
)

// incidents carries the earlier ones forward, and adds what this audit saw.
func incidents(resource *v1alpha1.DeliveryPolicy, previous []v1alpha1.Incident, o *Outcome, applied bool) []v1alpha1.Incident {
	log := incidentLog{resource: resource, list: slices.Clone(previous), from: metav1.NewTime(o.LastRead).Rfc3339Copy(), now: metav1.NewTime(o.Now).Rfc3339Copy()}
	// Until a policy has been in place once, what is missing has lost nothing that it promised.
	if applied && o.Policy != nil {
		log.update(o)
	}
	log.list = slices.DeleteFunc(log.list, func(i v1alpha1.Incident) bool {
		return i.Until != nil && listed(resource, v1alpha1.AnnotationAcknowledge, i.ID)
	})
	log.foldOldest()
	return log.list
}

type incidentLog struct {
	resource  *v1alpha1.DeliveryPolicy
	list      []v1alpha1.Incident
	from, now metav1.Time
}

func (l *incidentLog) update(o *Outcome) {
	current := slices.Concat(o.Report.Findings, o.Findings)
	var exposures []string
	for _, change := range o.Drift {
		if change.Exposure != "" {
			exposures = append(exposures, change.Object.String()+": "+change.Exposure)
		}
	}
	if len(exposures) > 0 && !slices.ContainsFunc(l.list, func(i v1alpha1.Incident) bool { return i.Until == nil && tellsOf(i, exposures) }) {
		l.add(ReasonDrift, strings.Join(bounded(exposures, maxExposures), "; "))
	}
	// Just before a repair, findings tell the same story as the drift. Those that outlast it get their own.
	repairing := len(exposures) > 0 && len(o.Decision.Apply) > 0 && o.Failure == nil
	for _, f := range current {
		if f.Fleeting || !repairing {
			l.open(f)
		}
	}
	if o.Unreadable != nil {
		return
	}
	for i := range l.list {
		incident := &l.list[i]
		if incident.Until == nil && !mayLast(*incident, current) && (incident.Reason != ReasonDrift || len(exposures) == 0) {
			incident.Until = &l.now
		}
	}
}

// tellsOf reports whether an incident already covers all the exposures.
func tellsOf(incident v1alpha1.Incident, exposures []string) bool {
	cutShort := strings.HasSuffix(incident.Cause, " more")
	return incident.Reason == ReasonDrift && (cutShort || !slices.ContainsFunc(exposures, func(e string) bool { return !strings.Contains(incident.Cause, e) }))
}

// mayLast reports whether the incident's fault is still there, or its hop cannot be read.
func mayLast(incident v1alpha1.Incident, current []Finding) bool {
	return slices.ContainsFunc(current, func(f Finding) bool {
		return isOnHop(incident, f.Hop) && (f.State == Unknown || f.Reason == incident.Reason && f.State == Broken)
	})
}

func isOnHop(incident v1alpha1.Incident, hop Hop) bool {
	return strings.HasPrefix(incident.Cause, string(hop)+": ")
}

func (l *incidentLog) isOpen(f Finding) bool {
	return slices.ContainsFunc(l.list, func(i v1alpha1.Incident) bool { return i.Until == nil && i.Reason == f.Reason && isOnHop(i, f.Hop) })
}

func (l *incidentLog) open(f Finding) {
	if f.Loss && f.State == Broken && !l.isOpen(f) {
		l.add(f.Reason, string(f.Hop)+": "+f.Summary)
	}
}

func (l *incidentLog) add(reason, cause string) {
	// The id follows from the last, so that no acknowledgement covers a later incident.
	id := token(l.resource.UID, reason, cause, l.now.Unix(), l.resource.Annotations[v1alpha1.AnnotationAcknowledge], incidentIDs(l.list))
	l.list = append(l.list, v1alpha1.Incident{ID: id, Reason: reason, Cause: cause, From: l.from})
}

// foldOldest keeps the list short by widening one window. No window is ever dropped.
func (l *incidentLog) foldOldest() {
	isClosed := func(i v1alpha1.Incident) bool { return i.Until != nil }
	for len(l.list) > maxIncidents {
		first := slices.IndexFunc(l.list, isClosed)
		gap := slices.IndexFunc(l.list[first+1:], isClosed)
		if gap < 0 {
			return
		}
		second := first + 1 + gap
		a, b := l.list[first], l.list[second]
		if a.Until.Before(b.Until) {
			a.Until = b.Until
		}
		l.list[first] = v1alpha1.Incident{
			ID: token(a.ID, b.ID), Reason: reasonEarlierIncidents, Cause: "several incidents, the last of them " + b.Cause,
			From: a.From, Until: a.Until,
		}
		l.list = slices.Delete(l.list, second, second+1)
	}
}

func incidentIDs(list []v1alpha1.Incident) string {
	ids := make([]string, len(list))
	for i, incident := range list {
		ids[i] = incident.ID
	}
	return strings.Join(ids, ",")
}

// incidentWarning is empty unless an incident has ended. One that lasts shows on the route.
func incidentWarning(resource *v1alpha1.DeliveryPolicy, list []v1alpha1.Incident) string {
	closed := slices.DeleteFunc(slices.Clone(list), func(i v1alpha1.Incident) bool { return i.Until == nil })
	if len(closed) == 0 {
		return ""
	}
	return fmt.Sprintf("Incidents: messages may have been lost; check each window above, then run: %s",
		annotateCommand(resource, v1alpha1.AnnotationAcknowledge, incidentIDs(closed)))
}

// bounded keeps the first lines, and counts the rest.
func bounded(lines []string, limit int) []string {
	if len(lines) <= limit {
		return lines
	}
	return append(lines[:limit:limit], fmt.Sprintf("and %d more", len(lines)-limit))
}
