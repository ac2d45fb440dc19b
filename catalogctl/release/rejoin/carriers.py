"""Chooses the promotion that carries a mirror's hold into the source.

A record holds only the bundle that it takes out. Any other hold is a note, and readers take a note only from a record
that promotes a bundle to that scope. So a scope that has been dropped gets an entry for one record, and loses it again.
`writers.CarrierWriter` sees to it that no reader is served that entry.
"""

from catalogctl.fetch.find_evidence import judge_candidate
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Conflict
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Canary, Change, Hold, RecordAction
from catalogctl.model.value import Value, replace
from catalogctl.release.held_changes import brings_back, served_after_undo
from catalogctl.release.write_context import WriteContext
from catalogctl.verify.check_result import combined_error
from catalogctl.verify.earlier_bundles import held_in_own_chain
from catalogctl.verify.entries import judge_promotion
from catalogctl.verify.what_is_served import ScopeView, ViewOptions


class Carrier(Value):
    action: RecordAction
    change: Change
    # The hold is noted under this round. What it covers is the difference from what the scope was served then.
    seq: int
    is_retired_afterwards: bool = False


def carrier_for(context: WriteContext, mirror: ProductReader, view: ScopeView, holds: list[Hold]) -> Carrier:
    """`view` is the source's, of the scope that lacks `holds`. Raises unless readers would take the promotion."""
    try:
        return _same_again(context, view) if view.has_own_entry else _for_dropped_scope(context, mirror, view, holds)
    except CatalogError as error:
        why = f"The source has moved on from {short(holds[0].bundle)}, so a new record there must carry the hold."
        error.hint = f"{why} {error.hint or ''}".strip()
        raise


def _same_again(context: WriteContext, view: ScopeView) -> Carrier:
    # A canary that has ended keeps its old baseline, so it does not start again.
    served = view.declared if view.ref.label == CANARY else view.served
    if not (view.declared and served and served.ok and served.facts and served.promotion and served.ref == view.ref):
        hint = "Promote a bundle there or retire the scope, and run this again."
        raise Conflict("it serves no bundle of its own", place=str(view.ref), hint=hint)
    action, facts = served.promotion.record.header.action, served.facts
    change = replace(facts.change, evidence=tuple(sorted({each.digest for each in facts.evidence})))
    mover = context.signer_for(view.ref.product, view.ref.label, action)
    facts = replace(facts, change=change, mover=mover, time=context.reader.clock(), restored=False)
    checks = context.reader.product(view.ref.product).run(judge_promotion, facts)[1]
    if failure := combined_error(checks, str(view.ref)):
        raise failure
    return Carrier(action, change, view.declared.entry.seq)


def _for_dropped_scope(context: WriteContext, mirror: ProductReader, view: ScopeView, holds: list[Hold]) -> Carrier:
    """Gives the scope what its requests get anyway, or else what the mirror's undo gave it."""
    reader, label, scope = context.reader, view.ref.label, view.scope
    source = reader.product(view.ref.product)
    head, serving = source.head(label), view
    terms = None
    if label == CANARY:
        production = source.view(PRODUCTION, ViewOptions(scopes=[scope]))
        serving, baseline = production.scopes[scope], production.state.entries.get(scope)
        terms = Canary(1, baseline.seq if baseline else 1)
    restored = {hold: served_after_undo(mirror, hold, scope) for hold in holds}
    present = serving.bundle
    is_undone = present is not None and any(brings_back(mirror, present, hold, restored[hold]) for hold in holds)
    barred = {*source.run(held_in_own_chain, head.record, scope), *(hold.bundle for hold in holds)}
    choices = [present.digest if present and not is_undone else None, *reversed(restored.values())]
    digest = next((each for each in choices if each and each not in barred), None)
    if digest is None:
        hint = "Promote a bundle there, and run this again."
        raise Conflict("it has no bundle that is not held", place=str(view.ref), hint=hint)
    mover, change = context.signer_for(source.name, label, "promote"), Change(digest, canary=terms)
    facts, checks = judge_candidate(reader, source.bundle(digest), label, change, mover, reader.clock())
    if failure := combined_error(checks, str(view.ref)):
        raise failure
    seq = next((entry.seq for entry in source.entries_of(head.record, scope) if entry.bundle == digest), None)
    dropped = head.state.entries.get(scope)
    # A tenant that would get the undone change from its cell keeps the entry, as with --keep-tenants.
    stays = is_undone and label != CANARY
    return Carrier("promote", facts.change, seq or (dropped.seq if dropped else head.seq), not stays)
