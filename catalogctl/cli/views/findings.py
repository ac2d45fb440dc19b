"""Shows lint findings as JSON and as text, for `lint` and `push`."""

from collections.abc import Sequence
from typing import Literal

from catalogctl.cli.terminal import Terminal
from catalogctl.lint.finding import Finding
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import InvalidInput
from catalogctl.session.json_documents import JsonDocument


class FindingDocument(JsonDocument):
    rule: str
    severity: Literal["error", "warning"]
    path: str
    line: int
    message: str
    hint: str | None
    fingerprint: str | None


def finding_documents(findings: Sequence[Finding]) -> list[FindingDocument]:
    return [FindingDocument(f.rule, f.severity, f.path, f.line, f.message, f.hint, f.fingerprint) for f in findings]


def show_findings(out: Terminal, findings: Sequence[Finding]) -> None:
    for finding in findings:
        style = "bold red" if finding.severity == "error" else "yellow"
        place = (f"{finding.path}:{finding.line}: ", "bold")
        out.line(place, (f"{finding.severity}: ", style), finding.message, (f" [{finding.rule}]", "dim"))
        if finding.excerpt:
            out.line((f"  {finding.line:>4} | ", "dim"), finding.excerpt.replace("\t", " "))
        if finding.hint:
            out.line(("  next: ", "cyan"), finding.hint)


def lint_error(findings: Sequence[Finding], hint: str | None = None) -> InvalidInput | None:
    errors = sum(finding.severity == "error" for finding in findings)
    return InvalidInput(f"lint found {counted(errors, 'error')}", hint=hint) if errors else None
