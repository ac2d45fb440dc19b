from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.findings import FindingDocument, finding_documents, lint_error, show_findings
from catalogctl.cli.options import Directory, Json
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import OK, Terminal, counted
from catalogctl.cli.workspace import Workspace
from catalogctl.lint.run import lint


class Output(Document):
    findings: list[FindingDocument]


def command(
    ctx: typer.Context,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH", help="Else the whole catalog.")] = None,
    directory: Directory = None,
    as_json: Json = False,
) -> Report:
    """It exits 1 if any finding is an error.

    Example:
      catalogctl lint prompts/ tools/support.yaml
    """
    workspace = Workspace(ctx)
    findings = lint(workspace.require_catalog(), workspace.paths(paths))
    error = lint_error(findings)

    def show(out: Terminal) -> None:
        show_findings(out, findings)
        if not error:
            out.line(OK, f" No errors, {counted(len(findings), 'warning')}." if findings else " No findings.")

    return Report(Output(finding_documents(findings)), show, error)
