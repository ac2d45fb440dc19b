# OWNER/REPOSITORY is a placeholder for the catalog's repository, in the letter case that GitHub shows.
apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: catalog.example.com
trustedRoot: trusted_root.json
signers:
  # An identity is a workflow file on a branch, so the same file on another branch signs nothing that counts.
  publish:
    identity: https://github.com/OWNER/REPOSITORY/.github/workflows/publish.yml@refs/heads/main
    issuer: https://token.actions.githubusercontent.com
  promote:
    identity: https://github.com/OWNER/REPOSITORY/.github/workflows/promote.yml@refs/heads/main
    issuer: https://token.actions.githubusercontent.com
  security-lead: {key: keys/security-lead.pub}
  pager: {key: keys/pager.pub}
roles:
  publisher: [publish]
  evaluator: [publish]
  releaser: [promote]
  security: [security-lead]
  on-call: [pager]
labels:
  staging: {}
  canary: {eval: true, toolReview: security}
  production:
    eval: {minScore: 0.9}
    toolReview: security
egress: {}
