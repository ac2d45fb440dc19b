"""Immutable values, their canonical form and their digests. No I/O."""
