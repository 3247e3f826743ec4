package controllers

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

func TestStatusIsWrittenOnChangeAndOtherwiseWithinTenMinutes(t *testing.T) {
	start := time.Now()
	after := func(elapsed time.Duration, summary string) v1alpha1.DeliveryPolicyStatus {
		return v1alpha1.DeliveryPolicyStatus{LastAuditTime: new(metav1.NewTime(start.Add(elapsed))), Summary: summary}
	}
	rapid.Check(t, func(t *rapid.T) {
		uid, saved := types.UID(rapid.String().Draw(t, "uid")), after(0, "same")
		assert.False(t, worthWriting(saved, after(7*time.Minute, "same"), uid))
		assert.True(t, worthWriting(saved, after(10*time.Minute-DefaultAuditInterval, "same"), uid))
		assert.True(t, worthWriting(saved, after(0, "other"), uid))
	})
}
