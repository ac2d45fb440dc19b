"""Compares two states of a whole catalog."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from catalogctl.diff.bundles import (
    MemberComparison,
    MemberKey,
    Members,
    bundle_changes,
    by_key,
    object_path,
    with_final_paths,
)
from catalogctl.diff.change import Diff, DiffChange
from catalogctl.diff.json_schema.changes import SchemaUse
from catalogctl.diff.json_values import diff_values
from catalogctl.model.definitions import Serving, Toolset
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET, Member
from catalogctl.source.draft import Draft
from catalogctl.source.source_file import SourceFile

# Referrers come before what they reference, so that each member is judged where it is used.
_ORDER = ("bundle", "agent", "skill", "serving", "toolset")


@dataclass(frozen=True)
class CatalogContents:
    """The objects of one state of a catalog, by kind and id."""

    objects: Mapping[MemberKey, Member | Draft]
    # The objects that could not be loaded, each with the reason.
    invalid: Mapping[MemberKey, str]

    @classmethod
    def of(cls, sources: Iterable[SourceFile]) -> "CatalogContents":
        objects, invalid = {}, {}
        for source in sources:
            if source.value:
                objects[source.kind, source.id] = source.value
            else:
                error = source.first_error()
                invalid[source.kind, source.id] = f"{error.place}: {error.message}"
        return cls(objects, invalid)

    @cached_property
    def members(self) -> Members:
        written = [each for each in self.objects.values() if isinstance(each, Member)]
        return by_key([EMPTY_TOOLSET, EMPTY_SERVING, *written])

    def closure(self, key: MemberKey) -> set[MemberKey]:
        """Returns the key of the object, if it exists, and those of all that it references."""
        value = self.objects.get(key)
        if isinstance(value, Draft):
            return {key, *by_key(value.bundle.members)}
        links = value.definition.links() if value else ()
        return ({key} if value else set()).union(*(self.closure((kind, link.id)) for kind, link in links))


def diff_catalogs(old: CatalogContents, new: CatalogContents, picked: Container[MemberKey] | None = None) -> Diff:
    """Returns the changes from `old` to `new`. `picked` limits them to those objects and what they reference."""
    keys = sorted({*old.objects, *old.invalid, *new.objects}, key=_in_order)
    changed = [key for key in keys if key in old.invalid or _content(old, key) != _content(new, key)]
    wanted = [key for key in changed if picked is None or key in picked]
    comparison = MemberComparison(old.members, new.members)
    changes: list[DiffChange] = []
    # These objects have already been compared as part of one that references them.
    compared_old: set[MemberKey] = set()
    compared_new: set[MemberKey] = set()
    for key in wanted:
        before, after, path = old.objects.get(key), new.objects.get(key), object_path(*key)
        was, now = old.closure(key), new.closure(key)
        if key in old.invalid:
            if after:
                changes.append(
                    DiffChange(path, "breaking", f"cannot be compared, as the old side is invalid: {old.invalid[key]}")
                )
            elif key not in compared_old:
                changes.append(DiffChange(path, "compatible", f"invalid {key[0]} removed", "nothing"))
        if after is None:
            if before and key not in compared_old:
                is_served = key[0] in ("bundle", "toolset")
                changes.append(DiffChange(path, "breaking" if is_served else "compatible", f"{key[0]} removed"))
        elif isinstance(after, Draft):
            assert not isinstance(before, Member)
            changes += _drafts(comparison, before, after)
        elif key[0] == "schema" and before:
            assert isinstance(before, Member)
            if picked is not None or key not in compared_old or key not in compared_new:
                changes += comparison.members(before, after, uses_of(key[1], new.members.values()))
        elif before or key not in compared_new:
            assert not isinstance(before, Draft)
            changes += comparison.members(before, after)
        # What only a removed or a new object references is covered by it only if it went or came too.
        if before and after:
            compared_old |= was
        elif before:
            compared_old |= was - new.objects.keys()
        compared_new |= now if before else now - old.objects.keys()
    for key in keys:
        if picked is None or key in picked:
            changes += _promotion_defaults(old.objects.get(key), new.objects.get(key))
    touched = set(wanted)
    affected = [
        key
        for key in changed
        if key[0] in ("bundle", "agent") and touched & (old.closure(key) | new.closure(key) | {key})
    ]
    bundles, agents = ([id for kind, id in affected if kind == name] for name in ("bundle", "agent"))
    return Diff.of(with_final_paths(changes), bundles, {*agents, *comparison.agents})


def uses_of(schema_id: str, members: Iterable[Member]) -> list[SchemaUse]:
    """Returns whether the members use a schema as an input, an output or both. An unused one counts as an input."""
    uses: dict[str, SchemaUse] = {Toolset.kind: "input", Serving.kind: "output"}
    users = (member for member in members if member.kind in uses)
    found = {
        uses[user.kind]
        for user in users
        for kind, link in user.definition.links()
        if (kind, link.id) == ("schema", schema_id)
    }
    return sorted(found) or ["input"]


def _drafts(comparison: MemberComparison, old: Draft | None, new: Draft) -> list[DiffChange]:
    if old:
        return bundle_changes(comparison, new.id, old.bundle, new.bundle)
    # A new bundle is new in all of its members, also in those that other bundles had before.
    return bundle_changes(MemberComparison({}, by_key(new.bundle.members)), new.id, None, new.bundle)


def _promotion_defaults(old: Member | Draft | None, new: Member | Draft | None) -> Iterator[DiffChange]:
    """Compares the defaults that a bundle's file gives to `promote`, which are in no digest."""
    if isinstance(old, Draft) and isinstance(new, Draft):
        was, now = (
            msgspec.to_builtins(
                {"cell": side.cell, "cells": list(side.cells), "label": side.label, "canary": side.canary}
            )
            for side in (old, new)
        )
        yield from diff_values(object_path("bundle", new.id), was, now, needs="nothing")


def _content(contents: CatalogContents, key: MemberKey) -> bytes | None:
    """Returns the object's bytes. They hold the digests of all that it references, so they show any change below."""
    value = contents.objects.get(key)
    if isinstance(value, Draft):
        return value.bundle.content
    return value.content if value else None


def _in_order(key: MemberKey) -> tuple[int, MemberKey]:
    return _ORDER.index(key[0]) if key[0] in _ORDER else len(_ORDER), key
