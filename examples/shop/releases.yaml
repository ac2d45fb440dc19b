# What `catalogctl apply` makes the labels say. `bundle` is a bundle's id, which follows the working tree, or a digest.
releases:
  - {product: support-agent, label: staging, bundle: support-agent-us-east, cells: [us-east, us-west, eu-west]}
