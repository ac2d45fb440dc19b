apiVersion: catalog.corp/v1
kind: CatalogBundle
metadata: {name: concierge}
spec:
  prompt: concierge
  toolset: concierge-tools
  model: fast
  prompts: [greeting, farewell, summary]
  agents: [front-desk]
  evalDataset: concierge-regression-12
  cells: [eu-west]
