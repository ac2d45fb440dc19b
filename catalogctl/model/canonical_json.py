"""Writes canonical JSON: RFC 8785, except that a schema's `properties` keep their written order."""

from collections.abc import Iterator
from typing import Any

import msgspec

from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_EXACT_INTEGER

# Keywords whose keys are names, not keywords, and keywords that hold plain data. Everything else is read as a
# schema, since a `$ref` can point into any unknown keyword.
_NAME_MAP_KEYWORDS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies", "$defs", "definitions"}
)
_DATA_KEYWORDS = frozenset({"const", "default", "enum", "example", "examples"})


class _WrittenOrder(dict[str, Any]):
    """An object whose keys are not sorted."""


def keep_property_order(schema: Any) -> Any:
    """Returns a copy of `schema` that is marked so that `canonical` does not sort its `properties`."""
    if isinstance(schema, list | tuple):
        return [keep_property_order(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    marked = {}
    for keyword, value in schema.items():
        if keyword in _NAME_MAP_KEYWORDS and isinstance(value, dict):
            container = _WrittenOrder if keyword == "properties" else dict
            marked[keyword] = container({name: keep_property_order(item) for name, item in value.items()})
        elif keyword in _DATA_KEYWORDS:
            marked[keyword] = value
        else:
            marked[keyword] = keep_property_order(value)
    return marked


def subschemas(schema: Any, at: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], dict[str, Any]]]:
    """Yields `schema` and every object in it that may be read as a schema, each with its key path."""
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            yield from subschemas(item, (*at, index))
    elif isinstance(schema, dict):
        yield at, schema
        for keyword, value in schema.items():
            if keyword in _NAME_MAP_KEYWORDS and isinstance(value, dict):
                for name, item in value.items():
                    yield from subschemas(item, (*at, keyword, name))
            elif keyword not in _DATA_KEYWORDS:
                yield from subschemas(value, (*at, keyword))


def canonical(value: Any) -> bytes:
    """Returns the canonical bytes of a JSON value or a struct."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value)
    try:
        return msgspec.json.encode(_normalised(value))
    except UnicodeEncodeError:
        raise InvalidInput(
            "the text holds half of a surrogate pair, which is not a character", hint="Save it as valid UTF-8."
        ) from None


def _normalised(value: Any) -> Any:
    if isinstance(value, str | bool) or value is None:
        return value
    if isinstance(value, dict):
        keys = value if isinstance(value, _WrittenOrder) else sorted(value, key=_utf16)
        return {key: _normalised(value[key]) for key in keys}
    if isinstance(value, list | tuple):
        return [_normalised(item) for item in value]
    if isinstance(value, int) and abs(value) <= MAX_EXACT_INTEGER:
        return value
    return msgspec.Raw(_encoded_number(value))


def _utf16(key: str) -> bytes:
    return key.encode("utf-16-be")


def _encoded_number(value: float) -> bytes:
    import rfc8785

    try:
        return rfc8785.dumps(value)
    except rfc8785.CanonicalizationError:
        raise InvalidInput(f"JSON cannot hold {value!r} exactly", hint="Write it as a string.") from None
