"""The `lint` command, and its formats for code hosts: SARIF and GitHub's workflow commands."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import CatalogSession
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import OK, Terminal, visible
from catalogctl.cli.views.findings import FindingDocument, finding_documents, lint_error, show_findings
from catalogctl.lint.finding import Finding, summary_of
from catalogctl.lint.run import lint
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import UsageError
from catalogctl.session.json_documents import JsonDocument
from catalogctl.source.catalog import Catalog

_FORMATS = ("text", "sarif", "github")


class LintOutput(JsonDocument):
    findings: list[FindingDocument]


def lint_command(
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
            placed = _from_repository_root(findings, catalog.root if catalog else Path.cwd())
            out.verbatim(_sarif_report(placed) if format == "sarif" else _github_annotations(placed))
            return
        show_findings(out, findings)
        if not error:
            out.line(OK, f" No errors, {counted(len(findings), 'warning')}." if findings else " No findings.")

    return Report(LintOutput(finding_documents(findings)), show, error)


def _from_repository_root(findings: Sequence[Finding], base: Path) -> list[Finding]:
    """Returns the findings with paths from the repository's root, or outside a repository from the current folder."""
    root = next((each for each in (base, *base.parents) if os.path.lexists(each / ".git")), Path.cwd())
    return [replace(each, path=Path(os.path.relpath(base / each.path, root)).as_posix()) for each in findings]


def _sarif_report(findings: Sequence[Finding]) -> str:
    """Returns the findings as SARIF 2.1.0, with all that GitHub code scanning requires."""
    # This loads the email and zipfile packages, which would slow down every `lint`.
    from importlib.metadata import version

    rules = sorted({finding.rule for finding in findings})
    driver = {"name": "catalogctl", "version": version("catalogctl"), "rules": [_sarif_rule(rule) for rule in rules]}
    run = {"tool": {"driver": driver}, "results": [_sarif_result(each, rules.index(each.rule)) for each in findings]}
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2)


def _sarif_rule(rule: str) -> dict[str, Any]:
    summary = {"text": summary_of(rule)}
    help = {"text": f"{summary['text']} Each result says what to do next; docs/reference/lint.md lists the rules."}
    return {"id": rule, "shortDescription": summary, "fullDescription": summary, "help": help}


def _sarif_result(finding: Finding, rule_index: int) -> dict[str, Any]:
    text = visible(f"{finding.message}. {finding.hint or ''}".strip())
    place = {
        "artifactLocation": {"uri": quote(finding.path, errors="surrogateescape")},
        "region": {"startLine": finding.line, "startColumn": 1, "endLine": finding.line},
    }
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        # In a message, `[text](target)` is a link and `{0}` is a placeholder.
        "message": {"text": re.sub(r"\{\d+\}", r"{\g<0>}", re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", text))},
        "locations": [{"physicalLocation": place}],
    }


def _github_annotations(findings: Sequence[Finding]) -> str:
    """Returns the findings as GitHub Actions workflow commands, which become annotations in a pull request."""
    return "".join(
        f"::{finding.severity} file={_property(finding.path)},line={finding.line},title={_property(finding.rule)}::"
        f"{'%0A'.join(_data(part) for part in (finding.message, finding.hint) if part)}\n"
        for finding in findings
    )


def _data(text: str) -> str:
    # `visible` leaves no line break. The runner also reads the older form `##[command]`, anywhere in a line.
    return visible(text).replace("%", "%25").replace("##[", "##\\[")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
