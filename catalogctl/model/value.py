"""Provides the base classes of immutable values: `Value` for those in memory, and `Stored` for those kept as JSON."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

import msgspec
from msgspec import field
from msgspec.structs import replace

from catalogctl.model.errors import Malformed

__all__ = ["Stored", "Value", "cached_property", "decode", "field", "replace"]

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Value(msgspec.Struct, frozen=True, dict=True):
    """Works like a frozen dataclass. Each dataclass would add most of a millisecond to the start of every command."""


if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Caches without a lock. Before Python 3.12 the standard one has a lock, which a fork can leave held."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))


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
