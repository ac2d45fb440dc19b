"""Loads releases in the background while the server answers, and decides what it serves and when it is ready."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from catalogctl.model.errors import CatalogError, NotFound
from catalogctl.model.names import PRODUCTION, split_scope
from catalogctl.model.refs import LabelRef, parse_ref
from catalogctl.model.value import replace
from catalogctl.runtime.refresh_attempt import EVERY_CELL
from catalogctl.runtime.resolver import Resolver
from catalogctl.runtime.resolver_arguments import preloaded
from catalogctl.runtime.status import Status
from catalogctl.util.concurrency import gather

log = logging.getLogger("catalogctl")

_MAX_RETRY_SECONDS = 2


class LoadedCell(NamedTuple):
    """A cell that the server follows in one label. From --preload PRODUCT, the cell is EVERY_CELL."""

    product: str
    cell: str
    label: str

    def matches(self, product: str | None, cell: str | None, label: str | None) -> bool:
        """Returns whether a request may mean this cell. None stands for what the request leaves out."""
        is_cell = self.cell == EVERY_CELL or cell in (None, self.cell)
        return is_cell and product in (None, self.product) and label in (None, self.label)

    def __str__(self) -> str:
        place = self.product if self.cell == EVERY_CELL else f"{self.product}/{self.cell}"
        return f"{place}:{self.label}"


def tenants_named(preload: Iterable[str]) -> dict[LoadedCell, set[str]]:
    """Returns the tenants of each cell that `preload` names only by them, as PRODUCT/CELL/TENANT."""
    named: dict[LoadedCell, set[str]] = {}
    for item in preload:
        (cell,) = preloaded(item)
        ref = parse_ref(item if ":" in item else f"{item}:{PRODUCTION}")
        assert isinstance(ref, LabelRef)
        named.setdefault(LoadedCell(*cell), set()).add(split_scope(ref.scope or "")[1] or "")
    return {cell: tenants for cell, tenants in named.items() if "" not in tenants}


class Preloader:
    """Loads the references in `preload`, and keeps trying those that fail. Only they may then be served.

    With no `preload`, it loads production for the products in `known` and for those that `listed` returns, and
    anything may be served. A cell in `tenants` is ready when those tenants have a release, whatever it has itself.
    """

    def __init__(
        self,
        resolver: Resolver,
        preload: Collection[str],
        known: Collection[str],
        listed: Callable[[], Iterable[str] | None],
        tenants: Mapping[LoadedCell, Collection[str]] | None = None,
    ) -> None:
        # This raises for a malformed reference, which would otherwise be tried for ever.
        self._wanted = [LoadedCell(*item) for item in preloaded(preload)]
        # Each of these may be served, and resolves without I/O.
        self.loaded: set[LoadedCell] = set()
        self._resolver = resolver
        self._preload = preload
        self._known = known
        self._listed = listed
        self._tenants = tenants or {}
        self._done: set[str] = set()
        self._logged: set[str] = set()
        self._tried_all = False
        self._stop = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep_trying, name="catalogctl-preload", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def serves(self, product: str | None, cell: str | None, label: str | None) -> bool:
        return not self._wanted or any(each.matches(product, cell, label) for each in self._wanted)

    def require_served(self, product: str | None, cell: str | None, label: str | None) -> None:
        if not self.serves(product, cell, label):
            asked = {"product": product, "cell": cell, "label": label}
            named = ", ".join(f"{kind} {name}" for kind, name in asked.items() if name)
            hint = f"It answers only for {', '.join(map(str, self._wanted))}. Ask for that, or add a --preload."
            raise NotFound(f"this server does not serve {named}", hint=hint)

    def cells(self) -> set[LoadedCell]:
        """Returns the cells that are loaded, and those that `preload` names and may not be loaded yet."""
        return self.loaded | {each for each in self._wanted if each.cell != EVERY_CELL}

    def collector(self) -> Any:
        """Returns the resolver's metrics, which depend on the tenants that `preload` names."""
        return self._resolver._collector({(*cell,): tenants for cell, tenants in self._tenants.items()})

    def status(self) -> Status:
        """Returns the resolver's status, which is ready only once the preloading is far enough."""
        status = self._resolver.status()
        if self._tenants:
            cells = [
                replace(cell, only_for_tenants=LoadedCell(cell.product, cell.cell, cell.label) in self._tenants)
                for cell in status.cells
            ]
            status = replace(status, cells=cells)
        serving = [cell for cell in status.cells if cell.bundle_digest or cell.tenants]
        if self._preload:
            return replace(status, ready=self._done >= set(self._preload) and self._has_releases(status))
        # A registry that is silent must not keep a last known good out of service.
        settled = self._tried_all or any(cell.seconds_since_confirmed is None for cell in serving)
        return replace(status, ready=bool(serving) and settled)

    def _has_releases(self, status: Status) -> bool:
        if not self._tenants:
            return status.ready
        ready = [(cell.product, cell.cell, cell.label) for cell in status.cells if cell.is_ready]
        cells = (wanted for wanted in self._wanted if wanted not in self._tenants)
        return all(any(wanted.matches(*cell) for cell in ready) for wanted in cells) and all(
            self._resolver._feed.route(wanted.product, wanted.cell, tenant, wanted.label).release
            for wanted, tenants in self._tenants.items()
            for tenant in tenants
        )

    def _keep_trying(self) -> None:
        while True:
            complete = self._load(self._preload) if self._preload else self._load_everything()
            self._tried_all = True
            status = self.status()
            if status.ready and complete:
                log.info("Ready")
                return
            if complete and not self._preload:
                self._log_once("Not ready: nothing is in production. Name what to load with --preload")
            if self._stop.wait(status.ttl if status.ready else min(status.ttl, _MAX_RETRY_SECONDS)):
                return

    def _load_everything(self) -> bool:
        complete = self._load(self._known)
        try:
            return self._load({*(self._listed() or ())}.difference(self._known)) and complete
        except CatalogError as error:
            self._log_once(f"The registry's products could not be listed: {error}")
            return False

    def _load(self, refs: Iterable[str]) -> bool:
        return all(gather([partial(self._load_one, ref) for ref in sorted({*refs} - self._done)]))

    def _load_one(self, ref: str) -> bool:
        """Loads one reference. Returns False if it failed and should be tried again."""
        try:
            self._resolver.load(ref)
        except CatalogError as error:
            if isinstance(error, NotFound) and not self._preload:
                return True
            self._log_once(f"{ref} is not loaded yet: {error}")
            return False
        cells = [LoadedCell(cell.product, cell.cell, cell.label) for cell in self._resolver.status().cells]
        self.loaded.update([cell for cell in cells if self.serves(*cell)])
        self._done.add(ref)
        return True

    def _log_once(self, message: str) -> None:
        if message not in self._logged and not self._stop.is_set():
            self._logged.add(message)
            log.warning("%s", message)
