registry: registry
