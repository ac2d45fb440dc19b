"""A store as one policy sees it. Make a new reader for each command or refresh: it keeps all that it reads."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from catalogctl.fetch.chain import Chain, Head, Wanted
from catalogctl.fetch.content import Content
from catalogctl.fetch.label import Label
from catalogctl.fetch.memory import Memory
from catalogctl.fetch.once import Once
from catalogctl.fetch.owners import Owners, may_be_an_edit
from catalogctl.fetch.rounds import Rounds
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import UsageError, VerificationError
from catalogctl.model.manifest import Artifact
from catalogctl.model.names import CANARY, OWNERS, PRODUCTION
from catalogctl.model.record import Holds, Record, State
from catalogctl.model.times import utc_now
from catalogctl.store.store import Store
from catalogctl.verify.facts import Edit, Evidence
from catalogctl.verify.policy import Policy


@dataclass
class Reader:
    store: Store
    policy: Policy
    memory: Memory | None = None
    settle: float = 0
    clock: Callable[[], datetime] = utc_now
    sleep: Callable[[float], None] = time.sleep
    # What a person should know, although it changed no result.
    warnings: list[str] = field(default_factory=list)
    # Called for each step of long work, with what is being counted.
    advance: Callable[[str], None] = lambda unit: None
    # Signatures that were found in other repositories, by digest, for a writer to copy into the product's.
    brought: dict[str, Artifact] = field(default_factory=dict, init=False)
    _contents: Once[Content] = field(default_factory=Once, init=False)
    _chains: Once[Chain] = field(default_factory=Once, init=False)
    _owners: Once[Owners] = field(default_factory=Once, init=False)
    _heads: Once[Head] = field(default_factory=Once, init=False)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def content(self, product: str) -> Content:
        return self._contents.get(product, lambda: Content(self.store.repository(product), product, self.policy))

    def chain(self, product: str, label: str) -> Chain:
        if label != OWNERS:
            self.policy.gates(product, label)  # Only the labels that the policy lists exist.
        content = self.content(product)
        rounds = Rounds(content.repository, label, self.settle, self.sleep)
        return self._chains.get((product, label), lambda: Chain(content, rounds, self.memory, self.warn))

    def head(self, product: str, label: str, wanted: Wanted = lambda record: ()) -> Head:
        """Read once, so that all of a command's answers come from the same record."""
        return self._heads.get((product, label), lambda: self.chain(product, label).head(wanted))

    def heads_read(self, product: str) -> dict[str, Head]:
        return {label: head for label in self.policy.labels if (head := self._heads.peek((product, label)))}

    def moved(self, product: str, label: str, head: Head) -> None:
        """A writer that shares this reader says where the label is now."""
        self._heads.put((product, label), head)

    def label(self, product: str, label: str, wanted: Wanted = lambda record: ()) -> Label:
        self.policy.gates(product, label)
        return self.label_at(product, label, self.head(product, label, wanted).record, self.clock())

    def owners(self, product: str) -> Owners:
        head = self.head(product, OWNERS)
        return self._owners.get((product, head.record), lambda: Owners(self.chain(product, OWNERS), head))

    def edit_of(self, bundle: Bundle, evidence: Sequence[Evidence]) -> Edit | None:
        return self.owners(bundle.product).edit_of(bundle) if may_be_an_edit(self.policy, bundle, evidence) else None

    def label_at(self, product: str, label: str, record: Record | None, now: datetime) -> Label:
        return Label(self.chain(product, label), record, now, partial(self.chain, product), self.edit_of)

    def holds(self, product: str, label: str, *, despite_failures: bool = False) -> Holds:
        """What is held out of `label`: by its own rollbacks and, for canary and production, by any label's."""

        def state(name: str) -> State:
            try:
                return self.head(product, name).state
            except VerificationError as error:
                if name == label or not despite_failures:
                    raise
                self.warn(f"The holds of {name} were not checked. {error}")
                return State()

        labels = self.policy.labels if label in (CANARY, PRODUCTION) else [label]
        return holds_in(self.store.gather(partial(state, name) for name in labels))

    def products(self, expected: Iterable[str] = ()) -> list[str]:
        """Those in the store, and those that should be: one that has vanished must not pass unnoticed."""
        listed = self.store.products()
        products = {*(listed or ()), *expected, *self.policy.document.get("products", ())}
        if listed is None and not products:
            raise UsageError(
                "this registry does not list its repositories",
                place=self.store.location,
                hint="Run the command in the catalog, or name the products with --product.",
            )
        if listed is None:
            self.warn(
                f"This registry does not list its repositories, so only these were read: {', '.join(sorted(products))}."
            )
        return sorted(products.union(self.memory.products() if self.memory else ()))


def holds_in(states: Iterable[State]) -> Holds:
    states = list(states)
    return frozenset().union(*(state.holds for state in states)).difference(*(state.lifted for state in states))
