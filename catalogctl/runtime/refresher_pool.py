"""Gives a resolver one refresher for each label that it follows, and runs them on a timer, also after a fork."""

import copy
import logging
import os
import random
import threading
import weakref
from time import monotonic

from catalogctl.model.errors import NotFound, Unreachable
from catalogctl.model.refs import LabelRef
from catalogctl.runtime.refresh import EVERY_CELL, LabelRefresher, RefreshConfig
from catalogctl.runtime.release_cache import ReleaseCache

log = logging.getLogger("catalogctl")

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
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._ticker: threading.Thread | None = None
        # A label that turns out to hold nothing is forgotten, so that callers' typos cost no memory.
        self._loading: weakref.WeakValueDictionary[tuple[str, str], LabelRefresher] = weakref.WeakValueDictionary()

    def close(self) -> None:
        self.closed = True
        self._stop.set()

    def reload(self) -> None:
        """Reads the policy and every label in full, and waits for that."""
        self._config.reload_policy()
        refreshers = list(self.refreshers.values())
        for _ in range(2):  # The first may be one that began before this call.
            started = monotonic()
            refreshes = [refresher.refresh(full=True) for refresher in refreshers]
            for refresh in refreshes:
                refresh.done.wait(self._config.hang_seconds)
            refreshers = [
                refresher for refresher, refresh in zip(refreshers, refreshes, strict=True) if refresh.started < started
            ]
        for refresher in list(self.refreshers.values()):
            refresher.verify_again()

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
        self._config.policy.gates(product, label)  # This raises NotFound for a label that the policy lacks.
        with self._lock:
            refresher = self.refreshers.get((product, label)) or self._loading.get((product, label))
            if refresher is None:
                refresher = LabelRefresher(LabelRef(product, label), self._config, self._changed)
            self._loading[product, label] = refresher
        refresher.follows_every_cell |= cell == EVERY_CELL

        def is_loaded() -> bool:
            return bool(refresher.state.cells) if cell == EVERY_CELL else cell in refresher.state.cells

        while True:
            refresh = refresher.refresh(cell)
            if not refresh.done.wait(self._start_timeout):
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
        """Starts the timer's thread, unless it is running or the pool is closed."""
        with self._lock:
            if not self.closed and not (self._ticker and self._ticker.is_alive()):
                arguments = (weakref.ref(self), self._stop, self._ttl)
                self._ticker = threading.Thread(target=_tick_until, args=arguments, name="catalogctl-tick", daemon=True)
                self._ticker.start()

    def _changed(self, refresher: LabelRefresher) -> None:
        if refresher.state.cells:
            self.refreshers[refresher.ref.product, refresher.ref.label] = refresher
        self._cache.post(refresher)
        self._cache.report(refresher)

    def _after_fork(self) -> None:
        self._reset()
        for refresher in self.refreshers.values():
            refresher.reset_after_fork()
        self.keep_ticking()

    def _tick(self) -> None:
        self._config.reload_policy()
        started = [(refresher, refresher.refresh()) for refresher in list(self.refreshers.values())]
        # The registry gets a moment to answer first, so that a policy and a move made together cause no gap.
        deadline = monotonic() + min(self._ttl / 2, 1)
        for refresher, refresh in started:
            if not refresher.is_outdated:
                continue
            answered = refresh.done.wait(max(deadline - monotonic(), 0))
            if not answered or refresher.is_outdated:
                threading.Thread(target=refresher.verify_again, name="catalogctl-verify", daemon=True).start()


def _tick_until(pool_ref: "weakref.ref[RefresherPool]", stop: threading.Event, ttl: float) -> None:
    """Runs the timer. It holds the pool only during a tick, so that a resolver nobody closed is still collected."""
    # Jitter keeps a fleet that started together from polling together. SystemRandom differs in each forked child.
    jitter, began = random.SystemRandom(), monotonic()
    while not stop.wait(began + ttl * jitter.uniform(0.9, 1) - monotonic()) and (pool := pool_ref()):
        began = monotonic()
        try:
            pool._tick()
        except Exception:
            log.exception("A refresh could not be started")
        del pool


def _restart_in_child() -> None:
    for pool in list(_pools):
        pool._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
