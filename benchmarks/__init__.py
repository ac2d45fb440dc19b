"""Benchmarks. Each is a module with `run(bench)`, listed in __main__.py."""
