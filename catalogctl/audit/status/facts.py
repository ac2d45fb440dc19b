"""Reads what the registry and the workers say of one product, all at once."""

from collections.abc import Collection, Mapping
from functools import partial

from catalogctl.cluster.drift.fleet import Fleet, WorkerReports
from catalogctl.cluster.drift.scan import FleetScan, scan_fleet
from catalogctl.fetch.product import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION, definition_of
from catalogctl.model.statement import RolloutPredicate
from catalogctl.model.value import Value, cached_property
from catalogctl.release.ownership import has_owners
from catalogctl.release.rollout.progress import progress_of_entries
from catalogctl.util.concurrency import both
from catalogctl.verify.checks import combined_error
from catalogctl.verify.edit_bounds import DefinitionName
from catalogctl.verify.holds import Holds
from catalogctl.verify.ownership import OwnedDefinition, owned_definitions
from catalogctl.verify.view import LabelView, ScopeView, ViewOptions


class AnsweredFleet(Fleet):
    """Gives the same reports at each call, so that every part of a status comes from one round of asking."""

    def __init__(self, reports: WorkerReports) -> None:
        super().__init__()
        self._reports = reports

    def ask(self, products: Collection[str] | None = None) -> WorkerReports:
        return self._reports


class LabelFacts(Value):
    # None if the label's record fails.
    view: LabelView | None
    # What is wrong with the label as a whole.
    error: CatalogError | None
    # What a rollout signed with the move that set each scope's entry.
    progress: Mapping[str, RolloutPredicate]

    @cached_property
    def scopes(self) -> dict[str, ScopeView]:
        """The scopes that are served something, or that fail."""
        return {name: scope for name, scope in self.view.scopes.items() if scope.served} if self.view else {}

    @cached_property
    def bundles(self) -> dict[str, Bundle]:
        """The bundle of each scope that has an entry of its own, and passes."""
        return {name: bundle for name, scope in self.scopes.items() if scope.has_own_entry and (bundle := scope.bundle)}

    @cached_property
    def on_break_glass(self) -> set[str]:
        return {name for name in self.bundles if (served := self.scopes[name].served) and served.expires}

    @property
    def errors(self) -> list[CatalogError]:
        return list(filter(None, (self.error, *(scope.error for scope in self.scopes.values()))))


class OwnershipFacts(Value):
    owned: Mapping[DefinitionName, OwnedDefinition]
    # The record that last changed each definition, also of those that have gone back to code.
    versions: Mapping[DefinitionName, int]
    error: CatalogError | None = None


class ProductFacts(Value):
    reader: Reader
    product: str
    # The label that was asked about.
    label: str
    labels: Mapping[str, LabelFacts]
    ownership: OwnershipFacts
    scan: FleetScan
    # None if no workers were named.
    fleet: Fleet | None

    @property
    def target(self) -> LabelFacts:
        return self.labels[self.label]

    @property
    def holds(self) -> Holds:
        return self.target.view.holds if self.target.view else Holds()


def read_facts(reader: Reader, product: str, label: str, fleet: AnsweredFleet | None) -> ProductFacts:
    names = reader.policy.labels
    read_labels = partial(reader.store.gather, [partial(_label, reader, product, name) for name in names])
    labels, ownership = both(reader.store, read_labels, partial(_ownership, reader, product))
    scan = scan_fleet(reader, fleet, [product], label) if fleet else FleetScan([], [], [], {})
    return ProductFacts(reader, product, label, dict(zip(names, labels, strict=True)), ownership, scan, fleet)


def _label(reader: Reader, product: str, label: str) -> LabelFacts:
    source = reader.product(product)
    try:
        # This comes first so that the label's own entries are prefetched, and not only what another label asks of it.
        source.head(label, ViewOptions())
        read_view = partial(source.view, label, ViewOptions(all_holds=True))
        view, progress = both(reader.store, read_view, partial(_progress, source, label))
    except VerificationError as error:
        return LabelFacts(None, error, {})
    in_use = any(scope.served for scope in view.scopes.values())
    checks = [view.freshness.check(view.now)] if view.freshness and in_use else []
    return LabelFacts(view, combined_error(checks, str(view.ref)), progress)


def _progress(product: ProductReader, label: str) -> dict[str, RolloutPredicate]:
    if label not in (CANARY, PRODUCTION):
        return {}
    entries = product.head(label).state.entries
    bundles = {scope: entry.bundle for scope, entry in entries.items() if entry.bundle}
    try:
        return progress_of_entries(product, label, bundles)
    except VerificationError:
        # The view reports what is wrong with an entry's record.
        return {}


def _ownership(reader: Reader, product: str) -> OwnershipFacts:
    try:
        if not has_owners(reader, product):
            return OwnershipFacts({}, {})
        versions = {
            definition_of(scope): entry.seq for scope, entry in reader.head(product, OWNERS).state.entries.items()
        }
        return OwnershipFacts(reader.product(product).run(owned_definitions), versions)
    except VerificationError as error:
        return OwnershipFacts({}, {}, error)
