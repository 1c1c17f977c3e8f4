apiVersion: v1
kind: Namespace
metadata:
  name: gpuwfq
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuwfq
  namespace: gpuwfq
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuwfq
rules:
  # The agent asks only for its own node's, but RBAC cannot say that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuwfq
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: gpuwfq
subjects:
  - kind: ServiceAccount
    name: gpuwfq
    namespace: gpuwfq
---
# Before it confirms a changed policy, the agent sees its node's kubelet renew its lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuwfq
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuwfq
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gpuwfq
subjects:
  - kind: ServiceAccount
    name: gpuwfq
    namespace: gpuwfq
