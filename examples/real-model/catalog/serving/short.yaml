apiVersion: catalog.corp/v1
kind: ServingConfig
spec:
  sampling: {temperature: 0, maxTokens: 32}
