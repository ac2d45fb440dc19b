"""The outcome of moves, for every command that makes them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from catalogctl.cli.report import Document, Failure, Report
from catalogctl.cli.scopes import alike
from catalogctl.cli.terminal import FAILED, OK, UNCHANGED, Span, Terminal
from catalogctl.model.digests import short

if TYPE_CHECKING:
    from catalogctl.publish.move import Moved


class MoveDocument(Document):
    ref: str
    action: str
    # The record that the scope's entry dates from; null for a change that a dry run only plans.
    seq: int | None
    bundle_digest: str | None
    previous_digest: str | None
    changed: bool
    note: str | None
    error: Failure | None


class MovesOutput(Document):
    moves: list[MoveDocument]
    dry_run: bool


def move_documents(moves: "Sequence[Moved]") -> list[MoveDocument]:
    return [
        MoveDocument(
            str(m.ref), m.action, m.seq, m.bundle_digest, m.previous_digest, m.changed, m.note, Failure.of(m.problem)
        )
        for m in moves
    ]


def moves_report(moves: "Sequence[Moved]", dry_run: bool) -> Report:
    def show(out: Terminal) -> None:
        show_moves(out, moves)
        if dry_run:
            out.line(("Dry run: nothing was written.", "dim"))

    problem = next((move.problem for move in moves if move.problem), None)
    return Report(MovesOutput(move_documents(moves), dry_run), show, problem)


def show_moves(out: Terminal, moves: "Sequence[Moved]") -> None:
    groups = alike(moves, lambda move: str(move.ref), lambda move: tuple(_row(move)))
    out.table([(row[0], (name, "bold"), *row[1:]) for name, move in groups for row in [_row(move)]])


def _row(move: "Moved") -> list[Span]:
    now = short(move.bundle_digest) if move.bundle_digest else "nothing"
    if not move.changed:
        return [FAILED if move.problem else UNCHANGED, now, (move.note or "unchanged", "dim")]
    before = f"{short(move.previous_digest)} → " if move.previous_digest else ""
    record = f"{move.action}, record {move.seq}" if move.seq else f"would {move.action}"
    note = f"{record}; {move.note}" if move.note else record
    return [OK, "" if move.action == "renew" else before + now, (note, "dim")]
