"""Rewrites JSON Schemas of any draft in one form: draft 2020-12, only constraints, and one table of references."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jsonschema_rs

from catalogctl.diff.json_values import equal
from catalogctl.model.canonical_json import subschemas
from catalogctl.model.schema_references import target_of
from catalogctl.model.schema_validation import compile_schema

# A schema in normal form: a dict, or true or false.
SchemaNode = Any

_HOLDS_SCHEMA = frozenset(
    {"not", "if", "then", "else", "items", "contains", "additionalProperties", "propertyNames"}
    | {"unevaluatedProperties", "unevaluatedItems"}
)
_HOLDS_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_HOLDS_MAP = frozenset({"properties", "patternProperties", "dependentSchemas"})
_HOLDS_VALUE = frozenset(
    {"type", "enum", "const", "format", "pattern", "required", "dependentRequired", "uniqueItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
    | {"contentEncoding", "contentMediaType"}
)
_CONSTRAINTS = _HOLDS_SCHEMA | _HOLDS_LIST | _HOLDS_MAP | _HOLDS_VALUE
_IN_PLACE = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
# Validators disagree on a keyword that is newer than its schema's draft.
_FIRST_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), 2019),
    "prefixItems": 2020,
}
_TABLE = "#/$defs/"
_MOST_STEPS = 300_000
_MAX_ALTERNATIVES = 2_000


class Undecided(Exception):
    """Raised when the schemas cannot be compared. The argument says why."""


class Alternative(NamedTuple):
    """One way to be valid: a value meets the own keywords of all `parts`, and matches none of `excluded`."""

    parts: tuple[dict[str, Any], ...] = ()
    excluded: tuple[SchemaNode, ...] = ()


def schemas_under(node: dict[str, Any], keywords: Iterable[str]) -> Iterator[SchemaNode]:
    """Yields the schemas that these keywords hold in a node of the normal form."""
    for keyword in node.keys() & keywords:
        if keyword in _HOLDS_SCHEMA:
            yield node[keyword]
        elif keyword in _HOLDS_LIST:
            yield from node[keyword]
        elif keyword in _HOLDS_MAP:
            yield from node[keyword].values()


class SchemaGraph:
    """Holds the schemas of one comparison, and bounds its work."""

    def __init__(self) -> None:
        self._table: dict[str, SchemaNode] = {}
        self._validators: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self._steps = 0
        self._has_formats = False

    def add(self, schema: Any) -> SchemaNode:
        """Returns `schema` in normal form, or raises `Undecided` if it uses something that the proof cannot follow."""
        dialect = schema.get("$schema", "2020-12") if isinstance(schema, dict) else "2020-12"
        draft = next((number for name, number in _DRAFTS.items() if name in str(dialect)), None)
        if draft is None:
            raise Undecided("it names an unknown draft")
        if isinstance(schema, dict) and _wraps_a_schema(schema):
            raise Undecided("it is not a JSON Schema, but holds one")
        names: dict[int, str] = {}
        waiting: list[tuple[str, Any]] = []

        def refer(reference: Any) -> str:
            if (target := target_of(schema, reference)) is None:
                raise Undecided("a $ref points at nothing in it")
            if id(target) not in names:
                names[id(target)] = name = str(len(self._table))
                self._table[name] = True
                waiting.append((name, target))
            return _TABLE + names[id(target)]

        def normalised(written: Any) -> SchemaNode:
            if isinstance(written, bool):
                return written
            if not isinstance(written, dict):
                raise Undecided("it is not a valid JSON Schema")
            if written is not schema and isinstance(written.get("id" if draft == 4 else "$id"), str):
                raise Undecided("it has a nested $id")
            node: dict[str, Any] = {}
            for keyword, value in _in_latest_draft(written, draft).items():
                if keyword == "$ref":
                    node[keyword] = refer(value)
                elif keyword in _HOLDS_SCHEMA:
                    node[keyword] = normalised(value)
                elif keyword in _HOLDS_LIST and isinstance(value, list):
                    node[keyword] = [normalised(item) for item in value]
                elif keyword in _HOLDS_MAP and isinstance(value, dict):
                    node[keyword] = {name: normalised(item) for name, item in value.items()}
                elif keyword in _CONSTRAINTS:
                    node[keyword] = value
            self._has_formats |= "format" in node
            return node or True

        root = normalised(schema)
        for name, target in waiting:
            self._table[name] = normalised(target)
        self._validator((root,), formats=False)
        self._refuse_endless_references()
        return root

    def step(self, count: int = 1) -> None:
        """Counts work, and raises `Undecided` once there has been too much."""
        self._steps += count
        if self._steps > _MOST_STEPS:
            raise Undecided("it is too complex")

    @property
    def format_modes(self) -> tuple[bool, ...]:
        """Returns the settings of `format` to try. Validators differ on it, and a verdict must hold for all."""
        return (False, True) if self._has_formats else (False,)

    def accepts(self, nodes: tuple[SchemaNode, ...], value: Any, formats: bool) -> bool:
        return bool(self._validator(nodes, formats).is_valid(value))

    def matches(self, pattern: str, name: str) -> bool:
        if (pattern,) not in self._validators:
            self._validators[pattern,] = (jsonschema_rs.validator_for({"pattern": pattern}), None)
        return bool(self._validators[pattern,][0].is_valid(name))

    def alternatives(self, nodes: Iterable[SchemaNode]) -> list[Alternative]:
        """Returns the ways to be valid under all of `nodes`, with `$ref`, `allOf`, `anyOf` and `oneOf` expanded."""
        alternatives = [Alternative()]
        for node in nodes:
            if node is False:
                return []
            if node is True:
                continue
            inherited = [self._follow(node["$ref"])] if "$ref" in node else []
            inherited += node.get("allOf", [])
            choices = [[Alternative((node,), (node["not"],) if "not" in node else ())]]
            if inherited:
                choices.append(self.alternatives(inherited))
            if "anyOf" in node:
                choices.append([alternative for branch in node["anyOf"] for alternative in self.alternatives([branch])])
            if branches := node.get("oneOf"):
                self.step(len(branches) ** 2 // 100)
                choices.append(
                    [
                        Alternative(
                            alternative.parts, (*alternative.excluded, *branches[:index], *branches[index + 1 :])
                        )
                        for index, branch in enumerate(branches)
                        for alternative in self.alternatives([branch])
                    ]
                )
            for choice in choices:
                if len(alternatives) * len(choice) > _MAX_ALTERNATIVES:
                    raise Undecided("it has too many alternatives")
                self.step(len(alternatives) * len(choice))
                alternatives = [
                    Alternative(a.parts + b.parts, a.excluded + b.excluded) for a in alternatives for b in choice
                ]
        return alternatives

    def same(self, one: SchemaNode, other: SchemaNode) -> bool:
        """Returns whether both schemas have the same keywords, once references are followed."""
        waiting, seen = [(one, other)], set()
        while waiting:
            one, other = map(self._dereferenced, waiting.pop())
            if one is other or (id(one), id(other)) in seen:
                continue
            seen.add((id(one), id(other)))
            if isinstance(one, bool) or isinstance(other, bool) or one.keys() != other.keys():
                return False
            for keyword, value in one.items():
                twin = other[keyword]
                if keyword == "$ref":
                    waiting.append((self._follow(value), self._follow(twin)))
                elif keyword in _HOLDS_SCHEMA:
                    waiting.append((value, twin))
                elif keyword in _HOLDS_LIST and len(value) == len(twin):
                    waiting += zip(value, twin, strict=True)
                elif keyword in _HOLDS_MAP and value.keys() == twin.keys():
                    waiting += ((value[name], twin[name]) for name in value)
                elif keyword not in _HOLDS_VALUE or not equal(value, twin):
                    self.step(1 + len(seen) // 10)
                    return False
        return True

    def in_place(self, nodes: Iterable[SchemaNode]) -> list[dict[str, Any]]:
        """Returns `nodes`, and every schema that they may apply to the same value."""
        found: dict[int, dict[str, Any]] = {}
        waiting = list(nodes)
        while waiting:
            if isinstance(node := waiting.pop(), dict) and id(node) not in found:
                found[id(node)] = node
                waiting += self._applied(node)
        self.step(len(found) // 10)
        return list(found.values())

    def _applied(self, node: SchemaNode) -> Iterator[SchemaNode]:
        if isinstance(node, dict):
            if "$ref" in node:
                yield self._follow(node["$ref"])
            yield from schemas_under(node, _IN_PLACE)

    def _follow(self, reference: str) -> SchemaNode:
        return self._table[reference.removeprefix(_TABLE)]

    def _dereferenced(self, node: SchemaNode) -> SchemaNode:
        while isinstance(node, dict) and len(node) == 1 and "$ref" in node:
            node = self._follow(node["$ref"])
        return node

    def _refuse_endless_references(self) -> None:
        # A node maps to False while it is being visited, and to True afterwards.
        finished: dict[int, bool] = {}

        def visit(node: SchemaNode) -> None:
            if finished.get(id(node)) is False:
                raise Undecided("a $ref leads back to itself without reading any of the value")
            if id(node) not in finished:
                finished[id(node)] = False
                for applied in self._applied(node):
                    visit(applied)
                finished[id(node)] = True

        for node in self._table.values():
            visit(node)

    def _validator(self, nodes: tuple[SchemaNode, ...], formats: bool) -> Any:
        key = (formats, *map(id, nodes))
        if key not in self._validators:
            refers = any("$ref" in schema for node in nodes for _, schema in subschemas(node))
            definitions = self._table if refers else {}
            self.step(5 + 5 * len(definitions))
            whole = {"$defs": definitions, "allOf": [True, *nodes]}
            try:
                validator = compile_schema(whole, validate_formats=formats)
            except (ValueError, jsonschema_rs.ReferencingError):
                raise Undecided("it is not a valid JSON Schema") from None
            # Holding the nodes keeps their ids from being used again.
            self._validators[key] = (validator, nodes)
        return self._validators[key][0]


def _wraps_a_schema(written: dict[str, Any]) -> bool:
    """Returns whether this only holds a schema, as a provider's `response_format` does, and so accepts anything."""
    if "$ref" in written or "properties" in written:
        return False
    keywords = _CONSTRAINTS | {"$defs", "definitions", "dependencies"}
    return any(at and at[0] not in keywords and "properties" in each for at, each in subschemas(written))


def _in_latest_draft(written: dict[str, Any], draft: int) -> dict[str, Any]:
    """Returns the keywords as draft 2020-12 writes them, or raises `Undecided` if their meaning is in doubt."""
    for keyword in written:
        if keyword in ("$dynamicRef", "$recursiveRef"):
            raise Undecided(f"it uses {keyword}")
        if _FIRST_DRAFT.get(keyword, 0) > draft or (keyword == "dependencies" and draft > 7):
            raise Undecided(f"its draft does not have {keyword}")
    if draft <= 7 and "$ref" in written and not _CONSTRAINTS.isdisjoint(written):
        raise Undecided("its draft ignores the keywords beside a $ref")
    schema = dict(written)
    if draft < 2020 and isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", True)
    if isinstance(dependencies := schema.get("dependencies"), dict):
        for name, value in dependencies.items():
            schema.setdefault("dependentRequired" if isinstance(value, list) else "dependentSchemas", {})[name] = value
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if draft == 4 and isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if _IN_PLACE.isdisjoint(schema) and "unevaluatedProperties" in schema:
        schema.setdefault("additionalProperties", schema.pop("unevaluatedProperties"))
    return schema
