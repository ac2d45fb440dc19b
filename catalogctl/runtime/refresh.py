"""Keeps one label of one product up to date, for the resolver and for the controller alike.

A refresh polls the label, reads what has moved, builds its routes, and swaps them in whole. If it fails, what was
loaded stays.
"""

import copy
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from catalogctl.fetch.product_reader import Head, ProductReader, ReadSettings
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import CatalogError, Rewound, Unreachable, VerificationError
from catalogctl.model.names import cells_of
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import utc_now
from catalogctl.runtime.cell_views import read_heads, with_partner
from catalogctl.runtime.label_state import LabelDownload, LabelState, StateBuilder
from catalogctl.runtime.poll import Poller
from catalogctl.runtime.refresh_attempt import EVERY_CELL, Refresh, wait_for_refreshes
from catalogctl.runtime.refresh_config import RefreshConfig
from catalogctl.runtime.refresher import Refresher
from catalogctl.runtime.rollback_targets import fetch_rollback_targets, prepare_rollback_targets
from catalogctl.runtime.snapshot import ServedRecords, Snapshot
from catalogctl.util.concurrency import PerProcess, both, gather

log = logging.getLogger("catalogctl")

# What has been parsed and verified is handed from one move to the next this many times, and then only its bytes are.
_MAX_REUSES = 4
# An undo is urgent, and reaches all workers at once, so verifying everything anew is left to a later move if possible.
_MAX_REUSES_FOR_UNDO = 16
# A tag that was read while the policy was awaited is used for this long. Behind a cache, only it may show a move.
_EARLY_TAG_SECONDS = 1


class _PolicyChanged(Exception):
    """What a refresh read fails under a policy that was published since, so the label must be read again."""


class _BuildTurn:
    def __init__(self) -> None:
        # It is replaced if its holder hangs.
        self.lock = threading.Lock()


class LabelRefresher(Refresher):
    def __init__(self, ref: LabelRef, config: RefreshConfig, on_change: Callable[["LabelRefresher"], None]) -> None:
        super().__init__(ref, Poller(ref, config.stale_seconds), config.hang_seconds)
        self.state = LabelState()
        self.follows_every_cell = False
        self._config = config
        self._on_change = on_change
        self._builder = StateBuilder(ref, config)
        self._building = PerProcess(_BuildTurn)
        # A worker keeps the reader behind `state`, and has it read what a rollback would restore as well.
        self._kept_reader: ProductReader | None = None
        self._is_prepared = False
        self._reuses = 0
        # The cells that callers have asked of the next refresh.
        self._next_cells: set[str] = set()
        self._early_tags: dict[str, bytes | None] = {}
        self._early_tags_until = 0.0

    def read_tags_early(self) -> None:
        """Starts the first requests of a first load, which need no policy. The load takes those that have an answer."""
        repository = self._config.store.repository(self.ref.product)
        self._early_tags_until = time.monotonic() + _EARLY_TAG_SECONDS

        def read(label: str) -> None:
            with suppress(CatalogError):
                self._early_tags[label] = repository.get_manifest(label)

        for label in with_partner(self.ref.label):
            threading.Thread(target=read, args=(label,), name="catalogctl-tag", daemon=True).start()

    def refresh(self, *cells: str) -> Refresh:
        """Starts a refresh in its own thread. If one is under way, it is returned and the next loads these cells."""
        with self._lock:
            self._next_cells.update(cells)
            refresh = super().refresh()
            self._next_cells -= refresh.cells
            return refresh

    def nudge(self, label: str | None, seq: int | None) -> Refresh | None:
        return super().nudge(label if label in self.state.heads else None, seq)

    @property
    def is_outdated(self) -> bool:
        """Returns whether what is loaded must be verified again, as the policy has changed or something has expired."""
        return self.state.has_expired(utc_now()) or self.has_old_policy

    @property
    def has_old_policy(self) -> bool:
        return self.state.policy not in (None, self._config.policy)

    @property
    def confirmed_with_policy_at(self) -> float | None:
        """Returns when the registry last confirmed both the label and, if one is followed, the published policy."""
        follower = self._config.follower
        times = [self.confirmed_at, follower.confirmed_at] if follower else [self.confirmed_at]
        return None if None in times else min(each for each in times if each is not None)

    def verify_again(self, *, at_once: bool = False) -> None:
        """Verifies what is loaded again, so that a revocation does not wait for a registry that is down.

        For a moment after the published policy has changed, it leaves that to `apply_published_policy`.
        """
        if not at_once and self.has_old_policy and time.monotonic() < self._config.grace_until:
            return
        with self._one_build_at_a_time():
            before = self.state
            if self.is_outdated:
                self._swap(before, self._builder.from_saved(before, {}, {}))

    def start_without_registry(self, cell: str, cause: CatalogError) -> None:
        """Loads the last known good; or else, with the registry out of reach, the copy shipped with the code."""
        with self._one_build_at_a_time():
            before = self.state
            if cell in before.cells:
                return
            state = self._builder.without_registry(before, cell, cause)
            if state.cells.keys() - before.cells.keys():
                self.error = cause
                self._swap(before, state)

    def _has_read(self, label: str | None, seq: float) -> bool:
        state = self.state
        head = state.heads.get(label) if label else None
        return head is not None and head.seq >= seq and not (self.error or state.has_failures)

    def _under_way(self) -> Refresh | None:
        """Also passes over a refresh that began before the published policy changed, as it may lack a rollback."""
        running = super()._under_way()
        return running if running and running.started >= self._config.published_at else None

    def _begin(self, refresh: Refresh) -> Refresh:
        """Also gives the refresh every cell that is loaded or was asked for."""
        cells, running = {*self.state.cells, *self._next_cells}, self._schedule.get().running
        if self.follows_every_cell:
            cells.add(EVERY_CELL)
        if running and not running.done.is_set():
            cells |= running.cells
        refresh.cells, self._next_cells = frozenset(cells), set()
        return super()._begin(refresh)

    def _run(self, refresh: Refresh) -> None:
        try:
            if refresh.nudged:
                self._config.reload_policy()
            self._refresh_under_newest_policy(refresh)
        except BaseException as error:
            if self._note_failure(refresh, error):
                self._on_change(self)
        finally:
            refresh.finish()
        self._prepare_for_rollback()

    def _refresh_under_newest_policy(self, refresh: Refresh) -> None:
        try:
            try:
                self._refresh(refresh)
            except VerificationError as error:
                if str(error) != str(self.error):
                    # The record may need a version of the policy that was published just before it.
                    self._config.catch_up()
                self._require_read_after_policy(refresh)
                raise
        except _PolicyChanged:
            later = self.refresh(*refresh.cells)
            if not later.done.wait(self._config.hang_seconds):
                raise Unreachable("the refresh has not ended", place=str(self.ref)) from None
            refresh.error = later.error

    def _require_read_after_policy(self, refresh: Refresh) -> None:
        if refresh.started < self._config.published_at:
            raise _PolicyChanged

    def _refresh(self, refresh: Refresh) -> None:
        config, before = self._config, self.state
        if config.policy_error:
            raise copy.copy(config.policy_error)
        if before.cells and config.memory:
            config.memory.require_registry_folder()
        # After a change of the published policy a poll will do, which is quick enough to come before a revocation.
        is_outdated = before.has_expired(utc_now()) if config.follower else self.is_outdated
        healthy = bool(before.heads) and not (self._has_failed or before.has_failures or is_outdated)
        if healthy and self._needs_only_a_poll(refresh, before):
            # The full read below finds out whether such an error stands, and which scopes it affects.
            with suppress(VerificationError):
                if self._poll(refresh, before):
                    return
        is_start = refresh.cells - before.cells.keys() - ({EVERY_CELL} if before.cells else set())
        saved, objects = self._builder.saved() if is_start else ({}, {})
        known = self._known_objects(before)
        # After a failure, a signature that was bad may have been put right, so those are fetched again.
        product = self._reader(_by_digest_only(objects) | (known if healthy else _by_digest_only(known)))
        if refresh.started < self._early_tags_until:
            product.settings.early_tags, self._early_tags_until = dict(self._early_tags), 0
        download, caught_up_with = self._download(product, refresh.cells)
        if before.cells and download.records.head is None:
            raise Rewound("the store no longer has this label", place=str(self.ref), hint="Check the registry.")
        self._poller.note_full_read(product)
        self._conclude(refresh, download, saved, objects, caught_up_with)
        self._read_in_full_at, self._reuses = refresh.started, 0

    def _download(self, product: ProductReader, cells: Collection[str]) -> tuple[LabelDownload, dict[str, int] | None]:
        """Returns the download and, after a first load, the record of each label that the policy was read after.

        A record is judged by a policy that was read after it. So a first load finds the records, and then reads the
        published policy again while it downloads their bundles. Later loads leave that read to `_conclude`.
        """
        config, download = self._config, partial(self._builder.download, product, cells)
        if self.state.cells or not config.follower:
            return download(), None
        read_heads(product, self.ref.label, config.view_options(cells))
        seqs = _seqs(product.passing_heads())
        return both(product.repository, download, config.catch_up)[0], seqs

    def _needs_only_a_poll(self, refresh: Refresh, state: LabelState) -> bool:
        if self._needs_full_read(refresh):
            return False
        if refresh.cells <= state.cells.keys():
            return True
        cells = cells_of(state.heads[self.ref.label].state.entries)
        return all(cell in state.cells for cell in cells if refresh.covers(cell))

    def _poll(self, refresh: Refresh, before: LabelState) -> bool:
        """Takes the records that follow those which are loaded. Returns False if the label must be read in full."""
        product = self._reader(self._known_objects(before))
        if self._kept_reader:
            product.reuse(self._kept_reader)
        is_same_policy = product.policy is before.policy
        heads = self._poller.poll(product, before.heads, refresh.nudged if is_same_policy else [None])
        if heads is None:
            return False
        moved = [heads[label] for label, head in before.heads.items() if heads[label] is not head]
        if is_same_policy and not moved:
            self._confirm(refresh)
            self._on_change(self)
            return True
        is_undo = any(head.record and head.record.header.action in ("rollback", "abort") for head in moved)
        reuses = self._reuses + 1
        if self._kept_reader and reuses > (_MAX_REUSES_FOR_UNDO if is_undo else _MAX_REUSES):
            product, reuses = self._reader(self._known_objects(before) | product.downloads.objects.data), 0
        for label, head in heads.items():
            product.set_head(label, head)
        self._conclude(refresh, self._builder.download(product, refresh.cells), {}, {})
        self._reuses = reuses
        return True

    def _known_objects(self, state: LabelState) -> dict[str, bytes]:
        kept = self._kept_reader
        return kept.downloads.objects.data | state.objects if kept else state.objects

    def _reader(self, cached: Mapping[str, bytes]) -> ProductReader:
        config, name = self._config, self.ref.product
        settings = ReadSettings(memory=config.memory, settle=config.settle)
        return ProductReader(name, config.store.repository(name), config.policy, settings, cached)

    def _conclude(
        self,
        refresh: Refresh,
        download: LabelDownload,
        saved: Mapping[str, ServedRecords],
        objects: dict[str, bytes],
        caught_up_with: dict[str, int] | None = None,
    ) -> None:
        """Builds the routes of a download and swaps them in, unless a later refresh has overtaken this one."""
        config = self._config
        # A move is judged by all that was published before it, such as the removal of the key that signed it. If the
        # label still has an old policy, the chain has only just been read.
        may_be_behind = config.follower and not self.has_old_policy
        if may_be_behind and _seqs(download.product.passing_heads()) != (caught_up_with or _seqs(self.state.heads)):
            config.catch_up()
        with self._one_build_at_a_time():
            if refresh.started <= self._concluded_at:
                refresh.error = self.error
                return
            before, state = self.state, None
            # The policy may change while `on_activate` runs, and revoke what was built.
            while state is None or state.policy is not config.policy:
                state = self._builder.from_download(before, download, refresh.cells, saved, objects)
                if self.state is not before:
                    return
                if state.has_failures:
                    self._require_read_after_policy(refresh)
            if config.worker:
                self._kept_reader, self._is_prepared = download.product, False
            # The state is set first, so that the old one is never taken for confirmed.
            self.state = state
            self._confirm(refresh)
            self._on_change(self)
            if state.cells and config.snapshots:
                config.snapshots.save(self.ref.product, self.ref.label, Snapshot(1, state.records, state.objects))

    def _prepare_for_rollback(self) -> None:
        """Fetches what a rollback would restore. Nobody waits for it, and the next refresh tries again if it fails."""
        product, state, worker, builder = self._kept_reader, self.state, self._config.worker, self._builder
        if not (product and worker) or self._is_prepared or self.error or self.ref.label not in state.heads:
            return
        self._is_prepared = True
        try:
            bundles = fetch_rollback_targets(product, self.ref.label, state)
            builder.rollback_targets = prepare_rollback_targets(worker, bundles, builder.rollback_targets)
        except CatalogError as error:
            self._is_prepared = False
            log.debug("The release before that of %s was not fetched: %s", self.ref, error)

    def _confirm(self, refresh: Refresh) -> None:
        repository = self._config.store.repository(self.ref.product)
        self._note_outcome(refresh, self._poller.doubt(repository, self.state.heads))

    def _swap(self, before: LabelState, state: LabelState) -> None:
        # Only a build that hung, and was overtaken by another, finds a different state here.
        if self.state is before:
            self.state = state
            self._on_change(self)

    @contextmanager
    def _one_build_at_a_time(self) -> Iterator[None]:
        """Lets one build run at a time, as builds call `on_activate`. One that hangs there stops being waited for."""
        turn = self._building.get()
        while not (lock := turn.lock).acquire(timeout=self._config.hang_seconds):
            with self._lock:
                if turn.lock is lock:
                    turn.lock = threading.Lock()
        try:
            yield
        finally:
            lock.release()


def apply_published_policy(refreshers: Iterable[LabelRefresher], config: RefreshConfig) -> None:
    """Puts a new published policy into effect, and returns when that is done.

    Each label is read first, since a rollback is written just before the revocation that it makes room for.
    """
    deadline = config.grace_until
    outdated = [(refresher, refresher.refresh()) for refresher in refreshers if refresher.has_old_policy]
    wait_for_refreshes((refresh for _, refresh in outdated), deadline - time.monotonic())
    gather(partial(refresher.verify_again, at_once=True) for refresher, _ in outdated if refresher.has_old_policy)


def _seqs(heads: Mapping[str, Head]) -> dict[str, int]:
    return {label: head.seq for label, head in heads.items()}


def _by_digest_only(objects: dict[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in objects.items() if is_digest(name)}
