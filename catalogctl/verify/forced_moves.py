"""Part of check 5: when a source's history may take the place of records that were forced in a mirror.

Two histories of a label cannot be merged. So `mirror rejoin` makes the mirror's undos again in the source, and then
signs a record there that names the mirror's last one. `chain.abandoned_records` accepts that by the rules here.
"""

from catalogctl.model.digests import hex_of, is_digest
from catalogctl.model.record import Header, Hold, Record, ScopeMap
from catalogctl.verify.holds import Holds, lifted_by

# A move's id ends with this if its writer was told to write even in a mirror.
FORCED_MOVE = "-forced"
_REJOIN_MOVE = "rejoin-"
# These actions give no scope a bundle that it has not had.
UNDO_ACTIONS = ("rollback", "abort", "confirm")


def rejoin_move(last_forced: str) -> str:
    """Returns how the id of a move starts that takes the place of this record, and of the forced ones before it."""
    return f"{_REJOIN_MOVE}{hex_of(last_forced)}-"


def replaced_record(header: Header) -> str | None:
    """Returns the digest that `rejoin_move` has put in a record's id."""
    digest = f"sha256:{header.move.removeprefix(_REJOIN_MOVE).partition('-')[0]}"
    return digest if header.move.startswith(_REJOIN_MOVE) and is_digest(digest) else None


def may_be_abandoned(record: Record) -> bool:
    """An ordinary promotion is never given up. Release 0.1 and unmarked mirrors do not say that a move was forced."""
    header = record.header
    if header.action == "break-glass" and not _lets_holds_stand(record):
        return False
    return header.move.endswith(FORCED_MOVE) or header.action in (*UNDO_ACTIONS, "renew")


def _lets_holds_stand(break_glass: Record) -> bool:
    """Otherwise an on-call could lift a rollback's hold, give up both records, and leave no trace of the undo."""
    standing = Holds.of([break_glass.state]).active
    return all((scope, hold) in standing for scope in break_glass.changes for hold in lifted_by(break_glass, scope))


def forced_holds(last_forced: Record, shared_seq: int) -> list[tuple[str, Hold]]:
    """Returns the holds that were added in the mirror after the last round that it shares with the source."""
    label, holds = last_forced.header.label, Holds.of([last_forced.state]).active
    return sorted((scope, hold) for scope, hold in holds if hold.label == label and hold.seq > shared_seq)


def undos_lacking(last_forced: Record, shared_seq: int, source: ScopeMap) -> list[tuple[str, Hold]]:
    """Returns those of the mirror's holds that the source lacks, or goes against with the scope's own entry."""
    held = Holds.of([source])
    return [
        (scope, hold)
        for scope, hold in forced_holds(last_forced, shared_seq)
        if hold.bundle not in held.bundles(scope) or source.bundle(scope) == hold.bundle
    ]
