"""Serves verified releases to an application, and keeps them up to date. Start at resolver.py."""
