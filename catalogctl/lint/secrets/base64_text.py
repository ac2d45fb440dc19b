"""Finds the text that base64 holds, however it is wrapped, quoted or escaped, so that it can be scanned too."""

import binascii
import re
import string
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from catalogctl.lint.secrets import compiled

# A character of either alphabet, as it is or as JSON and URLs escape it.
_CHARACTER = r"(?:[A-Za-z0-9+/_-]|\\/|%2[BbFf])"
# What files put between the lines of base64: indents, quotes, commas, comment signs and joining operators.
_BREAK = r"""(?:[\s"'`,>#*|&.;\\]|%0[AaDd]|[+/-]+[\s"'])+"""
_LINE = rf"{_CHARACTER}{{8,}}"
# This matches one long line, or several lines with a last one of any length, or many groups of four.
SELECTOR = (
    rf"(?:{_LINE}(?:{_BREAK}{_LINE}){{3,}}(?:{_BREAK}{_CHARACTER}+)?"
    rf"|{_CHARACTER}{{32,}}(?:(?:{_BREAK}{_LINE})+(?:{_BREAK}{_CHARACTER}+)?)?"
    rf"|(?:[A-Za-z0-9+/]{{4}} ){{12,}}[A-Za-z0-9+/]*)=*"
)

_CAPITALS = string.ascii_uppercase.encode()
_PIECE = r"%0[AaDd]|((?:[A-Za-z0-9+/_-]++|\\/|%2[BbFf])++)=*"
_STANDARD_SPELLING = {"-": "+", "_": "/", "\\": "", "%2B": "+", "%2b": "+", "%2F": "/", "%2f": "/"}
# Random bytes almost never have so long a run. NUL is allowed, since PowerShell encodes UTF-16.
_TEXT = re.compile(rb"[\t\n\r -~][\0\t\n\r -~]{19,}")


class DecodedText(NamedTuple):
    text: str
    # The place of the base64 that holds it.
    start: int
    end: int


def decoded_texts(text: str, start: int, end: int) -> Iterator[DecodedText]:
    """Yields each stretch of ASCII text that the base64 in `text[start:end]` holds."""
    # Digests, paths and long names end here. In base64, about half of the letters are capitals.
    data = text[start:end].encode(errors="replace")
    capitals, small = (len(data) - len(data.translate(None, letters)) for letters in (_CAPITALS, _CAPITALS.lower()))
    if capitals * 3 <= small:
        return
    pieces = [each for each in compiled(_PIECE).finditer(text, start, end) if each[1] and not _is_operator(each[1])]
    lines = [_in_standard_alphabet(piece[1]) for piece in pieces]
    line_ends = list(accumulate(map(len, lines)))
    encoded = "".join(lines)
    # A word before the base64 may have been taken for a part of it, so each of the four alignments is tried.
    for skipped in range(4):
        # The filler completes the last group, and decodes to nothing printable.
        filler = ("", "A==", "==", "=")[(len(encoded) - skipped) % 4]
        for run in _TEXT.finditer(binascii.a2b_base64(encoded[skipped:] + filler)):
            first = bisect_right(line_ends, skipped + run.start() * 4 // 3)
            last = bisect_right(line_ends, skipped + (run.end() - 1) * 4 // 3)
            yield DecodedText(run[0].replace(b"\0", b"").decode(), pieces[first].start(), pieces[last].end())


def _is_operator(piece: str) -> bool:
    return piece in ("+", "-", "--", "//")


def _in_standard_alphabet(piece: str) -> str:
    for written, standard in _STANDARD_SPELLING.items():
        piece = piece.replace(written, standard)
    return piece
