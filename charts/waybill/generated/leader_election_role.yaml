# Bound in the manager's own namespace. Kubernetes cannot limit create to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: waybill-leader-election
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [waybill-manager]
  verbs: [get, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
