"""Reads a catalog's files into values, and writes values back as files."""
