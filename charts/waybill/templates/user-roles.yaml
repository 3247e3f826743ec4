{{- if .Values.rbac.aggregate }}
{{- $read := list "get" "list" "watch" }}
{{- $write := list "create" "update" "patch" "delete" "deletecollection" }}
{{- /* Kubernetes gives edit all that view has, and admin all that edit has. */}}
{{- range list
  (dict "role" "view" "verbs" $read "resources" (list "brokerconnections" "deliverypolicies" "outboxrelays" "deadletterreplays"))
  (dict "role" "edit" "verbs" $write "resources" (list "deliverypolicies" "outboxrelays" "deadletterreplays"))
  (dict "role" "admin" "verbs" $write "resources" (list "brokerconnections")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ .role }}
  labels:
    {{- include "waybill.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ .role }}: "true"
rules:
- apiGroups: [waybill.dev]
  resources: {{ toJson .resources }}
  verbs: {{ toJson .verbs }}
{{- end }}
{{- end }}
