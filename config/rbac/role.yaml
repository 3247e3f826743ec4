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
  - get
  - list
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
  - secrets
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - list
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - waybill.dev
  resources:
  - brokerconnections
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
  verbs:
  - update
- apiGroups:
  - waybill.dev
  resources:
  - deliverypolicies
  verbs:
  - get
  - list
  - patch
  - watch
