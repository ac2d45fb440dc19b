"""Reads each format that a prompt file may have."""
