apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "waybill.manager" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "waybill.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "waybill.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "waybill.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "waybill.manager" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: {{ include "waybill.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/manager]
        args:
        - --metrics-bind-address=:8080
        - --health-probe-bind-address=:8081
        - --leader-election-namespace={{ .Release.Namespace }}
        - --audit-interval={{ .Values.auditInterval }}
        - --broker-timeout={{ .Values.brokerTimeout }}
        - --log-level={{ .Values.logLevel }}
        - {{ printf "--image=%s" (include "waybill.image" .) | quote }}
        - --image-pull-policy={{ .Values.image.pullPolicy }}
        {{- range .Values.image.pullSecrets }}
        - --image-pull-secret={{ . }}
        {{- end }}
        {{- with .Values.watchNamespaces }}
        - --watch-namespaces={{ join "," . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 3
          timeoutSeconds: 5
        resources: {{- toYaml .Values.resources | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ . | quote }}
      {{- end }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
