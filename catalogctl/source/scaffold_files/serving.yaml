apiVersion: catalog.corp/v1
kind: ServingConfig
spec:
  sampling: {maxTokens: 1024}
