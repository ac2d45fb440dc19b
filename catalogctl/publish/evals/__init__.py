"""Eval results: reading and judging each format, and the provider that promptfoo runs."""
