"""Finds random strings of no known format that the words around them, or their prefix, call a credential."""

import re
from collections.abc import Iterator

from catalogctl.lint.secrets.credential_names import Certainty, credential_name_around
from catalogctl.lint.secrets.placeholders import UUID, looks_random
from catalogctl.lint.secrets.secret import SecretSpan

# The selector matches a whole word with a mix of letters and digits, or a length, that names and prose lack.
_PART = r"[\w+/~-]"
SELECTOR = (
    rf"{_PART}*(?:\d[A-Za-z]|[A-Za-z]\d{{3}}|[A-Z][a-z]?[A-Z][a-z]{{1,2}}[A-Z]|[A-Za-z]{{28}})"
    rf"{_PART}{{6,}}(?:[.:]{_PART}{{16,}})*=*"
)

_SHORTEST, _LONGEST = 16, 4096
_PERCENT_ESCAPE = re.compile("%[0-9A-F]{2}")
_PREFIXED = re.compile(r"(?P<prefix>(?:[A-Za-z][A-Za-z0-9]{0,11}[_-]){1,3}?)(?P<body>[A-Za-z0-9]{20,})")
_PREFIX_OF_SECRET = re.compile(r"(?i)(?:^|[_-])(?:[a-z]?sk|pat|secret|apikey|api|token|live)[_-]")
_PREFIX_OF_PUBLIC = re.compile(
    r"(?i)(?:pk|pub|public|phc|sb_publishable|sha\d+|md5|cs|id|req|request|msg|call|toolu|srvtoolu|chatcmpl|cmpl|resp"
    r"|rs|fc|ws|run|thread|asst|file|vs|batch|msgbatch|org|proj|user|trace|span|event|evt|item|gen|job|doc|txn?)[_-]"
)
_DIGEST_BEFORE = re.compile(r"(?i)(?:sha-?\d+|md5|blake\w+|base64|ssh-\w+|nistp\d+)[:, -]$|\$\w+\$$")
_PUBLIC_KEY_START = ("AAAA", "MFkw", "MIIBIjAN", "MIICIjAN", "MIGfMA0", "MCowBQ", "LS0tLS1CRUdJTi", "age1", "eyJ")


def find(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    if not _SHORTEST <= end - start <= _LONGEST:
        return
    if start and _PERCENT_ESCAPE.match(text, start - 1):
        start += 2
    value = text[start:end]
    if value.startswith(_PUBLIC_KEY_START) or _is_address(text, start, end):
        return
    prefixed = _PREFIXED.fullmatch(value)
    if prefixed and _PREFIX_OF_PUBLIC.match(value):
        return
    certainty, kind = credential_name_around(text, start, end)
    if certainty is Certainty.DENIED or certainty < _certainty_needed(value, prefixed):
        return
    if looks_random(prefixed["body"] if prefixed else value):
        yield SecretSpan(start, end, kind)


def _certainty_needed(value: str, prefixed: re.Match[str] | None) -> Certainty:
    """Returns how plainly `value` must be called a credential. The more it resembles an id, the more plainly."""
    if prefixed:
        body = prefixed["body"]
        if len(body) >= 24 and _PREFIX_OF_SECRET.search(prefixed["prefix"]):
            return Certainty.UNNAMED
        if len(body) >= 32 and _is_mixed_case(body) and prefixed["prefix"].islower():
            return Certainty.UNNAMED
    if UUID.search(value) or len(value) < 20:
        return Certainty.CERTAIN
    return Certainty.POSSIBLE if _is_mixed_case(value) and len(value) >= 24 else Certainty.LIKELY


def _is_mixed_case(value: str) -> bool:
    return min(sum(map(str.isupper, value)), sum(map(str.islower, value))) >= len(value) // 6


def _is_address(text: str, start: int, end: int) -> bool:
    """Returns whether the word is part of a URL's host or path, a file name or a digest."""
    before = text[max(0, start - 12) : start]
    if _DIGEST_BEFORE.search(before) or re.match(r"(?i)//|sha\d+:|/?(?:[a-z_-]{3,}/){2}", text[start:end]):
        return True
    return bool(re.search(r"\w\.$", before) or re.match(r"\.[a-z]{2}|\.\.\.|…", text[end : end + 3]))
