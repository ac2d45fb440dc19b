"""That a wave passed, as signed into production's history. A bundle's being in production does not show it."""

import re
from collections.abc import Mapping, Sequence

from catalogctl.reader.label import Label

_PASS = re.compile(r"\(rollout: wave [0-9]+ passed(?: in ([a-z0-9, -]+))?\)\Z")


def with_pass(reason: str | None, wave: int, cells: Sequence[str] = ()) -> str:
    """A promotion speaks for the cells that it changes. A renewal changes none, so it names them."""
    where = f" in {', '.join(cells)}" if cells else ""
    return f"{reason or ''} (rollout: wave {wave} passed{where})".lstrip()


def passed_cells(production: Label, bundles: Mapping[str, str]) -> set[str]:
    """Those that have their bundle, and have not changed since a record said that they passed."""
    state, chain = production.state, production.chain
    since = {cell: state.entries[cell].seq for cell, digest in bundles.items() if state.bundle(cell) == digest}
    passed: set[str] = set()
    record = production.record
    while record and (waiting := {cell for cell, seq in since.items() if seq <= record.seq} - passed):
        header = record.header
        said = _PASS.search(header.reason or "") if header.action in ("promote", "renew") else None
        if said and (named := waiting.intersection(said[1].split(", ") if said[1] else record.changes)):
            chain.signed(record)
            passed |= named
        record = chain.content.brief_record(record.previous.digest) if record.previous else None
    return passed
