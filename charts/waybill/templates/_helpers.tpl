{{/* The name of the manager's objects: waybill-manager for a release called waybill. */}}
{{- define "waybill.manager" -}}
{{ .Release.Name | trunc 45 | trimSuffix "-" }}-manager
{{- end }}

{{- define "waybill.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{- define "waybill.selector" -}}
app.kubernetes.io/name: waybill
app.kubernetes.io/component: manager
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "waybill.labels" -}}
{{ include "waybill.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A role and its binding to the manager. With no namespace they are cluster-wide. */}}
{{- define "waybill.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range $binding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ if $binding }}Binding{{ end }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "waybill.labels" $.root | nindent 4 }}
{{- if $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
- kind: ServiceAccount
  name: {{ include "waybill.manager" $.root }}
  namespace: {{ $.root.Release.Namespace | quote }}
{{- else }}
rules: {{- toYaml $.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
