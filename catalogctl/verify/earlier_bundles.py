"""Part of check 18: which holds count in a label, and which earlier bundles a scope may go back to despite them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

from catalogctl.model.errors import VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Entry, Record, ScopeMap, state_of
from catalogctl.verify.chain import entries_of, head
from catalogctl.verify.holds import Holds, lifted_by
from catalogctl.verify.inputs import Inputs, remembered, together
from catalogctl.verify.policy import Policy


def labels_that_hold(policy: Policy, label: str) -> list[str]:
    """Returns the labels whose holds count in `label`: any label's for canary and production, else only its own."""
    return policy.labels if label in (CANARY, PRODUCTION) else [label]


def holds_for(inputs: Inputs, label: str) -> Holds:
    """Returns all that is held out of a label. Another label that fails adds nothing, and stops nothing."""

    def head_of(name: str) -> Record | None:
        with suppress(VerificationError):
            return head(inputs, name)
        return None

    def find() -> Holds:
        records = together(partial(head_of, name) for name in labels_that_hold(inputs.policy, label))
        return Holds.of([*map(state_of, records), ScopeMap(holds=inputs.saved_holds)])

    return remembered(inputs.verdict_cache, (Holds, label), find)


def earlier_entries(inputs: Inputs, label: str, scope: str, leaving: Collection[str | None]) -> Iterator[Entry | None]:
    """Yields what a scope may go back to, the best first. None stands for a tenant's cell.

    A rollback and an expired break-glass both take the first that passes. What only another label holds comes last,
    since a hold must not cause an outage or stand in the way of an undo.
    """
    record, held = head(inputs, label), holds_for(inputs, label).bundles(scope)
    last_resorts = []
    for entry in past_promotions(inputs, record, scope, {*leaving, *held_in_own_chain(inputs, record, scope)}):
        if entry is None:
            yield None
            break
        if entry.bundle in held:
            last_resorts.append(entry)
        else:
            yield entry
    yield from last_resorts


def held_in_own_chain(inputs: Inputs, record: Record | None, scope: str) -> set[str]:
    """Returns the bundles that this label's own undos keep out of the scope. No rollback can restore one."""
    state = state_of(record)
    holds = remembered(inputs.signature_cache, (Holds, record), lambda: Holds(Holds.of([state]).active | state.holds))
    return holds.bundles(scope)


def past_promotions(
    inputs: Inputs, record: Record | None, scope: str, barred: Collection[str | None]
) -> Iterator[Entry | None]:
    """Yields the entries that promotions gave a scope, newest first, and None where a tenant followed its cell."""
    barred, is_tenant = set(barred), split_scope(scope)[1] is not None
    for position, entry in enumerate(entries_of(inputs, record, scope)):
        if entry.bundle is None:
            if is_tenant and position > 0:
                yield None
            continue
        promotion = inputs.objects.summary(entry.promotion)
        if promotion.header.action != "promote":
            # A break-glass is never restored, and the holds that it lifted still stand.
            barred.update(hold.bundle for hold in lifted_by(promotion, scope))
        elif entry.bundle not in barred:
            yield entry
    if is_tenant:
        yield None
