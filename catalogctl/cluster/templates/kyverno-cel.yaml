# This admits a product's inference pod only if it matches a bundle that a publisher signed.
apiVersion: policies.kyverno.io/v1
kind: ImageValidatingPolicy
metadata:
  name: $name
  labels: {app.kubernetes.io/managed-by: catalogctl}
spec:
  validationActions: [Deny]
  failurePolicy: Fail
  webhookConfiguration: {timeoutSeconds: 30}
  autogen: {podControllers: {controllers: []}}
  matchConstraints:
    namespaceSelector:
      matchLabels: {catalog.corp/product: $product}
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
  validationConfigurations: {mutateDigest: false}
  credentials: $credentials
  matchImageReferences:
    - expression: $is_in_repository
  images:
    - {name: bundle, expression: $bundle_reference}
  attestors: $attestors
  attestations:
    - {name: signature, intoto: {type: $signature_type}}
    - {name: bundle, intoto: {type: $attestation_type}}
  # The order matters, because Kyverno gives no payload before its signature is verified.
  validations:
    - expression: >-
        object.metadata.?annotations[?"catalog.corp/bundle-digest"].orValue('').matches("^sha256:[0-9a-f]{64}$")
        && object.metadata.?annotations[?"catalog.corp/weight-digest"].orValue('').matches("^sha256:[0-9a-f]{64}$")
      message: >-
        an inference pod needs a digest in each of the annotations
        catalog.corp/bundle-digest and catalog.corp/weight-digest
    - expression: $is_signed
      message: no publisher of this product signed and attested the bundle
    - expression: $is_of_product
      message: the bundle is another product's
    - expression: $has_attested_weights
      message: the annotation catalog.corp/weight-digest is not the bundle's
    - expression: $runs_serving_image
      message: an image is not the bundle's serving image
    # A pod may leave out these three annotations.
    - expression: >-
        images.bundle.exists(i,
        object.metadata.?annotations[?"catalog.corp/prompt-digest"].orValue(extractPayload(i,
        attestations.bundle).predicate.promptDigest)
        == extractPayload(i, attestations.bundle).predicate.promptDigest)
      message: the annotation catalog.corp/prompt-digest is not the bundle's
    - expression: >-
        images.bundle.exists(i,
        object.metadata.?annotations[?"catalog.corp/toolset-digest"].orValue(extractPayload(i,
        attestations.bundle).predicate.toolsetDigest)
        == extractPayload(i, attestations.bundle).predicate.toolsetDigest)
      message: the annotation catalog.corp/toolset-digest is not the bundle's
    - expression: >-
        images.bundle.exists(i,
        extractPayload(i, attestations.bundle).predicate.members.exists(m, m.kind == 'serving' &&
        object.metadata.?annotations[?"catalog.corp/serving-config-digest"].orValue(m.digest) == m.digest))
      message: the annotation catalog.corp/serving-config-digest is not the bundle's
    - $revocation_check
