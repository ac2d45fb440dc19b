"""Finds a release that a scope was served before, for an attempt that goes on or a request that does not fit.

`verify/served_before.py` decides. This module chooses the records to decide by, and keeps the answers until the
refresher next hears from the registry.
"""

import copy
import math
import os
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from catalogctl.model.digests import is_digest, short
from catalogctl.model.errors import CatalogError, Expired, NotFound, Unfit, Unreachable, UsageError, VerificationError
from catalogctl.model.names import CANARY, DEFAULT_CELL, are_scopes
from catalogctl.model.refs import LabelRef, digest_prefix
from catalogctl.model.times import format_duration, utc_now
from catalogctl.model.value import Value
from catalogctl.request.wire.refusals import AttemptEnded, RequestDoesNotFit
from catalogctl.runtime.cell_history import CellHistory
from catalogctl.runtime.refresh import LabelRefresher
from catalogctl.runtime.refresh_config import RefreshConfig
from catalogctl.runtime.refresher_pool import RefresherPool
from catalogctl.runtime.release import Release
from catalogctl.runtime.release_cache import MARK_LENGTH, CachedCell, ReleaseCache
from catalogctl.runtime.resolver_arguments import tenant_name
from catalogctl.runtime.scope_routes import as_unconfirmed
from catalogctl.util.concurrency import PerProcess
from catalogctl.verify.earlier_bundles import labels_that_hold
from catalogctl.verify.served_before import START_ANEW, HistoryBounds, Period, labels_that_end_attempts

K = TypeVar("K")
V = TypeVar("V")

# A mark is honoured for this long after its release was replaced, unless CATALOG_ATTEMPT_SECONDS says otherwise.
ATTEMPT_SECONDS = 3600
# The history is read back through this many changes of a scope. Most searches end within the first few.
MAX_CHANGES = 512
_FIRST_CHANGES = (4, 32)
_MAX_REMEMBERED = 4096
_MAX_WAIT_SECONDS = 5
_MAX_REASON_LENGTH = 500
_REFUSALS = (NotFound, VerificationError, Unfit, UsageError)

# A product, a cell and a label.
_CellKey = tuple[str, str, str]


class _Search(Value):
    key: _CellKey
    tenant: str | None
    # The digest or its start, or None for the release before the one that is served.
    prefix: str | None
    # What was replaced before this time does not count.
    since: datetime | None = None

    def reaches(self, until: datetime | None) -> bool:
        return self.since is None or until is None or until >= self.since

    @property
    def place(self) -> str:
        product, cell, label = self.key
        return str(LabelRef(product, label, f"{cell}/{self.tenant}" if self.tenant else cell))


class _Found(Value):
    release: Release
    # When it was replaced, or None if the label still names it.
    until: datetime | None


# These are by the tenant and the prefix that were sought.
_FoundBySearch = dict[tuple[str | None, str | None], _Found]


class _CellMemory:
    """What is known of one cell's past. Only `found` is read without the lock."""

    def __init__(self) -> None:
        self.lock = PerProcess(lambda: threading.Lock())
        self.history: CellHistory | None = None
        # The refresher's `confirmed_at` when the other labels were last read.
        self.confirmed_at: float | None = None
        # What `history` has given.
        self.found: _FoundBySearch = {}
        # Why a read last failed, with the refresher's `confirmed_at`. No read is tried until that has changed.
        self.failure: tuple[Unreachable, float | None] | None = None
        # When the last look for new records began.
        self.looked_at = -math.inf

    def is_current(self, refresher: LabelRefresher) -> bool:
        history = self.history
        return history is not None and history.state is refresher.state and self.confirmed_at == refresher.confirmed_at


class EarlierReleases:
    def __init__(self, config: RefreshConfig, cache: ReleaseCache, pool: RefresherPool) -> None:
        self._config, self._cache, self._pool = config, cache, pool
        self._attempt_time = _attempt_time()
        self._cells: dict[_CellKey, _CellMemory] = {}
        # When `resume` or `previous` last gave a release, by the cell, the tenant and the release's mark.
        self._given_at: dict[tuple[_CellKey, str | None, str], datetime] = {}

    def resume(
        self, product: str, cell: str, digest: str, tenant: str | None, label: str, *, asked_at: float | None = None
    ) -> Release:
        """Returns a release that the scope was served at any time, and makes its mark good again in this process."""
        search = _Search((product, cell, label), _tenant(tenant), digest_prefix(digest))
        asked_at = time.monotonic() if asked_at is None else asked_at
        self._cached_cell(search.key)
        return self._renew_mark(search, self._find_or_look(search, asked_at))

    def for_mark(
        self, product: str, cell: str, mark: str, tenant: str | None, label: str, *, asked_at: float | None = None
    ) -> Release:
        """Returns the release that an attempt's tool calls are marked with. Raises AttemptEnded, or Unreachable.

        A refusal waits for a look at the registry that began after the request came. A caller that queues for a thread
        passes that time of the monotonic clock as `asked_at`, so that one look does for the whole queue.
        """
        asked_at = time.monotonic() if asked_at is None else asked_at
        key = (product, cell, label)
        self._cached_cell(key)
        search = self._search_for_mark(key, _tenant(tenant), mark)
        try:
            if len(mark) != MARK_LENGTH:
                raise UsageError("its mark is not 8 hex digits")
            return self._find_or_look(search, asked_at)
        except _REFUSALS as error:
            message = f"the attempt cannot go on with the release that it began on: {error.message}"
        # Raised out here, it has no cause. A caller's future would keep that, and the history with it, in a cycle.
        raise AttemptEnded(message, place=search.place, hint="Start the attempt anew.")

    def for_mark_at_hand(self, product: str, cell: str, mark: str, tenant: str | None, label: str) -> Release | None:
        """Returns what `for_mark` would, if that is known without any I/O or waiting. Else it returns None."""
        key, tenant = (product, cell, label), _tenant(tenant)
        cached, refresher = self._cache.cells.get(key), self._pool.refreshers.get((product, label))
        if cached is None or refresher is None or time.time() > cached.good_until or len(mark) != MARK_LENGTH:
            return None
        if refresher.state.policy is not self._config.policy or mark in self._cache.ambiguous_marks:
            return None
        if served := _served_now(cached, tenant, mark):
            return served
        memory = self._cells.get(key)
        if memory is None or not memory.is_current(refresher) or cached.routes is not refresher.state.cells[cell]:
            return None
        found = memory.found.get((tenant, mark))
        if found is None or found.release._has_expired():
            return None
        is_recent = found.until is None or utc_now() - found.until <= self._attempt_time
        return found.release if is_recent or self._search_for_mark(key, tenant, mark).since is None else None

    def previous(self, product: str, cell: str, tenant: str | None, label: str) -> Release | None:
        """Returns the release that the scope had before its present one, if `resume` would give that."""
        with suppress(CatalogError):
            search = _Search((product, cell, label), _tenant(tenant), None)
            return self._renew_mark(search, self._find(search))
        return None

    def note_unfit(
        self, product: str, cell: str, tenant: str | None, label: str, served: Release, error: CatalogError
    ) -> None:
        """Notes that a request did not fit the release that is served, which shows as drift for a while."""
        # The reason quotes a caller, and goes into logs and reports.
        reason = "".join(each if each.isprintable() else " " for each in error.message[:_MAX_REASON_LENGTH])
        noted = RequestDoesNotFit(
            f"requests do not fit {short(served.bundle_digest)}: {reason}",
            place=str(LabelRef(product, label, cell)),
            hint="Ship an application that fits it, or roll it back.",
        )
        self._cache.note_unfit((product, cell, label), served.bundle_digest, noted)

    def _renew_mark(self, search: _Search, release: Release) -> Release:
        """Notes that the scope is given the release now, so that attempts may go on with it for as long again."""
        _remember(self._given_at, (search.key, search.tenant, release.bundle_digest[:MARK_LENGTH]), utc_now())
        return release

    def _search_for_mark(self, key: _CellKey, tenant: str | None, mark: str) -> _Search:
        """Returns the search for a mark. It has no limit in time if this process has lately given the release."""
        since = utc_now() - self._attempt_time
        given_at = [self._given_at.get((key, tenant, mark))]
        for found in _replaced_here(self._cache.cells[key], tenant):
            # A worker may have stayed on its last known good for long after the label had moved on.
            if found.release.source != "published" and found.release.bundle_digest.startswith(mark):
                given_at.append(found.until)
        return _Search(key, tenant, mark, None if any(each and each >= since for each in given_at) else since)

    def _cached_cell(self, key: _CellKey) -> CachedCell:
        """Returns the cell's routes as today's policy and clock judge them. It loads the cell if need be."""
        product, cell, label = key
        if self._pool.closed:
            raise UsageError("the resolver is closed", hint="Keep it open for as long as the process serves.")
        refresher = self._pool.refreshers.get((product, label))
        if refresher and refresher.is_outdated:
            refresher.verify_again()
        return self._pool.cached_cell(product, cell, label)

    def _find_or_look(self, search: _Search, asked_at: float) -> Release:
        """Finds the release. Before it gives up, it looks for moves that another replica may have seen first."""
        with suppress(Unreachable, *_REFUSALS):
            return self._find(search)
        product, _, label = search.key
        refresher, memory = self._pool.refreshers[product, label], self._memory(search.key)
        if max(memory.looked_at, refresher.confirmed_at or -math.inf) < asked_at:
            refresh = refresher.nudge(None, None)
            if refresh and not refresh.done.wait(_MAX_WAIT_SECONDS):
                raise _no_answer(search)
            memory.looked_at = refresh.started if refresh else asked_at
        return self._find(search)

    def _find(self, search: _Search) -> Release:
        cached = self._cached_cell(search.key)
        is_unique = len(search.prefix or "") >= MARK_LENGTH and search.prefix not in self._cache.ambiguous_marks
        if search.prefix and is_unique and (served := _served_now(cached, search.tenant, search.prefix)):
            return served
        product, cell, label = search.key
        refresher, memory = self._pool.refreshers[product, label], self._memory(search.key)
        try:
            release = self._find_in_history(search, refresher, memory)
        except Unreachable:
            at_hand = self._without_registry(search, refresher, memory)
            if at_hand is None:
                raise
            return as_unconfirmed(at_hand)
        is_confirmed = self._cache.cells[search.key].routes is refresher.state.cells[cell]
        return release if is_confirmed else as_unconfirmed(release)

    def _find_in_history(self, search: _Search, refresher: LabelRefresher, memory: _CellMemory) -> Release:
        lock = memory.lock.get()
        if not lock.acquire(timeout=_MAX_WAIT_SECONDS):
            raise _no_answer(search)
        confirmed_at = refresher.confirmed_at
        try:
            if memory.failure and memory.failure[1] == confirmed_at:
                raise copy.copy(memory.failure[0])
            history = self._history(search, refresher, memory)
            found = self._judge(search, history)
            _remember(memory.found, (search.tenant, search.prefix), found)
            return found.release
        except Unreachable as error:
            memory.failure = (copy.copy(error), confirmed_at)
            raise
        finally:
            lock.release()

    def _history(self, search: _Search, refresher: LabelRefresher, memory: _CellMemory) -> CellHistory:
        """Returns the history behind the records that the cell is served from. The caller holds the lock."""
        product, cell, label = search.key
        confirmed_at, state = refresher.confirmed_at, refresher.state
        if isinstance(refresher.error, Unreachable):
            raise copy.copy(refresher.error)
        if cell in state.unconfirmed_cells or self._config.policy_error:
            raise _no_answer(search)
        history, ref = memory.history, LabelRef(product, label, cell)
        if history is None or history.state is not state:
            history = CellHistory(ref, self._config, state, history)
            history.read_other_labels()
        elif memory.confirmed_at != confirmed_at and history.read_other_labels():
            history = CellHistory(ref, self._config, state, history)
        if history is not memory.history:
            memory.found = {}
        memory.history, memory.confirmed_at = history, confirmed_at
        return history

    def _judge(self, search: _Search, history: CellHistory) -> _Found:
        """Returns the release from the newest of the periods sought that passes, or raises the newest one's error."""
        scope, errors = history.scope_of(search.tenant), []
        for bounds in self._widening_bounds(search):
            periods = _sought(search, history, history.periods(scope, bounds))
            for period in periods:
                try:
                    release = history.release(scope, period, self._cache.release(period.bundle))
                except _REFUSALS as error:
                    errors.append(copy.copy(error))
                    continue
                if not release._has_expired():
                    return _Found(release, period.until)
                errors.append(Expired("its break-glass has expired", place=search.place, hint=START_ANEW))
            # An older period of the same bundle may pass where a newer one fails, but not if the bundle is held.
            if periods and (search.prefix is None or history.is_held(scope, periods[0].bundle)):
                break
        if errors:
            # Raising the listed error would make a cycle through this frame, which keeps the whole history alive.
            raise copy.copy(errors[0])
        when = f" within the last {format_duration(self._attempt_time)}" if search.since else ""
        what = short(search.prefix) if search.prefix else "another bundle"
        raise NotFound(f"the scope was not served {what}{when}", place=search.place, hint=START_ANEW)

    def _widening_bounds(self, search: _Search) -> list[HistoryBounds]:
        """Returns how far back to search, in steps. Each change costs a round trip, and most attempts are recent."""
        if search.since:
            return [HistoryBounds(changes=MAX_CHANGES, since=search.since)]
        whole = HistoryBounds(changes=MAX_CHANGES)
        steps = [HistoryBounds(changes=min(changes, MAX_CHANGES)) for changes in _FIRST_CHANGES]
        if search.prefix is None or is_digest(search.prefix):
            return [*steps, whole]
        if len(search.prefix) < MARK_LENGTH or search.prefix in self._cache.ambiguous_marks:
            return [whole]
        # A second bundle with the same mark is sought at least as far back as `for_mark` does.
        return [HistoryBounds(changes=MAX_CHANGES, since=utc_now() - self._attempt_time), steps[-1], whole]

    def _without_registry(self, search: _Search, refresher: LabelRefresher, memory: _CellMemory) -> Release | None:
        """Returns the release if this process has had it for the scope under today's policy, and knows of no undo."""
        cached = self._cache.cells[search.key]
        if refresher.state.policy is not self._config.policy or search.prefix in self._cache.ambiguous_marks:
            return None
        is_same_state = memory.history is not None and memory.history.state is refresher.state
        found = _had_here(search, cached, memory.found.copy() if is_same_state else {})
        if any(each.release._has_expired() for each in found):
            return None  # The break-glass may have lifted a hold on the bundle, which only the history would show.
        releases = [each.release for each in found if search.reaches(each.until)]
        digests = {release.bundle_digest for release in releases}
        return releases[0] if len(digests) == 1 and not self._is_undone(search, cached, releases[0]) else None

    def _is_undone(self, search: _Search, cached: CachedCell, release: Release) -> bool:
        """Returns whether the bundle was undone in the cell, or the state folder says that another label holds it."""
        product, cell, label = search.key
        seen, digest = self._config.memory, release.bundle_digest
        labels = (
            labels_that_hold(self._config.policy, label) if release.label == CANARY else labels_that_end_attempts(label)
        )
        others = [name for name in labels if name != label]
        holds = [hold for name in others for hold in seen.recall_holds(product, name)] if seen else []
        is_held_elsewhere = any((name, hold.bundle) == (cell, digest) for name, hold in holds)
        return is_held_elsewhere or cached.is_undone(digest, cell, search.tenant)

    def _memory(self, key: _CellKey) -> _CellMemory:
        return self._cells.get(key) or self._cells.setdefault(key, _CellMemory())


def _sought(search: _Search, history: CellHistory, periods: list[Period]) -> list[Period]:
    """Returns the periods of the bundle that is sought. Raises UsageError if a prefix fits several bundles."""
    if search.prefix is None:
        served = history.state.cells[search.key[1]].route(search.tenant).release
        ended = (each for each in periods if each.until and not each.is_canary)
        return [each for each in ended if served and each.bundle != served.bundle_digest][:1]
    found = [each for each in periods if each.bundle.startswith(search.prefix) and search.reaches(each.until)]
    if len({each.bundle for each in found}) > 1:
        raise UsageError(f"{search.prefix} fits several bundles", place=search.place, hint="Give more of the digest.")
    return found


def _had_here(search: _Search, cached: CachedCell, judged: _FoundBySearch) -> list[_Found]:
    """Returns the releases that fit the search, among those which this process has given the scope."""
    route, replaced = cached.routes.route(search.tenant), _replaced_here(cached, search.tenant)
    if route.release is None:
        return []
    if search.prefix is None:
        if (search.tenant, None) in judged:
            return [judged[search.tenant, None]]
        served = route.release.bundle_digest
        return [each for each in replaced if each.release.label != CANARY and each.release.bundle_digest != served][:1]
    found = [each for (tenant, _), each in judged.items() if tenant == search.tenant]
    found += [*replaced, *(_Found(release, None) for release in route.releases)]
    return [each for each in found if each.release.bundle_digest.startswith(search.prefix)]


def _replaced_here(cached: CachedCell, tenant: str | None) -> list[_Found]:
    return [_Found(release, until) for routes, until in cached.earlier for release in routes.route(tenant).releases]


def _served_now(cached: CachedCell, tenant: str | None, prefix: str) -> Release | None:
    for release in cached.routes.route(tenant).releases:
        if release.bundle_digest.startswith(prefix) and not release._has_expired():
            return release
    return None


def _tenant(tenant: object) -> str | None:
    """Returns the tenant's name, or None if no record could name it. Callers' texts are thus never kept."""
    name = "" if tenant is None else tenant_name(tenant)
    return name if name and are_scopes(f"{DEFAULT_CELL}/{name}") else None


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    """Stores a value as the newest, and drops the older half once there are too many. Threads may share `memory`."""
    memory.pop(key, None)
    if len(memory) >= _MAX_REMEMBERED:
        for oldest in list(memory)[: _MAX_REMEMBERED // 2]:
            memory.pop(oldest, None)
    memory[key] = value


def _no_answer(search: _Search) -> Unreachable:
    message = "the registry has not confirmed what this scope was served before"
    return Unreachable(message, place=search.place, hint="Check the registry and the trust policy, and try again.")


def _attempt_time() -> timedelta:
    text = os.environ.get("CATALOG_ATTEMPT_SECONDS") or str(ATTEMPT_SECONDS)
    if not (text.isascii() and text.isdigit() and len(text) <= 9):
        raise UsageError(f"CATALOG_ATTEMPT_SECONDS cannot be {text!r}", hint="Set it to a whole number of seconds.")
    return timedelta(seconds=int(text))
