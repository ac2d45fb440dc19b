"""Keeps one label of one product up to date, for the resolver and for the controller alike.

A refresh reads the label, builds its routes, and swaps them in whole. If it fails, what was loaded stays.
"""

import copy
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from catalogctl.fetch.policy_file import load_policy
from catalogctl.fetch.product_reader import Head, ProductReader, ReadSettings
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import CatalogError, Rewound, Unreachable
from catalogctl.model.names import CANARY, OWNERS, split_scope
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import utc_now
from catalogctl.model.value import Value, replace
from catalogctl.runtime.cell_views import CellView, read_cells, records_read
from catalogctl.runtime.scope_routes import CellRoutes, Route, RouteBuilder
from catalogctl.runtime.snapshot import ServedRecords, Snapshot, StateFolder
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.store.store import Store
from catalogctl.util.concurrency import PerProcess
from catalogctl.verify.policy import Policy
from catalogctl.verify.what_is_served import ViewOptions

log = logging.getLogger("catalogctl")

# This stands in place of a cell for every cell that the label has.
EVERY_CELL = "*"

# A poll cannot tell an unchanged registry from an emptied one, so the label is also read in full this often.
FULL_READ_SECONDS = 300


@dataclass(kw_only=True)
class RefreshConfig:
    """What all the refreshers of one resolver or controller share."""

    store: Store
    trust: Path
    policy: Policy
    memory: SeenRecords | None
    settle: float = 0
    # After this many seconds a refresh is taken to hang, and another starts.
    hang_seconds: float
    # The controller has none of these three. It gets views with each scope's previous bundle, and no releases.
    worker: Worker | None = None
    snapshots: StateFolder | None = None
    fallback: Store | None = None
    # Why the policy's file could not be read again. Until it can, nothing new is taken on.
    policy_error: CatalogError | None = None
    policy_lock: PerProcess[threading.Lock] = field(default_factory=lambda: PerProcess(threading.Lock))

    def reload_policy(self) -> None:
        # Threads take turns, or a slow read of the old file could undo a revocation.
        with self.policy_lock.get():
            try:
                policy = load_policy(self.trust)
            except CatalogError as error:
                self.policy_error = copy.copy(error)
                return
            if policy.digest != self.policy.digest:
                log.info("The trust policy has changed, to %s", policy.digest)
                self.policy = policy
            self.policy_error = None

    def view_options(self, cells: Collection[str]) -> ViewOptions:
        return ViewOptions(cells=None if EVERY_CELL in cells else frozenset(cells), previous=self.worker is None)


class LabelState(Value, kw_only=True):
    """The routes of each cell of a label, with what they were built from. A refresh replaces it whole."""

    policy: Policy | None = None
    cells: Mapping[str, CellRoutes] = {}
    objects: dict[str, bytes] = {}
    # The heads that the routes depend on, by label. It is empty if the next refresh must read the label in full.
    heads: Mapping[str, Head] = {}
    # The cells that were started without the registry, which has not been asked about them since.
    unconfirmed_cells: frozenset[str] = frozenset()

    @property
    def records(self) -> dict[str, ServedRecords]:
        return {cell: routes.records for cell, routes in self.cells.items()}

    @property
    def has_failures(self) -> bool:
        return any(routes.failures or routes.canary_failure for routes in self.cells.values())


class Refresh:
    """One attempt to refresh a label, which callers can wait for."""

    def __init__(self, cells: Collection[str], full: bool) -> None:
        self.cells = frozenset(cells)
        self.full = full
        self.started = time.monotonic()
        self.done = threading.Event()
        self.error: CatalogError | None = None

    def covers(self, cell: str) -> bool:
        return cell in self.cells or EVERY_CELL in self.cells


class _Download(Value):
    """What one read of a store gave."""

    product: ProductReader
    views: Mapping[str, CellView]
    records: ServedRecords

    @property
    def objects(self) -> dict[str, bytes]:
        objects = dict(self.product.downloads.objects.data)
        owners = self.product.passing_heads().get(OWNERS)
        return objects | {OWNERS: owners.record.artifact.manifest} if owners and owners.record else objects


class LabelRefresher:
    def __init__(self, ref: LabelRef, config: RefreshConfig, on_change: Callable[["LabelRefresher"], None]) -> None:
        self.ref = ref
        self.state = LabelState()
        # When the registry last confirmed that `state` is current, and why the last refresh failed, if it did.
        self.confirmed_at: float | None = None
        self.error: CatalogError | None = None
        self.follows_every_cell = False
        self._config = config
        self._on_change = on_change
        self._read_at = self._concluded_at = 0.0
        # What callers have asked of the next refresh.
        self._next_cells: set[str] = set()
        self._next_is_full = False
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._starting = threading.Lock()
        self._building = threading.Lock()
        self._running: Refresh | None = None

    def refresh(self, *cells: str, full: bool = False) -> Refresh:
        """Starts a refresh in its own thread. If one is under way, it is returned and the next does what is asked."""
        with self._starting:
            self._next_cells.update(cells)
            self._next_is_full |= full
            running = self._running
            if running and not running.done.is_set() and time.monotonic() - running.started < self._config.hang_seconds:
                self._next_cells -= running.cells
                return running
            wanted = [EVERY_CELL] if self.follows_every_cell else []
            refresh = Refresh([*wanted, *self.state.cells, *self._next_cells], self._next_is_full)
            threading.Thread(target=self._run, args=(refresh,), name="catalogctl-refresh", daemon=True).start()
            self._next_cells, self._next_is_full = set(), False
            self._running = refresh
            return refresh

    @property
    def is_outdated(self) -> bool:
        """Returns whether what is loaded must be verified again, as the policy has changed or something has expired."""
        state, now = self.state, utc_now()
        expired = any(routes.changes_at and routes.changes_at <= now for routes in state.cells.values())
        return expired or (state.policy is not None and state.policy is not self._config.policy)

    def verify_again(self) -> None:
        """Verifies what is loaded again, so that a revocation does not wait for a registry that is down."""
        with self._one_build_at_a_time():
            before = self.state
            if self.is_outdated:
                self._swap(before, self._from_saved(before, {}, {}))

    def start_without_registry(self, cell: str, cause: CatalogError) -> None:
        """Loads the last known good; or else, with the registry out of reach, the copy shipped with the code."""
        with self._one_build_at_a_time():
            before = self.state
            if cell in before.cells:
                return
            saved, objects = self._saved()
            seen = [*saved.values(), *before.records.values()]
            wanted = {name: records for name, records in saved.items() if cell in (name, EVERY_CELL)}
            state = self._from_saved(before, _with_later_record(wanted, seen), objects)
            new = [routes for name, routes in state.cells.items() if name not in before.cells]
            # A scope that was retired has a last known good too, which is nothing.
            usable = any(any(routes.releases) or not routes.failures for routes in new)
            if not usable and isinstance(cause, Unreachable) and (shipped := self._shipped(cell)):
                # The copy's canary is as old as the code, so it is left out.
                wanted |= dict.fromkeys(shipped.views, replace(shipped.records, other=None))
                state = self._from_saved(before, _with_later_record(wanted, seen), objects | shipped.objects)
            if state.cells.keys() - before.cells.keys():
                self.error = cause
                self._swap(before, state)

    def _run(self, refresh: Refresh) -> None:
        try:
            self._refresh(refresh)
        except BaseException as error:
            if not isinstance(error, CatalogError):
                log.exception("The refresh of %s raised", self.ref)
                error = Unreachable(f"the refresh raised {type(error).__name__}: {error}", place=str(self.ref))
            # A copy has no traceback, which would keep all that the refresh had read.
            refresh.error = copy.copy(error)
            if refresh.started > self._concluded_at:
                self._concluded_at, self.error = refresh.started, refresh.error
                self._on_change(self)
        finally:
            refresh.done.set()

    def _refresh(self, refresh: Refresh) -> None:
        config, before = self._config, self.state
        if config.policy_error:
            raise copy.copy(config.policy_error)
        healthy = bool(before.heads) and not (self.error or before.has_failures or self.is_outdated)
        if healthy and self._needs_only_a_poll(refresh, before) and self._nothing_has_moved(before):
            self._confirm(refresh)
            self._on_change(self)
            return
        is_start = refresh.cells - before.cells.keys() - ({EVERY_CELL} if before.cells else set())
        saved, objects = self._saved() if is_start else ({}, {})
        # After a failure, a signature that was bad may have been put right, so those are fetched again.
        cached = _by_digest_only(objects) | (before.objects if healthy else _by_digest_only(before.objects))
        settings = ReadSettings(memory=config.memory, settle=config.settle)
        download = self._download(self._reader(config.store, settings, cached), refresh.cells)
        if before.cells and download.records.head is None:
            raise Rewound("the store no longer has this label", place=str(self.ref), hint="Check the registry.")
        with self._one_build_at_a_time():
            if refresh.started > self._concluded_at:
                self._build_and_swap(refresh, download, saved, objects)

    def _needs_only_a_poll(self, refresh: Refresh, state: LabelState) -> bool:
        if refresh.full or refresh.started - self._read_at >= FULL_READ_SECONDS:
            return False
        if refresh.cells <= state.cells.keys():
            return True
        cells = {split_scope(scope)[0] for scope in state.heads[self.ref.label].state.entries}
        return all(cell in state.cells for cell in cells if refresh.covers(cell))

    def _nothing_has_moved(self, state: LabelState) -> bool:
        product = self._reader(self._config.store, ReadSettings(), {})
        polls = (
            partial(product.rounds(label).nothing_after, head.seq, head.top) for label, head in state.heads.items()
        )
        return all(self._config.store.gather(polls))

    def _reader(self, store: Store, settings: ReadSettings, cached: Mapping[str, bytes]) -> ProductReader:
        name = self.ref.product
        return ProductReader(name, store.repository(name), self._config.policy, settings, cached)

    def _download(self, product: ProductReader, cells: Collection[str], from_code: bool = False) -> _Download:
        """Reads and verifies the cells. Raises if the label's newest record fails."""
        views = read_cells(product, self.ref.label, self._config.view_options(cells))
        return _Download(product, views, records_read(product, self.ref.label, from_code=from_code))

    def _build_and_swap(
        self, refresh: Refresh, download: _Download, saved: Mapping[str, ServedRecords], objects: dict[str, bytes]
    ) -> None:
        config, before = self._config, self.state
        policy, earlier = config.policy, {**saved, **before.records}
        # Cells that were started without the registry while this was being fetched wait for the next refresh.
        late = {cell: records for cell, records in before.records.items() if not refresh.covers(cell)}
        current = dict.fromkeys({*download.views, *before.cells} - late.keys(), download.records)
        is_as_read = download.product.policy is policy
        builder = self._builder(before, policy, objects | before.objects | download.objects, download.product)
        views = download.views if is_as_read else {}
        cells = {cell: builder.build(cell, view, download.records, earlier.get(cell)) for cell, view in views.items()}
        rest = {cell: records for cell, records in (current | late).items() if cell not in cells}
        cells |= self._judge_saved(builder, rest, earlier, late)
        if self.state is not before:
            return
        if policy is not config.policy:
            # The policy changed while `on_activate` ran, and may have revoked what was built.
            self._build_and_swap(refresh, download, saved, objects)
            return
        self._read_at = refresh.started
        state = LabelState(
            policy=policy,
            cells=cells,
            objects=builder.at_hand.downloads.objects.data | download.objects,
            heads=download.product.passing_heads() if is_as_read and not late else {},
            unconfirmed_cells=frozenset(late),
        )
        # The state is set first, so that the old one is never taken for confirmed.
        self.state = state
        self._confirm(refresh)
        self._on_change(self)
        if cells and config.snapshots:
            config.snapshots.save(self.ref.product, self.ref.label, Snapshot(1, state.records, state.objects))

    def _from_saved(
        self, before: LabelState, more: Mapping[str, ServedRecords], objects: dict[str, bytes]
    ) -> LabelState:
        """Returns the cells of `before`, and `more`, as today's policy and clock judge them."""
        policy, records, objects = self._config.policy, {**more, **before.records}, objects | before.objects
        unconfirmed = before.unconfirmed_cells | more.keys()
        cells = self._judge_saved(self._builder(before, policy, objects), records, records, unconfirmed)
        return LabelState(policy=policy, cells=cells, objects=objects, unconfirmed_cells=frozenset(unconfirmed))

    def _judge_saved(
        self,
        builder: RouteBuilder,
        wanted: Mapping[str, ServedRecords],
        earlier: Mapping[str, ServedRecords],
        unconfirmed: Collection[str],
    ) -> dict[str, CellRoutes]:
        """Builds the routes of cells from the records that are named for them, with no I/O."""
        together: dict[object, list[str]] = {}
        for cell, records in wanted.items():
            together.setdefault((records.head, records.other, records.holds), []).append(cell)
        snapshots, ref = self._config.snapshots, self.ref
        marked = snapshots.recall_holds(ref.product, ref.label) if snapshots and unconfirmed else []
        # A canary is withheld by an undo in any label, which a snapshot that could not be replaced does not show.
        undone = snapshots.held_by_other_labels(ref.product, ref.label) if snapshots and unconfirmed else set()
        cells: dict[str, CellRoutes] = {}
        for names in together.values():
            try:
                views = read_cells(builder.at_hand, ref.label, self._config.view_options(names), wanted[names[0]])
            except CatalogError as raised:
                error = copy.copy(raised)
                cells |= {
                    cell: CellRoutes(records=wanted[cell], cell=Route(None, error), failures={cell: error})
                    for cell in names
                }
                continue
            for cell in names:
                cells[cell] = builder.build(cell, views[cell], wanted[cell], earlier.get(cell))
                if cell in unconfirmed:
                    held = [hold for name, hold in marked if name == cell]
                    cells[cell] = builder.without_withdrawn(cell, views[cell], cells[cell], held, undone)
        return cells

    def _builder(
        self, before: LabelState, policy: Policy, objects: Mapping[str, bytes], live: ProductReader | None = None
    ) -> RouteBuilder:
        """Returns a builder that judges by this policy. Without `live`, it has these objects and no registry."""
        at_hand = ProductReader(self.ref.product, None, policy, cached=objects)
        if OWNERS in objects:
            at_hand.start_from(OWNERS, objects[OWNERS])
        return RouteBuilder(self.ref, self._config.worker, before.cells, at_hand, live and live.under(policy))

    def _saved(self) -> tuple[dict[str, ServedRecords], dict[str, bytes]]:
        snapshots = self._config.snapshots
        return snapshots.last_known_good(self.ref.product, self.ref.label) if snapshots else ({}, {})

    def _shipped(self, cell: str) -> _Download | None:
        if self._config.fallback is None or self.ref.label == CANARY:
            return None
        try:
            return self._download(self._reader(self._config.fallback, ReadSettings(), {}), {cell}, from_code=True)
        except CatalogError as error:
            log.error("The copy shipped with the code cannot stand in for %s: %s", self.ref, error)
            return None

    def _confirm(self, refresh: Refresh) -> None:
        if refresh.started > self._concluded_at:
            self._concluded_at, self.confirmed_at, self.error = refresh.started, time.monotonic(), None

    def _swap(self, before: LabelState, state: LabelState) -> None:
        # Only a build that hung, and was overtaken by another, finds a different state here.
        if self.state is before:
            self.state = state
            self._on_change(self)

    @contextmanager
    def _one_build_at_a_time(self) -> Iterator[None]:
        """Lets one build run at a time, as builds call `on_activate`. One that hangs there stops being waited for."""
        while not (lock := self._building).acquire(timeout=self._config.hang_seconds):
            with self._starting:
                if self._building is lock:
                    self._building = threading.Lock()
        try:
            yield
        finally:
            lock.release()


def _by_digest_only(objects: dict[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in objects.items() if is_digest(name)}


def _with_later_record(cells: Mapping[str, ServedRecords], seen: Collection[ServedRecords]) -> dict[str, ServedRecords]:
    """Tells each cell of the newest record that was seen, if that is newer than its own."""
    seq, record = max(((each.seq, each.head.record) for each in seen if each.head), default=(0, None))
    return {cell: replace(each, later=record) if each.seq < seq else each for cell, each in cells.items()}
