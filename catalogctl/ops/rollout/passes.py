"""That a wave began or passed, as signed into a label's history. A bundle's being in production does not show it."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal

from catalogctl.fetch.label import Label
from catalogctl.model.record import Change, Record
from catalogctl.model.value import Value, replace
from catalogctl.publish.move import Move

Stage = Literal["began", "passed"]
CHECKS, FLOOR = "checks", "floor"

_MARK = re.compile(
    r"\(rollout: (?P<text>wave [0-9]+ (?P<stage>began|passed)(?: with (?P<tests>[a-z ]+))?"
    r"(?:, in (?P<cells>[a-z0-9, -]+))?); (?P<seal>[0-9a-f]{8})\)\Z"
)


class Mark(Value):
    passed: bool
    # Which of CHECKS and FLOOR the rollout was given.
    tests: frozenset[str]
    cells: frozenset[str]


def marked(move: Move, reason: str | None, wave: int, stage: Stage, tests: Collection[str]) -> Move:
    """A promotion speaks for the cells that it changes. A renewal changes none, so it names those that it watches."""
    text = f"wave {wave} {stage}" + f" with {' and '.join(sorted(tests))}" * bool(tests)
    text += f", in {', '.join(sorted(move.watched))}" * (move.action == "renew")
    mark = f"(rollout: {text}; {_seal(text, move.time, move.changes)})"
    return replace(move, reason=f"{reason or move.reason or ''} {mark}".lstrip())


def mark_of(record: Record) -> Mark | None:
    header = record.header
    said = _MARK.search(header.reason or "") if header.action in ("promote", "renew") else None
    if not said or said["seal"] != _seal(said["text"], header.time, record.changes):
        return None
    cells: Sequence[str] = said["cells"].split(", ") if said["cells"] else list(record.changes)
    tests = said["tests"].split(" and ") if said["tests"] else ()
    return Mark(said["stage"] == "passed", frozenset(tests), frozenset(cells))


def marks_on(label: Label, bundles: Mapping[str, str]) -> dict[str, Mark]:
    """For each cell to which a rollout gave its bundle, what the record of that move says."""
    state, content = label.state, label.chain.content
    records = {cell: state.entries[cell].changed_in for cell, digest in bundles.items() if state.bundle(cell) == digest}
    marks = {digest: mark_of(content.brief_record(digest)) for digest in set(records.values()) if digest}
    return {cell: mark for cell, digest in records.items() if digest and (mark := marks[digest])}


def passes(production: Label, bundles: Mapping[str, str]) -> dict[str, Mark]:
    """For each cell that has its bundle, the newest pass since it last changed."""
    state, chain = production.state, production.chain
    since = {cell: state.entries[cell].seq for cell, digest in bundles.items() if state.bundle(cell) == digest}
    passed: dict[str, Mark] = {}
    record = production.record
    while record and (waiting := {cell for cell, seq in since.items() if seq <= record.seq} - passed.keys()):
        mark = mark_of(record)
        if mark and mark.passed and (named := waiting & mark.cells):
            chain.signed(record)
            passed |= dict.fromkeys(named, mark)
        record = chain.content.brief_record(record.previous.digest) if record.previous else None
    return passed


def _seal(text: str, time: datetime, changes: Mapping[str, Change]) -> str:
    """Ties a mark to its record, so that a reason copied from the log says nothing. It is no secret."""
    moved = sorted(f"{scope}={change.bundle}" for scope, change in changes.items())
    return hashlib.sha256("\n".join([text, str(int(time.timestamp())), *moved]).encode()).hexdigest()[:8]
