"""Compares a catalog's working tree with a Git revision: its objects, its settings and its trust policy."""

import os
import posixpath
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from catalogctl.diff.bundles import (
    MemberComparison,
    MemberKey,
    Members,
    bundle_changes,
    by_key,
    object_path,
    uses_of,
    with_final_paths,
)
from catalogctl.diff.change import ChangeClass, Diff, DiffChange, child_path
from catalogctl.diff.json_values import changed_keys, diff_values
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET, Member
from catalogctl.model.parse_yaml_json import Document, decode_text, parse_document, shown
from catalogctl.source.catalog import SETTINGS_FILE, Catalog, CatalogSettings
from catalogctl.source.draft import Draft
from catalogctl.source.file_tree import Tree
from catalogctl.source.git_revision import Revision
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceFile

_SETTINGS_THAT_GUARD = ("trust", "registry", "key", "lint")
_KEY_FILES = (("signers", "*", "key"), ("signers", "*", "keys", "*"), ("signers", "*", "retired", "*", "key"))

# The files of one state of a catalog, valid or not, by kind and id.
Sources = Mapping[MemberKey, SourceFile]

# Referrers come before what they reference, so that each member is judged where it is used.
_ORDER = ("bundle", "agent", "skill", "serving", "toolset")


def diff_since(catalog: Catalog, base: str, named: list[Path], kind: str | None, warn: Callable[[str], None]) -> Diff:
    """Returns the changes since the revision `base`, in the `named` paths if there are any, or else everywhere."""
    with closing(Revision(catalog.root, base)) as revision:
        if not revision.exists(SETTINGS_FILE):
            warn(f"{shown(base)} has no {SETTINGS_FILE} in this folder.")
        loaders = (Loader(revision), catalog.loader)
        paths = [_catalog_path(catalog, revision, path) for path in named] or ["."]
        old, new = (_sources(loader, ["."]) for loader in loaders)
        picked = {key for loader in loaders for key in _sources(loader, paths, kind)}
        for entry in catalog.loader.under("."):
            if (entry.kind, entry.id) in picked:
                catalog.loader.load(entry).check()
        diff = _diff_catalogs(old, new, picked if named or kind else None)
        if kind:
            return diff
        others = _root_file_changes(catalog, revision, paths, warn)
        return replace(diff, changes=Diff.of([*others, *diff.changes]).changes)


def _catalog_path(catalog: Catalog, revision: Revision, path: Path) -> str:
    relative = catalog.relative(path)
    if not os.path.lexists(path) and not relative and not path.is_absolute():
        # With -C, a relative path may name a file that has been removed from the catalog.
        relative = catalog.relative(catalog.root / path)
    if relative is None:
        raise UsageError("this path is outside the catalog", place=str(path), hint="Name one inside it.")
    if not (os.path.lexists(catalog.root / relative) or revision.exists(relative) or any(revision.files(relative))):
        raise NotFound("neither side has this file or folder", place=str(path), hint="Check the path.")
    return relative


def _sources(loader: Loader, paths: list[str], kind: str | None = None) -> Sources:
    entries = (entry for path in paths for entry in loader.under(path) if kind in (None, entry.kind))
    return {(entry.kind, entry.id): loader.load(entry) for entry in entries if entry.id is not None}


def _diff_catalogs(old: Sources, new: Sources, picked: Container[MemberKey] | None) -> Diff:
    """Returns the changes from `old` to `new`. `picked` limits them to those objects and what they reference."""
    old_values, new_values = ({key: each.value for key, each in side.items() if each.value} for side in (old, new))
    invalid = old.keys() - old_values.keys()
    keys = sorted({*old, *new_values}, key=_in_order)
    changed = [key for key in keys if key in invalid or _content(old_values.get(key)) != _content(new_values.get(key))]
    wanted = [key for key in changed if picked is None or key in picked]
    new_members = _members(new)
    comparison = MemberComparison(_members(old), new_members)
    changes: list[DiffChange] = []
    # These objects have already been compared as part of one that references them.
    compared_old: set[MemberKey] = set()
    compared_new: set[MemberKey] = set()
    for key in wanted:
        before, after, path = old_values.get(key), new_values.get(key), object_path(*key)
        was, now = _closure(old, key), _closure(new, key)
        if key in invalid:
            if after:
                error = old[key].first_error()
                summary = f"cannot be compared, as the old side is invalid: {error.place}: {error.message}"
                changes.append(DiffChange(path, "breaking", summary))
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
                changes += comparison.members(before, after, uses_of(key[1], new_members.values()))
        elif before or key not in compared_new:
            assert not isinstance(before, Draft)
            changes += comparison.members(before, after)
        # What only a removed or a new object references is covered by it only if it went or came too.
        if before and after:
            compared_old |= was
        elif before:
            compared_old |= was - new_values.keys()
        compared_new |= now if before else now - old_values.keys()
    for key in keys:
        if picked is None or key in picked:
            changes += _promotion_defaults(old_values.get(key), new_values.get(key))
    touched = set(wanted)
    affected = [
        key
        for key in changed
        if key[0] in ("bundle", "agent") and touched & (_closure(old, key) | _closure(new, key) | {key})
    ]
    bundles, agents = ([id for kind, id in affected if kind == name] for name in ("bundle", "agent"))
    return Diff.of(with_final_paths(changes), bundles, {*agents, *comparison.agents})


def _drafts(comparison: MemberComparison, old: Draft | None, new: Draft) -> list[DiffChange]:
    if old:
        return bundle_changes(comparison, new.id, old.bundle, new.bundle)
    # A new bundle is new in all of its members, also in those that other bundles had before.
    return bundle_changes(MemberComparison({}, by_key(new.bundle.members)), new.id, None, new.bundle)


def _promotion_defaults(old: Member | Draft | None, new: Member | Draft | None) -> Iterator[DiffChange]:
    """Compares the defaults that a bundle's file gives to `promote`, which are in no digest."""
    if isinstance(old, Draft) and isinstance(new, Draft):
        was, now = (
            {"cell": side.cell, "cells": list(side.cells), "label": side.label, "canary": to_builtins(side.canary)}
            for side in (old, new)
        )
        yield from diff_values(object_path("bundle", new.id), was, now, needs="nothing")
        was, now = ({"tenants": list(side.tenants)} for side in (old, new))
        yield from diff_values(object_path("bundle", new.id), was, now, _class_of_tenants, "nothing")


def _class_of_tenants(old: list[str], new: list[str]) -> ChangeClass:
    """A bundle with no tenants goes to whole cells, so emptying the list widens its reach the most."""
    return "privilege" if old and not (new and set(new) <= set(old)) else "compatible"


def _content(value: Member | Draft | None) -> bytes | None:
    """Returns the object's bytes. They hold the digests of all that it references, so they show any change below."""
    if isinstance(value, Draft):
        return value.bundle.content
    return value.content if value else None


def _members(sources: Sources) -> Members:
    written = [source.value for source in sources.values() if isinstance(source.value, Member)]
    return by_key([EMPTY_TOOLSET, EMPTY_SERVING, *written])


def _closure(sources: Sources, key: MemberKey) -> set[MemberKey]:
    """Returns the key of the object and those of all that it references, or none if it is missing or invalid."""
    source = sources.get(key)
    return {(each.kind, each.id) for each in source.closure()} if source and source.value else set()


def _in_order(key: MemberKey) -> tuple[int, MemberKey]:
    return _ORDER.index(key[0]) if key[0] in _ORDER else len(_ORDER), key


def _root_file_changes(
    catalog: Catalog, revision: Revision, paths: list[str], warn: Callable[[str], None]
) -> Iterator[DiffChange]:
    """Yields the changes to catalog.yaml and the trust policy, if `paths` include them."""
    tree, new_policy = catalog.loader.tree, posixpath.normpath(catalog.settings.trust)
    old_settings, settings = (_document(side, SETTINGS_FILE).value for side in (revision, tree))
    old_settings, settings = (each if isinstance(each, dict) else {} for each in (old_settings, settings))
    if "." in paths or SETTINGS_FILE in paths:
        for key, before, after in changed_keys(old_settings, settings):
            class_: ChangeClass = "privilege" if key in _SETTINGS_THAT_GUARD else "compatible"
            yield from _diff_as(class_, child_path(f"{SETTINGS_FILE}:", key), before, after)
    if new_policy.startswith(("../", "/")):
        warn(f"The trust policy {new_policy} is outside the catalog, and was not compared.")
    elif "." in paths or new_policy in paths:
        old_policy = posixpath.normpath(str(old_settings.get("trust", CatalogSettings().trust)))
        # Every change to the policy is a privilege, since it changes who may release what.
        before, after = _policy(revision, old_policy), _policy(tree, new_policy)
        yield from with_final_paths(_diff_as("privilege", f"{new_policy}:", before, after))


def _diff_as(class_: ChangeClass, path: str, old: Any, new: Any) -> Iterator[DiffChange]:
    return diff_values(path, old, new, lambda _old, _new: class_, needs="nothing")


def _document(tree: Tree, path: str) -> Document:
    """Parses a file. One that cannot be read counts as empty, and one that is invalid is compared by its digest."""
    try:
        data = tree.read(path)
    except InvalidInput:
        return Document({}, path)
    try:
        return parse_document(data, path)
    except InvalidInput:
        return Document({"invalid": digest_of(data)}, path)


def _policy(tree: Tree, path: str) -> Any:
    """Returns the policy with each key file's digest beside its name, since replacing the file changes who can sign."""
    document = _document(tree, path)
    for pattern in (*_KEY_FILES, ("trustedRoot",)):
        for at, written in list(document.select(*pattern)):
            if not isinstance(written, str) or not written.isprintable():
                continue
            file = posixpath.normpath(posixpath.join(posixpath.dirname(path), written))
            try:
                digest = digest_of(decode_text(tree.read(file), file).strip().encode())
            except InvalidInput:
                continue
            document.get(*at[:-1])[at[-1]] = f"{written} ({digest[:19]})"
    return document.value
