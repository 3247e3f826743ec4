package stack

import (
	"encoding/json"
	"fmt"
)

// Workload is an application for the sandbox's cluster: one restricted pod behind a Service on
// port 8080.
type Workload struct {
	Name, Image string
	Command     []string
	Env         map[string]string
	// ConfigMap, if set, is mounted at SettingsDir.
	ConfigMap string
	// ReadyPath, if set, is probed on port 8080.
	ReadyPath string
}

// SettingsDir is where a Workload finds its ConfigMap.
const SettingsDir = "/etc/waybill/delivery"

// Manifest renders the Deployment and the Service. The pods have the label app=Name.
func (w Workload) Manifest() string {
	var env []map[string]string
	for name, value := range w.Env {
		env = append(env, map[string]string{"name": name, "value": value})
	}
	volumes, mounts, probe := "null", "null", "null"
	if w.ConfigMap != "" {
		volumes = fmt.Sprintf("[{name: settings, configMap: {name: %q}}]", w.ConfigMap)
		mounts = fmt.Sprintf("[{name: settings, mountPath: %q}]", SettingsDir)
	}
	if w.ReadyPath != "" {
		probe = fmt.Sprintf("{httpGet: {path: %q, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}", w.ReadyPath)
	}
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]q}
spec:
  selector: {matchLabels: {app: %[1]q}}
  template:
    metadata: {labels: {app: %[1]q}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes: %[5]s
      containers:
      - name: main
        image: %[2]q
        imagePullPolicy: Never
        command: %[3]s
        env: %[4]s
        volumeMounts: %[6]s
        readinessProbe: %[7]s
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]q}
spec:
  selector: {app: %[1]q}
  ports: [{port: 8080}]
---
`, w.Name, w.Image, inline(w.Command), inline(env), volumes, mounts, probe)
}

// inline renders strings in lists and maps, which cannot fail, as YAML on one line.
func inline(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}
