from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import Directory, DryRun, Json, Registry, Trust
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import OK, Terminal
from catalogctl.cli.workspace import Workspace
from catalogctl.publish.pull import check_destination, eval_files, write_files
from catalogctl.reader.resolve import resolve
from catalogctl.source.export import bundle_files


class Output(Document):
    ref: str
    bundle_digest: str
    directory: str
    files: list[str]
    dry_run: bool


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A scope of a label, a digest or a bundle's id.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="A new or empty folder.")],
    evals: Annotated[bool, typer.Option("--evals", help="Also write its attested eval results, to evals/.")] = False,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Report:
    """The folder is a small catalog, whose files have the same digests again.

    Example:
      catalogctl pull support-agent/us-east:production -o released
    """
    workspace = Workspace(ctx)
    resolution = resolve(workspace.reader, workspace.ref(ref))
    for note in resolution.notes:
        workspace.warn(note)
    bundle = resolution.bundle
    files, pulled = bundle_files(bundle), f"{bundle.product}@{bundle.digest}"
    if evals:
        files = eval_files(workspace.reader.content(bundle.product), bundle) | files
    (check_destination if dry_run else write_files)(output, files)

    def show(out: Terminal) -> None:
        out.line(OK, f" Verified {pulled}, and {'would write' if dry_run else 'wrote'} to ", (str(output), "bold"))
        out.table([[name] for name in sorted(files)], indent=4)

    return Report(Output(pulled, bundle.digest, str(output), sorted(files), dry_run), show)
