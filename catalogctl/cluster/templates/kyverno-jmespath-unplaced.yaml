# This refuses an inference pod in a namespace that serves none of the catalog's products.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: catalog-unplaced
  labels: {app.kubernetes.io/managed-by: catalogctl}
  annotations: {pod-policies.kyverno.io/autogen-controllers: none}
spec:
  background: false
  webhookConfiguration: {failurePolicy: Fail, timeoutSeconds: 30}
  rules:
    - name: placed
      match:
        any:
          - resources:
              kinds: [Pod]
              operations: [CREATE, UPDATE]
              selector:
                matchLabels: {platform.example.com/role: inference}
              namespaceSelector:
                matchExpressions:
                  - {key: catalog.corp/product, operator: NotIn, values: $products}
      validate:
        failureAction: Enforce
        message: an inference pod needs a namespace whose label catalog.corp/product names a product of the catalog
        deny: {}
