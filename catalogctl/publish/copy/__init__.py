"""Copies a registry to a mirror, for `catalogctl copy`."""
