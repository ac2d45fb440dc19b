"""Shows the checks of a verification, as JSON and as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from catalogctl.cli.terminal import FAILED, OK, Terminal
from catalogctl.session.documents import JsonDocument

if TYPE_CHECKING:
    from catalogctl.verify.checks import Check


class CheckDocument(JsonDocument):
    name: str
    ok: bool
    detail: str
    code: str | None
    hint: str | None


def check_documents(checks: "Sequence[Check]") -> list[CheckDocument]:
    return [
        CheckDocument(
            name=check.name,
            ok=check.ok,
            detail=check.error.message if check.error else check.detail,
            code=check.error.code if check.error else None,
            hint=check.error.hint if check.error else None,
        )
        for check in checks
    ]


def show_checks(out: Terminal, checks: "Sequence[Check]") -> None:
    rows = []
    for check in checks:
        mark, style = (OK, "dim") if check.ok else (FAILED, "red")
        rows.append((mark, check.name, (check.detail, style)))
    out.table(rows, indent=4)
