"""Holds what the parts of `copy --watch` share: their settings, and how each keeps track of its lag."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from catalogctl.fetch.reader import Reader
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.errors import CatalogError
from catalogctl.model.refs import LabelRef
from catalogctl.runtime.poll import Poller
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.runtime.refresher import Refresher
from catalogctl.store.store import Store
from catalogctl.verify.policy import Policy

log = logging.getLogger("catalogctl")

# What is not urgent is done at every so many polls: looking for a move in the mirror, and for new products.
SLOW_POLLS = 4
# Requests have their own timeouts, and a first copy of a long history is slow, so a second one starts only after this.
HANG_SECONDS = 900
_phases = count()


@dataclass(kw_only=True)
class WatchConfig:
    source: Store
    mirror: Store
    # This opens another client of a store, which has its own connections and takes no blob for uploaded.
    reopen: Callable[[Store], Store]
    trust: Path
    memory: SeenRecords | None
    interval: float
    settle: float = 0

    def __post_init__(self) -> None:
        self._warned: set[str] = set()

    @property
    def stale_seconds(self) -> float:
        return SLOW_POLLS * self.interval

    def reader(self, policy: Policy, store: Store | None = None) -> Reader:
        return Reader(store or self.source, policy, self.memory, self.settle)

    def warn_once(self, messages: Iterable[str]) -> None:
        for message in sorted(set(messages) - self._warned):
            self._warned.add(message)
            log.warning("%s", message)


class ChainLag(NamedTuple):
    product: str
    label: str
    # When the mirror was last known to have all that the source has, by the monotonic clock.
    confirmed_at: float
    problem: CatalogError | None


class MirrorFollower(Refresher):
    """Keeps the chains of one repository up to date in the mirror. A subclass says in `_follow` how."""

    def __init__(self, ref: LabelRef, config: WatchConfig) -> None:
        super().__init__(ref, Poller(ref, config.stale_seconds), HANG_SECONDS)
        # These labels are not being copied, each for its reason.
        self.waiting: Mapping[str, CatalogError] = {}
        self._config = config
        self._confirmed: dict[str, float] = {}
        self._created_at = time.monotonic()
        # Followers start at different numbers, so that they do their slow work at different polls.
        self._turn = next(_phases)
        self._logged: set[str] = set()

    def lags(self, labels: Iterable[str]) -> list[ChainLag]:
        waiting, confirmed = self.waiting, self._confirmed
        return [
            ChainLag(self.ref.product, label, confirmed.get(label, self._created_at), waiting.get(label) or self.error)
            for label in labels
        ]

    @abstractmethod
    def _follow(self, refresh: Refresh, *, checks_mirror: bool) -> None:
        """Copies what is new, and calls `_conclude`."""

    def _conclude(self, refresh: Refresh, labels: Iterable[str], doubt: CatalogError | None) -> None:
        if self._note_outcome(refresh, doubt) and doubt is None:
            self._confirmed |= {label: refresh.started for label in labels if label not in self.waiting}

    def _run(self, refresh: Refresh) -> None:
        try:
            self._follow(refresh, checks_mirror=self._turn % SLOW_POLLS == 0)
        except BaseException as error:
            if not self.closed:
                self._note_failure(refresh, error)
        finally:
            self._turn += 1
            refresh.finish()
        self._log_changes()

    def _log_changes(self) -> None:
        problems = filter(None, (self.error, *self.waiting.values()))
        before, self._logged = self._logged, set(map(str, problems))
        for text in sorted(self._logged - before):
            log.warning("Not copied, of %s: %s", self.ref.product, text)
        if before and not self._logged:
            log.info("%s is being copied again", self.ref.product)
