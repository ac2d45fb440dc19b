"""What the registry and the workers say of one product, read at once."""

from collections.abc import Collection, Mapping
from functools import partial

from catalogctl.cluster.drift.fleet import Fleet, Roll
from catalogctl.cluster.drift.survey import Survey, survey
from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.label import Label, wanting
from catalogctl.fetch.owners import Name, Owned
from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.served import Served, served
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION, definition_of
from catalogctl.model.record import Holds
from catalogctl.model.value import Value, cached_property
from catalogctl.publish.ownership import has_owners
from catalogctl.verify.decision import freshness, refusal


class AskedOnce(Fleet):
    """So that every answer comes from the same round of asking."""

    def __init__(self, roll: Roll) -> None:
        super().__init__()
        self._roll = roll

    def roll(self, products: Collection[str] | None = None) -> Roll:
        return self._roll


class LabelFacts(Value):
    # None if its record fails.
    label: Label | None
    scopes: Mapping[str, Served]
    # Of the label as a whole.
    error: CatalogError | None

    @cached_property
    def bundles(self) -> dict[str, Bundle]:
        """By scope, for those that pass."""
        return {scope: item.verdict.bundle for scope, item in self.scopes.items() if not item.verdict.error}

    @cached_property
    def on_break_glass(self) -> set[str]:
        return {scope for scope in self.bundles if (change := self.scopes[scope].verdict.change) and change.expires}

    @property
    def errors(self) -> list[CatalogError]:
        return list(filter(None, (self.error, *(item.verdict.error for item in self.scopes.values()))))


class Ownership(Value):
    owned: Mapping[Name, Owned]
    # Also of those that have gone back to code.
    versions: Mapping[Name, int]
    error: CatalogError | None = None


class Facts(Value):
    reader: Reader
    product: str
    label: str
    labels: Mapping[str, LabelFacts]
    ownership: Ownership
    holds: Holds
    survey: Survey
    # None if none was named.
    fleet: Fleet | None

    @property
    def target(self) -> LabelFacts:
        return self.labels[self.label]


def read_facts(reader: Reader, product: str, label: str, fleet: AskedOnce | None) -> Facts:
    names = list(reader.policy.labels)
    labels, ownership = both(
        reader.store,
        partial(reader.store.gather, [partial(_label, reader, product, name) for name in names]),
        partial(_ownership, reader, product),
    )
    by_name = dict(zip(names, labels, strict=True))
    found = survey(reader, fleet, [product], label) if fleet else Survey([], [], [], {})
    holds = reader.holds(product, label, despite_failures=True) if by_name[label].label else frozenset()
    return Facts(reader, product, label, by_name, ownership, holds, found, fleet)


def _label(reader: Reader, product: str, name: str) -> LabelFacts:
    try:
        label = reader.label(product, name, wanting(None))
        scopes = scopes_named(label, None, partial(reader.label, product, PRODUCTION))
        found = served(label, scopes, None, partial(reader.holds, product, name, despite_failures=True))
    except VerificationError as error:
        return LabelFacts(None, {}, error)
    checks = freshness(reader.policy, label.record, label.now) if label.record and scopes else []
    return LabelFacts(label, found, refusal(checks, str(label.chain.ref)))


def canaries_beside(facts: Facts) -> Mapping[str, Served]:
    canaries = facts.labels.get(CANARY)
    return canaries.scopes if canaries and facts.label == PRODUCTION else {}


def _ownership(reader: Reader, product: str) -> Ownership:
    try:
        if not has_owners(reader, product):
            return Ownership({}, {})
        versions = {
            definition_of(scope): entry.seq for scope, entry in reader.head(product, OWNERS).state.entries.items()
        }
        return Ownership(reader.owners(product).current, versions)
    except VerificationError as error:
        return Ownership({}, {}, error)
