"""Proves that every value which one schema accepts, another accepts too. Each failure of the proof is a gap."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from catalogctl.diff.schema_cases import (
    SIZES,
    Parts,
    bound,
    constraining,
    exact,
    few_integers,
    is_impossible,
    item_schemas,
    listed_values,
    property_names,
    property_schemas,
    required_names,
    size_range,
    types_of,
)
from catalogctl.diff.schema_graph import Case, Graph, Node
from catalogctl.diff.values import brief

Nodes = tuple[Node, ...]
# For a call: the schemas that may describe this place in it. None asks for a proof with no exceptions.
Naming = Nodes | None

_PLURALS = {"integer": "integers", "fraction": "numbers with a fraction"}
_UNITS = {"string": "characters", "array": "items", "object": "properties"}
# Keywords that count as met only where the first schema has the same ones.
_CONDITION = ("if", "then", "else")
_CONTAINS = ("contains", "minContains", "maxContains")
_STRING = {"type": "string"}
_MOST_GAPS = 1_000


class Gap(NamedTuple):
    """What the first schema accepts at a place in the value, and the second may not."""

    at: tuple[str, ...]
    kind: Literal["value", "values", "missing", "property", "undecided"]
    # A value; a phrase for many; or why there is no proof.
    what: Any = None


def find_gaps(first: Any, second: Any, *, as_call: bool) -> list[Gap]:
    """In a call, no property that `first` names may go, and one that it does not name is taken to be absent."""
    graph = Graph()
    ours, theirs = (graph.add(first),), (graph.add(second),)
    return _Proof(graph).gaps(ours, theirs, ours if as_call else None)


class _Proof:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[tuple[Any, ...], list[Gap]] = {}
        # The keys of `_known` that have no gaps, oldest first.
        self._proved: list[tuple[Any, ...]] = []

    def gaps(self, ours: Nodes, theirs: Nodes, naming: Naming) -> list[Gap]:
        key = (*map(id, ours), None, *map(id, theirs), None if naming is None else frozenset(map(id, naming)))
        if key in self._known:
            return self._known[key]
        self._graph.step()
        # A circular schema meets this pair again only on a smaller value, so the pair may be assumed meanwhile.
        self._known[key], mark = [], len(self._proved)
        self._proved.append(key)
        is_same = len(ours) == len(theirs) and all(map(self._graph.same, ours, theirs))
        found = [] if is_same else list(self._search(ours, theirs, naming))
        if len(found) > _MOST_GAPS:
            found[_MOST_GAPS:] = [Gap((), "undecided", "it breaks in more places than are listed")]
        if found:
            while len(self._proved) > mark:
                del self._known[self._proved.pop()]
            self._known[key] = found
        return found

    def _search(self, ours: Nodes, theirs: Nodes, naming: Naming) -> Iterator[Gap]:
        graph = self._graph
        their_cases = graph.cases(theirs)
        describing = None if naming is None else graph.in_place(naming)
        for case in graph.cases(ours):
            for type_ in types_of(case.parts):
                if is_impossible(graph, case.parts, type_):
                    continue
                values = listed_values(case.parts, type_)
                if values is not None:
                    yield from (Gap((), "value", value) for value in values if self._is_lost(value, ours, theirs))
                    continue
                found = self._nearest(case, their_cases, type_, describing)
                values = few_integers(case.parts) if found and type_ == "integer" else None
                if values is None or any(self._is_lost(value, ours, theirs) for value in values):
                    yield from found

    def _is_lost(self, value: Any, ours: Nodes, theirs: Nodes) -> bool:
        accepts = self._graph.accepts
        return any(accepts(ours, value, mode) and not accepts(theirs, value, mode) for mode in self._graph.format_modes)

    def _nearest(self, case: Case, candidates: list[Case], type_: str, describing: Parts | None) -> list[Gap]:
        """The gaps to the candidate that comes closest to holding all of `case`."""
        graph = self._graph
        fitting = [each for each in candidates if type_ in types_of(each.parts)]
        graph.step(len(candidates) // 10)
        if len(fitting) > 1:
            fitting = [each for each in fitting if not is_impossible(graph, case.parts + each.parts, type_)] or fitting
        attempts = []
        for candidate in fitting:
            graph.step()
            attempts.append(list(self._case_gaps(case, candidate, type_, describing)))
            if not attempts[-1]:
                break
        return min(attempts, key=len, default=[Gap((), "values", _PLURALS.get(type_, f"{type_}s"))])

    def _case_gaps(self, case: Case, other: Case, type_: str, describing: Parts | None) -> Iterator[Gap]:
        ours, theirs = case.parts, other.parts
        if (values := listed_values(theirs, type_)) is not None:
            plural = _PLURALS.get(type_, f"{type_}s")
            yield Gap((), "values", f"{plural} other than the listed ones" if values else plural)
        if type_ in SIZES:
            (least, most), (their_least, their_most) = size_range(ours, type_), _written_sizes(theirs, type_)
            if their_least > least:
                yield Gap((), "values", f"{type_}s of fewer than {their_least} {_UNITS[type_]}")
            if their_most < most:
                yield Gap((), "values", f"{type_}s of more than {their_most} {_UNITS[type_]}")
        if type_ == "string":
            yield from _string_gaps(ours, theirs)
        elif type_ == "array":
            yield from self._array_gaps(ours, theirs, describing)
        elif type_ == "object":
            yield from self._property_gaps(ours, theirs, describing)
            yield from self._unlisted_property_gaps(ours, theirs, describing)
            yield from self._dependency_gaps(ours, theirs)
        else:
            yield from _number_gaps(ours, theirs, type_)
        yield from self._unless_shared(ours, theirs, _CONDITION)
        unevaluated = f"unevaluated{SIZES.get(type_)}"
        for part in theirs:
            if part.get(unevaluated, True) is not True and not any(self._graph.same(own, part) for own in ours):
                yield Gap((), "undecided", f"it changed beside {unevaluated}")
        if not all(self._avoids(case, excluded, type_, describing) for excluded in other.excluded):
            yield Gap((), "undecided", "a value may match a `not`, or two branches of a oneOf")

    def _avoids(self, case: Case, excluded: Node, type_: str, describing: Parts | None) -> bool:
        graph = self._graph

        def needs_unnamed(other: Case) -> bool:
            return type_ == "object" and any(
                _is_unnamed(name, describing) and not property_schemas(graph, case.parts, name)
                for name in required_names(other.parts)
            )

        return all(
            is_impossible(graph, case.parts + other.parts, type_) or needs_unnamed(other)
            for other in graph.cases([excluded])
        ) or any(not self.gaps((excluded,), (own,), None) for own in case.excluded)

    def _array_gaps(self, ours: Parts, theirs: Parts, describing: Parts | None) -> Iterator[Gap]:
        most = size_range(ours, "array")[1]
        if most > 1 and _has(theirs, "uniqueItems", True) and not _has(ours, "uniqueItems", True):
            yield Gap((), "values", "arrays with repeated items")
        naming = _inside(describing, "items", "prefixItems", "contains", "unevaluatedItems")
        fixed = max((len(part.get("prefixItems", ())) for part in (*ours, *theirs)), default=0)
        for index in range(int(min(fixed + 1, most))):
            found = self.gaps(item_schemas(ours, index), item_schemas(theirs, index), naming)
            yield from _at(f"[{index}]" if index < fixed else "[]", found)
        yield from self._unless_shared(ours, theirs, _CONTAINS)

    def _property_gaps(self, ours: Parts, theirs: Parts, describing: Parts | None) -> Iterator[Gap]:
        required, our_names, their_names = required_names(ours), property_names(ours), property_names(theirs)
        yield from (Gap((name,), "missing") for name in required_names(theirs) if name not in required)
        open_ended = _inside(describing, "additionalProperties", "patternProperties", "unevaluatedProperties")
        for name in our_names | their_names:
            own, other = (property_schemas(self._graph, parts, name) for parts in (ours, theirs))
            if False in own or (not own and _is_unnamed(name, describing)):
                continue
            if False in other or (describing is not None and name not in their_names):
                yield Gap((name,), "property")
                continue
            named = [part["properties"][name] for part in describing or () if name in part.get("properties", ())]
            yield from _at(name, self.gaps(own, other, None if open_ended is None else (*named, *open_ended)))

    def _unlisted_property_gaps(self, ours: Parts, theirs: Parts, describing: Parts | None) -> Iterator[Gap]:
        if size_range(ours, "object")[1] == 0:
            return
        naming = _inside(describing, "properties", "additionalProperties", "patternProperties", "unevaluatedProperties")
        for part in theirs:
            patterns = part.get("patternProperties", {})
            for pattern, node in patterns.items():
                own = [_for_pattern(each, pattern) for each in ours]
                yield from _at("*", self.gaps(constraining(own), (node,), naming))
            if (rest := part.get("additionalProperties", True)) is not True:
                alike = [each for each in ours if each.get("patternProperties", {}).keys() <= patterns.keys()]
                found = self.gaps(
                    constraining([each.get("additionalProperties", True) for each in alike]), (rest,), naming
                )
                if found and rest is False:
                    yield Gap((), "values", "properties that it does not list")
                else:
                    yield from _at("*", found)
            if "propertyNames" in part:
                own = [_STRING, *(each.get("propertyNames", True) for each in ours)]
                if self.gaps(constraining(own), (part["propertyNames"],), None):
                    yield Gap((), "undecided", "propertyNames may refuse more names")

    def _dependency_gaps(self, ours: Parts, theirs: Parts) -> Iterator[Gap]:
        for part in theirs:
            for name, needed in part.get("dependentRequired", {}).items():
                had = {each for own in ours for each in own.get("dependentRequired", {}).get(name, ())}
                if False not in property_schemas(self._graph, ours, name):
                    lacking = [each for each in needed if each not in {name, *had, *required_names(ours)}]
                    yield from (Gap((), "values", f"{brief(name)} without {brief(each)}") for each in lacking)
            for name, node in part.get("dependentSchemas", {}).items():
                own_nodes = constraining([each.get("dependentSchemas", {}).get(name, True) for each in ours])
                if self.gaps(own_nodes, (node,), None):
                    yield Gap((), "undecided", f"the schema that depends on {brief(name)} changed")

    def _unless_shared(self, ours: Parts, theirs: Parts, keywords: tuple[str, ...]) -> Iterator[Gap]:
        def picked(parts: Parts) -> list[Node]:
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
                    yield Gap((), "values", f"strings outside the {keyword} {brief(part[keyword])}")


def _number_gaps(ours: Parts, theirs: Parts, type_: str) -> Iterator[Gap]:
    for sign, side in ((1, "below"), (-1, "above")):
        if bound(theirs, type_, sign) > bound(ours, type_, sign):
            limit = bound(theirs, "fraction", sign)[0] * sign
            exclusive = _has(theirs, "exclusiveMinimum" if sign > 0 else "exclusiveMaximum", limit)
            yield Gap((), "values", f"numbers {'at or ' * exclusive}{side} {limit}")
    steps = [part["multipleOf"] for part in ours if "multipleOf" in part] + [1] * (type_ == "integer")
    for part in theirs:
        if "multipleOf" in part and all(exact(step) % exact(part["multipleOf"]) for step in steps):
            yield Gap((), "values", f"numbers that are no multiple of {part['multipleOf']}")


def _written_sizes(parts: Parts, type_: str) -> tuple[float, float]:
    """Without the sizes that follow from other keywords, which have gaps of their own."""
    keywords = (f"min{SIZES[type_]}", f"max{SIZES[type_]}")
    return size_range([{key: part[key] for key in keywords if key in part} for part in parts], type_)


def _for_pattern(part: dict[str, Any], pattern: str) -> Node:
    """What `part` is sure to ask of an unlisted property whose name matches `pattern`."""
    patterns = part.get("patternProperties")
    return patterns.get(pattern, True) if patterns else part.get("additionalProperties", True)


def _is_unnamed(name: str, describing: Parts | None) -> bool:
    return describing is not None and not any(
        name in part.get(keyword, ())
        or (keyword == "dependentRequired" and any(name in names for names in part.get(keyword, {}).values()))
        for part in describing
        for keyword in ("properties", "required", "dependentRequired", "dependentSchemas")
    )


def _inside(describing: Parts | None, *keywords: str) -> Naming:
    if describing is None:
        return None
    found: list[Node] = []
    for keyword in keywords:
        for value in (part[keyword] for part in describing if keyword in part):
            is_map = keyword in ("properties", "patternProperties")
            found += value.values() if is_map else value if isinstance(value, list) else [value]
    return constraining(found)


def _has(parts: Parts, keyword: str, value: Any) -> bool:
    return any(keyword in part and part[keyword] == value for part in parts)


def _at(step: str, gaps: list[Gap]) -> Iterator[Gap]:
    return (gap._replace(at=(step, *gap.at)) for gap in gaps)
