"""The checks that lint runs on each kind of file. `lint/run.py` lists which kind gets which."""
