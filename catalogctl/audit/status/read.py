"""Puts together each product's status from the checkout, the registry and the fleet."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import asdict

from catalogctl.audit.status.candidates import candidates_of
from catalogctl.audit.status.checkout import Checkout
from catalogctl.audit.status.definitions import Definitions
from catalogctl.audit.status.documents import (
    Action,
    CanaryStatus,
    CellOverview,
    HoldStatus,
    ProductStatus,
    ScopeStatus,
    WorkerStatus,
    by_urgency,
    cause_of,
    most_urgent,
)
from catalogctl.audit.status.facts import ProductFacts, read_facts
from catalogctl.audit.status.pending import pending_of
from catalogctl.audit.status.rollouts import half_taken_back, unfinished_rollouts
from catalogctl.audit.status.workers import has_converged, loaded_bundles, worker_remedies
from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import command_line
from catalogctl.model.names import OWNERS, PRODUCTION, split_scope
from catalogctl.model.times import format_instant
from catalogctl.source.catalog import Catalog
from catalogctl.util.concurrency import in_background

NO_FLEET = "What workers run is unknown. Name them with --worker URL, CATALOG_WORKERS, --cluster or --kubeconfig."


def read_status(
    reader: Reader, catalog: Catalog | None, fleet: Fleet | None, products: Iterable[str], label: str = PRODUCTION
) -> list[ProductStatus]:
    """Returns each product's status. A failed verification is reported in it; a registry that is down raises.

    A reader and a catalog keep what they have read, so to see a later change, pass new ones.
    """
    names = list(dict.fromkeys(products))
    for product in names:
        reader.policy.gates(product, label)

    def read() -> list[ProductFacts]:
        # Workers are asked once, so that every part of a status comes from the same answers.
        answers = fleet.ask(names) if fleet else None
        return reader.store.gather(partial(read_facts, reader, product, label, answers) for product in names)

    reading = in_background(read)
    checkout = Checkout(catalog)
    found = reader.store.gather(partial(_product_status, facts, checkout) for facts in reading())
    # A bundle file that cannot be read passes for a product of its own name.
    return [each for each in found if each.cells or each.product not in checkout.unreadable] or found


def _product_status(facts: ProductFacts, checkout: Checkout) -> ProductStatus:
    candidates = candidates_of(facts, checkout)
    rollouts = unfinished_rollouts(facts, checkout, candidates)
    judged = facts.reader.store.gather(partial(pending_of, facts, checkout, each, rollouts) for each in candidates)
    target, pending = facts.target, [each for each in judged if each]
    remedies = list(worker_remedies(facts))
    paired = list(zip(candidates, judged, strict=True))
    definitions = Definitions(facts, checkout, paired, loaded_bundles(facts), remedies).all()
    actions = [*_repairs(facts), *(each.next for each in pending), *(each.action for each in remedies)]
    waiting = {each.digest for each in pending}
    actions += [*half_taken_back(facts), *(action for digest, action in rollouts.items() if digest not in waiting)]
    if not (actions or target.scopes):
        actions.append(Action("check", f"nothing is on {facts.label}", command_line("list", facts.product)))
    errors = [facts.ownership.error, *(error for label in facts.labels.values() for error in label.errors)]
    notes = [note for item in target.scopes.values() for note in item.notes]
    if facts.answers and not facts.scan.unplaced and not any(cell.workers for cell in facts.scan.cells):
        notes.append(f"No worker says that it serves {facts.product}:{facts.label}.")
    return ProductStatus(
        product=facts.product,
        label=facts.label,
        seq=target.view.record.seq if target.view and target.view.record else None,
        next=most_urgent(actions),
        actions=by_urgency(actions),
        definitions=definitions,
        pending=pending,
        cells=_cells(facts),
        handlers=sorted(frozenset().union(*(bundle.handlers for bundle in set(target.bundles.values())))),
        converged=has_converged(facts) if facts.answers else None,
        silent=list(map(WorkerStatus.of, facts.scan.unplaced)),
        failures=list(dict.fromkeys(str(error) for error in errors if error)),
        notes=notes if facts.answers else [*notes, NO_FLEET],
    )


def _repairs(facts: ProductFacts) -> Iterator[Action]:
    """Yields an action for each label that fails verification."""
    errors = {OWNERS: [facts.ownership.error] if facts.ownership.error else []}
    errors |= {name: label.errors for name, label in facts.labels.items()}
    for name, found in errors.items():
        if found:
            more = f" (and {len(found) - 1:,} more)" if len(found) > 1 else ""
            yield Action("fix", cause_of(found[0]) + more, command_line("verify", f"{facts.product}:{name}"))


def _cells(facts: ProductFacts) -> list[CellOverview]:
    drift = {cell.placement.cell: cell for cell in facts.scan.cells}
    tenants: dict[str, list[ScopeStatus]] = {}
    for scope in sorted({*facts.target.scopes, *facts.holds.by_scope, *drift}):
        cell, tenant = split_scope(scope)
        tenants.setdefault(cell, [])
        if tenant:
            tenants[cell].append(_scope_status(facts, scope))
    cells = []
    for cell in sorted(tenants):
        own, found = _scope_status(facts, cell), drift.get(cell)
        cells.append(
            CellOverview(
                **asdict(own),
                tenants=tenants[cell],
                drift=found.state if found else "unknown",
                workers=list(map(WorkerStatus.of, found.workers if found else ())),
            )
        )
    return cells


def _scope_status(facts: ProductFacts, scope: str) -> ScopeStatus:
    label = facts.target.view
    # A tenant that is listed only for its holds gets just what its cell gets.
    view = label and (label.scopes.get(scope) or label.scopes.get(split_scope(scope)[0]))
    bundle, canary = (view.bundle, view.canary) if view else (None, None)
    errors = [view.error, view.canary_error] if view else []
    if label is None:
        errors = [facts.target.error]
    expires = view.served.expires if view and view.served else None
    return ScopeStatus(
        scope=scope,
        bundle_digest=bundle.digest if bundle else None,
        catalog_ver=bundle.spec.catalog_ver if bundle else None,
        canary=CanaryStatus(canary.bundle.digest, canary.canary_terms.percent)
        if canary and canary.canary_terms
        else None,
        break_glass_until=format_instant(expires) if expires else None,
        holds=[HoldStatus(hold.bundle, hold.label, hold.seq) for hold in facts.holds.on(scope)],
        failures=[str(error) for error in errors if error],
    )
