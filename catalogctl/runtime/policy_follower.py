"""Keeps the published policy up to date in the background, for a resolver or a controller that has a trust root."""

import copy
import logging
import time
from collections.abc import Callable

from catalogctl.model.errors import CatalogError, Unreachable
from catalogctl.runtime.policy_poll import PolicyPoller
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.runtime.refresher import Refresher
from catalogctl.verify.policy import Policy
from catalogctl.verify.published_policy import POLICY_REF, PublishedPolicy

log = logging.getLogger("catalogctl")

# A move waits at most this long for the chain, so that a chain which hangs holds up no rollback.
_CATCH_UP_SECONDS = 0.5


class PolicyFollower(Refresher):
    """The refresher of the policy's chain. A failure leaves the policy as it is.

    It calls `on_policy` with each policy that it has verified, and then `on_read`, which may take long.
    """

    def __init__(
        self,
        chain: PolicyPoller,
        hang_seconds: float,
        on_policy: Callable[["PolicyFollower", Policy], None],
        on_read: Callable[[], None],
    ) -> None:
        super().__init__(POLICY_REF, chain.poller, hang_seconds)
        self.root = chain.root
        self.published: PublishedPolicy | None = None
        # Why the root's file could not be read again.
        self.root_error: CatalogError | None = None
        self._chain = chain
        self._on_policy = on_policy
        self._on_read = on_read
        self._logged: set[str] = set()
        self._times_forgotten = 0

    @property
    def seq(self) -> int | None:
        return self.published.place.last.seq if self.published else None

    @property
    def problems(self) -> list[CatalogError]:
        own = self.published.problems if self.published else ()
        return [error for error in (self.root_error, self.error, *own) if error]

    def start(self, seconds: float) -> None:
        """Waits for a first policy: the registry's or, if that fails or takes `seconds`, one from the disk."""
        read = self.refresh()
        read.answered.wait(seconds)
        if self.published:
            return
        cause = read.error or Unreachable(f"the registry has not answered within {seconds:g} s", place=str(POLICY_REF))
        if saved := self._chain.without_registry(cause):
            with self._lock:
                if self.published is None:
                    self.error = cause
                    self._take(saved)
            self._log_problems()
            return
        read.answered.wait(self._hang_seconds)
        if self.published is None:
            hint = "Check the registry, or ship a copy of it as the fallback."
            raise copy.copy(read.error) or Unreachable(
                "the published policy was not read", place=cause.place, hint=hint
            )

    def catch_up(self) -> None:
        """Waits briefly for a read that starts after this call, unless the chain is already slow to answer."""
        running = self._under_way()
        if running is None or time.monotonic() - running.started < _CATCH_UP_SECONDS:
            self.read_again().answered.wait(_CATCH_UP_SECONDS)

    def _run(self, refresh: Refresh) -> None:
        try:
            try:
                self._read(refresh)
            except BaseException as error:
                self._note_failure(refresh, error)
            refresh.answered.set()
            self._log_problems()
            self._on_read()
        except Exception:
            log.exception("The published policy could not be put into effect")
        finally:
            refresh.finish()

    def _read(self, refresh: Refresh) -> None:
        afresh = self._chain.read_after_forget()
        with self._lock:
            if afresh:
                self._take(afresh)
                self._poller = self._chain.poller
                self._times_forgotten += 1
            known, times_forgotten = self.published, self._times_forgotten
        full = self._needs_full_read(refresh)
        published = self._chain.read(known, full=full, cross_checks=bool(refresh.nudged))
        with self._lock:
            is_behind = self.published and not published.place.covers(self.published.place)
            if is_behind or times_forgotten != self._times_forgotten:
                # A slow read has ended after a newer policy was taken, or after a `forget`.
                return
            self._take(published)
            if self._note_outcome(refresh, self._chain.doubt(published)) and (full or known is None):
                self._read_in_full_at = refresh.started

    def _take(self, published: PublishedPolicy) -> None:
        # This comes first, since `start` returns as soon as `published` is set.
        self._on_policy(self, published.policy)
        self.published = published

    def _log_problems(self) -> None:
        before, self._logged = self._logged, set(map(str, self.problems))
        for text in sorted(self._logged - before):
            log.warning("The published policy is not confirmed: %s", text)
