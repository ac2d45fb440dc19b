"""Holds the plumbing that several packages share: threads, safe file writes, addresses and a bounded HTTP request."""
