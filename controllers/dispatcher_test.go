package controllers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/waybill-operator/waybill/api/v1alpha1"
	"github.com/waybill-operator/waybill/internal/policy"
	"github.com/waybill-operator/waybill/test/testenv"
)

func TestTheDispatchersDeploymentFollowsItsPolicy(t *testing.T) {
	t.Parallel()
	h := newStoppedHarness(t)
	h.Options.Image.Name = testImage
	h.Start()
	h.ConnectRabbitMQ(testenv.RabbitMQ(t))
	h.CreatePolicy("mail", `{rabbitmq: {queue: mail}, retry: {maxAttempts: 1}, durability: {replicas: 1},
		dispatch: {service: {name: mailer, port: 80, path: '/$(HOME)'}, bearerTokenSecretRef: {name: bearer}}}`)
	h.WaitReason("mail", v1alpha1.ConditionProgrammed, v1alpha1.ReasonSecretNotFound)
	h.SetSecret("bearer", map[string]string{"password": "x"})
	assert.Contains(t, h.WaitReason("mail", v1alpha1.ConditionProgrammed, v1alpha1.ReasonSecretInvalid).Message, "no key token")
	h.SetSecret("bearer", map[string]string{"token": "x"})
	h.WaitReady("mail")
	assert.Contains(t, h.WaitBoundary("mail", policy.Delivery, policy.AtRisk).Summary, "no running pod")

	var first, deployment appsv1.Deployment
	assert.True(t, h.Exists("mail-dispatcher", &first))
	assert.Contains(t, first.Spec.Template.Spec.Containers[0].Args, "--target=http://mailer."+h.Namespace+".svc:80/$$(HOME)")

	h.EditPolicy("mail", func(p *v1alpha1.DeliveryPolicy) {
		p.Spec.Suspend, p.Spec.Processing = true, &v1alpha1.Processing{Concurrency: 2}
	})
	h.WaitReady("mail")
	assert.True(t, h.Exists("mail-dispatcher", &deployment))
	assert.Zero(t, *deployment.Spec.Replicas)
	assert.NotEqual(t, first.Spec.Template.Annotations, deployment.Spec.Template.Annotations, "new settings roll the pods")

	h.EditPolicy("mail", func(p *v1alpha1.DeliveryPolicy) { p.Spec.Suspend, p.Spec.Dispatch = false, nil })
	h.WaitReady("mail")
	testenv.WaitFor(t, "the Deployment to go", func() bool { return !h.Exists("mail-dispatcher", &deployment) })
}
