"""The verified labels, in memory, for a process that must answer whether or not the registry does."""

import copy
import logging
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from catalogctl.cluster.placement import Placement
from catalogctl.cluster.wanted import Wanted, read_wanted
from catalogctl.fetch.chain import Head
from catalogctl.fetch.memory import Memory
from catalogctl.fetch.policy_file import load_policy
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value
from catalogctl.runtime.snapshot import Recording, by_digest_only
from catalogctl.store.store import Store

log = logging.getLogger("catalogctl")


class _Held(Value):
    cells: Mapping[str, Wanted]
    # All that was read for them, so that they can be judged again under a new policy or at a later time.
    heads: Mapping[str, Head]
    objects: dict[str, bytes]
    error: CatalogError | None = None


class Labels:
    """`get` does no I/O, and is safe beside a `refresh` in another thread."""

    def __init__(self, store: Store, trust: Path, memory: Memory | None, settle: float = 0) -> None:
        self.store = store
        self.policy = load_policy(trust)
        self._trust = trust
        self._memory = memory
        self._settle = settle
        self._held: dict[tuple[str, str], _Held] = {}

    def get(self, placement: Placement) -> Wanted | None:
        held = self._held.get((placement.product, placement.label))
        return held.cells.get(placement.cell) if held else None

    def is_read(self, placement: Placement) -> bool:
        """Whether a refresh has tried its label, with any result."""
        return (placement.product, placement.label) in self._held

    def is_current(self, placement: Placement) -> bool:
        """Whether the last refresh found its label's record and verified it. An empty registry proves nothing."""
        held = self._held.get((placement.product, placement.label))
        head = held.heads.get(placement.label) if held and not held.error else None
        return bool(head and head.record)

    def error(self, placement: Placement) -> CatalogError | None:
        """Why the label's last refresh failed. `get` then gives the last known good, judged again."""
        held = self._held.get((placement.product, placement.label))
        return held.error if held else None

    def refresh(self, placements: Collection[Placement]) -> None:
        """Reads the policy and these labels again, and forgets all others."""
        policy_error = None
        try:
            policy = load_policy(self._trust)
        except CatalogError as error:
            policy_error = copy.copy(error)
        else:
            changed, self.policy = policy.digest != self.policy.digest, policy
            # A revocation must not wait for a registry that is slow to fail.
            for key, held in self._held.items() if changed else ():
                self._held[key] = self._judged_again(*key, held, held.error)
        keys = {(placement.product, placement.label) for placement in placements}
        self.store.gather(partial(self._refresh, *key, policy_error) for key in keys)
        self._held = {key: held for key, held in self._held.items() if key in keys}

    def _refresh(self, product: str, label: str, policy_error: CatalogError | None) -> None:
        before = self._held.get((product, label), _Held({}, {}, {}))
        try:
            if policy_error:
                raise policy_error
            failed = before.error or any(cell.failures for cell in before.cells.values())
            known = by_digest_only(before.objects) if failed else before.objects
            recording = Recording(self.store.location, self.store.repository(product), known)
            reader = Reader(recording.store, self.policy, self._memory, self._settle)
            cells = read_wanted(reader, product, label)
            for end in {cell.break_glass_until for cell in cells.values()} - {None}:
                # Reads what will take its place, which must be at hand if the registry is down by then.
                reader.clock = partial(lambda instant: instant, end)
                read_wanted(reader, product, label)
            self._held[product, label] = _Held(cells, reader.heads_read(product), recording.used)
        except CatalogError as error:
            if str(error) != str(before.error):
                log.warning("%s:%s was not read again: %s", product, label, error)
            self._held[product, label] = self._judged_again(product, label, before, copy.copy(error))

    def _judged_again(self, product: str, label: str, held: _Held, error: CatalogError | None) -> _Held:
        reader = Reader(Recording(self.store.location, None, held.objects).store, self.policy)
        try:
            for name, head in held.heads.items():
                if name in self.policy.labels:
                    if name == label and head.record:
                        reader.chain(product, name).check(head.record)
                    reader.moved(product, name, head)
            cells = read_wanted(reader, product, label)
        except CatalogError as refusal:
            cells, error = {}, error or copy.copy(refusal)
        return _Held(cells, held.heads, held.objects, error)
