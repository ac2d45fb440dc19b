# What is released together. Add `toolset:`, naming a file in tools/, when you need tools.
apiVersion: catalog.corp/v1
kind: CatalogBundle
metadata: {name: assistant}
spec:
  prompt: assistant
  model: default
  servingConfig: default
