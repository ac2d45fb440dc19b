from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import Directory, DryRun, Json, Registry, Trust
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import OK, UNCHANGED, Terminal
from catalogctl.cli.workspace import Workspace
from catalogctl.model.errors import UsageError
from catalogctl.util.concurrency import in_background


class Output(Document):
    # Null for --owned.
    ref: str | None
    bundle_digest: str | None
    directory: str
    files: list[str]
    removed: list[str]
    dry_run: bool


def command(
    ctx: typer.Context,
    ref: Annotated[
        str | None, typer.Argument(metavar="REF", help="A scope of a label, a digest or a bundle's id.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="DIR", help="A new or empty folder.")] = None,
    owned: Annotated[
        bool, typer.Option("--owned", help="Write the operators' versions into the catalog; REF is a product.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="With --owned: overwrite files that have changes of their own.")
    ] = False,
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
      catalogctl pull --owned
    """
    workspace = Workspace(ctx)
    if owned and not (output or evals):
        return _pull_owned(workspace, ref, force)
    if not (ref and output) or owned or force:
        raise UsageError("name what to pull, in one way", hint="Write `pull REF -o DIR`, or `pull --owned [PRODUCT]`.")
    workspace.expect([ref])
    from catalogctl.fetch.resolve import resolve
    from catalogctl.publish.pull import check_destination, eval_files, write_files

    resolving = in_background(partial(resolve, workspace.reader, workspace.ref(ref)))
    from catalogctl.source.export import bundle_files

    workspace.progress(f"Pulling {ref}")
    resolution = resolving()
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

    return Report(Output(pulled, bundle.digest, str(output), sorted(files), [], dry_run), show)


def _pull_owned(workspace: Workspace, name: str | None, force: bool) -> Report:
    from catalogctl.publish.pull_owned import apply_updates, plan_updates
    from catalogctl.publish.targets import products_of

    catalog = workspace.require_catalog()
    products = products_of(catalog)
    if name:
        products = [name if name in products else workspace.ref(name, as_written=True).product]
    updates = plan_updates(
        catalog,
        [item for product in products for item in workspace.reader.owners(product).current.values()],
        force=force,
    )
    if not workspace.dry_run:
        apply_updates(catalog, updates)

    def show(out: Terminal) -> None:
        verb = "would write" if workspace.dry_run else "wrote"
        for update in updates:
            out.line(
                OK,
                " ",
                (update.definition, "bold"),
                f": {verb} {', '.join(update.written)}",
                f", in place of {', '.join(update.removed)}" * bool(update.removed),
            )
        if not updates:
            out.line(UNCHANGED, " The catalog has every operator's version already.")

    written, removed = (
        [path for item in updates for path in item.written],
        [path for item in updates for path in item.removed],
    )
    return Report(Output(None, None, str(catalog.root), written, removed, workspace.dry_run), show)
