"""Moves artifacts into and out of a store: push, attest, approve, copy and pull. `release` moves the labels."""
