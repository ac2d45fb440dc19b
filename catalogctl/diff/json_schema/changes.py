"""Lists the changes between two JSON Schemas. The edits say what happened, and the proof says what breaks."""

import copy
import json
from collections import deque
from collections.abc import Iterator
from functools import reduce
from typing import Any, Literal, NamedTuple

from catalogctl.diff.change import DiffChange, child_path
from catalogctl.diff.json_schema.normal_form import Undecided
from catalogctl.diff.json_schema.subschema import Gap, find_gaps
from catalogctl.diff.json_values import (
    ABSENT,
    equal,
    is_reordered,
    show_change,
    show_edit,
    show_items,
    show_value,
    without,
)
from catalogctl.diff.word_diff import diff_text
from catalogctl.model.canonical_json import subschemas
from catalogctl.model.schema_references import target_of

# An input breaks its callers by accepting less. An output breaks its consumers by allowing more.
SchemaUse = Literal["input", "output"]

_PHRASES = {
    "input": {"values": "no longer accepts", "missing": "now required", "property": "removed"},
    "output": {
        "values": "may now give",
        "missing": "no longer required",
        "property": "may now appear, which the old schema forbids",
    },
}

_WORDING = ("title", "description", "$comment", "examples", "example")
_DEFINITIONS = ("$defs", "definitions")
# For each keyword that holds one schema: the steps from the current value to the one that this schema describes.
_STEPS: dict[str, tuple[str, ...]] = {
    "items": ("[]",),
    "additionalProperties": ("*",),
    **dict.fromkeys(("not", "if", "then", "else", "contains"), ()),
}
_BRANCHES = ("allOf", "anyOf", "oneOf", "prefixItems")

ValuePath = tuple[str, ...]


class SchemaEdit(NamedTuple):
    at: ValuePath
    text: str
    # Whether the edit also concerns everything inside the value at its place.
    is_whole: bool = False


def diff_schemas(path: str, old: Any, new: Any, use: SchemaUse = "input") -> list[DiffChange]:
    """Returns one change for each place in the value that was edited, or where compatibility cannot be proved."""
    # Unlike `==`, the JSON texts also differ when only the order of the keys does.
    if old == new and json.dumps(old) == json.dumps(new):
        return []
    gaps: dict[ValuePath, list[Gap]] = {}
    for gap in _gaps(old, new, use):
        gaps.setdefault(gap.at, []).append(gap)
    above_gaps = {at[:length] for at in gaps for length in range(len(at))}
    undecided = {at for at, found in gaps.items() if any(gap.kind == "undecided" for gap in found)}
    edits = _SchemaEdits(path, old, new)
    notes: dict[ValuePath, list[str]] = {at: [] for at in gaps}
    breaking = set(gaps)
    for at, text, is_whole in edits.notes:
        notes.setdefault(at, []).append(text)
        if (is_whole and at in above_gaps) or any(at[:length] in undecided for length in range(len(at))):
            breaking.add(at)
    changes = []
    for at, texts in notes.items():
        effects = _effects(gaps.get(at, []), _path_of(path, at), use)
        effect, cause = "; ".join(effects), "; ".join(text for text in dict.fromkeys(texts) if text not in effects)
        summary = f"{effect} ({cause})" if effect and cause else effect or cause
        changes.append(DiffChange(_path_of(path, at), "breaking" if at in breaking else "compatible", summary))
    return (changes + edits.wording) or [DiffChange(path, "compatible", "written differently")]


def _gaps(old: Any, new: Any, use: SchemaUse) -> list[Gap]:
    try:
        return find_gaps(old, new, as_call=True) if use == "input" else find_gaps(new, old, as_call=False)
    except (Undecided, RecursionError) as error:
        reason = str(error) if isinstance(error, Undecided) else "its references go too deep"
        return [] if equal(_without_wording(old), _without_wording(new)) else [Gap((), "undecided", reason)]


def _without_wording(schema: Any) -> Any:
    bare = copy.deepcopy(schema)
    for _, each in list(subschemas(bare)):
        for keyword in _WORDING:
            if not isinstance(each.get(keyword), dict | bool):
                each.pop(keyword, None)
    return bare


def _effects(gaps: list[Gap], path: str, use: SchemaUse) -> list[str]:
    """Words what the gaps at one place mean for callers or consumers."""
    phrases = _PHRASES[use]
    values = list({repr(gap.what): gap.what for gap in gaps if gap.kind == "value"}.values())
    groups = list(dict.fromkeys(gap.what for gap in gaps if gap.kind == "values"))
    if values:
        groups.append(show_items(values, path))
    effects = [phrases[gap.kind] for gap in gaps if gap.kind in ("missing", "property")]
    if groups:
        effects.append(f"{phrases['values']} {', '.join(groups)}")
    effects += [f"cannot be proved compatible, as {gap.what}" for gap in gaps if gap.kind == "undecided"]
    return list(dict.fromkeys(effects))


def _path_of(path: str, at: ValuePath) -> str:
    return reduce(child_path, at, path)


class _SchemaEdits:
    """Walks two schemas side by side and lists what was edited, without judging it.

    A definition that is used in several places is reported at the first.
    """

    def __init__(self, path: str, old: Any, new: Any) -> None:
        self.notes: list[SchemaEdit] = []
        self.wording: list[DiffChange] = []
        self._path = path
        self._waiting: deque[tuple[ValuePath, Any, Any]] = deque([((), old, new)])
        seen = set()
        while self._waiting:
            at, before, after = self._waiting.popleft()
            (before, old_id), (after, new_id) = _followed(old, before), _followed(new, after)
            if (old_id, new_id) not in seen:
                seen.add((old_id, new_id))
                self._compare(at, before, after)
        unused = _unused(old), _unused(new)
        for name in {**unused[0], **unused[1]}:
            sides = [each.get(name, ABSENT) for each in unused]
            if not equal(*sides):
                self.notes.append(SchemaEdit(("$defs", name), f"unused; {show_change(*sides)}"))

    def _compare(self, at: ValuePath, old: Any, new: Any) -> None:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            if not equal(old, new):
                self.notes.append(SchemaEdit(at, show_change(old, new), is_whole=True))
            return
        for keyword in without({**old, **new}, _DEFINITIONS):
            before, after = old.get(keyword, ABSENT), new.get(keyword, ABSENT)
            if keyword == "properties" and _all(dict, before, after):
                self._properties(at, old.get(keyword, {}), new.get(keyword, {}))
            elif keyword in _STEPS and isinstance(before, dict) and isinstance(after, dict):
                self._waiting.append(((*at, *_STEPS[keyword]), before, after))
            elif keyword in _BRANCHES and isinstance(before, list) and isinstance(after, list):
                self._branches(at, keyword, before, after)
            elif not equal(before, after):
                self.notes += self._keyword(at, keyword, before, after)

    def _properties(self, at: ValuePath, old: dict[str, Any], new: dict[str, Any]) -> None:
        for name in {**old, **new}:
            if name in old and name in new:
                self._waiting.append(((*at, name), old[name], new[name]))
            else:
                text = f"added: {show_value({name: new[name]})}" if name in new else "removed"
                self.notes.append(SchemaEdit((*at, name), text, is_whole=True))
        if is_reordered(old, new):
            self.notes.append(SchemaEdit(at, f"properties reordered: {show_value(list(new))}"))

    def _branches(self, at: ValuePath, keyword: str, old: list[Any], new: list[Any]) -> None:
        if keyword == "prefixItems":
            self._waiting += (((*at, f"[{i}]"), *pair) for i, pair in enumerate(zip(old, new, strict=False)))
        else:
            # Unchanged branches are paired wherever they stand, and the others are paired in order.
            was, now = ({json.dumps(branch): branch for branch in side} for side in (old, new))
            self._waiting += ((at, was[text], now[text]) for text in was if text in now)
            if is_reordered(was, now):
                self.notes.append(SchemaEdit(at, f"{keyword} reordered"))
            old, new = list(without(was, now).values()), list(without(now, was).values())
            self._waiting += ((at, *pair) for pair in zip(old, new, strict=False))
        for verb, branches in (("loses", old[len(new) :]), ("gains", new[len(old) :])):
            self.notes += (
                SchemaEdit(at, f"{keyword} {verb} {show_value(branch)}", is_whole=True) for branch in branches
            )

    def _keyword(self, at: ValuePath, keyword: str, old: Any, new: Any) -> Iterator[SchemaEdit]:
        path = _path_of(self._path, (*at, keyword))
        if keyword in _WORDING:
            texts = ["" if side is ABSENT else side for side in (old, new)]
            worded = diff_text(path, *texts) if _all(str, old, new) else []
            self.wording += worded or [DiffChange(path, "wording", show_change(old, new, path))]
        elif keyword == "required" and _all(list, old, new):
            was, now = (dict.fromkeys(map(str, () if side is ABSENT else side)) for side in (old, new))
            yield from (SchemaEdit((*at, name), "now required") for name in now if name not in was)
            yield from (SchemaEdit((*at, name), "no longer required") for name in was if name not in now)
            if is_reordered(was, now):
                yield SchemaEdit(at, "required reordered")
        else:
            is_whole = any(isinstance(side, dict) or keyword in _BRANCHES for side in (old, new))
            yield SchemaEdit(at, f"{keyword} {show_edit(old, new, path)}", is_whole)


def _all(shape: type, *sides: Any) -> bool:
    return all(side is ABSENT or isinstance(side, shape) for side in sides)


def _followed(root: Any, schema: Any) -> tuple[Any, int]:
    """Returns `schema` with what it refers to written in, and a number that identifies the result."""
    identity, seen = id(schema), set()
    while isinstance(schema, dict) and isinstance(target := target_of(root, schema.get("$ref")), dict):
        own = without(schema, ("$ref", *_DEFINITIONS))
        if id(target) in seen:
            break
        seen.add(id(target))
        identity = identity if own else id(target)
        schema = {**target, **own}
    return schema, identity


def _unused(root: Any) -> dict[str, Any]:
    """Returns the definitions that nothing refers to. They matter because a model is still sent them."""
    tables = [root[key] for key in _DEFINITIONS if isinstance(root, dict) and isinstance(root.get(key), dict)]
    if not tables:
        return {}
    used = {id(target_of(root, schema["$ref"])) for _, schema in subschemas(root) if "$ref" in schema}
    return {name: schema for table in tables for name, schema in table.items() if id(schema) not in used}
