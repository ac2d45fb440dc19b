"""Finds and masks credentials in text.

One RE2 pass says which detectors have anything to look at, which for most text is none. Each of those is then handed
the spans that its own selector matches, and reads only a bounded stretch around them, so the time is linear.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import re2

from catalogctl.lint.secrets import marked, named_keys, passwords, prefixed, private_keys, urls
from catalogctl.lint.secrets.candidate import Candidate
from catalogctl.lint.secrets.secret import Secret

__all__ = ["MASK", "Secret", "find_secrets", "find_up_to", "mask_secrets"]

MASK = "[secret]"
_SHORTEST_TEXT = len("pwd=") + passwords.SHORTEST

# Of two detectors that find the same span, the earlier one names it.
_DETECTORS: tuple[tuple[str, Callable[[str, int, int], Iterable[Candidate]]], ...] = (
    (private_keys.SELECTOR, private_keys.find),
    (prefixed.SELECTOR, prefixed.find),
    (marked.SELECTOR, marked.find),
    (urls.SELECTOR, urls.find),
    (passwords.SELECTOR, passwords.find),
    (named_keys.SELECTOR, named_keys.find),
)

# Inside a JSON string, `\n` ends a word just as a line break does. Each stand-in is as long as its escape.
_STAND_INS = {"n": "\n", "r": " ", "t": " ", '"': '"'}
_ESCAPE = re.compile(r'\\{1,4}+([nrt"])')


def find_secrets(text: str) -> list[Secret]:
    """The credentials in `text`, in order and without overlaps."""
    return [Secret.of(text, *candidate) for candidate in _merged(_candidates(text))]


def find_up_to(text: str, most: int) -> tuple[list[Secret], bool]:
    """Like `find_secrets`, but gives up after about `most`. Also says whether it read the whole text."""
    candidates = _candidates(text, most)
    return [Secret.of(text, *candidate) for candidate in _merged(candidates)], len(candidates) <= most


def mask_secrets(text: str) -> str:
    """`text` with `MASK` in the place of each credential."""
    pieces, position = [], 0
    for start, end, _ in _merged(_candidates(text)):
        pieces += [text[position:start], MASK]
        position = end
    return "".join(pieces) + text[position:]


def _candidates(text: str, most: float = math.inf) -> list[Candidate]:
    if len(text) < _SHORTEST_TEXT:
        return []
    if "\\" in text:
        text = _ESCAPE.sub(lambda escape: _STAND_INS[escape[1]].rjust(len(escape[0])), text)
    # One byte a character, so that RE2's offsets are the text's.
    data = text.encode("ascii", "replace")
    found: list[Candidate] = []
    for index in sorted(_all_selectors().Match(data) or ()):
        selector, find = _DETECTORS[index]
        known = {(start, end) for start, end, _ in found}
        for selected in _compiled(selector).finditer(data):
            if (span := selected.span()) not in known:
                found += find(text, *span)
                if len(found) > most:
                    return found
    return found


def _merged(candidates: list[Candidate]) -> Iterator[Candidate]:
    """Joins overlapping candidates, so that a mask leaves no part of any of them."""
    current = None
    for candidate in sorted(candidates, key=lambda each: (each.start, -each.end)):
        if current is None or candidate.start >= current.end:
            if current:
                yield current
            current = candidate
        elif candidate.end > current.end:
            current = current._replace(end=candidate.end)
    if current:
        yield current


@cache
def _all_selectors() -> Any:
    selectors = re2.Set.SearchSet(_options())
    for selector, _ in _DETECTORS:
        selectors.Add(selector.encode())
    selectors.Compile()
    return selectors


@cache
def _compiled(selector: str) -> Any:
    return re2.compile(selector.encode(), _options())


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    return options
