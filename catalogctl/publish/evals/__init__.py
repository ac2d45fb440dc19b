"""Reads and counts eval results, and exports the provider that promptfoo runs."""
