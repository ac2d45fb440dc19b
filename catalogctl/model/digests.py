"""Computes and checks SHA-256 digests, written as in OCI: `sha256:HEX`."""

import hashlib
import re
from typing import Annotated

from msgspec import Meta

_PATTERN = r"^sha256:[0-9a-f]{64}\Z"

Digest = Annotated[str, Meta(pattern=_PATTERN)]


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def is_digest(text: str) -> bool:
    return re.match(_PATTERN, text) is not None


def hex_of(digest: str) -> str:
    return digest.removeprefix("sha256:")


def short(digest: str) -> str:
    """Returns a prefix of a digest to show to people. Commands also accept it as a reference."""
    return digest[: len("sha256:") + 12]
