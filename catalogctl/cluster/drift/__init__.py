"""Finds drift: the workers that do not run what their label wants."""
