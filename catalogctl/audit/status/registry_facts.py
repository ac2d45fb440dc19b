"""Reads what the registry and the workers say of one product, all at once."""

from collections.abc import Mapping
from functools import partial

from catalogctl.cluster.drift.fleet import WorkerReports
from catalogctl.cluster.drift.scan import FleetScan, scan_fleet
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION, definition_of
from catalogctl.model.statement import RolloutPredicate
from catalogctl.model.value import Value, cached_property
from catalogctl.release.hand_over import has_owners
from catalogctl.release.rollout.progress import progress_of_entries
from catalogctl.util.concurrency import both
from catalogctl.verify.checks import combined_error
from catalogctl.verify.edit_bounds import DefinitionName
from catalogctl.verify.holds import Holds
from catalogctl.verify.ownership import OwnedDefinition, owned_definitions
from catalogctl.verify.what_is_served import LabelView, ScopeView, ViewOptions


class LabelFacts(Value):
    # This is None if the label's record fails.
    view: LabelView | None
    # This says what is wrong with the label as a whole.
    error: CatalogError | None
    # This is what a rollout signed with the move that set each scope's entry.
    entry_progress: Mapping[str, RolloutPredicate]

    @cached_property
    def scopes(self) -> dict[str, ScopeView]:
        """The scopes that are served something, or that fail."""
        return {name: scope for name, scope in self.view.scopes.items() if scope.served} if self.view else {}

    @cached_property
    def bundles(self) -> dict[str, Bundle]:
        """The bundle of each scope that has an entry of its own, and passes."""
        return {name: bundle for name, scope in self.scopes.items() if scope.has_own_entry and (bundle := scope.bundle)}

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: bundle.digest for name, bundle in self.bundles.items()}

    @cached_property
    def progress(self) -> dict[str, RolloutPredicate]:
        """The rollout progress of each scope that is served its entry's bundle."""
        served = {name for name in self.bundles if self.scopes[name].cause is None}
        return {name: progress for name, progress in self.entry_progress.items() if name in served}

    @cached_property
    def on_break_glass(self) -> set[str]:
        return {name for name in self.bundles if (served := self.scopes[name].served) and served.expires}

    @property
    def errors(self) -> list[CatalogError]:
        return list(filter(None, (self.error, *(scope.error for scope in self.scopes.values()))))


class OwnershipFacts(Value):
    owned: Mapping[DefinitionName, OwnedDefinition]
    # This is the record that last changed each definition, also of those that have gone back to code.
    versions: Mapping[DefinitionName, int]
    error: CatalogError | None = None


class ProductFacts(Value):
    reader: Reader
    product: str
    # This is the label that was asked about.
    label: str
    labels: Mapping[str, LabelFacts]
    ownership: OwnershipFacts
    scan: FleetScan
    # This is None if no workers were named.
    answers: WorkerReports | None

    @property
    def target(self) -> LabelFacts:
        return self.labels[self.label]

    @property
    def holds(self) -> Holds:
        return self.target.view.holds if self.target.view else Holds()


def read_facts(reader: Reader, product: str, label: str, answers: WorkerReports | None) -> ProductFacts:
    names = reader.policy.labels
    read_labels = partial(reader.store.gather, [partial(_read_label, reader, product, name) for name in names])
    labels, ownership = both(reader.store, read_labels, partial(_read_ownership, reader, product))
    scan = scan_fleet(reader, answers, [product], label) if answers else FleetScan([], [], [], {})
    return ProductFacts(reader, product, label, dict(zip(names, labels, strict=True)), ownership, scan, answers)


def _read_label(reader: Reader, product: str, label: str) -> LabelFacts:
    source = reader.product(product)
    try:
        # This comes first so that the label's own entries are prefetched, and not only what another label asks of it.
        source.head(label, ViewOptions())
        read_view = partial(source.view, label, ViewOptions(all_holds=True))
        view, progress = both(reader.store, read_view, partial(_read_progress, source, label))
    except VerificationError as error:
        return LabelFacts(None, error, {})
    in_use = any(scope.served for scope in view.scopes.values())
    checks = [view.freshness.check(view.now)] if view.freshness and in_use else []
    return LabelFacts(view, combined_error(checks, str(view.ref)), progress)


def _read_progress(product: ProductReader, label: str) -> dict[str, RolloutPredicate]:
    if label not in (CANARY, PRODUCTION):
        return {}
    entries = product.head(label).state.entries
    bundles = {scope: entry.bundle for scope, entry in entries.items() if entry.bundle}
    try:
        return progress_of_entries(product, label, bundles)
    except VerificationError:
        # The view reports what is wrong with an entry's record.
        return {}


def _read_ownership(reader: Reader, product: str) -> OwnershipFacts:
    try:
        if not has_owners(reader, product):
            return OwnershipFacts({}, {})
        versions = {
            definition_of(scope): entry.seq for scope, entry in reader.head(product, OWNERS).state.entries.items()
        }
        return OwnershipFacts(reader.product(product).run(owned_definitions), versions)
    except VerificationError as error:
        return OwnershipFacts({}, {}, error)
