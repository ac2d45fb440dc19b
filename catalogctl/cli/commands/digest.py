from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import Directory, Json
from catalogctl.cli.report import Document, Report
from catalogctl.cli.workspace import Workspace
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
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH", help="Else the whole catalog.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="K", help="Only this kind; or the kind of a loose file.")] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder of model weights, for a bundle's weightDigest.")
    ] = None,
    directory: Directory = None,
    as_json: Json = False,
) -> Report:
    """These are the digests that a registry will show. Nothing is linted.

    Example:
      catalogctl digest prompts/support.md
    """
    workspace = Workspace(ctx)
    objects = digest_objects(workspace.catalog, workspace.paths(paths), kind) if paths or kind or not weights else []
    if weights:
        from catalogctl.reader.weights import weights_digest

        workspace.progress(f"Hashing {weights}")
        objects.append(SourceObject("weights", weights.resolve().name, str(weights), weights_digest(weights)))
    return Report(
        Output([ObjectDocument(item.kind, item.id, item.path, item.digest) for item in objects]),
        lambda out: out.table([(item.digest, (item.kind, "dim"), item.path) for item in objects]),
    )
