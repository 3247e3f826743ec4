{{- $name := include "waybill.manager" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "waybill.labels" . | nindent 4 }}
{{- $rules := (.Files.Get "generated/role.yaml" | fromYaml).rules }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "waybill.grant" (dict "root" $ "name" $name "namespace" . "rules" $rules) }}
{{- end }}
{{- $election := list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "waybill-manager") "verbs" (list "get" "update"))
  (dict "apiGroups" (list "" "events.k8s.io") "resources" (list "events") "verbs" (list "create" "patch")) }}
{{- include "waybill.grant" (dict "root" $ "name" (printf "%s-election" $name) "namespace" .Release.Namespace "rules" $election) }}
