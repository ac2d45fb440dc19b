# Whom readers trust, and what each label asks of a bundle. Readers take this file from you, never from the registry.
apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: DOMAIN
signers:
  catalog: {key: keys/catalog.pub}
roles:
  publisher: [catalog]
  releaser: [catalog]
  evaluator: [catalog]
  on-call: [catalog]
  # Who reviews tools that can write or reach out; never their author. Add one with `catalogctl keygen NAME`.
  security: []
labels:
  staging: {}
  canary:
    toolReview: security
  production:
    toolReview: security
# Where a tool's sandbox may connect, besides `none`. For example: {payments: {sideEffects: [money]}}
egress: {}
