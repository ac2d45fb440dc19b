"""Builds the JSON documents for failures, moves and checks, and defines the base of all documents."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, dataclass_transform

import msgspec

from catalogctl.model.errors import CatalogError

if TYPE_CHECKING:
    from catalogctl.release.move_plan import ScopeResult
    from catalogctl.verify.check_result import Check


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class JsonDocument(msgspec.Struct, frozen=True):
    """The base of all that --json prints. Scripts rely on these shapes, so they are kept apart from inner classes."""


class CommandFailure(JsonDocument):
    code: str
    message: str
    place: str | None
    hint: str | None
    exit_code: int

    @classmethod
    def of(cls, error: CatalogError | None) -> "CommandFailure | None":
        return cls(error.code, error.message, error.place, error.hint, error.exit_code) if error else None


class MoveDocument(JsonDocument):
    ref: str
    action: str
    # This is the record that the scope's entry dates from. It is null for a change that a dry run only plans.
    seq: int | None
    bundle_digest: str | None
    previous_digest: str | None
    changed: bool
    note: str | None
    error: CommandFailure | None


def move_documents(moves: "Sequence[ScopeResult]") -> list[MoveDocument]:
    return [
        MoveDocument(
            ref=str(move.ref),
            action=move.action,
            seq=move.seq,
            bundle_digest=move.bundle_digest,
            previous_digest=move.previous_digest,
            changed=move.changed,
            note=move.note,
            error=CommandFailure.of(move.problem),
        )
        for move in moves
    ]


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
