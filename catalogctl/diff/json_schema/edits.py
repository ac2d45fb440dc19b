"""Lists what was edited in a JSON Schema, by the place in the value that it describes, without judging it."""

import json
from collections import deque
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

from catalogctl.diff.change import DiffChange, child_path
from catalogctl.diff.json_schema.normal_form import target_of
from catalogctl.diff.json_values import ABSENT, equal, is_reordered, show_change, show_list_change, show_value, without
from catalogctl.diff.word_diff import diff_text
from catalogctl.model.canonical_json import subschemas

WORDING = ("title", "description", "$comment", "examples", "example")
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


def path_of(path: str, at: ValuePath) -> str:
    return reduce(child_path, at, path)


def written_alike(old: Any, new: Any) -> bool:
    """Returns whether the schemas are equal and have their keys in the same order."""
    return bool(old == new) and json.dumps(old) == json.dumps(new)


class SchemaEdits:
    """Walks two schemas side by side. A definition that is used in several places is reported at the first."""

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
        path = path_of(self._path, (*at, keyword))
        if keyword in WORDING:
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
            describe = show_list_change if isinstance(old, list) and isinstance(new, list) else show_change
            is_whole = any(isinstance(side, dict) or keyword in _BRANCHES for side in (old, new))
            yield SchemaEdit(at, f"{keyword} {describe(old, new, path)}", is_whole)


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
