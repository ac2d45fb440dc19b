# A bundle's id means its digest at the commit that is applied.
releases:
  - {product: assistant, label: production, bundle: assistant}
