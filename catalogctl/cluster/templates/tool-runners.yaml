# These close every tool runner in both directions, and then let other pods of the namespace call it.
# Any one of three labels makes a runner, and a selector cannot say "or", so each label has a policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tool-runners-deny
  namespace: $namespace
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  podSelector:
    matchLabels: {platform.example.com/role: tool-runner}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tool-runners-deny-classes
  namespace: $namespace
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  podSelector:
    matchExpressions:
      - {key: tool.corp/class, operator: Exists}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tool-runners-deny-shadows
  namespace: $namespace
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  podSelector:
    matchExpressions:
      - {key: tool.corp/shadow, operator: Exists}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tool-runners-callers
  namespace: $namespace
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  podSelector:
    matchExpressions:
      - {key: tool.corp/class, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: tool.corp/class, operator: DoesNotExist}
              - {key: tool.corp/shadow, operator: DoesNotExist}
              - {key: platform.example.com/role, operator: NotIn, values: [tool-runner]}
