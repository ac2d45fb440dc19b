"""Checks a catalog's source files, and reports what is wrong with them as findings."""
