"""Mirrors of a registry."""
