apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: library.example.com
signers:
  release: {key: keys/catalog.pub}
  evals: {key: keys/evals.pub}
roles:
  publisher: [release]
  releaser: [release]
  evaluator: [evals]
labels:
  production:
    eval: {minScore: 0.8}
