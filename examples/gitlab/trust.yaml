# GROUP/PROJECT is a placeholder for the catalog's project. The two slashes after it are as GitLab writes them.
apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: catalog.example.com
trustedRoot: trusted_root.json
signers:
  pipeline:
    identity: https://gitlab.com/GROUP/PROJECT//.gitlab-ci.yml@refs/heads/main
    issuer: https://gitlab.com
  # All jobs of a pipeline have that one identity, so the releaser is a key that only the environment gets.
  release: {key: keys/release.pub}
  security-lead: {key: keys/security-lead.pub}
  pager: {key: keys/pager.pub}
roles:
  publisher: [pipeline]
  evaluator: [pipeline]
  releaser: [release]
  security: [security-lead]
  on-call: [pager]
labels:
  staging: {}
  canary: {eval: true, toolReview: security}
  production:
    eval: {minScore: 0.9}
    toolReview: security
egress: {}
