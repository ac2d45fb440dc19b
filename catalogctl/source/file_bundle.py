"""The bundle that one file stands for."""

from collections.abc import Callable
from pathlib import Path

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.errors import UsageError
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET
from catalogctl.source.catalog import Catalog
from catalogctl.source.kinds import KINDS
from catalogctl.source.objects import sources_at


def bundle_at(catalog: Catalog | None, path: Path, warn: Callable[[str], None]) -> Bundle:
    """A bundle's file, or a bundle that holds this prompt file alone."""
    inside = catalog and catalog.relative(path)
    kind = "bundle" if inside and inside.startswith(f"{KINDS['bundle'].folder}/") else "prompt"
    sources = list(sources_at(catalog, path, kind))
    if len(sources) != 1:
        raise UsageError("this is not one file", place=str(path), hint="Name a prompt's file.")
    if kind == "bundle":
        return sources[0].draft().bundle
    member = sources[0].member()
    for note in sources[0].notes:
        warn(str(note.error))
    members = {each.kind: each for each in (member, EMPTY_TOOLSET, EMPTY_SERVING)}
    spec = BundleSpec("draft", member.link, EMPTY_TOOLSET.link, EMPTY_SERVING.link)
    return Bundle.of(spec, lambda kind, _: members[kind])
