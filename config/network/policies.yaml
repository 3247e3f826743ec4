# The flows of docs/security.md. Waybill is in waybill-system, the workloads in shop, the brokers in
# messaging and Prometheus in monitoring: change those names, and the ports, to yours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: waybill-manager, namespace: waybill-system}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: waybill, app.kubernetes.io/component: manager}
  policyTypes: [Ingress, Egress]
  ingress:
  - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
    ports: [{port: 8080}]
  egress:
  # The API server is no pod. Narrow this rule to its addresses with an ipBlock.
  - ports: [{port: 443}, {port: 6443}]
  - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
    ports: [{port: 53, protocol: UDP}, {port: 53}]
  - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: messaging}}}]
    ports: [{port: 9093}, {port: 5672}, {port: 15672}]
  - to:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/managed-by: waybill, app.kubernetes.io/component: relay}
    ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: waybill-relays-and-dispatchers, namespace: shop}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/managed-by: waybill}
  policyTypes: [Ingress, Egress]
  ingress:
  - from:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: waybill-system}}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
    ports: [{port: 8080}]
  egress:
  - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
    ports: [{port: 53, protocol: UDP}, {port: 53}]
  - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: messaging}}}]
    ports: [{port: 9093}, {port: 5672}]
  # PostgreSQL, and the pods behind the dispatchers' Services.
  - to: [{podSelector: {}}]
    ports: [{port: 5432}, {port: 8080}]
