"""A worker to ask, and what it said."""

from functools import cached_property

from catalogctl.cluster.placement import Placement
from catalogctl.model.names import is_dns_label
from catalogctl.model.value import Value
from catalogctl.runtime.status import CellStatus, Status

_LONGEST_TEXT = 300


class Engine(Value):
    """What the spec of an engine's pod says that it runs."""

    weight_digest: str
    images: tuple[str, ...]


class Target(Value):
    # NAMESPACE/POD, or the URL.
    name: str
    # None if it cannot be asked, and then `fault` says why.
    url: str | None
    # What its namespace serves. A worker that is named by URL serves whatever it reports.
    placement: Placement | None = None
    fault: str | None = None
    # Set for an engine in a pod of its own, which has no status to ask for.
    engine: Engine | None = None


class WorkerReport(Value):
    """All in `status` is the worker's own word: of the right types, and no more to be trusted than that."""

    target: Target
    status: Status | None
    # Why there is no status.
    silence: str | None = None

    @cached_property
    def cells(self) -> dict[Placement, CellStatus]:
        cells = self.status.cells if self.status else ()
        return {Placement(cell.product, cell.cell, cell.label): cell for cell in cells}

    @cached_property
    def placements(self) -> list[Placement]:
        """Where it counts as a worker."""
        if self.target.placement:
            return [self.target.placement]
        return [place for place in self.cells if all(map(is_dns_label, (place.product, place.cell, place.label)))]


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
