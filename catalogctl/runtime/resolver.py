"""The library's front, which gives each request one verified release from memory."""

import copy
import logging
import os
import random
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from time import monotonic
from typing import Any, Self
from uuid import UUID

from catalogctl.fetch.memory import state_dir as default_state_dir
from catalogctl.fetch.policy_file import load_policy
from catalogctl.fetch.product import ProductReader
from catalogctl.fetch.resolve import signed_bundle
from catalogctl.model.canary_buckets import bucket
from catalogctl.model.errors import NotFound, Unreachable, UsageError
from catalogctl.model.names import DEFAULT_CELL, PRODUCTION, dns_label
from catalogctl.model.refs import LabelRef, digest_prefix
from catalogctl.runtime.paired_scores import Comparison
from catalogctl.runtime.refresh import EVERY_CELL, LabelRefresher, RefreshConfig
from catalogctl.runtime.release import PreparedBundle, Release
from catalogctl.runtime.release_cache import CachedCell, ReleaseCache
from catalogctl.runtime.settings import Place, Preload, named, open_fallback, preloaded
from catalogctl.runtime.snapshot import StateFolder
from catalogctl.runtime.status import Status, cell_status
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.store.open import open_store
from catalogctl.store.store import Store
from catalogctl.verify.policy import Policy

log = logging.getLogger("catalogctl")

MAX_PINNED = 64

_resolvers: "weakref.WeakSet[Resolver]" = weakref.WeakSet()


class Resolver:
    """Gives each request one verified release from memory, and follows promotions and rollbacks in the background.

    Make one for each process. It is safe across threads, asyncio and `fork`.

    Args:
        registry: A directory or HOST/PREFIX. The default is CATALOG_REGISTRY.
        trust: The trust policy's file, which each refresh reads again. The default is CATALOG_TRUST.
        ttl: Seconds between refreshes.
        preload: What to load at once, each as PRODUCT, PRODUCT/CELL or PRODUCT/CELL:LABEL.
        handlers: The tool handlers that this worker has. A bundle that needs another is not swapped in.
        variables: The variables that the application supplies. A bundle that requires another is not swapped in.
        weight_digest: The weights that this worker's engine runs. A bundle for others is not swapped in.
        serving_image: The image that the engine runs, checked in the same way.
        app_image: The application's image, which is recorded in each release. The default is CATALOG_APP_IMAGE.
        engine: The engine's settings, by their keys in a serving config. A difference is only reported.
        on_activate: It is called with a release before its bundle is swapped in, and raises to refuse it.
        fallback: A folder from `catalogctl copy --to DIR`, for a first start while the registry is down.
        state_dir: Where the last known good is kept. The default is CATALOG_STATE_DIR.
        start_timeout: Seconds before a first load turns to the disk.
        settle: Seconds by which the registry's reads may lag behind its writes.

    Raises:
        InvalidInput: The policy cannot be read.
        CatalogError: An argument is wrong, or something in `preload` has nothing to serve.

    Example:
        resolver = Resolver("registry.example/catalog", trust="trust.yaml", preload="support-agent/us-east")
        release = resolver.resolve("support-agent", "us-east", tenant="acme", sticky=conversation_id)
        body = release.request("openai", conversation, variables={"locale": "de"})
    """

    def __init__(
        self,
        registry: Place | None = None,
        *,
        trust: Place | None = None,
        ttl: float = 10,
        preload: Preload = (),
        handlers: Iterable[str] | None = None,
        variables: Iterable[str] | None = None,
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
        if not 0 < ttl <= 86_400 or isinstance(handlers, str) or isinstance(variables, str):
            message = "ttl must be seconds above 0, and handlers and variables must be collections of names"
            raise UsageError(message, hint="Correct the call.")
        trust = Path(named(trust, "CATALOG_TRUST", "trust policy")).absolute()
        policy = load_policy(trust)
        store = open_store(named(registry, "CATALOG_REGISTRY", "registry"), base=Path.cwd())
        self._worker = Worker(
            handlers=None if handlers is None else frozenset(handlers),
            variables=None if variables is None else frozenset(variables),
            weight_digest=weight_digest,
            serving_image=serving_image,
            app_image=app_image or os.environ.get("CATALOG_APP_IMAGE"),
            engine=engine,
            on_activate=on_activate,
        )
        folder = StateFolder(Path(state_dir or default_state_dir()).absolute(), store.location)
        self._config = RefreshConfig(
            store=store,
            trust=trust,
            policy=policy,
            memory=folder,
            settle=settle,
            hang_seconds=max(12 * ttl, 5),
            worker=self._worker,
            snapshots=folder,
            fallback=open_fallback(fallback),
        )
        self._ttl = ttl
        self._start_timeout = start_timeout
        self._cache = ReleaseCache(ttl)
        self._cells = self._cache.cells
        self._refreshers: dict[tuple[str, str], LabelRefresher] = {}
        # The policy is part of the key, so a pin is verified again in the registry once that has changed.
        self._pinned = lru_cache(MAX_PINNED)(partial(_read_pinned, store, self._worker))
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
        """Returns the release for one request. Keep it for the whole attempt. Only a cell's first call does I/O.

        Args:
            product: The product's name.
            cell: The cell that this worker runs in.
            tenant: The tenant of the request. One with no entry of its own gets its cell's release.
            sticky: A key, such as a conversation's id, that decides whether the request gets a canary.
            label: The label to follow.

        Raises:
            NotFound: The label has nothing for this scope.
            VerificationError: What it has fails verification, and there is no last known good.
            Unreachable: The first load could not read the registry, and nothing is on the disk.

        Example:
            release = resolver.resolve("support-agent", "us-east", tenant="acme")
        """
        try:
            cached = self._cells[product, cell, label]
        except KeyError:
            cached = None
        if cached is None or monotonic() > cached.good_until:
            cached = self._cached_cell(product, cell, label)
        if tenant is None:
            route = cached.cell
        else:
            route = cached.tenants.get(tenant if tenant.__class__ is str else _tenant_name(tenant), cached.cell)
        if route.canary is not None and sticky is not None and sticky != "" and bucket(product, sticky) < route.percent:
            return route.canary
        if route.release is None:
            assert route.error
            raise copy.copy(route.error)
        return route.release

    async def aresolve(
        self,
        product: str,
        cell: str = DEFAULT_CELL,
        tenant: str | None = None,
        sticky: str | None = None,
        label: str = PRODUCTION,
    ) -> Release:
        """Does what `resolve` does, and keeps a first load off the event loop."""
        if (product, cell, label) not in self._cells:
            import asyncio

            await asyncio.to_thread(self._cached_cell, product, cell, label)
        return self.resolve(product, cell, tenant, sticky, label)

    def load(self, preload: Preload) -> None:
        """Loads these now, as `preload=` does. Raises if a cell has nothing to serve."""
        wanted = preloaded(preload)
        self._preloaded.update(wanted)
        self._config.store.gather(partial(self._preload, *item) for item in wanted)

    def pin(self, product: str, digest: str) -> Release:
        """Returns any signed, unrevoked bundle, for evals and replays. It checks no gate, so never serve it."""
        self._keep_ticking()
        return self._pinned(self._config.policy, dns_label(product, "product"), digest_prefix(digest))

    def held(self, bundle_digest: str, cell: str | None = None, tenant: str | None = None) -> Release:
        """Returns a release that is served, or lately was, for a caller that could keep only its digest.

        Raises NotFound once the bundle has been rolled back, or its break-glass has expired. A bundle that another
        scope is still served is refused only for a `cell`, and perhaps a `tenant`, that it is held out of.
        """
        release = self._cache.release(bundle_digest)
        if release is None or (cell is not None and self._cache.is_undone(release, cell, tenant)):
            hint = "Resolve again, and start the attempt anew."
            raise NotFound("no release with that digest is being served", hint=hint)
        return release

    def shadow(self, release: Release, request_id: str) -> Release | None:
        """Returns the canary's bundle, with its tools stubbed, if this request is in the sample that is compared."""
        if release._shadow and bucket(release.product, f"shadow\n{request_id}") < release._shadow[1]:
            return release._shadow[0]
        return None

    def score(self, release: Release, request_id: str, score: float) -> bool:
        """Records how well `release` answered a request. True once both sides of that request have a score."""
        return self._cache.comparisons.add(release.product, release.bundle_digest, request_id, score)

    def comparisons(self) -> list[Comparison]:
        """Returns how each running canary has scored against production."""
        return self._cache.comparisons.results()

    def reload(self) -> Status:
        """Reads the policy and every label in full, now. A failure keeps the last known good, and is in the status."""
        self._config.reload_policy()
        refreshers = list(self._refreshers.values())
        for _ in range(2):  # The first may be one that began before this call.
            started = monotonic()
            refreshes = [refresher.refresh(full=True) for refresher in refreshers]
            for refresh in refreshes:
                refresh.done.wait(self._config.hang_seconds)
            refreshers = [
                refresher for refresher, refresh in zip(refreshers, refreshes, strict=True) if refresh.started < started
            ]
        for refresher in list(self._refreshers.values()):
            refresher.verify_again()
        return self.status()

    def status(self) -> Status:
        """Returns what each cell is served, and what has gone wrong. It does no I/O."""
        cells = []
        for (product, label), refresher in sorted(self._refreshers.copy().items()):
            self._cache.post(refresher)
            for cell in sorted(refresher.state.cells):
                if cached := self._cells.get((product, cell, label)):
                    cells.append(cell_status(refresher, cell, cached.routes, self._worker))
        serving = {(item.product, item.cell, item.label) for item in cells if item.bundle_digest or item.tenants}
        serving |= {(product, EVERY_CELL, label) for product, _, label in serving}
        worker = self._worker
        return Status(
            ready=bool(serving) and self._preloaded <= serving,
            registry=self._config.store.location,
            policy_digest=self._config.policy.digest,
            ttl=self._ttl,
            app_image=worker.app_image,
            handlers=None if worker.handlers is None else sorted(worker.handlers),
            weight_digest=worker.weight_digest,
            serving_image=worker.serving_image,
            cells=cells,
            comparisons=self.comparisons(),
            variables=None if worker.variables is None else sorted(worker.variables),
        )

    def collector(self) -> Any:
        """Returns the metrics, to register with prometheus_client."""
        from catalogctl.runtime.metrics import Collector

        return Collector(self.status, self._cache.rejections, self._worker.denials)

    def close(self) -> None:
        """Stops refreshing. Releases that are held stay usable."""
        self._closed = True
        self._stop.set()
        for store in filter(None, (self._config.store, self._config.fallback)):
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _cached_cell(self, product: str, cell: str, label: str) -> CachedCell:
        if self._closed:
            raise UsageError("the resolver is closed", hint="Keep it open for as long as the process serves.")
        if (product, cell, label) not in self._cells:
            self._first_load(dns_label(product, "product"), dns_label(cell, "cell"), dns_label(label, "label"))
        # Either it is new, or it has not been confirmed in time and must now say so.
        self._cache.post(self._refreshers[product, label])
        self._keep_ticking()
        return self._cells[product, cell, label]

    def _preload(self, product: str, cell: str, label: str) -> None:
        self._first_load(product, cell, label)
        cells = [
            routes
            for name, routes in self._refreshers[product, label].state.cells.items()
            if cell in (name, EVERY_CELL)
        ]
        if not any(any(routes.releases) for routes in cells) and cells[0].cell.error:
            raise copy.copy(cells[0].cell.error)

    def _first_load(self, product: str, cell: str, label: str) -> None:
        self._config.policy.gates(product, label)
        with self._lock:
            refresher = self._refreshers.get((product, label)) or self._loading.get((product, label))
            refresher = self._loading[product, label] = refresher or LabelRefresher(
                LabelRef(product, label), self._config, self._changed
            )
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
        self._refreshers[product, label] = refresher

    def _changed(self, refresher: LabelRefresher) -> None:
        if refresher.state.cells:
            self._refreshers[refresher.ref.product, refresher.ref.label] = refresher
        self._cache.post(refresher)
        self._cache.report(refresher)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._config.policy_lock = threading.Lock()
        self._stop = threading.Event()
        self._ticker: threading.Thread | None = None
        # A label that turns out to hold nothing is forgotten, so that callers' typos cost no memory.
        self._loading: weakref.WeakValueDictionary[tuple[str, str], LabelRefresher] = weakref.WeakValueDictionary()

    def _after_fork(self) -> None:
        self._reset()
        self._cache.reset_after_fork()
        for refresher in self._refreshers.values():
            refresher.reset_after_fork()
        self._keep_ticking()

    def _keep_ticking(self) -> None:
        with self._lock:
            if not self._closed and not (self._ticker and self._ticker.is_alive()):
                arguments = (weakref.ref(self), self._stop, self._ttl)
                self._ticker = threading.Thread(target=_tick_until, args=arguments, name="catalogctl-tick", daemon=True)
                self._ticker.start()

    def _tick(self) -> None:
        self._config.reload_policy()
        started = [(refresher, refresher.refresh()) for refresher in list(self._refreshers.values())]
        # The registry gets a moment to answer first, so that a policy and a move made together cause no gap.
        deadline = monotonic() + min(self._ttl / 2, 1)
        for refresher, refresh in started:
            if refresher.is_outdated and not (
                refresh.done.wait(max(deadline - monotonic(), 0)) and not refresher.is_outdated
            ):
                threading.Thread(target=refresher.verify_again, name="catalogctl-verify", daemon=True).start()


def _read_pinned(store: Store, worker: Worker, policy: Policy, product: str, digest: str) -> Release:
    bundle = signed_bundle(ProductReader(product, store.repository(product), policy), digest)
    return PreparedBundle(bundle, worker.denials).release(None, None, "published", worker.app_image)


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
