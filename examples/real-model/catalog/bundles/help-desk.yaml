apiVersion: catalog.corp/v1
kind: CatalogBundle
spec:
  prompt: help-desk
  servingConfig: short
  model: smollm
