"""Finds and masks credentials in text.

Each finder has a selector, an RE2 pattern for the text that may concern it. A first pass says which selectors match at
all, which for most text is none. Those finders get the spans that their selectors match, and read only a bounded
stretch around each, so the time is linear. The project's own finders run first, and detect-secrets adds to them.
Last, the text inside base64 is scanned in the same way.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import re2

from catalogctl.lint.secrets import base64_text, credential_names, known_formats, passwords
from catalogctl.lint.secrets.secret import Secret, SecretSpan

TextSpan = tuple[int, int]

MASK = "[secret]"
_SHORTEST_TEXT = len("pwd=") + passwords.SHORTEST

# Inside a JSON string, `\n` ends a word just as a line break does.
_UNESCAPED = {"n": "\n", "r": " ", "t": " ", '"': '"'}
_ESCAPE = re.compile(r'\\{1,4}+([nrt"])')


class _Finder(NamedTuple):
    selector: str
    find: Callable[[str, int, int], Iterable[SecretSpan]]
    # The first pass looks for this instead of the selector, if the selector would slow that pass down.
    keyword: str | None = None
    # Such a finder skips text that overlaps an earlier find, so it cannot change that secret's span and fingerprint.
    only_adds: bool = False


def find_secrets(text: str) -> list[Secret]:
    """Returns the credentials in `text`, in order and without overlaps."""
    return [Secret.of(text, *span) for span in _merged(_spans(text))]


def find_up_to(text: str, most: int) -> tuple[list[Secret], bool]:
    """Returns the credentials in `text`, stopping after about `most`, and whether the whole text was read."""
    spans = _spans(text, most)
    return [Secret.of(text, *span) for span in _merged(spans)], len(spans) <= most


def mask_secrets(text: str) -> str:
    """Returns `text` with `MASK` in the place of each credential."""
    return masked(text, [(start, end) for start, end, _ in _spans(text)])


def masked(text: str, spans: list[TextSpan]) -> str:
    """Returns `text` with each span masked. Spans may overlap, and may reach past either end of the text."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if end > position and start < len(text):
            if start >= position or not pieces:
                pieces += [text[position : max(start, 0)], MASK]
            position = end
    return "".join(pieces) + text[position:]


def _own_finders() -> list[_Finder]:
    """Returns the finders in order. When two find the same span, the earlier one says what kind of secret it is."""
    return [
        _Finder(known_formats.PRIVATE_KEY_SELECTOR, known_formats.find_private_key),
        _Finder(known_formats.prefix_selector(), known_formats.find_prefixed),
        _Finder(known_formats.marker_selector(), known_formats.find_marked),
        _Finder(passwords.URL_SELECTOR, passwords.find_in_url),
        _Finder(passwords.NAME_SELECTOR, passwords.find_beside_name),
        _Finder(credential_names.KEY_SELECTOR, credential_names.find_named_key),
    ]


def _find_in_base64(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields the base64 that holds a credential. Each decoding shrinks the text, so the recursion stays linear."""
    for decoded in base64_text.decoded_texts(text, start, end):
        if inside := _spans(decoded.text, most=0):
            yield SecretSpan(decoded.start, decoded.end, inside[0].kind.removesuffix(" in base64") + " in base64")


def _library_finders() -> list[_Finder]:
    return [
        _Finder(rule.selector, partial(known_formats.find_detected, rule), keyword=rule.keyword, only_adds=True)
        for rule in known_formats.load_rules().detect_secrets
    ]


def _spans(text: str, most: float = math.inf) -> list[SecretSpan]:
    if len(text) < _SHORTEST_TEXT:
        return []
    if "\\" in text:
        # Each replacement is padded to the length of its escape, so that offsets stay the same.
        text = _ESCAPE.sub(lambda escape: _UNESCAPED[escape[1]].rjust(len(escape[0])), text)
    # With one byte a character, RE2's offsets are those of the text.
    data = text.encode("ascii", "replace")
    found: list[SecretSpan] = []
    for finder in _matching_finders(data):
        known = {(start, end) for start, end, _ in found}
        taken = _merged(found) if finder.only_adds else []
        for selected in _compiled(finder.selector).finditer(data):
            start, end = selected.span()
            if (start, end) not in known and not _overlaps(taken, start, end):
                found += finder.find(text, start, end)
                if len(found) > most:
                    return found
    return found


def _merged(spans: list[SecretSpan]) -> list[SecretSpan]:
    """Sorts the spans and joins those that overlap, so that a mask leaves no part of any of them."""
    merged: list[SecretSpan] = []
    for span in sorted(spans, key=lambda each: (each.start, -each.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def _overlaps(merged: list[SecretSpan], start: int, end: int) -> bool:
    count_before_end = bisect_left(merged, end, key=lambda span: span.start)
    return count_before_end > 0 and merged[count_before_end - 1].end > start


def _matching_finders(data: bytes) -> list[_Finder]:
    """Returns, in order, the finders whose keyword or selector occurs in `data`."""
    return [finders[index] for finders, patterns in _pattern_sets() for index in sorted(patterns.Match(data) or ())]


@cache
def _pattern_sets() -> list[tuple[list[_Finder], Any]]:
    """Returns each group of finders with its RE2 set. A single set would outgrow RE2's cache, and be far slower."""
    sets = []
    for finders in (_own_finders(), _library_finders(), [_Finder(base64_text.SELECTOR, _find_in_base64)]):
        patterns = re2.Set.SearchSet(_options())
        for finder in finders:
            patterns.Add((finder.keyword or finder.selector).encode())
        patterns.Compile()
        sets.append((finders, patterns))
    return sets


@cache
def _compiled(selector: str) -> Any:
    return re2.compile(selector.encode(), _options())


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    return options
