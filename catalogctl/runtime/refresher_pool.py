"""Gives a resolver one refresher for each label that it follows, and runs them on a timer, also after a fork.

A timer that is late shows that the process was frozen, as on AWS Lambda. Requests then wait briefly for one refresh.
"""

import copy
import logging
import math
import os
import random
import threading
import weakref
from collections.abc import Hashable
from time import monotonic, sleep, time

from catalogctl.model.errors import NotFound, Unreachable
from catalogctl.model.names import POLICY_REPOSITORY, dns_label
from catalogctl.model.refs import LabelRef
from catalogctl.runtime.refresh import LabelRefresher, apply_published_policy
from catalogctl.runtime.refresh_attempt import EVERY_CELL, Refresh, wait_for_refreshes
from catalogctl.runtime.refresh_config import RefreshConfig
from catalogctl.runtime.refresher import Refresher
from catalogctl.runtime.release_cache import CachedCell, ReleaseCache
from catalogctl.util.concurrency import process_key, wait_for_background_imports

log = logging.getLogger("catalogctl")

# After a freeze, requests wait at most this long for the registry.
MAX_THAW_SECONDS = 2

_pools: "weakref.WeakSet[RefresherPool]" = weakref.WeakSet()


class RefresherPool:
    """Refreshes each loaded label every `ttl` seconds, and posts the outcome to `cache`."""

    def __init__(self, config: RefreshConfig, cache: ReleaseCache, *, ttl: float, start_timeout: float) -> None:
        # These are by product and label.
        self.refreshers: dict[tuple[str, str], LabelRefresher] = {}
        self.closed = False
        self._config = config
        self._cache = cache
        self._ttl = ttl
        self._start_timeout = start_timeout
        # A longer time between two ticks is taken for a freeze.
        self._longest_gap = ttl + max(ttl / 2, 0.5)
        cache.awake_until = time() + self._longest_gap
        self._reset()
        config.on_policy_read = weakref.WeakMethod(self._policy_was_read)
        _pools.add(self)

    def _reset(self) -> None:
        self._process = process_key()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._ticker: threading.Thread | None = None
        # A child goes on from the last tick that its parent completed, so it sees a freeze that is not yet made up for.
        self._ticked_at = self._cache.awake_until - self._longest_gap
        # After a freeze, this is set once every label has been read again. Nobody waits for it past the deadline.
        self._caught_up = threading.Event()
        self._catch_up_deadline = -math.inf
        # A label that turns out to hold nothing is forgotten, so that callers' typos cost no memory.
        self._loading: weakref.WeakValueDictionary[tuple[str, str], LabelRefresher] = weakref.WeakValueDictionary()

    def close(self) -> None:
        self.closed = True
        self._stop.set()
        for refresher in self._all_refreshers():
            refresher.closed = True

    def nudge(self, product: str | None, label: str | None, seq: int | None) -> list[Refresh]:
        """Has the labels of a product, or of all, read soon. Returns those reads."""
        self.keep_ticking()
        refreshers = [each for (name, _), each in self.refreshers.copy().items() if product in (None, name)]
        refreshes = [refresher.nudge(label, seq) for refresher in refreshers]
        # A label that has moved has the policy read anyway.
        if (follower := self._config.follower) and (label is None or product == POLICY_REPOSITORY):
            refreshes.append(follower.nudge(None, None))
        return [refresh for refresh in refreshes if refresh]

    def wait_if_frozen(self) -> None:
        """Returns at once, unless the process was frozen and has not read its labels since."""
        if time() <= self._cache.awake_until or self.closed:
            return
        self.keep_ticking()
        self._caught_up.wait(max(self._catch_up_deadline - monotonic(), 0))
        self._stay_awake()

    def reload(self) -> None:
        """Reads the policy and every label in full, and waits for that."""
        self.keep_ticking()
        self._config.reload_policy()
        if follower := self._config.follower:
            follower.read_again(full=True).done.wait(self._config.hang_seconds)
        refreshes = [refresher.read_again(full=True) for refresher in list(self.refreshers.values())]
        # Each may first have to wait for one that began before this call.
        wait_for_refreshes(refreshes, 2 * self._config.hang_seconds)
        for refresher in list(self.refreshers.values()):
            refresher.verify_again(at_once=True)

    def cached_cell(self, product: str, cell: str, label: str) -> CachedCell:
        """Returns a cell's routes, and loads them first if need be."""
        if (product, cell, label) not in self._cache.cells:
            self.load(dns_label(product, "product"), dns_label(cell, "cell"), dns_label(label, "label"))
        self.wait_if_frozen()
        # Either it is new, or it has not been confirmed in time and must now say so.
        self._cache.post(self.refreshers[product, label])
        self.keep_ticking()
        return self._cache.cells[product, cell, label]

    def preload(self, product: str, cell: str, label: str) -> None:
        """Loads a cell as `load` does, and also raises if it has no release to serve."""
        self.load(product, cell, label)
        cells = [
            routes for name, routes in self.refreshers[product, label].state.cells.items() if cell in (name, EVERY_CELL)
        ]
        if not any(any(routes.releases) for routes in cells) and cells[0].cell.error:
            raise copy.copy(cells[0].cell.error)

    def load(self, product: str, cell: str, label: str) -> None:
        """Waits until a cell is loaded: from the registry or, if that fails or is slow, from the disk."""
        began, refresher = monotonic(), self._refresher_of(product, label)
        self._config.require_policy(self._start_timeout)
        # The wait for the published policy counts towards `start_timeout`.
        timeout = max(self._start_timeout - (monotonic() - began), 0)
        self._config.policy.gates(product, label)  # This raises NotFound for a label that the policy lacks.
        self.keep_ticking()
        refresher.follows_every_cell |= cell == EVERY_CELL

        def is_loaded() -> bool:
            return bool(refresher.state.cells) if cell == EVERY_CELL else cell in refresher.state.cells

        while True:
            refresh = refresher.refresh(cell)
            if not refresh.done.wait(timeout):
                cause = f"the registry has not answered within {self._start_timeout:g} s"
                refresher.start_without_registry(cell, Unreachable(cause, place=self._config.store.location))
                if is_loaded():
                    break
                if not refresh.done.wait(self._config.hang_seconds):
                    raise Unreachable(
                        "the first load has not ended", place=str(refresher.ref), hint="Check the registry."
                    )
            if refresh.error and not is_loaded():
                refresher.start_without_registry(cell, refresh.error)
            if is_loaded() and (cell != EVERY_CELL or refresh.covers(cell) or refresh.error):
                break
            if refresh.error or refresh.covers(cell):
                ref = LabelRef(product, label, None if cell == EVERY_CELL else cell)
                hint = f"Promote a bundle with `catalogctl promote REF --to {label}`."
                raise copy.copy(refresh.error) or NotFound("nothing has been promoted there", place=str(ref), hint=hint)
        self.refreshers[product, label] = refresher

    def keep_ticking(self) -> None:
        """Starts the timer's thread, unless it is running or the pool is closed. After a freeze it starts a refresh."""
        if self._process != process_key():
            self._reset()
        with self._lock:
            if self.closed:
                return
            self._notice_freeze()
            if not (self._ticker and self._ticker.is_alive()):
                last_tick = monotonic() - max(time() - self._ticked_at, 0)
                arguments = (weakref.ref(self), self._stop, self._ttl, last_tick, self._process)
                self._ticker = threading.Thread(target=_tick_until, args=arguments, name="catalogctl-tick", daemon=True)
                self._ticker.start()

    def _refresher_of(self, product: str, label: str) -> LabelRefresher:
        if self._process != process_key():
            self._reset()
        with self._lock:
            refresher = self.refreshers.get((product, label)) or self._loading.get((product, label))
            if refresher is None:
                refresher = LabelRefresher(LabelRef(product, label), self._config, self._changed)
                if not self._config.has_policy:
                    refresher.read_tags_early()
            self._loading[product, label] = refresher
        return refresher

    def _all_refreshers(self) -> list[Refresher]:
        return [*self.refreshers.copy().values(), *filter(None, [self._config.follower])]

    def _changed(self, refresher: LabelRefresher) -> None:
        if refresher.state.cells:
            self.refreshers[refresher.ref.product, refresher.ref.label] = refresher
        self._cache.post(refresher)
        self._cache.report(refresher)

    def _policy_was_read(self) -> None:
        if self.closed:
            return
        refreshers = list(self.refreshers.values())
        apply_published_policy(refreshers, self._config)
        for refresher in refreshers:
            self._cache.post(refresher)

    def _notice_freeze(self) -> bool:
        """Starts to catch up if the timer is late, and returns whether it is. The caller holds `_lock`."""
        now = time()
        gap = now - self._ticked_at
        if gap <= self._longest_gap:
            return False
        for refresher in self._all_refreshers():
            refresher.note_freeze(gap)
        self._caught_up = threading.Event()
        self._catch_up_deadline = monotonic() + min(self._start_timeout, MAX_THAW_SECONDS)
        self._ticked_at = now
        threading.Thread(target=self._catch_up, args=(self._caught_up,), name="catalogctl-thaw", daemon=True).start()
        return True

    def _catch_up(self, caught_up: threading.Event) -> None:
        try:
            wait_for_refreshes(self._refresh_all(), MAX_THAW_SECONDS)
            for refresher in list(self.refreshers.values()):
                # A revocation or an expiry counts even if the registry has failed.
                refresher.verify_again()
        finally:
            caught_up.set()
        self._stay_awake()

    def _stay_awake(self) -> None:
        """Lets requests be answered from memory until the next tick is overdue, unless they must wait to catch up."""
        with self._lock:
            if self._caught_up.is_set() or monotonic() >= self._catch_up_deadline:
                self._cache.awake_until = self._ticked_at + self._longest_gap
        for refresher in list(self.refreshers.values()):
            self._cache.post(refresher)

    def _tick(self) -> None:
        with self._lock:
            if self._notice_freeze():
                return
            self._ticked_at = time()
        self._stay_awake()
        self._refresh_all()

    def _refresh_all(self) -> list[Refresh]:
        self._config.reload_policy()
        policy_reads = [follower.refresh()] if (follower := self._config.follower) else []
        started = [(refresher, refresher.refresh()) for refresher in list(self.refreshers.values())]
        # The registry gets a moment to answer first, so that a policy and a move made together cause no gap.
        deadline = monotonic() + min(self._ttl / 2, 1)
        for refresher, refresh in started:
            if not refresher.is_outdated:
                continue
            answered = refresh.done.wait(max(deadline - monotonic(), 0))
            if not answered or refresher.is_outdated:
                threading.Thread(target=refresher.verify_again, name="catalogctl-verify", daemon=True).start()
        return [*policy_reads, *(refresh for _, refresh in started)]


def _tick_until(
    pool_ref: "weakref.ref[RefresherPool]", stop: threading.Event, ttl: float, began: float, process: Hashable
) -> None:
    """Runs the timer. It holds the pool only during a tick, so that a resolver nobody closed is still collected."""
    # Jitter keeps a fleet that started together from polling together. SystemRandom differs in each forked child.
    jitter = random.SystemRandom()
    while not stop.wait(began + ttl * jitter.uniform(0.9, 1) - monotonic()) and (pool := pool_ref()):
        if process != process_key():
            # gevent has patched the process, and its sockets and locks do not work across threads. The next request
            # finds the timer late, and starts another in the thread that runs the greenlets. This one must not end,
            # because `threading` would no longer find it in its table, and would print a traceback.
            del pool
            while True:
                sleep(86_400)
        began = monotonic()
        try:
            pool._tick()
        except Exception:
            log.exception("A refresh could not be started")
        del pool


def _restart_in_child() -> None:
    for pool in list(_pools):
        pool.keep_ticking()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=wait_for_background_imports, after_in_child=_restart_in_child)
