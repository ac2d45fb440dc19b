"""Compares a catalog's working tree with a Git revision."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from catalogctl.diff.bundles import with_final_paths
from catalogctl.diff.catalogs import CatalogContents, diff_catalogs
from catalogctl.diff.change import ChangeClass, Diff, DiffChange, child_path
from catalogctl.diff.json_values import changed_keys, diff_values
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.parse_yaml_json import Document, decode_text, parse_document, shown
from catalogctl.source.catalog import SETTINGS_FILE, Catalog, CatalogSettings
from catalogctl.source.file_tree import Tree
from catalogctl.source.git_revision import Revision
from catalogctl.source.loader import Loader
from catalogctl.source.source_file import SourceFile

_SETTINGS_THAT_GUARD = ("trust", "registry", "key", "lint")
_KEY_FILES = (("signers", "*", "key"), ("signers", "*", "keys", "*"), ("signers", "*", "retired", "*", "key"))


def diff_since(catalog: Catalog, base: str, named: list[Path], kind: str | None, warn: Callable[[str], None]) -> Diff:
    """Returns the changes since the revision `base`, in the `named` paths if there are any, or else everywhere."""
    with closing(Revision(catalog.root, base)) as revision:
        if not revision.exists(SETTINGS_FILE):
            warn(f"{shown(base)} has no {SETTINGS_FILE} in this folder.")
        loaders = (Loader(revision), catalog.loader)
        paths = [_catalog_path(catalog, revision, path) for path in named]
        old, new = (list(_objects(loader, ["."])) for loader in loaders)
        picked = [list(_objects(loader, paths or ["."], kind)) for loader in loaders]
        keys = {(source.kind, source.id) for side in picked for source in side}
        for source in new:
            if (source.kind, source.id) in keys:
                source.check()
        diff = diff_catalogs(CatalogContents.of(old), CatalogContents.of(new), keys if paths or kind else None)
        if kind:
            return diff
        others = _root_file_changes(catalog, revision, lambda name: not paths or "." in paths or name in paths, warn)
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


def _objects(loader: Loader, paths: list[str], kind: str | None = None) -> Iterator[SourceFile]:
    entries = dict.fromkeys(entry for path in paths for entry in loader.under(path))
    return (loader.load(entry) for entry in entries if entry.id is not None and kind in (None, entry.kind))


def _root_file_changes(
    catalog: Catalog, revision: Revision, is_picked: Callable[[str], bool], warn: Callable[[str], None]
) -> Iterator[DiffChange]:
    """Yields the changes to catalog.yaml and the trust policy."""
    tree, new_policy = catalog.loader.tree, posixpath.normpath(catalog.settings.trust)
    old_settings, settings = (_document(side, SETTINGS_FILE).value for side in (revision, tree))
    old_settings, settings = (each if isinstance(each, dict) else {} for each in (old_settings, settings))
    if is_picked(SETTINGS_FILE):
        for key, before, after in changed_keys(old_settings, settings):
            class_: ChangeClass = "privilege" if key in _SETTINGS_THAT_GUARD else "compatible"
            yield from _diff_as(class_, child_path(f"{SETTINGS_FILE}:", key), before, after)
    if new_policy.startswith(("../", "/")):
        warn(f"The trust policy {new_policy} is outside the catalog, and was not compared.")
    elif is_picked(new_policy):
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
