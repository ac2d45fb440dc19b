"""Builds a bundle from one prompt file or bundle file, for commands that take a path."""

from pathlib import Path

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.errors import UsageError
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET
from catalogctl.source.catalog import Catalog
from catalogctl.source.find_sources import sources_at
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import SourceFile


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
