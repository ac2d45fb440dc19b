"""What requests read. Each change of a watch is posted here as a whole, and told to the log."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable

from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, VerificationError
from catalogctl.model.refs import LabelRef
from catalogctl.runtime.comparison import Comparisons, Pairing
from catalogctl.runtime.release import Release
from catalogctl.runtime.table import Table
from catalogctl.runtime.watch import Loaded, Watch

log = logging.getLogger("catalogctl")

# How many replaced releases can still be asked for by digest.
MAX_REPLACED = 64


class View:
    """One cell's table as requests get it, until `good_until`."""

    __slots__ = ("cell", "good_until", "table", "tenants")

    def __init__(self, table: Table, good_until: float) -> None:
        self.table = table
        self.cell = table.cell
        self.tenants = table.tenants
        self.good_until = good_until


class Board:
    def __init__(self, ttl: float) -> None:
        # By product, cell and label.
        self.views: dict[tuple[str, str, str], View] = {}
        self.comparisons = Comparisons()
        # Refreshes in which something failed verification, by product and the error's code.
        self.rejections: Counter[tuple[str, str]] = Counter()
        self._ttl = ttl
        self._trusted_for = max(4 * ttl, 1)
        self._posted: dict[LabelRef, tuple[Loaded, bool]] = {}
        self._problems: dict[LabelRef, set[str]] = {}
        # By digest: those that were replaced, oldest first, and then those that are served.
        self._releases: dict[str, Release] = {}
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self._lock = threading.RLock()
        self.comparisons.reset_after_fork()

    def post(self, watch: Watch) -> None:
        with self._lock:
            # A watch sets `loaded` before it confirms it, so it is read last.
            confirmed_at, error, loaded = watch.confirmed_at, watch.error, watch.loaded
            ref, now = watch.ref, time.monotonic()
            if not loaded.tables:
                return
            good_until = (confirmed_at or 0) + self._trusted_for
            confirmed = confirmed_at is not None and not (error or loaded.unasked) and now < good_until
            if not confirmed:
                good_until = now + self._ttl
            posted, was_confirmed = self._posted.get(ref, (None, False))
            if posted is loaded and was_confirmed == confirmed:
                for cell in loaded.tables:
                    self.views[ref.product, cell, ref.label].good_until = good_until
                return
            before = self.views.copy()
            views = {
                (ref.product, cell, ref.label): View(table if confirmed else table.unconfirmed(), good_until)
                for cell, table in loaded.tables.items()
            }
            # First, so that a digest which a request has got can be asked for at once.
            self._follow((before | views).values(), posted is not None and posted.policy is not loaded.policy)
            self.views.update(views)
            # Last, so that a child which was forked halfway posts again.
            self._posted[ref] = (loaded, confirmed)
            for key, view in views.items():
                _log_change(LabelRef(ref.product, ref.label, key[1]), before.get(key), view)

    def report(self, watch: Watch) -> None:
        """Counts a refresh's failures, and logs those that are new."""
        tables = watch.loaded.tables.values()
        errors = [watch.error, *(table.canary_failure for table in tables)]
        errors += [error for table in tables for error in list(table.failures.values())[:10]]
        problems: dict[str, CatalogError] = {str(error): error for error in errors if error}
        with self._lock:
            if not tables and not isinstance(watch.error, VerificationError):
                return
            codes = {error.code for error in problems.values() if isinstance(error, VerificationError)}
            self.rejections.update((watch.ref.product, code) for code in codes)
            lines = {f"{watch.ref} was not reloaded in full: {text}" for text in problems}
            lines.update(note for table in tables for note in table.notes[:10])
            for line in sorted(lines - self._problems.get(watch.ref, set())):
                log.warning("%s", line)
            self._problems[watch.ref] = lines

    def release(self, digest: str) -> Release | None:
        """One that is served, or was a short while ago."""
        return self._releases.get(digest)

    def _follow(self, views: Iterable[View], policy_changed: bool) -> None:
        slots = {slot for view in views for slot in view.table.slots}
        current = {release.bundle_digest: release for slot in slots for release in slot.releases}
        # Nothing judges a replaced release again, so none outlives the policy that let it through.
        replaced = [] if policy_changed else [item for item in self._releases.items() if item[0] not in current]
        self._releases = dict(replaced[-MAX_REPLACED:]) | current
        self.comparisons.follow(
            {
                Pairing(slot.release.product, slot.release.bundle_digest, slot.canary.bundle_digest)
                for slot in slots
                if slot.release and slot.canary and slot.release.bundle_digest != slot.canary.bundle_digest
            }
        )


def _log_change(ref: LabelRef, before: View | None, after: View) -> None:
    def describe(view: View | None) -> str:
        release, canary = (view.cell.release, view.cell.canary) if view else (None, None)
        beside = f", with {short(canary.bundle_digest)} at {view.cell.percent:g}%" if view and canary else ""
        return f"{short(release.bundle_digest)} ({release.source}){beside}" if release else "nothing"

    if describe(before) != describe(after):
        release = after.cell.release
        log.log(
            logging.INFO if release and release.source == "published" else logging.WARNING,
            "%s serves %s",
            ref,
            describe(after),
        )
