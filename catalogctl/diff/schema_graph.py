"""JSON Schemas of any draft in one plain form: only what constrains a value, with references into one table."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import jsonschema_rs

from catalogctl.diff.values import equal
from catalogctl.model.canonical import subschemas
from catalogctl.model.validation import refuse_to_fetch

# A dict, or true or false.
Node = Any

SINGLE = frozenset(
    {"not", "if", "then", "else", "items", "contains", "additionalProperties", "propertyNames"}
    | {"unevaluatedProperties", "unevaluatedItems"}
)
LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
PLAIN = frozenset(
    {"type", "enum", "const", "format", "pattern", "required", "dependentRequired", "uniqueItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
    | {"contentEncoding", "contentMediaType"}
)
_CONSTRAINTS = SINGLE | LISTS | MAPS | PLAIN
_IN_PLACE = frozenset({"$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})
_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
# Validators disagree on a keyword that is newer than its schema's draft.
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), 2019),
    "prefixItems": 2020,
}
_TABLE = "#/$defs/"
_MOST_STEPS = 300_000
_MOST_CASES = 2_000


class Undecided(Exception):
    """The comparison cannot be made. The argument says why."""


class Case(NamedTuple):
    """One way to be valid: meet the own keywords of all `parts`, and none of `excluded`."""

    parts: tuple[dict[str, Any], ...] = ()
    excluded: tuple[Node, ...] = ()


def target_of(root: Any, reference: Any) -> Any:
    """What a `$ref` names inside `root`, or None."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    pointer = unquote(reference[1:])
    if pointer and not pointer.startswith("/"):
        named = [schema for _, schema in subschemas(root) if schema.get("$anchor") == pointer]
        return named[0] if len(named) == 1 else None
    for escaped in pointer.split("/")[1:]:
        items = {str(index): item for index, item in enumerate(root)} if isinstance(root, list) else root
        root = items.get(escaped.replace("~1", "/").replace("~0", "~")) if isinstance(items, dict) else None
    return root


class Graph:
    """Holds the schemas of one comparison, and bounds its work."""

    def __init__(self) -> None:
        self._table: dict[str, Node] = {}
        self._validators: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self._steps = 0
        self._has_formats = False

    def add(self, schema: Any) -> Node:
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

        def plain(written: Any) -> Node:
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
                elif keyword in SINGLE:
                    node[keyword] = plain(value)
                elif keyword in LISTS and isinstance(value, list):
                    node[keyword] = [plain(item) for item in value]
                elif keyword in MAPS and isinstance(value, dict):
                    node[keyword] = {name: plain(item) for name, item in value.items()}
                elif keyword in _CONSTRAINTS:
                    node[keyword] = value
            self._has_formats |= "format" in node
            return node or True

        root = plain(schema)
        for name, target in waiting:
            self._table[name] = plain(target)
        self._validator((root,), False)
        self._refuse_endless_references()
        return root

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > _MOST_STEPS:
            raise Undecided("it is too complex")

    @property
    def format_modes(self) -> tuple[bool, ...]:
        """Some validators check `format` and some do not, and a verdict must hold for both."""
        return (False, True) if self._has_formats else (False,)

    def accepts(self, nodes: tuple[Node, ...], value: Any, formats: bool) -> bool:
        return bool(self._validator(nodes, formats).is_valid(value))

    def matches(self, pattern: str, name: str) -> bool:
        if (pattern,) not in self._validators:
            self._validators[pattern,] = (jsonschema_rs.validator_for({"pattern": pattern}), None)
        return bool(self._validators[pattern,][0].is_valid(name))

    def cases(self, nodes: Iterable[Node]) -> list[Case]:
        """The ways to be valid under all of `nodes`."""
        cases = [Case()]
        for node in nodes:
            if node is False:
                return []
            if node is True:
                continue
            inherited = [self._follow(node["$ref"])] if "$ref" in node else []
            choices = [[Case((node,), (node["not"],) if "not" in node else ())]]
            if inherited := inherited + node.get("allOf", []):
                choices.append(self.cases(inherited))
            if "anyOf" in node:
                choices.append([case for branch in node["anyOf"] for case in self.cases([branch])])
            if branches := node.get("oneOf"):
                self.step(len(branches) ** 2 // 100)
                choices.append(
                    [
                        Case(case.parts, (*case.excluded, *branches[:index], *branches[index + 1 :]))
                        for index, branch in enumerate(branches)
                        for case in self.cases([branch])
                    ]
                )
            for choice in choices:
                if len(cases) * len(choice) > _MOST_CASES:
                    raise Undecided("it has too many alternatives")
                self.step(len(cases) * len(choice))
                cases = [Case(a.parts + b.parts, a.excluded + b.excluded) for a in cases for b in choice]
        return cases

    def same(self, one: Node, other: Node) -> bool:
        """Whether both have the same keywords, once references are followed."""
        waiting, seen = [(one, other)], set()
        while waiting:
            one, other = map(self._bare, waiting.pop())
            if one is other or (id(one), id(other)) in seen:
                continue
            seen.add((id(one), id(other)))
            if isinstance(one, bool) or isinstance(other, bool) or one.keys() != other.keys():
                return False
            for keyword, value in one.items():
                twin = other[keyword]
                if keyword == "$ref":
                    waiting.append((self._follow(value), self._follow(twin)))
                elif keyword in SINGLE:
                    waiting.append((value, twin))
                elif keyword in LISTS and len(value) == len(twin):
                    waiting += zip(value, twin, strict=True)
                elif keyword in MAPS and value.keys() == twin.keys():
                    waiting += ((value[name], twin[name]) for name in value)
                elif keyword not in PLAIN or not equal(value, twin):
                    self.step(1 + len(seen) // 10)
                    return False
        return True

    def in_place(self, nodes: Iterable[Node]) -> list[dict[str, Any]]:
        """`nodes`, and every schema that they may apply to the same value."""
        found: dict[int, dict[str, Any]] = {}
        waiting = list(nodes)
        while waiting:
            if isinstance(node := waiting.pop(), dict) and id(node) not in found:
                found[id(node)] = node
                waiting += self._applied(node)
        self.step(len(found) // 10)
        return list(found.values())

    def _applied(self, node: Node) -> Iterator[Node]:
        for keyword in _IN_PLACE.intersection(node if isinstance(node, dict) else ()):
            value = node[keyword]
            if keyword == "$ref":
                yield self._follow(value)
            else:
                yield from value if keyword in LISTS else value.values() if keyword in MAPS else [value]

    def _follow(self, reference: str) -> Node:
        return self._table[reference.removeprefix(_TABLE)]

    def _bare(self, node: Node) -> Node:
        while isinstance(node, dict) and len(node) == 1 and "$ref" in node:
            node = self._follow(node["$ref"])
        return node

    def _refuse_endless_references(self) -> None:
        finished: dict[int, bool] = {}

        def visit(node: Node) -> None:
            if finished.get(id(node)) is False:
                raise Undecided("a $ref leads back to itself without reading any of the value")
            if id(node) not in finished:
                finished[id(node)] = False
                for applied in self._applied(node):
                    visit(applied)
                finished[id(node)] = True

        for node in self._table.values():
            visit(node)

    def _validator(self, nodes: tuple[Node, ...], formats: bool) -> Any:
        key = (formats, *map(id, nodes))
        if key not in self._validators:
            refers = any("$ref" in schema for node in nodes for _, schema in subschemas(node))
            self.step(5 + refers * 5 * len(self._table))
            whole = {"$defs": self._table if refers else {}, "allOf": [True, *nodes]}
            try:
                validator = jsonschema_rs.validator_for(whole, validate_formats=formats, retriever=refuse_to_fetch)
            except (ValueError, jsonschema_rs.ReferencingError):
                raise Undecided("it is not a valid JSON Schema") from None
            # Holding the nodes keeps their ids from being used again.
            self._validators[key] = (validator, nodes)
        return self._validators[key][0]


def _wraps_a_schema(written: dict[str, Any]) -> bool:
    """Such as a provider's `response_format`, which as a schema would accept anything."""
    if "$ref" in written or "properties" in written:
        return False
    keywords = _CONSTRAINTS | {"$defs", "definitions", "dependencies"}
    return any(at and at[0] not in keywords and "properties" in each for at, each in subschemas(written))


def _in_latest_draft(written: dict[str, Any], draft: int) -> dict[str, Any]:
    for keyword in written:
        if keyword in ("$dynamicRef", "$recursiveRef"):
            raise Undecided(f"it uses {keyword}")
        if _SINCE.get(keyword, 0) > draft or (keyword == "dependencies" and draft > 7):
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
