"""Runs the detectors of detect-secrets, offline, on the stretches of text that their selectors pick.

Only `analyze_string` is called. It reads no settings and no `pragma` comment, and never sends a secret to its issuer.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from catalogctl.lint.secrets.credential_names import Certainty, credential_name_around
from catalogctl.lint.secrets.known_formats import DetectorRule
from catalogctl.lint.secrets.placeholders import is_placeholder, is_tutorial_token, looks_random
from catalogctl.lint.secrets.secret import SecretSpan

# Some of the library's patterns backtrack, so it is never shown more than this.
_LONGEST_INPUT = 1024
_SHORTEST_VALUE = 12
_DELIMITERS = "\"'@=: \t\r\n\f"


def find(rule: DetectorRule, text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields the credential that the rule's detector finds in `text[start:end]`, unless it is a placeholder."""
    selected = text[start:end]
    if selected[-1] != "=":
        selected = selected.rstrip(_DELIMITERS)
    # Importing the library takes half as long as a small lint run, so placeholders are ruled out first.
    last_word = re.split(r"""[\s"':=]""", selected.rstrip("=")[-_LONGEST_INPUT:])[-1]
    if len(last_word) < _SHORTEST_VALUE or not looks_random(last_word, tolerance=0.7):
        return
    if is_placeholder(last_word) or is_tutorial_token(selected):
        return
    # The library's patterns for assignments take seconds on a long run of spaces.
    excerpt = re.sub(" +", " ", text[start:end])[:_LONGEST_INPUT]
    value = next(_detector(rule.detector).analyze_string(excerpt), None)
    if value is None:
        return
    # Some detectors report only a token's prefix or its first characters, so the selector says where it ends.
    first, last = start + max(0, selected.find(value.strip(_DELIMITERS))), start + len(selected)
    certainty, _ = credential_name_around(text, first, last)
    if certainty is not Certainty.DENIED:
        yield SecretSpan(first, last, rule.kind)


@cache
def _detector(name: str) -> Any:
    module, class_name = name.split(".")
    return getattr(import_module(f"detect_secrets.plugins.{module}"), class_name)()
