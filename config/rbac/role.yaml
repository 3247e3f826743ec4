---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: waybill-manager
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - update
  - watch
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - waybill.dev
  resources:
  - brokerconnections
  - deadletterreplays
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - waybill.dev
  resources:
  - brokerconnections/status
  - deliverypolicies/finalizers
  - deliverypolicies/status
  - outboxrelays/finalizers
  - outboxrelays/status
  verbs:
  - update
- apiGroups:
  - waybill.dev
  resources:
  - deadletterreplays/status
  verbs:
  - patch
- apiGroups:
  - waybill.dev
  resources:
  - deliverypolicies
  - outboxrelays
  verbs:
  - get
  - list
  - patch
  - watch
