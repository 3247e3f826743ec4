{{- if .Values.replay.admissionPolicy }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-requested-by
  labels: {{- include "waybill.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    # The schema keeps requestedBy from changing afterwards.
    - {apiGroups: [waybill.dev], apiVersions: ["*"], resources: [deadletterreplays], operations: [CREATE]}
  validations:
  - expression: >-
      has(object.spec.requestedBy) ? object.spec.requestedBy == request.userInfo.username :
      {{ if .Values.replay.requireRequestedBy }}object.spec.action == 'Preview'{{ else }}true{{ end }}
    messageExpression: "'spec.requestedBy must name the caller: set it to ' + request.userInfo.username"
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-requested-by
  labels: {{- include "waybill.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-requested-by
  validationActions: [Deny]
{{- end }}
