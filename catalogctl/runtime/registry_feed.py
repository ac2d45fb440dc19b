"""Gives a `Resolver` the verified releases of a registry. It joins the store, the refreshers and their cache."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from catalogctl.fetch.policy_file import load_trust
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.resolve import signed_bundle
from catalogctl.fetch.seen_records import state_dir as default_state_dir
from catalogctl.model.errors import UsageError
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.runtime.earlier_releases import EarlierReleases
from catalogctl.runtime.own_scopes import NamedTenants, without_other_engines
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.runtime.refresh_config import RefreshConfig
from catalogctl.runtime.refresher_pool import RefresherPool
from catalogctl.runtime.release import PreparedBundle, Release
from catalogctl.runtime.release_cache import ReleaseCache
from catalogctl.runtime.release_feed import closed_error
from catalogctl.runtime.resolver_arguments import Place, open_fallback, required_place
from catalogctl.runtime.scope_routes import Route
from catalogctl.runtime.snapshot import StateFolder
from catalogctl.runtime.status import Status, cell_status, with_published_policy, worker_status
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.store.open import open_store
from catalogctl.store.store import Store
from catalogctl.verify.policy import Policy

MAX_PINNED = 64


class RegistryFeed:
    """The `ReleaseFeed` of a registry. `Resolver` describes the arguments."""

    def __init__(
        self,
        worker: Worker,
        registry: Place | None,
        *,
        trust: Place | None,
        ttl: float,
        fallback: Place | None,
        state_dir: Place | None,
        start_timeout: float,
        settle: float,
    ) -> None:
        if not 0 < ttl <= 86_400:
            raise UsageError("ttl must be seconds above 0, and at most a day", hint="Correct the call.")
        trust = Path(required_place(trust, "CATALOG_TRUST", "trust policy")).absolute()
        policy_files: dict[Path, bytes] = {}
        anchor = load_trust(trust, policy_files)
        store = open_store(required_place(registry, "CATALOG_REGISTRY", "registry"), base=Path.cwd())
        folder = StateFolder(Path(state_dir or default_state_dir()).absolute(), store.location)
        self.worker = worker
        self.config = RefreshConfig(
            store=store,
            trust=trust,
            policy_files=policy_files,
            memory=folder,
            settle=settle,
            hang_seconds=max(12 * ttl, 5),
            stale_seconds=max(4 * ttl, 1),
            worker=worker,
            snapshots=folder,
            fallback=open_fallback(fallback),
        )
        self.config.use(anchor)
        self.cache = ReleaseCache(ttl, self.config.stale_seconds)
        self.pool = RefresherPool(self.config, self.cache, ttl=ttl, start_timeout=start_timeout)
        self.earlier = EarlierReleases(self.config, self.cache, self.pool)
        self.cells = self.cache.cells
        self.tally = self.cache.tally
        self.rejections = self.cache.rejections
        self._ttl = ttl
        self._start_timeout = start_timeout
        self._preloaded: set[tuple[str, str, str]] = set()
        # The policy is part of the key, so a pin is verified again in the registry once that has changed.
        self._pinned = lru_cache(MAX_PINNED)(partial(_read_pinned, store, worker))

    def route(self, product: str, cell: str, tenant: str | None, label: str) -> Route:
        if self.pool.closed:
            raise closed_error()
        cached = self.pool.cached_cell(product, cell, label)
        return cached.cell if tenant is None else cached.tenants.get(tenant, cached.cell)

    def load(self, wanted: Sequence[tuple[str, str, str]]) -> None:
        self._preloaded.update(wanted)
        self.pool.keep_ticking()
        self.config.store.gather(partial(self.pool.preload, *item) for item in wanted)

    def published_products(self) -> list[str]:
        self.config.require_policy(self._start_timeout)
        follower = self.config.follower
        return list(follower.published.current.products) if follower and follower.published else []

    def pin(self, product: str, digest: str) -> Release:
        self.pool.keep_ticking()
        if self.config.follower:
            if self.pool.closed:
                raise closed_error()
            self.config.require_policy(self._start_timeout)
            self.pool.wait_if_frozen()
        return self._pinned(self.config.policy, product, digest)

    def held(self, digest: str, cell: str | None, tenant: str | None) -> Release | None:
        self.pool.wait_if_frozen()
        release = self.cache.release(digest)
        if release is None or (cell is not None and self.cache.is_undone(release, cell, tenant)):
            return None
        return release

    def whole_digest(self, prefix: str) -> str | None:
        return self.cache.whole_digest(prefix)

    def is_undone_somewhere(self, release: Release) -> bool:
        return self.cache.is_undone_somewhere(release)

    def reload(self) -> None:
        self.pool.reload()

    def nudge(self, product: str | None, label: str | None, seq: int | None) -> list[Refresh]:
        if self.pool.closed:
            raise closed_error()
        return self.pool.nudge(product, label, seq)

    def status(self, for_metrics: NamedTenants | None = None) -> Status:
        self.pool.keep_ticking()
        cells, follower, policy = [], self.config.follower, self.config.policy
        policy_errors = follower.problems if follower else []
        for (product, label), refresher in sorted(self.pool.refreshers.copy().items()):
            if follower and refresher.has_old_policy:
                # A published policy is reported only once every label is served by it.
                policy = refresher.state.policy or policy
            self.cache.post(refresher)
            failures = [refresher.error, *policy_errors]
            for cell in sorted(refresher.state.cells):
                if cached := self.cells.get((product, cell, label)):
                    ref, routes = LabelRef(product, label, cell), cached.routes
                    if for_metrics is not None and self.worker.engine_digest:
                        routes = without_other_engines(routes, cell, for_metrics.get((product, cell, label), ()))
                    status = cell_status(ref, routes, self.worker, failures, refresher.confirmed_with_policy_at)
                    unfit = self.cache.unfit_requests((product, cell, label))
                    cells.append(replace(status, unfit_requests=[error.message for error in unfit.values()]))
        whole = worker_status(
            self.worker,
            cells,
            preloaded=self._preloaded,
            tally=self.tally,
            registry=self.config.store.location,
            policy_digest=policy.digest,
            ttl=self._ttl,
        )
        return with_published_policy(whole, policy, follower.seq, policy_errors) if follower else whole

    def close(self) -> None:
        self.pool.close()
        for store in filter(None, (self.config.store, self.config.fallback)):
            store.close()


def _read_pinned(store: Store, worker: Worker, policy: Policy, product: str, digest: str) -> Release:
    bundle = signed_bundle(ProductReader(product, store.repository(product), policy), digest)
    return PreparedBundle(bundle, worker.denials).release(None, None, "published", worker.app_image)
