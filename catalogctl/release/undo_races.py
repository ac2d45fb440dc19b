"""Notices an undo and a forward move that overlap in time, although they change different labels or scopes.

Each of the two reads the other labels again after its own record has landed. So at least one of them sees the other,
and that one takes the promotion back. A forward move also looks before it writes, which spares most races that.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from catalogctl.fetch.product_reader import Head
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import Held, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Record, ScopeHolds, ScopeMap
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.release.held_changes import HoldMatch, following_tenants, held_error, matching_holds, raw_holds
from catalogctl.release.move_plan import MovePlan
from catalogctl.verify.earlier_bundles import labels_that_hold
from catalogctl.verify.holds import Holds


def racing_labels(reader: Reader, plan: MovePlan) -> list[str]:
    """Returns the other labels in which a move can conflict with this one."""
    if not plan.changes:
        return []
    if plan.action in ("rollback", "abort"):
        labels = [label for label in (PRODUCTION, CANARY) if label in reader.policy.labels]
    else:
        labels = labels_that_hold(reader.policy, plan.ref.label) if plan.holds_seen is not None else []
    return [label for label in labels if label != plan.ref.label]


def reread_labels(reader: Reader, plan: MovePlan) -> None:
    """Brings the reader up to date on those labels. That is one request for each that has not moved."""

    def reread(label: str) -> None:
        with suppress(VerificationError):
            reader.product(plan.ref.product).refresh_head(label)

    reader.store.gather(partial(reread, label) for label in racing_labels(reader, plan))


def raced_undo(reader: Reader, plan: MovePlan) -> tuple[Held | None, dict[str, str]]:
    """Finds the holds that were added since a forward move was planned, and that it goes against.

    Returns the error, and the digest that the move gives to each scope that is to blame.
    """
    if plan.holds_seen is None:
        return None, {}
    moving = {scope: change.bundle for scope, change in plan.changes.items() if change.bundle}
    matches = undone_since(reader, plan.ref, plan.holds_seen, moving)
    return (held_error(plan.ref, matches) if matches else None), _to_blame(matches, moving)


def undone_since(reader: Reader, ref: LabelRef, seen: ScopeHolds, moving: Mapping[str, str]) -> list[HoldMatch]:
    """Returns the holds that are not among those `seen`, and that giving these scopes these bundles goes against."""
    maps = holding_maps(reader, ref)
    return _conflicts(reader, ref.product, ref.label, (raw_holds(maps) - seen) & Holds.of(maps).active, moving)


def holding_maps(reader: Reader, ref: LabelRef) -> list[ScopeMap]:
    heads = reader.product(ref.product).passing_heads(labels_that_hold(reader.policy, ref.label))
    return [head.state for head in heads.values()]


def raced_promotions(reader: Reader, undo: Record, label: str, before: Head) -> dict[str, str]:
    """Returns the digest of each scope of `label` that has been promoted since `before`, against this undo."""
    product = reader.product(undo.header.product)
    promoted = {
        scope: entry.bundle
        for scope, entry in product.head(label).state.entries.items()
        if entry.bundle and entry.seq > before.seq and not entry.set_by
    }
    own = (undo.header.label, undo.seq)
    added = frozenset((scope, hold) for scope, hold in undo.state.holds if (hold.label, hold.seq) == own)
    # A person who has seen the undo may already have lifted its hold.
    holds = Holds.of([replace(undo.state, holds=added), product.head(label).state])
    matches = _conflicts(reader, product.name, label, (added & holds.active) - holds.change_lifted, promoted)
    return _to_blame(matches, promoted)


def _conflicts(
    reader: Reader, product: str, label: str, added: ScopeHolds, moving: Mapping[str, str]
) -> list[HoldMatch]:
    if not (added and moving):
        return []
    holds = Holds(added)
    wanted = {**moving, **following_tenants(reader.product(product), label, holds, moving, reader.clock())}
    return [match for match in matching_holds(reader, product, holds, wanted) if match.blocks]


def _to_blame(matches: list[HoldMatch], moving: Mapping[str, str]) -> dict[str, str]:
    scopes = (match.scope if match.scope in moving else split_scope(match.scope)[0] for match in matches)
    return {scope: moving[scope] for scope in scopes}
