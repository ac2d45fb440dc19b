"""Says what a `Resolver` needs of the place that its releases come from: a registry, or a working tree."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from catalogctl.model.errors import CatalogError, UsageError
from catalogctl.runtime.canary.tally import CanaryTally
from catalogctl.runtime.own_scopes import NamedTenants
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.runtime.release import Release
from catalogctl.runtime.release_cache import CachedCell
from catalogctl.runtime.scope_routes import Route
from catalogctl.runtime.status import Status
from catalogctl.runtime.worker_requirements import Worker


class ReleaseHistory(Protocol):
    """Finds the release that an attempt began on. `EarlierReleases` says what each method does."""

    def resume(
        self, product: str, cell: str, digest: str, tenant: str | None, label: str, *, asked_at: float | None = None
    ) -> Release: ...

    def for_mark(
        self, product: str, cell: str, mark: str, tenant: str | None, label: str, *, asked_at: float | None = None
    ) -> Release: ...

    def for_mark_at_hand(
        self, product: str, cell: str, mark: str, tenant: str | None, label: str
    ) -> Release | None: ...

    def previous(self, product: str, cell: str, tenant: str | None, label: str) -> Release | None: ...

    def note_unfit(
        self, product: str, cell: str, tenant: str | None, label: str, served: Release, error: CatalogError
    ) -> None: ...


class ReleaseFeed(Protocol):
    """Does the work of the `Resolver` methods with the same names, on arguments that have been checked."""

    worker: Worker
    # These are by product, cell and label. A request that finds a good one here is answered without calling `route`.
    cells: dict[tuple[str, str, str], CachedCell]
    tally: CanaryTally
    rejections: Counter[str]

    @property
    def earlier(self) -> ReleaseHistory: ...

    def route(self, product: str, cell: str, tenant: str | None, label: str) -> Route:
        """Returns what a scope gets, and loads that first if need be."""

    def load(self, wanted: Sequence[tuple[str, str, str]]) -> None: ...

    def published_products(self) -> list[str]:
        """Returns the products that the published policy names, if one is followed. It may read the registry."""

    def pin(self, product: str, digest: str) -> Release: ...

    def held(self, digest: str, cell: str | None, tenant: str | None) -> Release | None: ...

    def whole_digest(self, prefix: str) -> str | None:
        """Returns the digest that starts so, of those that `held` knows."""

    def is_undone_somewhere(self, release: Release) -> bool:
        """Returns whether a loaded scope has rolled the release back, and none is served it."""

    def reload(self) -> None: ...

    def nudge(self, product: str | None, label: str | None, seq: int | None) -> list[Refresh]:
        """Returns the reads that the nudge has asked for, and does not wait for them."""

    def status(self, for_metrics: NamedTenants | None = None) -> Status:
        """With `for_metrics`, a gateway beside an engine leaves out what needs other engines and was not preloaded."""

    def close(self) -> None: ...


def closed_error() -> UsageError:
    return UsageError("the resolver is closed", hint="Keep it open for as long as the process serves.")
