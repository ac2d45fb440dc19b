"""Holds what all the refreshers of one resolver or controller share, and reads their policy again."""

import copy
import logging
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from catalogctl.fetch.policy_file import are_unchanged, load_policy
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.errors import CatalogError
from catalogctl.runtime.snapshot import StateFolder
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.store.store import Store
from catalogctl.util.concurrency import PerProcess
from catalogctl.verify.policy import Policy
from catalogctl.verify.what_is_served import ViewOptions

log = logging.getLogger("catalogctl")

# This stands in place of a cell for every cell that the label has.
EVERY_CELL = "*"


@dataclass(kw_only=True)
class RefreshConfig:
    store: Store
    trust: Path
    policy: Policy
    memory: SeenRecords | None
    settle: float = 0
    # After this many seconds a refresh is taken to hang, and another starts.
    hang_seconds: float
    # An answer of the registry that is older than this confirms nothing.
    stale_seconds: float
    # The controller has none of these three. It gets views with each scope's previous bundle, and no releases.
    worker: Worker | None = None
    snapshots: StateFolder | None = None
    fallback: Store | None = None
    # Why the policy's file could not be read again. Until it can, nothing new is taken on.
    policy_error: CatalogError | None = None
    # The bytes that the policy was last read from, by file. It is empty after a failure.
    policy_files: dict[Path, bytes] = field(default_factory=dict)
    policy_lock: PerProcess[threading.Lock] = field(default_factory=lambda: PerProcess(lambda: threading.Lock()))

    def reload_policy(self) -> None:
        # Threads take turns, or a slow read of the old file could undo a revocation.
        with self.policy_lock.get():
            if self.policy_files and are_unchanged(self.policy_files):
                return
            files: dict[Path, bytes] = {}
            self.policy_files = {}
            try:
                policy = load_policy(self.trust, files)
            except CatalogError as error:
                self.policy_error = copy.copy(error)
                return
            if policy.digest != self.policy.digest:
                log.info("The trust policy has changed, to %s", policy.digest)
                self.policy = policy
            self.policy_files, self.policy_error = files, None

    def view_options(self, cells: Collection[str]) -> ViewOptions:
        return ViewOptions(cells=None if EVERY_CELL in cells else frozenset(cells), previous=self.worker is None)
