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
{{- $election := (.Files.Get "generated/leader_election_role.yaml" | fromYaml).rules }}
{{- include "waybill.grant" (dict "root" $ "name" (printf "%s-election" $name) "namespace" .Release.Namespace "rules" $election) }}
