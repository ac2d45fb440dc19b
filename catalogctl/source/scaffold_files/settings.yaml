# A directory, or HOST/PREFIX of any OCI registry.
registry: .catalog/registry
# cells: [us-east, eu-west]
