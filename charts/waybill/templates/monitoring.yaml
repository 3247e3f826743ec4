{{- define "waybill.monitoringMeta" }}
metadata:
  name: {{ .root.Release.Name }}-{{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- merge (include "waybill.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- with .Values.monitoring.podMonitors }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{- include "waybill.monitoringMeta" (dict "root" $ "name" "manager" "labels" .labels) }}
spec:
  selector:
    matchLabels: {{- include "waybill.selector" $ | nindent 6 }}
  podMetricsEndpoints:
  # The namespace on a series is its resource's, not the manager's.
  - {port: metrics, honorLabels: true}
{{- $labels := .labels }}
{{- range $component := list "relay" "dispatcher" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{- include "waybill.monitoringMeta" (dict "root" $ "name" $component "labels" $labels) }}
spec:
  namespaceSelector: {{ if $.Values.watchNamespaces }}{matchNames: {{ toJson $.Values.watchNamespaces }}}{{ else }}{any: true}{{ end }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: waybill
      app.kubernetes.io/component: {{ $component }}
  podMetricsEndpoints:
  - port: http
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: {{ $component }}}
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.rules }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{- include "waybill.monitoringMeta" (dict "root" $ "name" "alerts" "labels" .labels) }}
{{- $rules := $.Files.Get "monitoring/rules.yaml" | fromYaml }}
{{- $base := trimSuffix "/" .runbookBase }}
{{- range (first $rules.groups).rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s/%s" $base .annotations.runbook_url) }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{- include "waybill.monitoringMeta" (dict "root" $ "name" "dashboard" "labels" .labels) }}
data:
  waybill.json: {{ $.Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}
