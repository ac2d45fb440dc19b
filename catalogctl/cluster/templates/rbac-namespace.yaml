# A product's service accounts may read the custom resources of their own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: catalogctl:serving
  namespace: $namespace
  labels: {app.kubernetes.io/managed-by: catalogctl}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "catalogctl:serving"}
subjects: $subjects
