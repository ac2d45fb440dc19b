from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import CatalogSession
from catalogctl.cli.report import Report
from catalogctl.cli.terminal import OK, Terminal
from catalogctl.cli.views.findings import (
    FindingDocument,
    finding_documents,
    from_repository_root,
    lint_error,
    show_findings,
)
from catalogctl.cli.views.github_annotations import github_annotations
from catalogctl.cli.views.sarif import sarif_report
from catalogctl.lint.run import lint
from catalogctl.model.errors import UsageError
from catalogctl.model.text import counted
from catalogctl.session.documents import JsonDocument
from catalogctl.source.catalog import Catalog

_FORMATS = ("text", "sarif", "github")


class LintOutput(JsonDocument):
    findings: list[FindingDocument]


def command(
    invocation: Invocation,
    session: CatalogSession,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH", help="Else the whole catalog.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="K", help="Only this kind; or the kind of a loose file.")] = None,
    format: Annotated[str, typer.Option(metavar="F", help="text, sarif or github (workflow commands).")] = "text",
) -> Report[LintOutput]:
    """It exits 1 if any finding is an error.

    Example:
      catalogctl lint prompts/ tools/support.yaml
    """
    if format not in _FORMATS:
        raise UsageError(f"there is no format {format!r}", hint=f"Use one of {', '.join(_FORMATS)}, or --json.")
    if invocation.as_json and format != "text":
        raise UsageError(f"--json and --format {format} both say what to print", hint="Keep one of the two.")
    paths = [session.path(path) for path in paths or ()]
    catalog = (session.catalog or Catalog.find(paths[0])) if paths else session.require_catalog()
    session.show_progress("Checking the files")
    findings = lint(catalog, paths, kind)
    error = lint_error(findings)

    def show(out: Terminal) -> None:
        if format != "text":
            placed = from_repository_root(findings, catalog.root if catalog else Path.cwd())
            out.verbatim(sarif_report(placed) if format == "sarif" else github_annotations(placed))
            return
        show_findings(out, findings)
        if not error:
            out.line(OK, f" No errors, {counted(len(findings), 'warning')}." if findings else " No findings.")

    return Report(LintOutput(finding_documents(findings)), show, error)
