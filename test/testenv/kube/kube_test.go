package kube_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/waybill-operator/waybill/test/testenv"
	"github.com/waybill-operator/waybill/test/testenv/kube"
)

const echoer = `apiVersion: v1
kind: ConfigMap
metadata: {name: words}
data: {word: first}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: echo}
spec:
  selector: {matchLabels: {app: echo}}
  template:
    metadata: {labels: {app: echo}}
    spec:
      containers:
      - name: echo
        image: shell
        command: [/sh, -c, "while :; do cat /etc/words/word; sleep 0.2; done"]
        volumeMounts: [{name: words, mountPath: /etc/words}]
      volumes: [{name: words, configMap: {name: words}}]
`

// This is also how the sandbox runs pods without root.
func TestHostPodFollowsItsDeployment(t *testing.T) {
	env := kube.New(t)
	pods := env.RunPods(t, "default", "shell", map[string]string{"/sh": "/bin/sh"})
	_, err := env.TryKubectl(echoer, "apply", "--filename=-")
	require.NoError(t, err)
	env.Kubectl(t, "rollout", "status", "deployment/echo", "--timeout=2m")
	require.Len(t, pods.Processes(), 1)
	process := pods.Processes()[0]

	env.Kubectl(t, "patch", "configmap/words", `--patch={"data": {"word": "second"}}`)
	testenv.WaitFor(t, "the mounted file to change", func() bool { return strings.Contains(process.Log(), "second") })

	require.NoError(t, pods.KillPod(t.Context(), "default", process.Name))
	env.Kubectl(t, "wait", "pod/"+process.Name, "--for=jsonpath={.status.containerStatuses[0].restartCount}=1", "--timeout=2m")
	assert.True(t, process.Running())

	env.Kubectl(t, "scale", "deployment/echo", "--replicas=0")
	testenv.WaitFor(t, "the process to end", func() bool { return !process.Running() })
}
