from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.findings import FindingDocument, finding_documents, from_repository_root, lint_error, show_findings
from catalogctl.cli.options import Directory, Json
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import OK, Terminal, counted
from catalogctl.cli.workspace import Workspace
from catalogctl.lint.run import lint
from catalogctl.model.errors import UsageError
from catalogctl.source.catalog import Catalog

_FORMATS = ("text", "sarif", "github")


class Output(Document):
    findings: list[FindingDocument]


def command(
    ctx: typer.Context,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH", help="Else the whole catalog.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="K", help="Only this kind; or the kind of a loose file.")] = None,
    format: Annotated[str, typer.Option(metavar="F", help="text, sarif or github (workflow commands).")] = "text",
    directory: Directory = None,
    as_json: Json = False,
) -> Report:
    """It exits 1 if any finding is an error.

    Example:
      catalogctl lint prompts/ tools/support.yaml
    """
    workspace = Workspace(ctx)
    if format not in _FORMATS:
        raise UsageError(f"there is no format {format!r}", hint=f"Use one of {', '.join(_FORMATS)}, or --json.")
    if as_json and format != "text":
        raise UsageError(f"--json and --format {format} both say what to print", hint="Keep one of the two.")
    paths = workspace.paths(paths)
    catalog = (workspace.catalog or Catalog.find(paths[0])) if paths else workspace.require_catalog()
    workspace.progress("Checking the files")
    findings = lint(catalog, paths, kind)
    error = lint_error(findings)

    def show(out: Terminal) -> None:
        if format != "text":
            placed = from_repository_root(findings, catalog.root if catalog else Path.cwd())
            out.verbatim(import_module(f"catalogctl.cli.finding_formats.{format}").render(placed))
            return
        show_findings(out, findings)
        if not error:
            out.line(OK, f" No errors, {counted(len(findings), 'warning')}." if findings else " No findings.")

    return Report(Output(finding_documents(findings)), show, error)
