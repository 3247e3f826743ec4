# The manager, the relays and the dispatchers all run this image. `make image` builds it.
image:
  repository: waybill
  tag: dev
  pullPolicy: IfNotPresent
  # Names of pull Secrets. Relays and dispatchers look for them in their own namespaces.
  pullSecrets: []

# Namespaces to watch. Empty means all, under a ClusterRole. A list gives a Role in each, and no
# right anywhere else.
watchNamespaces: []

crds:
  # Install and upgrade the CRDs with the chart. They stay when it is uninstalled.
  install: true

rbac:
  # Let the built-in view, edit and admin roles cover Waybill's resources. Only admin may write
  # a BrokerConnection.
  aggregate: true

replay:
  # Install the admission policy that refuses a DeadLetterReplay whose requestedBy is not its creator.
  admissionPolicy: true
  # Have that policy also refuse a Replay or Discard that leaves requestedBy out.
  requireRequestedBy: false

# PodMonitors and rules need the Prometheus Operator's CRDs. The labels are those by which your
# Prometheus or Grafana finds each.
monitoring:
  podMonitors:
    enabled: false
    labels: {}
  rules:
    enabled: false
    labels: {}
    # Where docs/runbooks can be read. Each alert's runbook_url starts with it.
    runbookBase: docs/runbooks
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# One manager leads, and the others stand by. Relays and dispatchers run on without any.
replicas: 1
# Time between two readings of each connection.
auditInterval: 15s
# Time that one reading of a broker may take.
brokerTimeout: 20s
# debug, info, warn or error.
logLevel: info

# These apply to the manager's pods. Those of a relay or dispatcher take the resource's spec.pod.
resources:
  requests: {cpu: 50m, memory: 160Mi}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
