"""Finds credentials in text, offline.

A pattern that few texts need is kept as a string, for `re` to compile on first use. Compiling them all at import would
add a twentieth to a small lint run.
"""
