"""The base of immutable values."""

from typing import dataclass_transform

import msgspec
from msgspec import field
from msgspec.structs import replace

__all__ = ["Value", "field", "replace"]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Value(msgspec.Struct, frozen=True, dict=True):
    """Like a frozen dataclass, whose definition would add most of a millisecond to the start of every command."""
