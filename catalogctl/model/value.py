"""Provides `Value`, the base class of immutable values."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, dataclass_transform

import msgspec
from msgspec import field
from msgspec.structs import replace

__all__ = ["Value", "cached_property", "field", "replace"]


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
