"""Finds the placeholders of a plain prompt: `{{ name }}` is a variable, and all other braces are text."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

# ASCII letters, digits, `_`, `-` and `.`, and whatever is neither ASCII nor space: `\w` would miss combining marks.
_NAME = r"[^\s\x00-,/:-@\[-^`{-\x7f]++"
_BRACES = re.compile(r"\{\{\s*+(" + _NAME + r")\s*+\}\}")


class Placeholder(NamedTuple):
    name: str
    start: int
    end: int


def is_variable_name(name: str) -> bool:
    return re.fullmatch(_NAME, name) is not None and any(character.isalpha() for character in name)


def find_placeholders(text: str, declared: Container[str] = ()) -> Iterator[Placeholder]:
    """Yields the placeholders in `text`. After `$` only a declared name counts, as `${{ github.sha }}` is not ours."""
    for match in _BRACES.finditer(text):
        if is_variable_name(match[1]) and (match[1] in declared or not text.endswith("$", 0, match.start())):
            yield Placeholder(match[1], *match.span())
