"""Defines a credential that was found: its place, kind and fingerprint, but never its value."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

# Catalogs store fingerprints in their exceptions, so every constant in this file is part of the format.
_SALT = b"catalogctl secret fingerprint v1\0"
_FINGERPRINT_BYTES = 8
_LAYOUT = re.compile(rb"\s|\\{1,4}[nr]")
# People write a word, then a number. Only a generator changes between digits, capitals and small letters so often.
_RUN = re.compile(rb"[0-9]+|[A-Z]+|[a-z]+")
_GENERATED_LENGTH, _GENERATED_RUNS = 20, 12


class SecretSpan(NamedTuple):
    """A place where one finder sees a credential. The scan joins those that overlap into one `Secret`."""

    start: int
    end: int
    kind: str


@dataclass(frozen=True, slots=True)
class Secret:
    start: int
    end: int
    kind: str
    # A hash of the value. It is never shown, since a guess is quicker to test against it than against the fingerprint.
    identity: bytes = field(repr=False)
    guessable: bool = field(repr=False)

    @classmethod
    def of(cls, text: str, start: int, end: int, kind: str) -> "Secret":
        value = text[start:end].encode(errors="surrogatepass")
        # A private key is the same key however it is wrapped, indented or escaped.
        value = _LAYOUT.sub(b"", value)
        return cls(start, end, kind, hashlib.sha256(_SALT + value).digest(), _is_guessable(value))

    @property
    def fingerprint(self) -> str:
        """Returns sixteen hex digits that name the value. It is slow on purpose if the value could be guessed."""
        digest = _stretch(self.identity) if self.guessable else self.identity[:_FINGERPRINT_BYTES]
        # The leading letter keeps YAML from reading a fingerprint as a number.
        return "f" + digest.hex()[1:]


def _is_guessable(value: bytes) -> bool:
    return len(value) < _GENERATED_LENGTH or sum(len(run) <= 4 for run in _RUN.findall(value)) < _GENERATED_RUNS


@lru_cache(maxsize=4096)
def _stretch(value_hash: bytes) -> bytes:
    return hashlib.scrypt(value_hash, salt=_SALT, n=2**13, r=8, p=1, dklen=_FINGERPRINT_BYTES)
