"""Tells generated text from words, names and the filler that people type for a key."""

import re
from itertools import pairwise
from string import digits

# The letters that often follow each letter in English and in identifiers: about a third of all pairs.
_FOLLOWERS = (
    "a:bcdgilmnprstuvy b:aeilorsuy c:acehiklortu d:adeiorsu e:acdeflmnpqrstvwxy f:aefiloru g:aehilnoru h:aeiot "
    "i:abcdefglmnoprstvz j:eos k:eis l:adeilostuy m:abeimopu n:acdefginostu o:abcdfgiklmnoprstuvw p:aehiloprtu q:u "
    "r:acdegimnorstuvy s:acehiopstuy t:aehiorstuy u:abcdegilmnprst v:aeio w:aehio x:ept y:eops z:ae"
)
_ORDINARY_PAIRS = frozenset(
    spelling
    for row in _FOLLOWERS.split()
    for second in row[2:]
    for spelling in ((row[0], second), (row[0].upper(), second), (row[0].upper(), second.upper()))
) | {(first, second) for first in digits for second in digits}

# Enough characters to judge by; the end of a token is its most random part.
_SAMPLE = 48
_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_HEX = re.compile(r"[0-9a-f]{16}|[0-9A-F]{16}")
_MARKED_AS_FAKE = re.compile(r"(?i:example|placeholder|redacted|changeme)|x{6}|X{6}|your[_-]|YOUR[_-]")
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_UUID = re.compile(UUID)


def looks_random(value: str, *, tolerance: float = 0.55) -> bool:
    """Returns whether `value` seems generated: it is no filler, and less than `tolerance` of it reads like words."""
    sample = value[-_SAMPLE:]
    if _MARKED_AS_FAKE.search(value) or is_filler(sample):
        return False
    if _HEX.search(sample) or _UUID.search(sample):
        return not sample.isdigit()
    pairs = [pair for segment in _SEGMENT.findall(sample) for pair in pairwise(segment)]
    # Names such as Qwen3-235B-A22B-FP8 are odd too, but come in short pieces.
    if len(sample) >= 16 and len(pairs) < (1.25 - tolerance) * len(sample):
        return False
    return sum(map(_ORDINARY_PAIRS.__contains__, pairs)) < tolerance * len(pairs)


def is_filler(value: str) -> bool:
    """Returns whether `value` mostly counts or repeats, as `abc123def456`, `a1b2c3d4` and `deadbeefdeadbeef` do."""
    codes = "".join(_SEGMENT.findall(value)).lower().encode()
    triples = list(zip(codes, codes[1:], codes[2:], strict=False))
    counting = sum(0 <= third - second <= 1 or 0 <= third - first <= 1 for first, second, third in triples)
    return counting >= 0.62 * len(triples) or len(set(triples)) <= 0.6 * len(triples)
