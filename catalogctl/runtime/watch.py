"""One label of one product, kept up to date: fetch, build a candidate, and swap it in whole or keep what was."""

import copy
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from catalogctl.fetch.chain import Head
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError, Rewound, Unreachable
from catalogctl.model.names import CANARY
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import utc_now
from catalogctl.model.value import Value, replace
from catalogctl.runtime.candidate import Candidate
from catalogctl.runtime.fetching import EVERY_CELL, Fetched, are_newest, cells_of, fetch
from catalogctl.runtime.release import Denials
from catalogctl.runtime.snapshot import Basis, Recording, Snapshot, by_digest_only
from catalogctl.runtime.state import State
from catalogctl.runtime.table import Table
from catalogctl.runtime.worker import Worker
from catalogctl.store.store import Store
from catalogctl.verify.policy import Policy

log = logging.getLogger("catalogctl")

# A poll cannot tell an unchanged registry from an emptied one, so the label is also read in full this often.
FULL_READ_SECONDS = 300


@dataclass
class Surroundings:
    store: Store
    fallback: Store | None
    state: State
    worker: Worker
    denials: Denials
    settle: float
    # After this long, a refresh is given up for hung and another starts.
    patience: float
    policy: Policy
    # Why the policy's file could not be read again. Until it can, nothing new is taken on.
    policy_error: CatalogError | None = None


class Loaded(Value):
    """All that is swapped at once."""

    policy: Policy | None = None
    tables: Mapping[str, Table] = {}
    objects: dict[str, bytes] = {}
    # The newest records by label. Empty if the next refresh must read the label in full.
    heads: Mapping[str, Head] = {}
    # Whether some cell was started without the registry, which has not been asked about it since.
    unasked: bool = False

    @property
    def bases(self) -> dict[str, Basis]:
        return {cell: table.basis for cell, table in self.tables.items()}

    @property
    def has_failures(self) -> bool:
        return any(table.failures or table.canary_failure for table in self.tables.values())


class Attempt:
    def __init__(self, cells: Collection[str], full: bool) -> None:
        self.cells = frozenset(cells)
        self.full = full
        self.started = time.monotonic()
        self.done = threading.Event()
        self.error: CatalogError | None = None

    def covers(self, cell: str) -> bool:
        return cell in self.cells or EVERY_CELL in self.cells


class Watch:
    def __init__(self, ref: LabelRef, around: Surroundings, changed: Callable[["Watch"], None]) -> None:
        self.ref = ref
        self.loaded = Loaded()
        # When the registry last bore `loaded` out, and why the last refresh failed, if it did.
        self.confirmed_at: float | None = None
        self.error: CatalogError | None = None
        self.every_cell = False
        self._around = around
        self._changed = changed
        self._read_at = self._concluded_at = 0.0
        # What callers have asked of the next refresh.
        self._next_cells: set[str] = set()
        self._next_is_full = False
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._starting = threading.Lock()
        self._building = threading.Lock()
        self._attempt: Attempt | None = None

    def refresh(self, *cells: str, full: bool = False) -> Attempt:
        """Starts a refresh in a thread of its own. If one is under way it is given, and the next does what is asked."""
        with self._starting:
            self._next_cells.update(cells)
            self._next_is_full |= full
            running = self._attempt
            if running and not running.done.is_set() and time.monotonic() - running.started < self._around.patience:
                self._next_cells -= running.cells
                return running
            wanted = [*self.loaded.tables, *self._next_cells, *[EVERY_CELL] * self.every_cell]
            attempt = Attempt(wanted, self._next_is_full)
            threading.Thread(target=self._run, args=(attempt,), name="catalogctl-refresh", daemon=True).start()
            self._next_cells, self._next_is_full = set(), False
            self._attempt = attempt
            return attempt

    @property
    def is_outdated(self) -> bool:
        """Whether the policy or the clock calls for a new verdict on what is loaded."""
        loaded, now = self.loaded, utc_now()
        expired = any(table.expires and table.expires <= now for table in loaded.tables.values())
        return expired or (loaded.policy is not None and loaded.policy is not self._around.policy)

    def verify_again(self) -> None:
        """From what is at hand, so that a revocation does not wait for a registry that is down."""
        with self._turn():
            before = self.loaded
            if self.is_outdated:
                self._swap(before, self._from_snapshot(before, {}, {}))

    def start_without_registry(self, cell: str, cause: CatalogError) -> None:
        """The last known good, verified again; else, with the registry out of reach, the copy shipped with the code."""
        with self._turn():
            before = self.loaded
            if cell in before.tables:
                return
            saved, objects = self._around.state.last_known_good(self.ref.product, self.ref.label)
            seen = [*saved.values(), *before.bases.values()]
            bases = {name: basis for name, basis in saved.items() if cell in (name, EVERY_CELL)}
            loaded = self._from_snapshot(before, _behind(bases, seen), objects)
            new = [table for name, table in loaded.tables.items() if name not in before.tables]
            # A scope that was retired has a last known good too: nothing.
            usable = any(any(table.releases) or not table.failures for table in new)
            if not usable and isinstance(cause, Unreachable) and (shipped := self._shipped(cell)):
                # The copy's canary is as old as the code, so it is left out.
                bases |= dict.fromkeys(shipped.cells, replace(shipped.basis, other=None))
                loaded = self._from_snapshot(before, _behind(bases, seen), objects | shipped.recording.used)
            if loaded.tables.keys() - before.tables.keys():
                self.error = cause
                self._swap(before, loaded)

    def _run(self, attempt: Attempt) -> None:
        try:
            self._refresh(attempt)
        except BaseException as error:
            if not isinstance(error, CatalogError):
                log.exception("The refresh of %s raised", self.ref)
                error = Unreachable(f"the refresh raised {type(error).__name__}: {error}", place=str(self.ref))
            # A copy has no traceback, which would keep all that the refresh had read.
            attempt.error = copy.copy(error)
            if attempt.started > self._concluded_at:
                self._concluded_at, self.error = attempt.started, attempt.error
                self._changed(self)
        finally:
            attempt.done.set()

    def _refresh(self, attempt: Attempt) -> None:
        around, before = self._around, self.loaded
        if around.policy_error:
            raise copy.copy(around.policy_error)
        healthy = bool(before.heads) and not (self.error or before.has_failures or self.is_outdated)
        if (
            healthy
            and not attempt.full
            and attempt.started - self._read_at < FULL_READ_SECONDS
            and (
                attempt.cells <= before.tables.keys()
                or cells_of(before.heads[self.ref.label], attempt.cells) <= before.tables.keys()
            )
            and are_newest(around.store, self.ref.product, before.heads)
        ):
            self._confirm(attempt)
            self._changed(self)
            return
        starting = attempt.cells - before.tables.keys() - ({EVERY_CELL} if before.tables else set())
        saved, objects = around.state.last_known_good(self.ref.product, self.ref.label) if starting else ({}, {})
        known = by_digest_only(objects) | (before.objects if healthy else by_digest_only(before.objects))
        fetched = fetch(around.store, around.policy, self.ref, attempt.cells, known, around.state, around.settle)
        if before.tables and fetched.heads[self.ref.label].record is None:
            raise Rewound("the store no longer has this label", place=str(self.ref), hint="Check the registry.")
        fetched.recording.also_knows(objects | before.objects)
        with self._turn():
            if attempt.started > self._concluded_at:
                self._take(attempt, fetched, saved)

    def _take(self, attempt: Attempt, fetched: Fetched, saved: Mapping[str, Basis]) -> None:
        around, before, recording = self._around, self.loaded, fetched.recording
        # Cells that were started without the registry while this was being fetched wait for the next refresh.
        late = {cell: basis for cell, basis in before.bases.items() if not attempt.covers(cell)}
        complete = not late and fetched.reader.policy is around.policy
        recording.also_knows(before.objects)
        reader = fetched.reader if complete else Reader(recording.store, around.policy)
        candidate = Candidate(reader, self.ref, around.worker, around.denials, before.tables, fresh=True)
        bases = dict.fromkeys([*fetched.cells, *before.tables], fetched.basis) | late
        tables = candidate.tables(bases, {**saved, **before.bases})
        if fetched.canary_error:
            tables = {cell: replace(table, canary_failure=fetched.canary_error) for cell, table in tables.items()}
        if self.loaded is not before:
            return
        if reader.policy is not around.policy:
            # It changed while `on_activate` ran, and may have revoked what was built.
            self._take(attempt, fetched, saved)
            return
        self._read_at = attempt.started
        loaded = Loaded(reader.policy, tables, dict(recording.used), fetched.heads if complete else {}, bool(late))
        # In this order, so that what was loaded before never passes for confirmed.
        self.loaded = loaded
        self._confirm(attempt)
        self._changed(self)
        if tables:
            around.state.save(self.ref.product, self.ref.label, Snapshot(1, loaded.bases, loaded.objects))

    def _from_snapshot(self, before: Loaded, more: Mapping[str, Basis], objects: dict[str, bytes]) -> Loaded:
        """The cells of `before`, and `more`, as today's policy judges them."""
        around, bases, objects = self._around, {**more, **before.bases}, objects | before.objects
        reader = Reader(Recording(around.store.location, None, objects).store, around.policy)
        candidate = Candidate(reader, self.ref, around.worker, around.denials, before.tables, fresh=False)
        return Loaded(reader.policy, candidate.tables(bases, bases), objects, unasked=before.unasked or bool(more))

    def _shipped(self, cell: str) -> Fetched | None:
        around = self._around
        if around.fallback is None or self.ref.label == CANARY:
            return None
        try:
            return fetch(around.fallback, around.policy, self.ref, {cell}, {}, None, from_code=True)
        except CatalogError as error:
            log.error("The copy shipped with the code cannot stand in for %s: %s", self.ref, error)
            return None

    def _confirm(self, attempt: Attempt) -> None:
        if attempt.started > self._concluded_at:
            self._concluded_at, self.confirmed_at, self.error = attempt.started, time.monotonic(), None

    def _swap(self, before: Loaded, loaded: Loaded) -> None:
        # Only a build that was given up for hung can find something else here.
        if self.loaded is before:
            self.loaded = loaded
            self._changed(self)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Builds take turns, as they call the application's `on_activate`. One that hangs there is left behind."""
        while not (lock := self._building).acquire(timeout=self._around.patience):
            with self._starting:
                if self._building is lock:
                    self._building = threading.Lock()
        try:
            yield
        finally:
            lock.release()


def _behind(bases: Mapping[str, Basis], seen: Collection[Basis]) -> dict[str, Basis]:
    """Tells each basis of the newest record that was seen, if that is newer than its own."""
    seq, record = max(((basis.seq, basis.head.record) for basis in seen if basis.head), default=(0, None))
    return {cell: replace(basis, later=record) if basis.seq < seq else basis for cell, basis in bases.items()}
