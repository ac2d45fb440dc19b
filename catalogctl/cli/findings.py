"""Lint findings, for `lint` and `push`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from catalogctl.cli.finding_formats.text import show_findings
from catalogctl.cli.report import Document
from catalogctl.cli.terminal import counted
from catalogctl.lint.finding import Finding
from catalogctl.model.errors import InvalidInput

__all__ = ["FindingDocument", "finding_documents", "from_repository_root", "lint_error", "show_findings"]


class FindingDocument(Document):
    rule: str
    severity: Literal["error", "warning"]
    path: str
    line: int
    message: str
    hint: str | None
    fingerprint: str | None


def finding_documents(findings: Sequence[Finding]) -> list[FindingDocument]:
    return [FindingDocument(f.rule, f.severity, f.path, f.line, f.message, f.hint, f.fingerprint) for f in findings]


def from_repository_root(findings: Sequence[Finding], base: Path) -> list[Finding]:
    """With paths as a code host names them. Outside a repository, they start at the current folder."""
    root = next((each for each in (base, *base.parents) if os.path.lexists(each / ".git")), Path.cwd())
    return [replace(each, path=Path(os.path.relpath(base / each.path, root)).as_posix()) for each in findings]


def lint_error(findings: Sequence[Finding], hint: str | None = None) -> InvalidInput | None:
    errors = sum(finding.severity == "error" for finding in findings)
    return InvalidInput(f"lint found {counted(errors, 'error')}", hint=hint) if errors else None
