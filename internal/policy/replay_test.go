package policy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

func TestAnotherFindingOfTheRetryHopDoesNotHideWhoReadsAReplay(t *testing.T) {
	p := &topology.Policy{Settings: delivery.Settings{Kafka: &delivery.KafkaSettings{}}}
	warning := func(ofDelivery string, dispatch *v1alpha1.Dispatch) string {
		target := &v1alpha1.DeliveryPolicy{Spec: v1alpha1.DeliveryPolicySpec{Dispatch: dispatch}}
		target.Status.Boundaries = []v1alpha1.Boundary{{Name: string(Delivery), Reason: ofDelivery}, {Name: string(Retry), Reason: ReasonReplicasLow}}
		return ReplayUnread(target, p)
	}
	assert.Empty(t, warning(ReasonWaybillMembers, nil))
	assert.Contains(t, warning(ReasonGroupEmpty, nil), "has no consumer")
	assert.Contains(t, warning(ReasonOtherMembers, nil), "its own Kafka client")
	assert.Contains(t, warning(ReasonLagNearRetention, &v1alpha1.Dispatch{}), "the dispatcher")
}

func TestOnlyADiscardWithAnOldFilterSparesLettersOfInexactTime(t *testing.T) {
	start := metav1.Now()
	for _, c := range []struct {
		action string
		age    time.Duration
		ids    []string
		spares bool
	}{
		{"Discard", time.Hour, nil, true},
		{"Discard", time.Minute, nil, false},
		{"Discard", time.Hour, []string{"a"}, false},
		{"Replay", time.Hour, nil, false},
	} {
		resource := &v1alpha1.DeadLetterReplay{
			Spec:   v1alpha1.DeadLetterReplaySpec{Action: c.action, Filter: v1alpha1.ReplayFilter{Before: metav1.NewTime(start.Add(-c.age)), MessageIDs: c.ids}},
			Status: v1alpha1.DeadLetterReplayStatus{StartTime: &start},
		}
		assert.Equal(t, c.spares, SparesInexact(resource), "%+v", c)
	}
}
