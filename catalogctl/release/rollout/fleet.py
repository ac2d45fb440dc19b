"""Defines what a rollout needs to know of the workers. `cluster/drift/release_checks.py` asks them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from catalogctl.fetch.reader import Reader
from catalogctl.model.value import Value
from catalogctl.runtime.canary.reports import CanaryReport


class WorkerCounts(Value):
    """What one worker has counted about the canaries that it serves."""

    name: str
    # These are the product's cells that it serves.
    cells: frozenset[str]
    # This is None for a worker that is too old to count.
    reports: Sequence[CanaryReport] | None


class FleetState(Value, kw_only=True):
    """One look at a product's workers, beside the labels."""

    # These describe the workers, named by URL, that gave no status at all, and those that named no cell.
    silent: Sequence[str]
    unplaced: Sequence[str]
    # The digests that the workers of each cell serve. A cell with no worker is left out.
    serving: Mapping[str, Collection[str]]
    # Why a cell's workers do not follow the labels yet.
    behind: Mapping[str, str]
    counts: Sequence[WorkerCounts]
    # These three say, by cell, what is wrong with a part of it: a controller's report does not count, a cluster that
    # catalog.yaml gives it has no namespace for it, or a cluster has a namespace and no worker that answers.
    unreported: Mapping[str, str] = {}
    absent: Mapping[str, str] = {}
    unheard: Mapping[str, str] = {}
    # These cells are in `behind` only because a controller's report is from before the newest move.
    outdated: Collection[str] = ()
    # Whether any worker is named by URL. Unlike a pod, such a worker may come to serve any cell.
    has_urls: bool = False
    # Whether some answers come from a controller's report, and so are some seconds old.
    is_relayed: bool = False


class RolloutFleet(Protocol):
    def state(self, reader: Reader, product: str) -> FleetState:
        """Asks the workers, and compares them with the labels as this reader has them.

        Raises if a cluster is out of reach.
        """

    def wait_for_reports(self, product: str, cells: Collection[str]) -> Sequence[str]:
        """Waits for the controllers' next reports on these cells, and returns the places that give none in time."""

    def nudge_controllers(self, product: str, cells: Collection[str]) -> None:
        """Has the controllers that reported on these cells in the last `state` read the labels, and report again."""

    def counts(self, product: str) -> Sequence[WorkerCounts]:
        """Asks the workers, and needs no registry. Those that do not answer are left out."""
