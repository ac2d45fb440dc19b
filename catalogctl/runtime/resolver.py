"""The library's front: one verified release for each request, from memory."""

import copy
import logging
import os
import random
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Self
from uuid import UUID

from catalogctl.fetch.memory import state_dir as default_state_dir
from catalogctl.fetch.policy_file import load_policy
from catalogctl.model.canary import bucket
from catalogctl.model.errors import CatalogError, NotFound, Unreachable, UsageError
from catalogctl.model.names import DEFAULT_CELL, PRODUCTION, dns_label
from catalogctl.model.refs import DigestRef, LabelRef, digest_prefix
from catalogctl.runtime.board import Board, View
from catalogctl.runtime.comparison import Comparison
from catalogctl.runtime.fetching import EVERY_CELL
from catalogctl.runtime.pins import Pins
from catalogctl.runtime.release import Denials, Release
from catalogctl.runtime.settings import Place, Preload, named, open_fallback, preloaded
from catalogctl.runtime.state import State
from catalogctl.runtime.status import Status, cell_status
from catalogctl.runtime.watch import Surroundings, Watch
from catalogctl.runtime.worker import Worker
from catalogctl.store.open import open_store

log = logging.getLogger("catalogctl")

_resolvers: "weakref.WeakSet[Resolver]" = weakref.WeakSet()


class Resolver:
    """Safe across threads, asyncio and `fork`. docs/runtime.md describes each argument."""

    def __init__(
        self,
        registry: Place | None = None,
        *,
        trust: Place | None = None,
        ttl: float = 10,
        preload: Preload = (),
        handlers: Iterable[str] | None = None,
        weight_digest: str | None = None,
        serving_image: str | None = None,
        app_image: str | None = None,
        engine: Mapping[str, Any] | None = None,
        on_activate: Callable[[Release], object] | None = None,
        fallback: Place | None = None,
        state_dir: Place | None = None,
        start_timeout: float = 5,
        settle: float = 0,
    ) -> None:
        if not 0 < ttl <= 86_400 or isinstance(handlers, str):
            raise UsageError("ttl is seconds above 0, and handlers is a collection of names", hint="Correct the call.")
        self._trust = Path(named(trust, "CATALOG_TRUST", "trust policy")).absolute()
        policy = load_policy(self._trust)
        store = open_store(named(registry, "CATALOG_REGISTRY", "registry"), base=Path.cwd())
        app_image = app_image or os.environ.get("CATALOG_APP_IMAGE")
        worker = Worker(
            None if handlers is None else frozenset(handlers),
            weight_digest,
            serving_image,
            app_image,
            engine,
            on_activate,
        )
        state = State(Path(state_dir or default_state_dir()).absolute(), store.location)
        self._around = Surroundings(
            store, open_fallback(fallback), state, worker, Denials(), settle, max(12 * ttl, 5), policy
        )
        self._ttl = ttl
        self._start_timeout = start_timeout
        self._board = Board(ttl)
        self._views = self._board.views
        self._watches: dict[tuple[str, str], Watch] = {}
        self._pins = Pins(self._around)
        self._preloaded: set[tuple[str, str, str]] = set()
        self._closed = False
        self._reset()
        _resolvers.add(self)
        try:
            self._keep_ticking()
            self.load(preload)
        except BaseException:
            self.close()
            raise

    def resolve(
        self,
        product: str,
        cell: str = DEFAULT_CELL,
        tenant: str | None = None,
        sticky: str | None = None,
        label: str = PRODUCTION,
    ) -> Release:
        """The release for one request. Hold it for the whole attempt. Only the first call for a cell does I/O."""
        try:
            view = self._views[product, cell, label]
        except KeyError:
            view = None
        if view is None or monotonic() > view.good_until:
            view = self._view(product, cell, label)
        if tenant is None:
            slot = view.cell
        else:
            slot = view.tenants.get(tenant if tenant.__class__ is str else _tenant_name(tenant), view.cell)
        if slot.canary is not None and sticky is not None and sticky != "" and bucket(product, sticky) < slot.percent:
            return slot.canary
        if slot.release is None:
            assert slot.error
            raise copy.copy(slot.error)
        return slot.release

    async def aresolve(
        self,
        product: str,
        cell: str = DEFAULT_CELL,
        tenant: str | None = None,
        sticky: str | None = None,
        label: str = PRODUCTION,
    ) -> Release:
        """As `resolve`, with a first load kept off the event loop."""
        if (product, cell, label) not in self._views:
            import asyncio

            await asyncio.to_thread(self._view, product, cell, label)
        return self.resolve(product, cell, tenant, sticky, label)

    def load(self, preload: Preload) -> None:
        """Loads these now, as `preload=` does. Raises if a cell has nothing to serve."""
        wanted = preloaded(preload)
        self._preloaded.update(wanted)
        self._around.store.gather(partial(self._preload, *item) for item in wanted)

    def pin(self, product: str, digest: str) -> Release:
        """For evals and replays: signed by a publisher and not revoked. No gate is checked, so never serve it."""
        self._keep_ticking()
        return self._pins.get(DigestRef(dns_label(product, "product"), digest_prefix(digest)))

    def held(self, bundle_digest: str) -> Release:
        """A release that this resolver serves or has lately served, for callers that can only hold its digest."""
        if release := self._board.release(bundle_digest):
            return release
        raise NotFound("no release with that digest is being served", hint="Resolve again, and start the attempt anew.")

    def shadow(self, release: Release, request_id: str) -> Release | None:
        """The canary's bundle, with its tools stubbed, if this request is in the sample that is compared."""
        if release._shadow and bucket(release.product, f"shadow\n{request_id}") < release._shadow[1]:
            return release._shadow[0]
        return None

    def score(self, release: Release, request_id: str, score: float) -> bool:
        """Records how well `release` answered a request. True once both sides of that request have a score."""
        return self._board.comparisons.add(release.product, release.bundle_digest, request_id, score)

    def comparisons(self) -> list[Comparison]:
        return self._board.comparisons.results()

    def reload(self) -> Status:
        """Reads the policy and every label in full, now. A failure keeps the last known good, and is in the status."""
        self._read_policy()
        watches = list(self._watches.values())
        for _ in range(2):  # The first may be one that began before this call.
            started = monotonic()
            attempts = [watch.refresh(full=True) for watch in watches]
            for attempt in attempts:
                attempt.done.wait(self._around.patience)
            watches = [watch for watch, attempt in zip(watches, attempts, strict=True) if attempt.started < started]
        for watch in list(self._watches.values()):
            watch.verify_again()
        return self.status()

    def status(self) -> Status:
        around, cells = self._around, []
        for (product, label), watch in sorted(self._watches.copy().items()):
            self._board.post(watch)
            for cell in sorted(watch.loaded.tables):
                if view := self._views.get((product, cell, label)):
                    cells.append(cell_status(watch, cell, view.table, around.worker))
        serving = {(item.product, item.cell, item.label) for item in cells if item.bundle_digest or item.tenants}
        serving |= {(product, EVERY_CELL, label) for product, _, label in serving}
        worker = around.worker
        return Status(
            ready=bool(serving) and self._preloaded <= serving,
            registry=around.store.location,
            policy_digest=around.policy.digest,
            ttl=self._ttl,
            app_image=worker.app_image,
            handlers=None if worker.handlers is None else sorted(worker.handlers),
            weight_digest=worker.weight_digest,
            serving_image=worker.serving_image,
            cells=cells,
            comparisons=self.comparisons(),
        )

    def collector(self) -> Any:
        """The metrics, to register with prometheus_client."""
        from catalogctl.runtime.metrics import Collector

        return Collector(self.status, self._board.rejections, self._around.denials)

    def close(self) -> None:
        """Stops refreshing. Releases that are held stay usable."""
        self._closed = True
        self._stop.set()
        for store in filter(None, (self._around.store, self._around.fallback)):
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _view(self, product: str, cell: str, label: str) -> View:
        if self._closed:
            raise UsageError("the resolver is closed", hint="Keep it open for as long as the process serves.")
        if (product, cell, label) not in self._views:
            self._first_load(dns_label(product, "product"), dns_label(cell, "cell"), dns_label(label, "label"))
        # Either it is new, or it has not been confirmed in time and must now say so.
        self._board.post(self._watches[product, label])
        self._keep_ticking()
        return self._views[product, cell, label]

    def _preload(self, product: str, cell: str, label: str) -> None:
        self._first_load(product, cell, label)
        tables = [
            table for name, table in self._watches[product, label].loaded.tables.items() if cell in (name, EVERY_CELL)
        ]
        if not any(any(table.releases) for table in tables) and tables[0].cell.error:
            raise copy.copy(tables[0].cell.error)

    def _first_load(self, product: str, cell: str, label: str) -> None:
        self._around.policy.gates(product, label)
        with self._lock:
            watch = self._watches.get((product, label)) or self._loading.get((product, label))
            watch = self._loading[product, label] = watch or Watch(
                LabelRef(product, label), self._around, self._changed
            )
        watch.every_cell |= cell == EVERY_CELL

        def is_loaded() -> bool:
            return bool(watch.loaded.tables) if cell == EVERY_CELL else cell in watch.loaded.tables

        while True:
            attempt = watch.refresh(cell)
            if not attempt.done.wait(self._start_timeout):
                cause = f"the registry has not answered within {self._start_timeout:g} s"
                watch.start_without_registry(cell, Unreachable(cause, place=self._around.store.location))
                if is_loaded():
                    break
                if not attempt.done.wait(self._around.patience):
                    raise Unreachable("the first load has not ended", place=str(watch.ref), hint="Check the registry.")
            if attempt.error and not is_loaded():
                watch.start_without_registry(cell, attempt.error)
            if is_loaded() and (cell != EVERY_CELL or attempt.covers(cell) or attempt.error):
                break
            if attempt.error or attempt.covers(cell):
                ref = LabelRef(product, label, None if cell == EVERY_CELL else cell)
                hint = f"Promote a bundle with `catalogctl promote REF --to {label}`."
                raise copy.copy(attempt.error) or NotFound("nothing has been promoted there", place=str(ref), hint=hint)
        self._watches[product, label] = watch

    def _changed(self, watch: Watch) -> None:
        if watch.loaded.tables:
            self._watches[watch.ref.product, watch.ref.label] = watch
        self._board.post(watch)
        self._board.report(watch)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._reading_policy = threading.Lock()
        self._stop = threading.Event()
        self._ticker: threading.Thread | None = None
        # A label that turns out to hold nothing is forgotten, so that callers' typos cost no memory.
        self._loading: weakref.WeakValueDictionary[tuple[str, str], Watch] = weakref.WeakValueDictionary()

    def _after_fork(self) -> None:
        self._reset()
        self._board.reset_after_fork()
        for watch in self._watches.values():
            watch.reset_after_fork()
        self._keep_ticking()

    def _keep_ticking(self) -> None:
        with self._lock:
            if not self._closed and not (self._ticker and self._ticker.is_alive()):
                arguments = (weakref.ref(self), self._stop, self._ttl)
                self._ticker = threading.Thread(target=_tick_until, args=arguments, name="catalogctl-tick", daemon=True)
                self._ticker.start()

    def _tick(self) -> None:
        self._read_policy()
        started = [(watch, watch.refresh()) for watch in list(self._watches.values())]
        # The registry gets a moment to answer first, so that a policy and a move made together cause no gap.
        deadline = monotonic() + min(self._ttl / 2, 1)
        for watch, attempt in started:
            if watch.is_outdated and not (attempt.done.wait(max(deadline - monotonic(), 0)) and not watch.is_outdated):
                threading.Thread(target=watch.verify_again, name="catalogctl-verify", daemon=True).start()

    def _read_policy(self) -> None:
        around = self._around
        # In turns, or a slow read of the old file could undo a revocation.
        with self._reading_policy:
            try:
                policy = load_policy(self._trust)
                if policy.digest != around.policy.digest:
                    log.info("The trust policy has changed, to %s", policy.digest)
                    around.policy = policy
                around.policy_error = None
            except CatalogError as error:
                around.policy_error = copy.copy(error)


def _tenant_name(tenant: object) -> str:
    """A tenant that is not recognised gets its cell's release, so its name must not be guessed."""
    if isinstance(tenant, str):
        return tenant
    if isinstance(tenant, int | UUID):
        return str(tenant)
    raise UsageError(f"a tenant cannot be of the type {type(tenant).__name__}", hint="Pass its name as a string.")


def _tick_until(resolver_ref: "weakref.ref[Resolver]", stop: threading.Event, ttl: float) -> None:
    """Holds the resolver only during a tick, so that one which was never closed can still be collected."""
    # A fleet that started together does not poll together. The system's source differs in each forked child.
    jitter, began = random.SystemRandom(), monotonic()
    while not stop.wait(began + ttl * jitter.uniform(0.9, 1) - monotonic()) and (resolver := resolver_ref()):
        began = monotonic()
        try:
            resolver._tick()
        except Exception:
            log.exception("A refresh could not be started")
        del resolver


def _restart_in_child() -> None:
    for resolver in list(_resolvers):
        resolver._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
