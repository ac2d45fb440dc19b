"""Reads each format that a prompt file may have, and writes the catalog's own."""
