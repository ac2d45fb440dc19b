# This admits a product's inference pod only if it matches a bundle that a publisher signed.
# JMESPath evaluates each whole condition, because Kyverno's own operators read `*` and `?` as wildcards.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: $name
  labels: {app.kubernetes.io/managed-by: catalogctl}
  annotations: {pod-policies.kyverno.io/autogen-controllers: none}
spec:
  background: false
  webhookConfiguration: {failurePolicy: Fail, timeoutSeconds: 30}
  rules:
    - name: names-its-bundle
      match: &pods
        any:
          - resources:
              kinds: [Pod]
              operations: [CREATE, UPDATE]
              selector: &inference
                matchLabels: {platform.example.com/role: inference}
              namespaceSelector: &namespaces
                matchLabels: {catalog.corp/product: $product}
      validate:
        failureAction: Enforce
        message: >-
          an inference pod needs a digest in each of the annotations
          catalog.corp/bundle-digest and catalog.corp/weight-digest
        deny:
          conditions:
            any:
              - key: >-
                  {{ !(regex_match('^sha256:[0-9a-f]{64}$',
                  request.object.metadata.annotations."catalog.corp/bundle-digest" || '')
                  && regex_match('^sha256:[0-9a-f]{64}$',
                  request.object.metadata.annotations."catalog.corp/weight-digest" || '')) }}
                operator: Equals
                value: true

    # Kyverno may skip a bundle that it has verified for this pod before.
    - name: keeps-its-digests
      match:
        any:
          - resources:
              kinds: [Pod, Pod/ephemeralcontainers]
              operations: [CREATE, UPDATE]
              selector: *inference
              namespaceSelector: *namespaces
      validate:
        failureAction: Enforce
        message: "the digests and images of an inference pod cannot change: replace the pod"
        deny:
          conditions:
            any:
              - key: >-
                  {{ !(request.operation != 'UPDATE'
                  || [request.object.metadata.labels."platform.example.com/role",
                  request.object.metadata.annotations."catalog.corp/bundle-digest",
                  request.object.metadata.annotations."catalog.corp/weight-digest",
                  request.object.metadata.annotations."catalog.corp/prompt-digest",
                  request.object.metadata.annotations."catalog.corp/toolset-digest",
                  request.object.metadata.annotations."catalog.corp/serving-config-digest",
                  request.object.spec.[containers, initContainers, ephemeralContainers][].image]
                  == [request.oldObject.metadata.labels."platform.example.com/role",
                  request.oldObject.metadata.annotations."catalog.corp/bundle-digest",
                  request.oldObject.metadata.annotations."catalog.corp/weight-digest",
                  request.oldObject.metadata.annotations."catalog.corp/prompt-digest",
                  request.oldObject.metadata.annotations."catalog.corp/toolset-digest",
                  request.oldObject.metadata.annotations."catalog.corp/serving-config-digest",
                  request.oldObject.spec.[containers, initContainers, ephemeralContainers][].image]) }}
                operator: Equals
                value: true

    - name: signed-and-attested
      match: *pods
      preconditions:
        all:
          - key: >-
              {{ regex_match('^sha256:[0-9a-f]{64}$',
              request.object.metadata.annotations."catalog.corp/bundle-digest" || '')
              && regex_match('^sha256:[0-9a-f]{64}$',
              request.object.metadata.annotations."catalog.corp/weight-digest" || '')
              && !(request.object.metadata.deletionTimestamp) }}
            operator: Equals
            value: true
      imageExtractors:
        Pod:
          - {name: bundle, path: /metadata/annotations, value: catalog.corp/bundle-digest, jmesPath: $bundle_reference}
      verifyImages:
        - type: $signature_form
          imageReferences: ["*"]
          failureAction: Enforce
          mutateDigest: false
          # The cache goes by the bundle alone, and would pass a second pod without comparing it.
          useCache: false
          imageRegistryCredentials: $credentials
          attestors: &publishers
            - {count: 1, entries: $publishers}
          attestations:
            - type: $attestation_type
              attestors: *publishers
              conditions:
                - all:
                    - key: $is_of_product
                      operator: Equals
                      value: true
                      message: the bundle is another product's
                    - key: $has_attested_weights
                      operator: Equals
                      value: true
                      message: the annotation catalog.corp/weight-digest is not the bundle's
                    - key: $runs_serving_image
                      operator: Equals
                      value: true
                      message: an image is not the bundle's serving image
                    # A filter cannot see `servingImage`, so the first and last of the sorted images stand for all.
                    - key: $first_is_serving_image
                      operator: Equals
                      value: true
                      message: an image is not the bundle's serving image
                    - key: $last_is_serving_image
                      operator: Equals
                      value: true
                      message: an image is not the bundle's serving image
                    # A pod may leave out these three annotations.
                    - key: >-
                        {{ contains([`null`, promptDigest],
                        request.object.metadata.annotations."catalog.corp/prompt-digest") }}
                      operator: Equals
                      value: true
                      message: the annotation catalog.corp/prompt-digest is not the bundle's
                    - key: >-
                        {{ contains([`null`, toolsetDigest],
                        request.object.metadata.annotations."catalog.corp/toolset-digest") }}
                      operator: Equals
                      value: true
                      message: the annotation catalog.corp/toolset-digest is not the bundle's
                    - key: >-
                        {{ contains(members[?kind == 'serving'].digest,
                        not_null(request.object.metadata.annotations."catalog.corp/serving-config-digest",
                        servingConfigDigest)) }}
                      operator: Equals
                      value: true
                      message: the annotation catalog.corp/serving-config-digest is not the bundle's
                    - $revocation_check
