"""Takes bundles to production one wave of cells at a time, and stops at the first failure."""
