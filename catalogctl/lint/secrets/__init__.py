"""Finds credentials in text, offline."""
