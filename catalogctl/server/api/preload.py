"""Loads releases in the background while the server already answers, and decides when it is ready."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable
from functools import partial

from catalogctl.model.errors import CatalogError, NotFound
from catalogctl.model.value import replace
from catalogctl.runtime.resolver import Resolver
from catalogctl.runtime.resolver_arguments import preloaded
from catalogctl.runtime.status import Status
from catalogctl.util.concurrency import gather

log = logging.getLogger("catalogctl")

_MAX_RETRY_SECONDS = 2


class Preloader:
    """Loads the references in `preload`, and keeps trying those that fail.

    With no `preload`, it loads production for the products in `known` and for those that `listed` returns.
    """

    def __init__(
        self,
        resolver: Resolver,
        preload: Collection[str],
        known: Collection[str],
        listed: Callable[[], Iterable[str] | None],
    ) -> None:
        preloaded(preload)  # This raises for a malformed reference, which would otherwise be tried for ever.
        # Each (product, cell, label) in this set resolves without I/O.
        self.loaded: set[tuple[str, str, str]] = set()
        self._resolver = resolver
        self._preload = preload
        self._known = known
        self._listed = listed
        self._done: set[str] = set()
        self._logged: set[str] = set()
        self._tried_all = False
        self._stop = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._keep_trying, name="catalogctl-preload", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def status(self) -> Status:
        return self.with_readiness(self._resolver.status())

    def with_readiness(self, status: Status) -> Status:
        """Returns the resolver's status, which is ready only once the preloading is far enough."""
        serving = [cell for cell in status.cells if cell.bundle_digest or cell.tenants]
        if self._preload:
            return replace(status, ready=status.ready and self._done >= set(self._preload))
        # A registry that is silent must not keep a last known good out of service.
        settled = self._tried_all or any(cell.seconds_since_confirmed is None for cell in serving)
        return replace(status, ready=bool(serving) and settled)

    def _keep_trying(self) -> None:
        while True:
            complete = self._load(self._preload) if self._preload else self._load_everything()
            self._tried_all = True
            status = self.status()
            if status.ready and complete:
                log.info("Ready")
                return
            if complete:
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
        self.loaded.update((cell.product, cell.cell, cell.label) for cell in self._resolver.status().cells)
        self._done.add(ref)
        return True

    def _log_once(self, message: str) -> None:
        if message not in self._logged and not self._stop.is_set():
            self._logged.add(message)
            log.warning("%s", message)
