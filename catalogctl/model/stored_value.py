"""Provides `Stored`, the base class of values that are stored as JSON, and their strict decoder."""

from typing import TypeVar, dataclass_transform

import msgspec

from catalogctl.model.errors import Malformed

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
class Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, rename="camel"):
    """Leaves defaults out of the bytes, so that a new field changes no digest that does not use it."""


def decode(data: bytes | msgspec.Raw, shape: type[T], what: str) -> T:
    """Decodes stored JSON as `shape`, or raises a Malformed that calls it `what`."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(
            f"{what} is not valid: {error}", hint="If a newer catalogctl wrote it, upgrade; else do not trust it."
        ) from None
