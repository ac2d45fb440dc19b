"""Proves that a second schema accepts every value that a first one does. Each failure of the proof is a gap."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from catalogctl.diff.json_schema.allowed_values import (
    SIZE_KEYWORDS,
    Parts,
    bound,
    exact,
    is_impossible,
    item_schemas,
    listed_values,
    property_names,
    property_schemas,
    required_names,
    size_range,
    small_integer_range,
    types_of,
    without_trivial,
)
from catalogctl.diff.json_schema.normal_form import Alternative, SchemaGraph, SchemaNode, schemas_under
from catalogctl.diff.json_values import show_value

SchemaNodes = tuple[SchemaNode, ...]
# In a tool call, a property that no schema names is assumed to be absent. These are the schemas that may name the
# properties at the current place. None means that the value is not a call, and nothing is assumed.
CallSchemas = SchemaNodes | None

_PLURALS = {"integer": "integers", "fraction": "numbers with a fraction"}
_UNITS = {"string": "characters", "array": "items", "object": "properties"}
# Keywords that count as met only where the first schema has the same ones.
_CONDITION = ("if", "then", "else")
_CONTAINS = ("contains", "minContains", "maxContains")
_STRING = {"type": "string"}
_MOST_GAPS = 1_000


class Gap(NamedTuple):
    """Something that the first schema accepts at a place in the value, and the second may not."""

    at: tuple[str, ...]
    kind: Literal["value", "values", "missing", "property", "undecided"]
    # By kind: the lost value, a phrase for the lost values, or the reason why there is no proof.
    what: Any = None


def find_gaps(first: Any, second: Any, *, as_call: bool) -> list[Gap]:
    """Returns the gaps in the proof that `second` accepts all that `first` does. No gaps means that it is proved.

    With `as_call`, the value is a tool call: dropping a property that `first` names is a gap, and a property that it
    does not name is assumed to be absent.
    """
    graph = SchemaGraph()
    ours, theirs = (graph.add(first),), (graph.add(second),)
    return _Proof(graph).gaps(ours, theirs, ours if as_call else None)


class _Proof:
    """Searches for gaps. Throughout, `ours` is the first schema and `theirs` is the second."""

    def __init__(self, graph: SchemaGraph) -> None:
        self._graph = graph
        self._known: dict[tuple[Any, ...], list[Gap]] = {}
        # The keys of `_known` that have no gaps, oldest first.
        self._proved: list[tuple[Any, ...]] = []

    def gaps(self, ours: SchemaNodes, theirs: SchemaNodes, call_schemas: CallSchemas) -> list[Gap]:
        """Returns the gaps between the values that meet all of `ours` and those that meet all of `theirs`."""
        key = (
            *map(id, ours),
            None,
            *map(id, theirs),
            None if call_schemas is None else frozenset(map(id, call_schemas)),
        )
        if key in self._known:
            return self._known[key]
        self._graph.step()
        # A circular schema meets this pair again only on a smaller value, so the pair may be assumed meanwhile.
        self._known[key] = []
        proved_before = len(self._proved)
        self._proved.append(key)
        is_same = len(ours) == len(theirs) and all(map(self._graph.same, ours, theirs))
        found = [] if is_same else list(self._search(ours, theirs, call_schemas))
        if len(found) > _MOST_GAPS:
            found[_MOST_GAPS:] = [Gap((), "undecided", "it breaks in more places than are listed")]
        if found:
            # The assumption was wrong, so all that was proved with its help is forgotten.
            while len(self._proved) > proved_before:
                del self._known[self._proved.pop()]
            self._known[key] = found
        return found

    def _search(self, ours: SchemaNodes, theirs: SchemaNodes, call_schemas: CallSchemas) -> Iterator[Gap]:
        graph = self._graph
        their_alternatives = graph.alternatives(theirs)
        call_parts = None if call_schemas is None else graph.in_place(call_schemas)
        for alternative in graph.alternatives(ours):
            for type_ in types_of(alternative.parts):
                if is_impossible(graph, alternative.parts, type_):
                    continue
                values = listed_values(alternative.parts, type_)
                if values is not None:
                    yield from (Gap((), "value", value) for value in values if self._is_lost(value, ours, theirs))
                    continue
                found = self._nearest(alternative, their_alternatives, type_, call_parts)
                values = small_integer_range(alternative.parts) if found and type_ == "integer" else None
                if values is None or any(self._is_lost(value, ours, theirs) for value in values):
                    yield from found

    def _is_lost(self, value: Any, ours: SchemaNodes, theirs: SchemaNodes) -> bool:
        """Returns whether the first schema accepts `value` and the second does not."""
        accepts = self._graph.accepts
        return any(accepts(ours, value, mode) and not accepts(theirs, value, mode) for mode in self._graph.format_modes)

    def _nearest(
        self, alternative: Alternative, candidates: list[Alternative], type_: str, call_parts: Parts | None
    ) -> list[Gap]:
        """Returns the gaps to the candidate that comes closest to accepting all of `alternative`."""
        graph = self._graph
        fitting = [each for each in candidates if type_ in types_of(each.parts)]
        graph.step(len(candidates) // 10)
        if len(fitting) > 1:
            fitting = [
                each for each in fitting if not is_impossible(graph, alternative.parts + each.parts, type_)
            ] or fitting
        attempts = []
        for candidate in fitting:
            graph.step()
            attempts.append(list(self._alternative_gaps(alternative, candidate, type_, call_parts)))
            if not attempts[-1]:
                break
        return min(attempts, key=len, default=[Gap((), "values", _PLURALS.get(type_, f"{type_}s"))])

    def _alternative_gaps(
        self, alternative: Alternative, other: Alternative, type_: str, call_parts: Parts | None
    ) -> Iterator[Gap]:
        ours, theirs = alternative.parts, other.parts
        if (values := listed_values(theirs, type_)) is not None:
            plural = _PLURALS.get(type_, f"{type_}s")
            yield Gap((), "values", f"{plural} other than the listed ones" if values else plural)
        if type_ in SIZE_KEYWORDS:
            least, most = size_range(ours, type_)
            their_least, their_most = _written_sizes(theirs, type_)
            if their_least > least:
                yield Gap((), "values", f"{type_}s of fewer than {their_least} {_UNITS[type_]}")
            if their_most < most:
                yield Gap((), "values", f"{type_}s of more than {their_most} {_UNITS[type_]}")
        if type_ == "string":
            yield from _string_gaps(ours, theirs)
        elif type_ == "array":
            yield from self._array_gaps(ours, theirs, call_parts)
        elif type_ == "object":
            yield from self._property_gaps(ours, theirs, call_parts)
            yield from self._unlisted_property_gaps(ours, theirs, call_parts)
            yield from self._dependency_gaps(ours, theirs)
        else:
            yield from _number_gaps(ours, theirs, type_)
        yield from self._unless_shared(ours, theirs, _CONDITION)
        unevaluated = f"unevaluated{SIZE_KEYWORDS.get(type_)}"
        for part in theirs:
            if part.get(unevaluated, True) is not True and not any(self._graph.same(own, part) for own in ours):
                yield Gap((), "undecided", f"it changed beside {unevaluated}")
        if not all(self._avoids(alternative, excluded, type_, call_parts) for excluded in other.excluded):
            yield Gap((), "undecided", "a value may match a `not`, or two branches of a oneOf")

    def _avoids(self, alternative: Alternative, excluded: SchemaNode, type_: str, call_parts: Parts | None) -> bool:
        """Returns whether it is proved that no value of `alternative` matches the `excluded` schema."""
        graph = self._graph

        def needs_unnamed(other: Alternative) -> bool:
            return type_ == "object" and any(
                _is_unnamed(name, call_parts) and not property_schemas(graph, alternative.parts, name)
                for name in required_names(other.parts)
            )

        return all(
            is_impossible(graph, alternative.parts + other.parts, type_) or needs_unnamed(other)
            for other in graph.alternatives([excluded])
        ) or any(not self.gaps((excluded,), (own,), None) for own in alternative.excluded)

    def _array_gaps(self, ours: Parts, theirs: Parts, call_parts: Parts | None) -> Iterator[Gap]:
        most = size_range(ours, "array")[1]
        if most > 1 and _has(theirs, "uniqueItems", True) and not _has(ours, "uniqueItems", True):
            yield Gap((), "values", "arrays with repeated items")
        call_schemas = _inside(call_parts, "items", "prefixItems", "contains", "unevaluatedItems")
        fixed = max((len(part.get("prefixItems", ())) for part in (*ours, *theirs)), default=0)
        for index in range(int(min(fixed + 1, most))):
            found = self.gaps(item_schemas(ours, index), item_schemas(theirs, index), call_schemas)
            yield from _at(f"[{index}]" if index < fixed else "[]", found)
        yield from self._unless_shared(ours, theirs, _CONTAINS)

    def _property_gaps(self, ours: Parts, theirs: Parts, call_parts: Parts | None) -> Iterator[Gap]:
        required, our_names, their_names = required_names(ours), property_names(ours), property_names(theirs)
        yield from (Gap((name,), "missing") for name in required_names(theirs) if name not in required)
        open_ended = _inside(call_parts, "additionalProperties", "patternProperties", "unevaluatedProperties")
        for name in our_names | their_names:
            own, other = (property_schemas(self._graph, parts, name) for parts in (ours, theirs))
            if False in own or (not own and _is_unnamed(name, call_parts)):
                continue
            if False in other or (call_parts is not None and name not in their_names):
                yield Gap((name,), "property")
                continue
            named = [part["properties"][name] for part in call_parts or () if name in part.get("properties", ())]
            yield from _at(name, self.gaps(own, other, None if open_ended is None else (*named, *open_ended)))

    def _unlisted_property_gaps(self, ours: Parts, theirs: Parts, call_parts: Parts | None) -> Iterator[Gap]:
        if size_range(ours, "object")[1] == 0:
            return
        call_schemas = _inside(
            call_parts, "properties", "additionalProperties", "patternProperties", "unevaluatedProperties"
        )
        for part in theirs:
            patterns = part.get("patternProperties", {})
            for pattern, node in patterns.items():
                own = [_for_pattern(each, pattern) for each in ours]
                yield from _at("*", self.gaps(without_trivial(own), (node,), call_schemas))
            if (rest := part.get("additionalProperties", True)) is not True:
                alike = [each for each in ours if each.get("patternProperties", {}).keys() <= patterns.keys()]
                found = self.gaps(
                    without_trivial([each.get("additionalProperties", True) for each in alike]), (rest,), call_schemas
                )
                if found and rest is False:
                    yield Gap((), "values", "properties that it does not list")
                else:
                    yield from _at("*", found)
            if "propertyNames" in part:
                own = [_STRING, *(each.get("propertyNames", True) for each in ours)]
                if self.gaps(without_trivial(own), (part["propertyNames"],), None):
                    yield Gap((), "undecided", "propertyNames may refuse more names")

    def _dependency_gaps(self, ours: Parts, theirs: Parts) -> Iterator[Gap]:
        for part in theirs:
            for name, needed in part.get("dependentRequired", {}).items():
                had = {each for own in ours for each in own.get("dependentRequired", {}).get(name, ())}
                if False not in property_schemas(self._graph, ours, name):
                    lacking = [each for each in needed if each not in {name, *had, *required_names(ours)}]
                    yield from (Gap((), "values", f"{show_value(name)} without {show_value(each)}") for each in lacking)
            for name, node in part.get("dependentSchemas", {}).items():
                own_nodes = without_trivial([each.get("dependentSchemas", {}).get(name, True) for each in ours])
                if self.gaps(own_nodes, (node,), None):
                    yield Gap((), "undecided", f"the schema that depends on {show_value(name)} changed")

    def _unless_shared(self, ours: Parts, theirs: Parts, keywords: tuple[str, ...]) -> Iterator[Gap]:
        """Yields a gap unless both sides have the same `keywords`, which are too hard to reason about otherwise."""

        def picked(parts: Parts) -> list[SchemaNode]:
            return [{key: part[key] for key in keywords if key in part} for part in parts if keywords[0] in part]

        for wanted in picked(theirs):
            if not any(self._graph.same(own, wanted) for own in picked(ours)):
                yield Gap((), "undecided", f"its `{keywords[0]}` rule changed")


def _string_gaps(ours: Parts, theirs: Parts) -> Iterator[Gap]:
    for part in theirs:
        for keyword in ("pattern", "format", "contentEncoding", "contentMediaType"):
            if keyword in part and not _has(ours, keyword, part[keyword]):
                if any(keyword in own for own in ours):
                    yield Gap((), "undecided", f"its {keyword} changed")
                else:
                    yield Gap((), "values", f"strings outside the {keyword} {show_value(part[keyword])}")


def _number_gaps(ours: Parts, theirs: Parts, type_: str) -> Iterator[Gap]:
    for sign, side in ((1, "below"), (-1, "above")):
        if bound(theirs, type_, sign) > bound(ours, type_, sign):
            limit = bound(theirs, "fraction", sign)[0] * sign
            exclusive = _has(theirs, "exclusiveMinimum" if sign > 0 else "exclusiveMaximum", limit)
            yield Gap((), "values", f"numbers at or {side} {limit}" if exclusive else f"numbers {side} {limit}")
    steps = [part["multipleOf"] for part in ours if "multipleOf" in part]
    if type_ == "integer":
        steps.append(1)
    for part in theirs:
        if "multipleOf" in part and all(exact(step) % exact(part["multipleOf"]) for step in steps):
            yield Gap((), "values", f"numbers that are no multiple of {part['multipleOf']}")


def _written_sizes(parts: Parts, type_: str) -> tuple[float, float]:
    """Returns the range of sizes, without limits that follow from other keywords, which have gaps of their own."""
    keywords = (f"min{SIZE_KEYWORDS[type_]}", f"max{SIZE_KEYWORDS[type_]}")
    return size_range([{key: part[key] for key in keywords if key in part} for part in parts], type_)


def _for_pattern(part: dict[str, Any], pattern: str) -> SchemaNode:
    """Returns what `part` is sure to ask of an unlisted property whose name matches `pattern`."""
    patterns = part.get("patternProperties")
    return patterns.get(pattern, True) if patterns else part.get("additionalProperties", True)


def _is_unnamed(name: str, call_parts: Parts | None) -> bool:
    """Returns whether the value is a call in which no schema mentions the property, so it counts as absent."""
    return call_parts is not None and not any(
        name in part.get(keyword, ())
        or (keyword == "dependentRequired" and any(name in names for names in part.get(keyword, {}).values()))
        for part in call_parts
        for keyword in ("properties", "required", "dependentRequired", "dependentSchemas")
    )


def _inside(call_parts: Parts | None, *keywords: str) -> CallSchemas:
    """Returns the schemas that `keywords` apply to the items or properties of a call's value."""
    if call_parts is None:
        return None
    return without_trivial([node for part in call_parts for node in schemas_under(part, keywords)])


def _has(parts: Parts, keyword: str, value: Any) -> bool:
    return any(keyword in part and part[keyword] == value for part in parts)


def _at(step: str, gaps: list[Gap]) -> Iterator[Gap]:
    return (gap._replace(at=(step, *gap.at)) for gap in gaps)
