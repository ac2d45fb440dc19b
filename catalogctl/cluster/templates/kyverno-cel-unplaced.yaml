# This refuses an inference pod in a namespace that serves none of the catalog's products.
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: catalog-unplaced
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  validationActions: [Deny]
  failurePolicy: Fail
  webhookConfiguration: {timeoutSeconds: 30}
  autogen: {podControllers: {controllers: []}}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: catalog.corp/product, operator: NotIn, values: $products}
    objectSelector:
      matchLabels: {platform.example.com/role: inference}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/ephemeralcontainers]
  matchConditions:
    # A refused pod must still be able to lose its finalizers.
    - {name: not-terminating, expression: "!has(object.metadata.deletionTimestamp)"}
  validations:
    - expression: "false"
      message: an inference pod needs a namespace whose label catalog.corp/product names a product of the catalog
