package controllers

import (
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/waybill-operator/waybill/api/v1alpha1"
)

// shrink keeps out of the cache the managed fields, which outweigh the rest of an object, and has objects
// share the phrases that most of them repeat. kubectl's last-applied annotation stays, as a status write
// must send all the metadata.
func shrink(cached any) (any, error) {
	if object, err := meta.Accessor(cached); err == nil {
		object.SetManagedFields(nil)
	}
	switch object := cached.(type) {
	case *v1alpha1.DeliveryPolicy:
		sharePhrases(&object.Status)
	case *corev1.ConfigMap:
		data := make(map[string]string, len(object.Data))
		for key, value := range object.Data {
			share(&key)
			data[key] = value
		}
		object.Data = data
	}
	return cached, nil
}

func sharePhrases(status *v1alpha1.DeliveryPolicyStatus) {
	share(&status.Summary)
	for i := range status.Route {
		share(&status.Route[i])
	}
	for i := range status.Boundaries {
		b := &status.Boundaries[i]
		share(&b.Name, &b.Reason, &b.Summary, &b.Terms.AckPoint, &b.Terms.CommitPoint, &b.Terms.Owner, &b.Terms.Recovery)
	}
	for i := range status.Conditions {
		c := &status.Conditions[i]
		share(&c.Type, &c.Reason, &c.Message)
	}
}

// share gives equal texts one copy, for all that come between two garbage collections.
func share(texts ...*string) {
	for _, text := range texts {
		*text = unique.Make(*text).Value()
	}
}
