"""Tells a generated credential from what people write in its place: words, filler, references and examples."""

import re
from itertools import pairwise
from string import digits

from catalogctl.lint.secrets import compiled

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
UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

_REFERENCE = (
    r"""\$\{|\$\(|\{\{|\{%|\#\{|<%|%\(|\.\.\.|…|\*\*\*|•••|^\$[A-Z_][A-Z0-9_]*$|^\$[a-zA-Z_][a-z_]*\d?$|^\$env:"""
    r"""|^\$[a-z]+(?:[A-Z][a-z]+)+\d?$|^%\w+%$|^%s$|^[$@]\d$|^<[\w .:/|-]+>?$|^\{[\w.:\[\]'"]*\}?$|^\[[\w .:-]+\]?$"""
    r"""|^__\w+__$|^[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+$|^(?:env|file|vault|ssm|arn|ref\+\w+|secret|sha\d+|md5):|^ENC[\[(]"""
    r"""|^\$(?:2[abxy]|argon2\w*|pbkdf2[\w-]*|scrypt|apr1|[156y])\$"""
)
_WORD = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])"
_MARKED_AS_PLACEHOLDER = r"(?i)example|placeholder|redacted|change[_-]?(?:me|it|this)|replace|x{4}"
_PLACEHOLDER_WORDS = frozenset(
    {"your", "dummy", "fake", "sample", "todo", "insert", "here", "masked", "hidden", "mock"}
)
_EXAMPLE_WORD = (
    r"(?i)p[a@]ss|pwd|pw\b|secret|secure|token|key|credential|test|demo|admin|user|guest|root|postgres|mysql"
    r"|default|string|value|wrong|invalid|foo|bar\b|qwerty|open sesame"
)
_COUNTING = re.compile(r"0?|0?1|2|12|1234?5?6?7?8?9?0?|456|789|321")
_LETTER_AS_DIGIT = r"(?i)(?<=ssw)0(?=rd)"


def looks_random(value: str, *, tolerance: float = 0.55) -> bool:
    """Returns whether `value` seems generated: it is no filler, and less than `tolerance` of it reads like words."""
    sample = value[-_SAMPLE:]
    if _MARKED_AS_FAKE.search(value) or _is_filler(sample):
        return False
    if _HEX.search(sample) or UUID.search(sample):
        return not sample.isdigit()
    pairs = [pair for segment in _SEGMENT.findall(sample) for pair in pairwise(segment)]
    # Names such as Qwen3-235B-A22B-FP8 are odd too, but come in short pieces.
    if len(sample) >= 16 and len(pairs) < (1.25 - tolerance) * len(sample):
        return False
    return sum(map(_ORDINARY_PAIRS.__contains__, pairs)) < tolerance * len(pairs)


def _is_filler(value: str) -> bool:
    """Returns whether `value` mostly counts or repeats, as `abc123def456`, `a1b2c3d4` and `deadbeefdeadbeef` do."""
    codes = "".join(_SEGMENT.findall(value)).lower().encode()
    triples = list(zip(codes, codes[1:], codes[2:], strict=False))
    counting = sum(0 <= third - second <= 1 or 0 <= third - first <= 1 for first, second, third in triples)
    return counting >= 0.62 * len(triples) or len(set(triples)) <= 0.6 * len(triples)


def is_placeholder(value: str) -> bool:
    """Returns whether `value` is a reference or a hash, or says that it is not real."""
    if compiled(_REFERENCE).search(value) or compiled(_MARKED_AS_PLACEHOLDER).search(value):
        return True
    return not _PLACEHOLDER_WORDS.isdisjoint(word.lower() for word in compiled(_WORD).findall(value))


def is_tutorial_token(value: str) -> bool:
    """Returns whether `value` is the JWT that tutorials print, whose claims begin with the subject 1234567890."""
    return ".eyJzdWIiOiIxMjM0NTY3ODkwI" in value


def is_example_password(value: str) -> bool:
    """Returns whether `value` is of the sort that manuals print: `password123`, `my-secret-pw`, `abc123`."""
    numbers = re.findall(r"\d+", compiled(_LETTER_AS_DIGIT).sub("o", value))
    if compiled(_EXAMPLE_WORD).search(value) and len(numbers) <= 1 and all(map(_COUNTING.fullmatch, numbers)):
        return True
    return _is_filler(value) or value.lower() in {"abc123", "xyz123", "xyz789", "abcd1234", "abc123xyz"}
