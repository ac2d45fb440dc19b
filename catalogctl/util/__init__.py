"""Holds the plumbing that several packages share: threads, safe file writes and a bounded HTTP request."""
