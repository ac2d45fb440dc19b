"""Gives a `Resolver` the drafts of a working tree. It looks for saves at each request, so it needs no thread."""

import copy
import logging
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, NotFound, UsageError
from catalogctl.model.names import PRODUCTION, dns_label, scope_of
from catalogctl.model.refs import LabelRef, digest_prefix
from catalogctl.model.value import replace
from catalogctl.request.wire.refusals import AttemptEnded
from catalogctl.runtime.canary.tally import CanaryTally
from catalogctl.runtime.drafts.working_tree import WorkingTree
from catalogctl.runtime.own_scopes import NamedTenants
from catalogctl.runtime.refresh_attempt import EVERY_CELL, Refresh
from catalogctl.runtime.release import PreparedBundle, Release
from catalogctl.runtime.release_cache import MAX_REPLACED, CachedCell
from catalogctl.runtime.release_feed import closed_error
from catalogctl.runtime.scope_routes import CellRoutes, Route
from catalogctl.runtime.snapshot import ServedRecords
from catalogctl.runtime.status import CellStatus, Status, cell_status, worker_status
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.source.draft import Draft
from catalogctl.util.concurrency import PerProcess

log = logging.getLogger("catalogctl")

# Callers may name any cell and label, so the status lists only the newest.
_MAX_LISTED_CELLS = 256
# A status has a TTL, which says how soon to ask again.
_TTL = 1


class DraftFeed:
    """The `ReleaseFeed` of a working tree, and its `ReleaseHistory`. It keeps drafts in memory, and nowhere else."""

    def __init__(self, worker: Worker, directory: Path, bundle_ids: Iterable[str] | None) -> None:
        ids = None if bundle_ids is None else sorted(set(bundle_ids))
        if isinstance(bundle_ids, str) or ids == []:
            raise UsageError("bundles must be a collection of one or more ids", hint="Leave it out to serve all.")
        self.worker = worker
        # This stays empty, so that every request comes to `route`.
        self.cells: dict[tuple[str, str, str], CachedCell] = {}
        self.tally = CanaryTally()
        self.rejections: Counter[str] = Counter()
        self._tree = WorkingTree(directory, ids)
        self._lock = PerProcess(lambda: threading.RLock())
        self._looked_at = 0.0
        # This is for the status: by product, cell and label, the tenants that have asked and have their own file.
        self._asked: dict[tuple[str, str, str], set[str]] = {}
        # By bundle id: the draft that the worker last accepted.
        self._active: dict[str, Release] = {}
        # By digest, oldest first. Threads read it without the lock, so it is replaced and never changed.
        self._served: dict[str, Release] = {}
        self._preloaded: set[tuple[str, str, str]] = set()
        self._is_activating = False
        self._is_closed = False

    @property
    def earlier(self) -> "DraftFeed":
        return self

    def route(self, product: str, cell: str, tenant: str | None, label: str) -> Route:
        if self._is_closed:
            raise closed_error()
        key = (dns_label(product, "product"), dns_label(cell, "cell"), dns_label(label, "label"))
        with self._latest_files():
            route, has_own_file = self._route(product, cell, tenant, label)
            # Callers' typos must cost no memory.
            if not isinstance(route.error, NotFound):
                tenants = self._asked.setdefault(key, set())
                if tenant and has_own_file:
                    tenants.add(tenant)
                if len(self._asked) > _MAX_LISTED_CELLS:
                    del self._asked[next(iter(self._asked))]
            return route

    def load(self, wanted: Sequence[tuple[str, str, str]]) -> None:
        self._preloaded.update(wanted)
        for product, cell, label in wanted:
            with self._latest_files():
                for name in self._tree.catalog.settings.cells if cell == EVERY_CELL else [cell]:
                    self._load_cell(product, name, label)

    def published_products(self) -> list[str]:
        return []

    def pin(self, product: str, digest: str) -> Release:
        if release := self._find(product, digest):
            return release
        # The draft may have been served by an earlier process, from files that are still the same.
        with self._latest_files():
            for file in self._tree.bundles_of(product):
                draft = self._tree.draft(file.id)
                if draft.bundle.digest.startswith(digest):
                    return self._accepted(draft)
        raise NotFound(
            f"{short(digest)} is not a draft of {product} that the files have, or that was lately served",
            place=str(self._tree.root),
            hint="Start the attempt anew. For a bundle that was pushed, use a resolver with a registry.",
        )

    def held(self, digest: str, cell: str | None, tenant: str | None) -> Release | None:
        release = self._served.get(digest)
        return release and replace(release, label=PRODUCTION)

    def whole_digest(self, prefix: str) -> str | None:
        return next((digest for digest in self._served if digest.startswith(prefix)), None)

    def is_undone_somewhere(self, release: Release) -> bool:
        return False

    def resume(
        self, product: str, cell: str, digest: str, tenant: str | None, label: str, *, asked_at: float | None = None
    ) -> Release:
        return replace(self.pin(dns_label(product, "product"), digest_prefix(digest)), label=label)

    def for_mark(
        self, product: str, cell: str, mark: str, tenant: str | None, label: str, *, asked_at: float | None = None
    ) -> Release:
        try:
            return self.resume(product, cell, mark, tenant, label)
        except NotFound as error:
            raise AttemptEnded(error.message, hint="Start the attempt anew, from the user's message.") from None

    def for_mark_at_hand(self, product: str, cell: str, mark: str, tenant: str | None, label: str) -> Release | None:
        release = self._find(product, mark)
        return release and replace(release, label=label)

    def previous(self, product: str, cell: str, tenant: str | None, label: str) -> Release | None:
        """Returns None, since an older draft would hide from its author that the application does not fit an edit."""
        return None

    def note_unfit(
        self, product: str, cell: str, tenant: str | None, label: str, served: Release, error: CatalogError
    ) -> None:
        log.warning("A request does not fit the draft of %s: %s", product, error)

    def reload(self) -> None:
        """Does nothing, since `status` and `route` look at the files themselves."""

    def nudge(self, product: str | None, label: str | None, seq: int | None) -> list[Refresh]:
        """Reads nothing, as for `reload`."""
        if self._is_closed:
            raise closed_error()
        return []

    def status(self, for_metrics: NamedTenants | None = None) -> Status:
        with self._latest_files():
            asked = sorted(self._asked.items())
            cells = [self._cell_status(product, cell, label, tenants) for (product, cell, label), tenants in asked]
        status = worker_status(
            self.worker,
            cells,
            preloaded=self._preloaded,
            tally=self.tally,
            registry=str(self._tree.root),
            policy_digest="",
            ttl=_TTL,
        )
        return replace(status, serves_drafts=True)

    def close(self) -> None:
        self._is_closed = True

    @contextmanager
    def _latest_files(self) -> Iterator[None]:
        """Takes the lock and looks for saves, unless another thread has begun to look since this one came."""
        came_at = monotonic()
        with self._lock.get():
            if self._looked_at <= came_at and not self._is_activating:
                self._looked_at = monotonic()
                self._tree.notice_saves()
            yield

    def _load_cell(self, product: str, cell: str, label: str) -> None:
        error = self.route(product, cell, None, label).error
        if isinstance(error, UsageError):
            # Where each bundle file is for some tenants, none is the cell's, and that is no fault.
            files = self._tree.bundles_of(product)
            if all(file.tenants for file in files):
                error = self.route(product, cell, min(files[0].tenants), label).error
        if error:
            raise error

    def _route(self, product: str, cell: str, tenant: str | None, label: str) -> tuple[Route, bool]:
        """Returns a scope's route, and whether it leads to a bundle file that lists the tenant."""
        try:
            draft = self._tree.draft_for(product, cell, tenant)
            return Route(replace(self._accepted(draft), label=label)), tenant in draft.tenants
        except CatalogError as error:
            return Route(None, copy.copy(error)), False

    def _cell_status(self, product: str, cell: str, label: str, tenants: Iterable[str]) -> CellStatus:
        own, _ = self._route(product, cell, None, label)
        by_tenant = {tenant: self._route(product, cell, tenant, label)[0] for tenant in sorted(tenants)}
        by_scope = {cell: own} | {scope_of(cell, tenant): route for tenant, route in by_tenant.items()}
        failures = {scope: route.error for scope, route in by_scope.items() if route.error}
        routes = CellRoutes(records=ServedRecords(head=None, seq=0), cell=own, tenants=by_tenant, failures=failures)
        return cell_status(LabelRef(product, label, cell), routes, self.worker, failures=(), confirmed_at=None)

    def _accepted(self, draft: Draft) -> Release:
        """Returns the draft's release. A new bundle is first offered to the worker, which raises to refuse it."""
        bundle, worker = draft.bundle, self.worker
        active = self._active.get(draft.id)
        # If on_activate itself resolves, it gets what was served before, as it does from a registry.
        if active and (active.bundle_digest == bundle.digest or self._is_activating):
            return active
        if self._is_activating:
            raise UsageError("on_activate asked for a draft that is not loaded", hint="Use the release that it gets.")
        worker.check(bundle)
        release = PreparedBundle(bundle, worker.denials).release(None, None, "draft", worker.app_image)
        self._is_activating = True
        try:
            worker.activate(replace(release, label=PRODUCTION))
        finally:
            self._is_activating = False
        self._active[draft.id] = release
        current = {each.bundle_digest: each for each in self._active.values()}
        replaced = [item for item in self._served.items() if item[0] not in current]
        self._served = dict(replaced[-MAX_REPLACED:]) | current
        log.info("%s is served as the unsigned draft %s", draft.path, short(bundle.digest))
        return release

    def _find(self, product: str, prefix: str) -> Release | None:
        """Returns the served draft whose digest starts so, if there is exactly one."""
        found = [each for digest, each in self._served.items() if digest.startswith(prefix) and each.product == product]
        return found[0] if len(found) == 1 else None
