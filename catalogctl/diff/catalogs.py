"""Changes between two states of a whole catalog."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from catalogctl.diff.bundles import bundle_changes
from catalogctl.diff.change import Change, Class, Diff, below
from catalogctl.diff.members import Comparison, Key, Members, finished, object_path
from catalogctl.diff.schemas import Use
from catalogctl.diff.values import changed_keys, diff_values
from catalogctl.model.definitions import Serving, Toolset
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET, Member
from catalogctl.source.draft import Draft
from catalogctl.source.settings import SETTINGS_FILE
from catalogctl.source.source_file import SourceFile

# Referrers come before what they reference, so that each member is judged where it is used.
_ORDER = ("bundle", "agent", "skill", "serving", "toolset")
_SETTINGS_THAT_GUARD = ("trust", "registry", "key", "lint")


@dataclass(frozen=True)
class Snapshot:
    """A catalog's valid objects."""

    objects: Mapping[Key, Member | Draft]
    # Why each of the others has no value.
    invalid: Mapping[Key, str]

    @classmethod
    def of(cls, sources: Iterable[SourceFile]) -> "Snapshot":
        objects, invalid = {}, {}
        for source in sources:
            if source.value:
                objects[source.kind, source.id] = source.value
            else:
                error = next(problem.error for each in source.closure() for problem in each.problems)
                invalid[source.kind, source.id] = f"{error.place}: {error.message}"
        return cls(objects, invalid)

    @cached_property
    def members(self) -> Members:
        empty = {(member.kind, ""): member for member in (EMPTY_TOOLSET, EMPTY_SERVING)}
        return empty | {key: value for key, value in self.objects.items() if isinstance(value, Member)}

    def reach(self, key: Key) -> set[Key]:
        """The object at `key`, if there is one, and all that it references."""
        value = self.objects.get(key)
        if isinstance(value, Draft):
            return {key, *((member.kind, member.id) for member in value.bundle.members)}
        links = value.definition.links() if value else ()
        return ({key} if value else set()).union(*(self.reach((kind, link.id)) for kind, link in links))


def diff_catalogs(old: Snapshot, new: Snapshot, picked: Container[Key] | None = None) -> Diff:
    """`picked` keeps to those objects and what they reference."""
    keys = sorted({*old.objects, *old.invalid, *new.objects}, key=_in_order)
    changed = [key for key in keys if key in old.invalid or _content(old, key) != _content(new, key)]
    wanted = [key for key in changed if picked is None or key in picked]
    comparison = Comparison(old.members, new.members)
    changes: list[Change] = []
    # What has been compared as part of another object: on the old side, and on the new.
    left: set[Key] = set()
    entered: set[Key] = set()
    for key in wanted:
        before, after, path = old.objects.get(key), new.objects.get(key), object_path(*key)
        was, now = old.reach(key), new.reach(key)
        if key in old.invalid:
            if after:
                changes.append(
                    Change(path, "breaking", f"cannot be compared, as the old side is invalid: {old.invalid[key]}")
                )
            elif key not in left:
                changes.append(Change(path, "compatible", f"invalid {key[0]} removed", "nothing"))
        if after is None:
            if before and key not in left:
                is_served = key[0] in ("bundle", "toolset")
                changes.append(Change(path, "breaking" if is_served else "compatible", f"{key[0]} removed"))
        elif isinstance(after, Draft):
            assert not isinstance(before, Member)
            changes += _drafts(comparison, before, after)
        elif key[0] == "schema" and before:
            assert isinstance(before, Member)
            if picked is not None or key not in left or key not in entered:
                changes += comparison.members(before, after, uses_of(key[1], new.members.values()))
        elif before or key not in entered:
            assert not isinstance(before, Draft)
            changes += comparison.members(before, after)
        if before and after:
            left |= was
        elif before:
            left |= was - new.objects.keys()
        entered |= now if before else now - old.objects.keys()
    for key in keys:
        if picked is None or key in picked:
            changes += _defaults(old.objects.get(key), new.objects.get(key))
    touched = set(wanted)
    affected = [key for key in changed if key[0] in _ORDER[:2] and touched & (old.reach(key) | new.reach(key) | {key})]
    bundles, agents = ([id for kind, id in affected if kind == name] for name in ("bundle", "agent"))
    return Diff.of(finished(changes), bundles, {*agents, *comparison.agents})


def uses_of(schema_id: str, members: Iterable[Member]) -> list[Use]:
    """How a catalog uses a schema. One that nothing references is taken for a tool's."""
    uses: dict[str, Use] = {Toolset.kind: "input", Serving.kind: "output"}
    users = (member for member in members if member.kind in uses)
    found = {
        uses[user.kind]
        for user in users
        for kind, link in user.definition.links()
        if (kind, link.id) == ("schema", schema_id)
    }
    return sorted(found) or ["input"]


def diff_policies(name: str, old: Any, new: Any) -> Iterator[Change]:
    """Any edit of a trust policy changes who may release what."""
    return finished(diff_values(f"{name}:", old, new, _always("privilege"), "nothing"))


def diff_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    for key, before, after in changed_keys(old, new):
        judge = _always("privilege" if key in _SETTINGS_THAT_GUARD else "compatible")
        yield from diff_values(below(f"{SETTINGS_FILE}:", key), before, after, judge, "nothing")


def _drafts(comparison: Comparison, old: Draft | None, new: Draft) -> list[Change]:
    if old:
        return bundle_changes(comparison, new.id, old.bundle, new.bundle)
    # A new bundle is new in all of its members, also in those that other bundles had before.
    members = {(member.kind, member.id): member for member in new.bundle.members}
    return bundle_changes(Comparison({}, members), new.id, None, new.bundle)


def _defaults(old: Member | Draft | None, new: Member | Draft | None) -> Iterator[Change]:
    """What a bundle's file says to `promote`, which is in no digest."""
    if isinstance(old, Draft) and isinstance(new, Draft):
        was, now = (
            msgspec.to_builtins(
                {"cell": side.cell, "cells": list(side.cells), "label": side.label, "canary": side.canary}
            )
            for side in (old, new)
        )
        yield from diff_values(object_path("bundle", new.id), was, now, needs="nothing")


def _content(snapshot: Snapshot, key: Key) -> bytes | None:
    """It holds the digests of all that the object references."""
    value = snapshot.objects.get(key)
    return value.bundle.content if isinstance(value, Draft) else value.content if value else None


def _in_order(key: Key) -> tuple[int, Key]:
    return _ORDER.index(key[0]) if key[0] in _ORDER else len(_ORDER), key


def _always(class_: Class) -> Callable[[Any, Any], Class]:
    return lambda _old, _new: class_
