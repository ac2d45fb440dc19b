"""Compares two bundles, members or catalogs, and classifies each change between them."""
