from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import Directory, Json
from catalogctl.cli.report import Document, Report
from catalogctl.cli.workspace import Workspace
from catalogctl.source.objects import digest_objects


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
    directory: Directory = None,
    as_json: Json = False,
) -> Report:
    """These are the digests that a registry will show. Nothing is linted.

    Example:
      catalogctl digest prompts/support.md
    """
    workspace = Workspace(ctx)
    objects = digest_objects(workspace.catalog, workspace.paths(paths), kind)
    return Report(
        Output([ObjectDocument(item.kind, item.id, item.path, item.digest) for item in objects]),
        lambda out: out.table([(item.digest, (item.kind, "dim"), item.path) for item in objects]),
    )
