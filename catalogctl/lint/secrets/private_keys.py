"""Finds private keys in PEM, OpenSSH, PGP and PuTTY form. A header with no key after it is not a finding."""

import base64
import re
from collections.abc import Iterator

from catalogctl.lint.secrets.randomness import looks_random
from catalogctl.lint.secrets.secret import SecretSpan

_LONGEST_KEY = 65536
# The last choice is "-----BEGIN " in base64, as a kubeconfig or a Kubernetes Secret holds it.
SELECTOR = (
    r"BEGIN [A-Z0-9 ]{0,30}(?:PRIVATE|SECRET) KEY(?: BLOCK)? ?-+|Private-Lines: \d+|LS0tLS1CRUdJTi[A-Za-z0-9+/]+=*"
)

# What files put between the lines of a key: indents, quotes, commas, comment signs and doubled escapes.
_BREAK = r"""(?:[\s"'`,>#]|\\+[nr]|\\(?!/)|\+(?=\s))"""
_HEADERS = rf"(?:{_BREAK}{{0,200}}+(?:Proc-Type|DEK-Info|Version|Comment|Charset): [^\n]{{0,200}}+){{0,6}}+"
_CHARACTER = r"(?:[A-Za-z0-9+/=]|\\/)"
_BODY = re.compile(
    rf"{_HEADERS}{_BREAK}{{0,200}}+"
    rf"({_CHARACTER}{{32,}}+(?:{_BREAK}{{1,200}}+{_CHARACTER}{{32,}}+)*+"
    # Short lines count only where the key's end follows them.
    rf"(?:(?:{_BREAK}{{1,200}}+{_CHARACTER}++){{1,2}}?(?={_BREAK}{{0,200}}+(?:----|Private-MAC)))?)"
)


def find(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    if text.startswith("LS0t", start):
        if end - start >= 120 and b"PRIVATE KEY" in base64.b64decode(text[start : start + 64]):
            yield SecretSpan(start, end, "a base64-encoded private key")
    elif (body := _BODY.match(text, end, end + _LONGEST_KEY)) and _has_key_material(body[1]):
        yield SecretSpan(*body.span(1), "a private key")


def _has_key_material(body: str) -> bool:
    return any(looks_random(body[offset : offset + 48], tolerance=0.7) for offset in range(0, len(body) - 31, 32))
