"""The base of every value that is stored, and the one strict way to read it."""

from typing import TypeVar, dataclass_transform

import msgspec

from catalogctl.model.errors import Malformed

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
class Stored(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, rename="camel"):
    """Defaults are left out of the bytes, so a field added later changes no digest that does not use it."""


def decode(data: bytes | msgspec.Raw, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(
            f"{what} is not valid: {error}", hint="If a newer catalogctl wrote it, upgrade; else do not trust it."
        ) from None
