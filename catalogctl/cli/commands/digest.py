import os
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import Directory, Json, Quiet
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.workspace import Workspace
from catalogctl.source.catalog import Catalog
from catalogctl.source.objects import SourceObject, digest_objects


class ObjectDocument(Document):
    kind: str
    id: str
    path: str
    digest: str


class Output(Document):
    objects: list[ObjectDocument]


def command(
    ctx: typer.Context,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", help="Or a bundle's id; else the whole catalog.")
    ] = None,
    kind: Annotated[str | None, typer.Option(metavar="K", help="Only this kind; or the kind of a loose file.")] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder of model weights, for a bundle's weightDigest.")
    ] = None,
    quiet: Quiet = False,
    directory: Directory = None,
    as_json: Json = False,
) -> Report:
    """These are the digests that a registry will show. Nothing is linted.

    Example:
      catalogctl digest prompts/support.md
      catalogctl digest support-agent-us-east --quiet
    """
    workspace = Workspace(ctx)
    files = [_file_of(workspace.catalog, *pair) for pair in zip(paths or (), workspace.paths(paths), strict=True)]
    objects = digest_objects(workspace.catalog, files, kind) if paths or kind or not weights else []
    if weights:
        from catalogctl.fetch.weights import weights_digest

        workspace.progress(f"Hashing {weights}")
        objects.append(SourceObject("weights", weights.resolve().name, str(weights), weights_digest(weights)))

    def show(out: Terminal) -> None:
        out.table([(item.digest,) if quiet else (item.digest, (item.kind, "dim"), item.path) for item in objects])

    return Report(Output([ObjectDocument(item.kind, item.id, item.path, item.digest) for item in objects]), show)


def _file_of(catalog: Catalog | None, given: Path, path: Path) -> Path:
    """A file or folder of that name comes before a bundle's id."""
    if catalog and not os.path.lexists(path) and given.as_posix() in catalog.loader.ids("bundle"):
        return catalog.root / catalog.bundle_file(given.as_posix()).path
    return path
