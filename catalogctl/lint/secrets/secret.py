"""A credential that was found: where it is and what it is, but never its value."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache

# Catalogs store fingerprints in their exceptions, so this and the scrypt costs are part of the format.
_SALT = b"catalogctl secret fingerprint v1\0"
_FINGERPRINT_BYTES = 8


@dataclass(frozen=True, slots=True)
class Secret:
    start: int
    end: int
    kind: str
    _hash: bytes = field(repr=False)
    _guessable: bool = field(repr=False)

    @classmethod
    def of(cls, text: str, start: int, end: int, kind: str, *, guessable: bool) -> "Secret":
        value = text[start:end].encode(errors="surrogatepass")
        return cls(start, end, kind, hashlib.sha256(_SALT + value).digest(), guessable)

    @property
    def fingerprint(self) -> str:
        """Sixteen hex digits that name the value. Slow on purpose, when first read, if the value could be guessed."""
        return (_stretch(self._hash) if self._guessable else self._hash[:_FINGERPRINT_BYTES]).hex()


@lru_cache(maxsize=4096)
def _stretch(value_hash: bytes) -> bytes:
    return hashlib.scrypt(value_hash, salt=_SALT, n=2**13, r=8, p=1, dklen=_FINGERPRINT_BYTES)
