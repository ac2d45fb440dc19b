"""Pushes the working tree's bundles, as a publisher or as an operator, and promotes them for `push --to`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from catalogctl.fetch.reader import Reader
from catalogctl.lint.temporary_catalog import require_clean
from catalogctl.model.bundle import Bundle
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.errors import CatalogError, Conflict, NextStep, Untrusted, VerificationError
from catalogctl.model.names import OWNERS
from catalogctl.model.value import replace
from catalogctl.publish.push import Publisher, Pushed, push
from catalogctl.release.dry_run_simulation import Simulation
from catalogctl.release.hand_over import with_operator_versions
from catalogctl.release.mirror_guard import MirrorGuard
from catalogctl.release.move_plan import ScopeResult
from catalogctl.release.operator_edits import push_as_operator
from catalogctl.release.plan_promotion import plan_promotion
from catalogctl.release.promote_request import PromoteRequest, one_for_each_label
from catalogctl.release.write_context import WriteContext
from catalogctl.release.write_moves import write_moves
from catalogctl.source.catalog import Catalog
from catalogctl.source.draft import Draft
from catalogctl.verify.policy import OPERATOR, PUBLISHER
from catalogctl.verify.what_is_served import ViewOptions

_NOTHING_PUSHED = "Nothing was pushed."


def push_drafts(
    publisher: Publisher,
    reader: Reader,
    catalog: Catalog,
    drafts: Sequence[Draft],
    reason: str | None,
    guard: MirrorGuard,
) -> tuple[list[Pushed], CatalogError | None]:
    """Pushes drafts that have passed lint. A publisher's bundles keep the operators' versions of what those own.

    If an operator's push fails part of the way, it returns what was published, and the error.
    """
    if _only_operates(publisher, drafts):
        for draft in drafts:
            guard.expect(reader.store, draft.bundle.product)
        context = WriteContext(
            reader=reader, signer=publisher.signer, dry_run=publisher.dry_run, reason=reason, mirror_guard=guard
        )
        return _push_edits(context, catalog, drafts)
    reader.lag.catch_up()
    return push(replace(publisher, lag=reader.lag), drafts, partial(_as_published, publisher, reader, catalog)), None


def _push_edits(
    context: WriteContext, catalog: Catalog, drafts: Sequence[Draft]
) -> tuple[list[Pushed], CatalogError | None]:
    """An edit counts as soon as it is written, since developers' pushes keep it. So all are checked first."""
    if len(drafts) > 1 and not context.dry_run:
        try:
            for draft in drafts:
                push_as_operator(replace(context, dry_run=True), catalog, draft)
        except CatalogError as error:
            _say_outcome(error, _NOTHING_PUSHED, NextStep("To push only some bundles, name them."))
            raise
    pushed: list[Pushed] = []
    for draft in drafts:
        try:
            pushed.append(push_as_operator(context, catalog, draft))
        except CatalogError as error:
            published = [item.draft.id for item in pushed if item.changed]
            if context.dry_run or not published:
                raise
            look = NextStep.run(["log", f"{draft.bundle.product}:{OWNERS}"], f"to see whether {draft.id} has it too")
            _say_outcome(error, f"The edit of {some_of(published)} was published.", look)
            return pushed, error
    return pushed, None


def _say_outcome(error: CatalogError, outcome: str, last_step: NextStep) -> None:
    """Puts the outcome of the whole push in place of what the error says about its own bundle's."""
    steps = (step._replace(text=step.text.removeprefix(f"{_NOTHING_PUSHED} ")) for step in error.steps)
    error.steps = (NextStep(outcome), *steps, last_step)


def _as_published(publisher: Publisher, reader: Reader, catalog: Catalog, drafts: Sequence[Draft]) -> list[Draft]:
    """Returns the drafts with the operators' versions in them, which must pass lint too."""
    try:
        merged = with_operator_versions(reader, drafts)
    except Conflict as error:
        error.hint = f"Nothing was pushed. {error.hint}"
        raise
    except VerificationError:
        if publisher.policy:
            raise
        raise Untrusted(
            "operators own definitions here, and without a policy their versions cannot be verified",
            hint="Nothing was pushed. Name the policy with --trust or CATALOG_TRUST.",
        ) from None
    for draft in merged:
        if draft.kept:
            require_clean(draft.bundle, catalog.settings.exceptions)
    return merged


def prefetch_served(reader: Reader, requests: Sequence[PromoteRequest]) -> None:
    """Downloads what the scopes are served, beside the push. The promotion still looks for the newest record itself."""
    scratch = Reader(reader.store, reader.policy)

    def read(request: PromoteRequest) -> None:
        with suppress(CatalogError):
            scratch.product(request.product).view(request.label, ViewOptions(scopes=request.scopes))

    reader.store.gather(partial(read, request) for request in requests)
    for name in {request.product for request in requests}:
        reader.product(name).downloads.copy_from(scratch.product(name).downloads)


def promote_pushed(
    context: WriteContext, requests: Sequence[PromoteRequest], pushed: Sequence[Bundle]
) -> list[ScopeResult]:
    """Makes one record for each product and label. Every precondition is checked before any label moves."""
    if context.dry_run and pushed:
        simulation = Simulation(context)
        for bundle in pushed:
            simulation.assume_pushed(bundle)
        context, pushed = simulation.context, ()
    reader = context.reader
    for bundle in pushed:
        reader.product(bundle.product).downloads.add_artifact(bundle.artifact)
    plans = reader.store.gather(partial(plan_promotion, context, request) for request in one_for_each_label(requests))
    return write_moves(context, plans)


def _only_operates(publisher: Publisher, drafts: Sequence[Draft]) -> bool:
    policy, products = publisher.policy, {draft.bundle.product for draft in drafts}
    # Asking who signs waits for the key to be decrypted, which most pushes can overlap with their first reads.
    if not (policy and publisher.signer and all(policy.members(product, OPERATOR) for product in products)):
        return False
    signer = policy.identify(publisher.signer.principal)
    return all(
        policy.has_role(signer, name, OPERATOR) and not policy.has_role(signer, name, PUBLISHER) for name in products
    )
