"""Checks, as every command shows them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from catalogctl.cli.report import Document
from catalogctl.cli.terminal import FAILED, OK, Terminal

if TYPE_CHECKING:
    from catalogctl.verify.facts import Check


class CheckDocument(Document):
    name: str
    ok: bool
    detail: str
    code: str | None
    hint: str | None


def check_documents(checks: "Sequence[Check]") -> list[CheckDocument]:
    return [
        CheckDocument(c.name, c.ok, c.detail, c.error.code if c.error else None, c.error.hint if c.error else None)
        for c in checks
    ]


def show_checks(out: Terminal, checks: "Sequence[Check]") -> None:
    rows = [
        (
            OK if check.ok else FAILED,
            check.name,
            (check.detail.removeprefix(f"{check.name}: "), "dim" if check.ok else "red"),
        )
        for check in checks
    ]
    out.table(rows, indent=4)
