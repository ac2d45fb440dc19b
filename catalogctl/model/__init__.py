"""Defines the immutable values, their canonical form and their digests. Nothing here does I/O."""
