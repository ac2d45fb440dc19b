"""Finds the source files at the paths that a user names."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.source.catalog import Catalog
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.file_tree import LooseFileTree, MemoryTree, read_file
from catalogctl.source.loader import Loader, id_of
from catalogctl.source.source_file import SourceFile


def check_kind(kind: str | None) -> None:
    if kind is not None and kind not in KINDS:
        hint = suggestion(kind, KINDS) or f"The kinds are {', '.join(KINDS)}."
        raise UsageError(f"{shown(kind)} is not a kind", hint=hint)


def find_sources(catalog: Catalog | None, paths: Sequence[Path | str], kind: str | None = None) -> list[SourceFile]:
    """Returns the loaded files at or below `paths`, or all of the catalog's.

    `kind` picks among a folder's files, and says what a file outside the catalog's folders is.
    """
    check_kind(kind)
    if not paths:
        if catalog is None:
            raise UsageError(
                "there is no catalog.yaml here or above", hint="Name a file with --kind, or run `catalogctl init`."
            )
        paths = [catalog.root]
    return list(dict.fromkeys(source for path in paths for source in sources_at(catalog, Path(path), kind)))


def sources_at(catalog: Catalog | None, path: Path, kind: str | None) -> Iterator[SourceFile]:
    """Yields the loaded files at or below `path`, which may be in this catalog, in another one or in none."""
    if not os.path.lexists(path):
        raise NotFound("there is no such file or folder", place=str(path), hint="Check the path.")
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises where it may not look)
    inside = catalog and catalog.relative(path)
    owner = catalog if inside else Catalog.find(path if is_folder else path.parent)
    if owner and (relative := owner.relative(path)):
        entries = [
            entry for entry in owner.loader.under(relative) if kind in (None, entry.kind) and not entry.is_partial
        ]
        if entries or is_folder:
            yield from map(owner.loader.load, entries)
            return
    if is_folder:
        raise UsageError("this folder is not in a catalog", place=str(path), hint="Name its files, with --kind.")
    yield loose_file(owner or catalog, path, kind)


def loose_file(catalog: Catalog | None, path: Path, kind: str | None) -> SourceFile:
    """Loads a file that is in no folder of a catalog. Its references are looked up in `catalog`."""
    if kind is None:
        fitting = [name for name, each in KINDS.items() if each.suffix(f"/{path.name}")]
        fitting = ["skill"] if "skill" in fitting else fitting
        if len(fitting) != 1:
            raise UsageError(
                "this file is in no folder of a catalog, so its kind is unknown",
                place=str(path),
                hint=f"Add --kind with one of {', '.join(fitting or KINDS)}.",
            )
        kind = fitting[0]
    name = f"{path.absolute().parent.name}/{path.name}" if kind == "skill" else path.name
    source = SourceFile(kind, id_of(kind, name) or "", str(path), tree=LooseFileTree(path))
    loader = catalog.loader if catalog else Loader(MemoryTree({}))
    loader.read(source, read_file(path, str(path)))
    return source


def prompt_or_bundle_at(catalog: Catalog | None, path: Path) -> SourceFile:
    inside = catalog and catalog.relative(path)
    kind = "bundle" if inside and inside.startswith(f"{KINDS['bundle'].folder}/") else "prompt"
    sources = list(sources_at(catalog, path, kind))
    if len(sources) != 1:
        raise UsageError("this is not one file", place=str(path), hint="Name a prompt's file.")
    return sources[0]


def bundle_of(source: SourceFile) -> Bundle:
    """Returns the draft of a bundle file, or a bundle that holds nothing but the prompt of a prompt file."""
    if source.kind == "bundle":
        return source.draft().bundle
    member = source.member()
    members = {each.kind: each for each in (member, EMPTY_TOOLSET, EMPTY_SERVING)}
    spec = BundleSpec("draft", member.link, EMPTY_TOOLSET.link, EMPTY_SERVING.link)
    return Bundle.of(spec, lambda kind, _: members[kind])
