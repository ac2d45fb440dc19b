"""Asks one of detect-secrets' detectors about one short span."""

from functools import cache
from importlib import import_module
from typing import Any

# Some of its patterns backtrack, so it never sees more than this.
_LONGEST_SPAN = 8192


def confirms(detector: str, span: str) -> bool:
    """`detector` is `module.Class` below its plugins. `analyze_string` reads no settings or pragma, nor verifies."""
    return any(_load(detector).analyze_string(span[:_LONGEST_SPAN]))


@cache
def _load(detector: str) -> Any:
    module, name = detector.split(".")
    return getattr(import_module(f"detect_secrets.plugins.{module}"), name)()
