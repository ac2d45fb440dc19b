"""Holds the releases that requests are served. A refresher posts each change here whole, and it is logged."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection
from datetime import datetime

from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import utc_now
from catalogctl.runtime.canary.reports import Pairing
from catalogctl.runtime.canary.tally import CanaryTally
from catalogctl.runtime.label_state import LabelState
from catalogctl.runtime.recent_bundles import RecentBundles
from catalogctl.runtime.refresh import LabelRefresher
from catalogctl.runtime.release import Release
from catalogctl.runtime.scope_routes import CellRoutes, Route
from catalogctl.util.concurrency import PerProcess

log = logging.getLogger("catalogctl")

# How many replaced releases can still be asked for by digest.
MAX_REPLACED = 64
_MAX_LOGGED = 10
# A mark in the id of a tool call is this much of the start of a digest.
MARK_LENGTH = len("sha256:") + 8
# How many of a cell's earlier routes are kept, for attempts that go on while the registry is down.
_MAX_EARLIER_ROUTES = 4
# A request that did not fit counts as drift for this long.
UNFIT_SECONDS = 300


class CachedCell:
    """One cell's routes as requests get them, until `good_until`.

    That is a time of the wall clock, because the monotonic clock may stand still while a process is frozen.
    """

    __slots__ = ("cell", "earlier", "good_until", "recent", "routes", "tenants")

    def __init__(self, routes: CellRoutes, good_until: float) -> None:
        self.routes = routes
        self.cell = routes.cell
        self.tenants = routes.tenants
        self.good_until = good_until
        # The routes that these have replaced under the same policy, newest first, each with the time of that.
        self.earlier: list[tuple[CellRoutes, datetime]] = []
        self.recent = RecentBundles()

    def is_undone(self, digest: str, cell: str, tenant: str | None) -> bool:
        """Returns whether a rollback or an abort has taken the bundle out of this scope, or gone back past it."""
        if digest in self.recent.skipped(tenant):
            return all(each.bundle_digest != digest for each in self.routes.route(tenant).releases)
        return self.routes.is_undone(digest, cell, tenant)

    def follow(self, before: "CachedCell") -> None:
        """Takes over the earlier routes, and adds those of `before` if one of their bundles is no longer served."""
        self.earlier = before.earlier
        if before.routes.digests - self.routes.digests:
            self.earlier = [(before.routes, utc_now()), *before.earlier][:_MAX_EARLIER_ROUTES]


class ReleaseCache:
    def __init__(self, ttl: float, trusted_for: float) -> None:
        # These are by product, cell and label.
        self.cells: dict[tuple[str, str, str], CachedCell] = {}
        self.tally = CanaryTally()
        # This counts failed verifications by product. A refresh adds one for each kind of failure that it met.
        self.rejections: Counter[str] = Counter()
        # No cell is good past this time of the wall clock. The timer keeps it ahead for as long as the process runs.
        self.awake_until = 0.0
        # By cell, and then by the digest that is served: why the last request did not fit it, and when.
        self.unfit: dict[tuple[str, str, str], dict[str, tuple[CatalogError, float]]] = {}
        # The marks that fit more than one of the bundles which this process knows of.
        self.ambiguous_marks: set[str] = set()
        self._ttl = ttl
        self._trusted_for = trusted_for
        self._posted: dict[LabelRef, tuple[LabelState, bool]] = {}
        self._problems: dict[LabelRef, set[str]] = {}
        # By digest: those that were replaced, oldest first, and then those that are served.
        self._releases: dict[str, Release] = {}
        self._lock = PerProcess(lambda: threading.RLock())

    def post(self, refresher: LabelRefresher) -> None:
        """Gives requests the refresher's routes, marked as last known good unless they were lately confirmed."""
        with self._lock.get():
            # A refresher sets its state before it confirms it, so the state is read last.
            confirmed_at, error, state = refresher.confirmed_with_policy_at, refresher.error, refresher.state
            ref, now = refresher.ref, time.monotonic()
            if not state.cells:
                return
            seconds_left = 0 if confirmed_at is None else confirmed_at + self._trusted_for - now
            confirmed = seconds_left > 0 and not (error or state.unconfirmed_cells)
            good_until = min(time.time() + (seconds_left if confirmed else self._ttl), self.awake_until)
            posted, was_confirmed = self._posted.get(ref, (None, False))
            if posted is state and was_confirmed == confirmed:
                for cell in state.cells:
                    self.cells[ref.product, cell, ref.label].good_until = good_until
                return
            before = self.cells.copy()
            given = {cell: each if confirmed else each.unconfirmed() for cell, each in state.cells.items()}
            cells = {(ref.product, cell, ref.label): CachedCell(each, good_until) for cell, each in given.items()}
            for key in cells.keys() & before.keys():
                cells[key].recent = before[key].recent.after(before[key].routes, cells[key].routes, key[1], ref.label)
            # This comes first, so that a digest which a request has got can be asked for at once.
            policy_changed = posted is not None and posted.policy is not state.policy
            self._index((before | cells).values(), policy_changed)
            for key in set() if policy_changed else cells.keys() & before.keys():
                cells[key].follow(before[key])
            self.cells.update(cells)
            # This comes last, so that a child which was forked halfway posts again.
            self._posted[ref] = (state, confirmed)
            for key, cached in cells.items():
                _log_change(LabelRef(ref.product, ref.label, key[1]), before.get(key), cached)

    def report(self, refresher: LabelRefresher) -> None:
        """Counts a refresh's failures, and logs those that are new."""
        ref, cells = refresher.ref, refresher.state.cells.values()
        errors = [refresher.error, *(routes.canary_failure for routes in cells)]
        errors += [error for routes in cells for error in list(routes.failures.values())[:_MAX_LOGGED]]
        problems: dict[str, CatalogError] = {str(error): error for error in errors if error}
        with self._lock.get():
            if not cells and not isinstance(refresher.error, VerificationError):
                return
            codes = {error.code for error in problems.values() if isinstance(error, VerificationError)}
            self.rejections.update(ref.product for _ in codes)
            lines = {f"{ref} was not reloaded in full: {text}" for text in problems}
            lines.update(note for routes in cells for note in routes.notes[:_MAX_LOGGED])
            for line in sorted(lines - self._problems.get(ref, set())):
                log.warning("%s", line)
            self._problems[ref] = lines

    def release(self, digest: str) -> Release | None:
        """Returns a release that is served, or that was replaced a short while ago and has not been undone."""
        found = self._releases.get(digest)
        return found if found and not found._has_expired() else None

    def whole_digest(self, prefix: str) -> str | None:
        """Returns the digest that starts so, of those that `release` knows."""
        return next((digest for digest in self._releases if digest.startswith(prefix)), None)

    def is_undone_somewhere(self, release: Release) -> bool:
        """Returns whether the release is held out of any scope of the loaded cells, and none is served it."""
        if release.bundle_digest in self._releases:
            return False
        cells = [cached for key, cached in self.cells.copy().items() if key[0] == release.product]
        return release.bundle_digest in _undone_bundles(cells)

    def is_undone(self, release: Release, cell: str, tenant: str | None) -> bool:
        """Returns whether the release is held out of this scope, which is served something else now."""
        label = release.label or PRODUCTION
        if label == CANARY and (release.product, cell, PRODUCTION) in self.cells:
            label = PRODUCTION
        cached = self.cells.get((release.product, cell, label))
        return cached is not None and cached.is_undone(release.bundle_digest, cell, tenant)

    def note_unfit(self, key: tuple[str, str, str], digest: str, error: CatalogError) -> None:
        """Notes that a request did not fit a bundle of the cell. It is logged unless that is known already."""
        known = self.unfit_requests(key)
        if digest not in known:
            log.warning("%s", error)
        noted = {name: item for name, item in self.unfit.get(key, {}).items() if name in known}
        self.unfit[key] = noted | {digest: (error, time.monotonic())}

    def unfit_requests(self, key: tuple[str, str, str]) -> dict[str, CatalogError]:
        """Returns why recent requests did not fit, for each such bundle that the cell is still served."""
        oldest, cached = time.monotonic() - UNFIT_SECONDS, self.cells.get(key)
        served = cached.routes.digests if cached else ()
        noted = self.unfit.get(key, {})
        return {digest: error for digest, (error, when) in noted.items() if when > oldest and digest in served}

    def _index(self, cells: Collection[CachedCell], policy_changed: bool) -> None:
        routes = {route for cell in cells for route in cell.routes.routes}
        served = [release for route in routes for release in route.releases]
        # Where a bundle is served twice, the one that lasts longer is kept.
        served.sort(key=lambda release: (release._until is None, release._until))
        current = {release.bundle_digest: release for release in served}
        gone = {*current, *_undone_bundles(cells)}
        # A replaced release is never verified again, so all are dropped when the policy changes.
        replaced = [] if policy_changed else [item for item in self._releases.items() if item[0] not in gone]
        self._releases = dict(replaced[-MAX_REPLACED:]) | current
        marks = Counter(digest[:MARK_LENGTH] for digest in gone | self._releases.keys())
        self.ambiguous_marks = {mark for mark, count in marks.items() if count > 1}
        self.tally.follow(_shadow_percents(routes))


def _shadow_percents(routes: Collection[Route]) -> dict[Pairing, float]:
    """Returns each running canary, with the largest percent of requests that any of its scopes shadows."""
    percents: dict[Pairing, float] = {}
    for route in routes:
        if route.release and (pairing := route.pairing):
            shadow = route.release._shadow
            percents[pairing] = max(percents.get(pairing, 0), shadow[1] if shadow else 0)
    return percents


def _undone_bundles(cells: Collection[CachedCell]) -> set[str]:
    held = {hold.bundle for holds in {cell.routes.holds for cell in cells} for _, hold in holds.active}
    withheld = {digest for cell in cells for digest in cell.routes.withheld.values() if digest}
    return held.union(withheld, *(cell.recent.skipped_anywhere for cell in cells))


def _log_change(ref: LabelRef, before: CachedCell | None, after: CachedCell) -> None:
    def describe(cached: CachedCell | None) -> str:
        if cached is None or cached.cell.release is None:
            return "nothing"
        release, canary = cached.cell.release, cached.cell.canary
        beside = f", with {short(canary.bundle_digest)} at {cached.cell.percent:g}%" if canary else ""
        return f"{short(release.bundle_digest)} ({release.source}){beside}"

    if describe(before) != describe(after):
        release = after.cell.release
        level = logging.INFO if release and release.source == "published" else logging.WARNING
        log.log(level, "%s serves %s", ref, describe(after))
