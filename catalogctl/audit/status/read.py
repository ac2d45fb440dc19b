"""One look at the checkout, the registry and the fleet."""

from collections.abc import Iterable, Iterator
from functools import partial

from catalogctl.audit.status.actions import by_urgency, cause_of, most_urgent
from catalogctl.audit.status.candidates import candidates_of
from catalogctl.audit.status.cells import cells_of
from catalogctl.audit.status.checkout import Checkout
from catalogctl.audit.status.definitions import Definitions
from catalogctl.audit.status.documents import Action, ProductStatus, WorkerStatus
from catalogctl.audit.status.facts import AnsweredFleet, ProductFacts, read_facts
from catalogctl.audit.status.pending import pending_of
from catalogctl.audit.status.rollouts import half_taken_back, unfinished_rollouts
from catalogctl.audit.status.workers import has_converged, loaded_bundles, remedies
from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import command_line
from catalogctl.model.names import OWNERS, PRODUCTION
from catalogctl.source.catalog import Catalog
from catalogctl.util.concurrency import in_background

NO_FLEET = "What workers run is unknown. Name them with --worker URL, CATALOG_WORKERS, --cluster or --kubeconfig."


def read_status(
    reader: Reader, catalog: Catalog | None, fleet: Fleet | None, products: Iterable[str], label: str = PRODUCTION
) -> list[ProductStatus]:
    """What fails verification is reported, and a registry that does not answer raises.

    A reader and a catalog keep what they have read, so to see a later change, pass new ones.
    """
    names = list(dict.fromkeys(products))
    for product in names:
        reader.policy.gates(product, label)

    def read() -> list[ProductFacts]:
        asked = AnsweredFleet(fleet.ask(names)) if fleet else None
        return reader.store.gather(partial(read_facts, reader, product, label, asked) for product in names)

    reading = in_background(read)
    checkout = Checkout(catalog)
    found = reader.store.gather(partial(_product, facts, checkout) for facts in reading())
    # A bundle file that cannot be read passes for a product of its own name.
    return [each for each in found if each.cells or each.product not in checkout.unreadable] or found


def _product(facts: ProductFacts, checkout: Checkout) -> ProductStatus:
    candidates = candidates_of(facts, checkout)
    rollouts = unfinished_rollouts(facts, checkout, candidates)
    judged = facts.reader.store.gather(partial(pending_of, facts, checkout, each, rollouts) for each in candidates)
    pending, needed, target = [each for each in judged if each], list(remedies(facts)), facts.target
    paired = list(zip(candidates, judged, strict=True))
    definitions = Definitions(facts, checkout, paired, loaded_bundles(facts), needed).all()
    actions = [*_repairs(facts), *(each.next for each in pending), *(each.action for each in needed)]
    waiting = {each.digest for each in pending}
    actions += [*half_taken_back(facts), *(action for digest, action in rollouts.items() if digest not in waiting)]
    if not (actions or target.scopes):
        actions.append(Action("check", f"nothing is on {facts.label}", command_line("list", facts.product)))
    errors = [facts.ownership.error, *(error for label in facts.labels.values() for error in label.errors)]
    notes = [note for item in target.scopes.values() for note in item.notes]
    if facts.fleet and not facts.scan.unplaced and not any(cell.workers for cell in facts.scan.cells):
        notes.append(f"No worker says that it serves {facts.product}:{facts.label}.")
    return ProductStatus(
        product=facts.product,
        label=facts.label,
        seq=target.view.record.seq if target.view and target.view.record else None,
        next=most_urgent(actions),
        actions=by_urgency(actions),
        definitions=definitions,
        pending=pending,
        cells=cells_of(facts),
        handlers=sorted(frozenset().union(*(bundle.handlers for bundle in set(target.bundles.values())))),
        converged=has_converged(facts) if facts.fleet else None,
        silent=list(map(WorkerStatus.of, facts.scan.unplaced)),
        failures=list(dict.fromkeys(str(error) for error in errors if error)),
        notes=notes if facts.fleet else [*notes, NO_FLEET],
    )


def _repairs(facts: ProductFacts) -> Iterator[Action]:
    errors = {OWNERS: [facts.ownership.error] if facts.ownership.error else []}
    errors |= {name: label.errors for name, label in facts.labels.items()}
    for name, found in errors.items():
        if found:
            more = f" (and {len(found) - 1:,} more)" if found[1:] else ""
            yield Action("fix", cause_of(found[0]) + more, command_line("verify", f"{facts.product}:{name}"))
