"""Works out the types, bounds, sizes and properties that a set of schemas allows together.

An answer may allow more than the schemas do, but never less.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from catalogctl.diff.json_schema.normal_form import SchemaGraph, SchemaNode

Parts = Sequence[dict[str, Any]]
# A limit, and whether it is exclusive. An upper one is negated, so that the greater is always the tighter.
Bound = tuple[float, bool]

# Every value has exactly one of these types.
TYPES = ("null", "boolean", "integer", "fraction", "string", "array", "object")
SIZE_KEYWORDS = {"string": "Length", "array": "Items", "object": "Properties"}
_MOST_LISTED_INTEGERS = 256
_DEEPEST_PROOF = 4


def types_of(parts: Parts) -> list[str]:
    allowed = set(TYPES)
    for part in parts:
        if "type" in part:
            named = {part["type"]} if isinstance(part["type"], str) else set(part["type"])
            allowed &= named | ({"integer", "fraction"} if "number" in named else set())
        if "multipleOf" in part and exact(part["multipleOf"]).denominator == 1:
            allowed.discard("fraction")
    return [name for name in TYPES if name in allowed]


def exact(number: float) -> Fraction:
    return Fraction(str(number))


def listed_values(parts: Parts, type_: str) -> list[Any] | None:
    """Returns all the values of a type that `parts` may allow, or None unless they are listed or few."""
    for part in parts:
        if "const" in part or "enum" in part:
            values = [part["const"]] if "const" in part else part["enum"]
            return [value for value in values if _type_of(value) == type_]
    if type_ in ("null", "boolean"):
        return [None] if type_ == "null" else [False, True]
    return None


def small_integer_range(parts: Parts) -> list[int] | None:
    low, high = bound(parts, "integer", 1)[0], -bound(parts, "integer", -1)[0]
    return list(range(int(low), int(high) + 1)) if high - low < _MOST_LISTED_INTEGERS else None


def bound(parts: Parts, type_: str, sign: int) -> Bound:
    """Returns the lower bound of numbers for the sign 1, and the negated upper bound for -1."""
    keywords = ("minimum", "exclusiveMinimum") if sign > 0 else ("maximum", "exclusiveMaximum")
    found = [(sign * part[key], key == keywords[1]) for part in parts for key in keywords if key in part]
    if not found:
        return -math.inf, False
    limit, exclusive = max(found)
    if type_ == "integer":
        return math.floor(limit) + 1 if exclusive else math.ceil(limit), False
    return limit, exclusive or limit == math.floor(limit)


def size_range(parts: Parts, type_: str) -> tuple[float, float]:
    least = [part.get(f"min{SIZE_KEYWORDS[type_]}", 0) for part in parts]
    most = [part.get(f"max{SIZE_KEYWORDS[type_]}", math.inf) for part in parts]
    if type_ == "array":
        most += [len(part.get("prefixItems", ())) for part in parts if part.get("items") is False]
    if type_ == "object":
        least.append(len(required_names(parts)))
        closed = (part for part in parts if part.get("additionalProperties") is False)
        most += [len(part.get("properties", ())) for part in closed if "patternProperties" not in part]
    return max(least, default=0), min(most, default=math.inf)


def required_names(parts: Parts) -> dict[str, None]:
    return dict.fromkeys(name for part in parts for name in part.get("required", ()))


def property_names(parts: Parts) -> dict[str, None]:
    return dict.fromkeys(name for part in parts for name in part.get("properties", ()))


def property_schemas(graph: SchemaGraph, parts: Parts, name: str) -> tuple[SchemaNode, ...]:
    """Returns the schemas that the property `name` must meet."""
    found = []
    for part in parts:
        own = [node for pattern, node in part.get("patternProperties", {}).items() if graph.matches(pattern, name)]
        if name in part.get("properties", ()):
            own.append(part["properties"][name])
        found += own or [part.get("additionalProperties", True)]
    return without_trivial(found)


def item_schemas(parts: Parts, index: int) -> tuple[SchemaNode, ...]:
    return without_trivial(
        [
            part["prefixItems"][index] if index < len(part.get("prefixItems", ())) else part.get("items", True)
            for part in parts
        ]
    )


def without_trivial(nodes: Sequence[SchemaNode]) -> tuple[SchemaNode, ...]:
    """Returns the schemas without repeats and without `true`, which allows everything."""
    return tuple({id(node): node for node in nodes if node is not True}.values())


def is_impossible(graph: SchemaGraph, parts: Parts, type_: str, depth: int = 0) -> bool:
    """Returns True only if it is certain that no value of the type can meet all `parts`."""
    graph.step()
    if type_ not in types_of(parts):
        return True
    choices = [values for part in parts if (values := listed_values([part], type_)) is not None]
    if choices and not any(all(value in others for others in choices[1:]) for value in choices[0]):
        return True
    if type_ in ("integer", "fraction"):
        (low, open_low), (high, open_high) = bound(parts, type_, 1), bound(parts, type_, -1)
        return low > -high or (low == -high and (open_low or open_high))
    if type_ in SIZE_KEYWORDS:
        least, most = size_range(parts, type_)
        if least > most:
            return True
    if type_ != "object" or depth == _DEEPEST_PROOF:
        return False
    return any(
        all(
            is_impossible(graph, alternative.parts, each, depth + 1)
            for alternative in graph.alternatives(property_schemas(graph, parts, name))
            for each in types_of(alternative.parts)
        )
        for name in required_names(parts)
    )


def _type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "fraction"
    names = {type(None): "null", bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}
    return names[type(value)]
