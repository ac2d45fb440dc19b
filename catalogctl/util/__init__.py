"""Plumbing that several packages share: threads and safe file writes."""
