"""Labels, evidence and bundles, fetched and verified."""
