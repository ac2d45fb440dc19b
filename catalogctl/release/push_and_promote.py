"""Pushes the working tree's bundles, as a publisher or as an operator, and promotes them for `push --to`."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from catalogctl.fetch.reader import Reader
from catalogctl.lint.temporary_catalog import require_clean
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, Conflict, Untrusted, VerificationError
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


def push_drafts(
    publisher: Publisher,
    reader: Reader,
    catalog: Catalog,
    drafts: Sequence[Draft],
    reason: str | None,
    guard: MirrorGuard,
) -> list[Pushed]:
    """Pushes drafts that have passed lint. A publisher's bundles keep the operators' versions of what those own."""
    if _only_operates(publisher, drafts):
        for draft in drafts:
            guard.expect(reader.store, draft.bundle.product)
        context = WriteContext(
            reader=reader, signer=publisher.signer, dry_run=publisher.dry_run, reason=reason, mirror_guard=guard
        )
        return [push_as_operator(context, catalog, draft) for draft in drafts]
    reader.lag.catch_up()
    return push(replace(publisher, lag=reader.lag), drafts, partial(_as_published, publisher, reader, catalog))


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
