"""Decides which sticky keys get a canary. Every process and every language must agree, so this never changes."""

from hashlib import sha256
from struct import Struct

_FIRST_WORD = Struct(">I")


def bucket(product: str, key: str) -> float:
    """Returns the key's place in [0, 100). The key gets a canary if its place is below the canary's percent."""
    word: int = _FIRST_WORD.unpack_from(sha256(f"{product}\n{key}".encode("utf-8", "surrogatepass")).digest())[0]
    return word * (100 / 2**32)
