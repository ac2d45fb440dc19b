"""Stores artifacts in an OCI registry or in a directory, behind the protocols in store.py."""
