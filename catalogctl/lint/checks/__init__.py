"""Checks each kind of source file. `lint/run.py` lists which kind gets which."""
