"""Defines a worker to ask for its status, and the report of what it said."""

from functools import cached_property

from catalogctl.cluster.placement import Placement
from catalogctl.model.names import is_dns_label
from catalogctl.model.value import Value
from catalogctl.runtime.status import CellStatus, Status

_LONGEST_TEXT = 300


class EngineSpec(Value):
    """What the spec of an engine's pod says that it runs."""

    weight_digest: str
    images: tuple[str, ...]


class WorkerTarget(Value):
    # The name is NAMESPACE/POD, or the URL.
    name: str
    # The URL is None if the worker cannot be asked, and then `fault` says why.
    url: str | None
    # This is what its namespace serves. A worker that is named by URL serves whatever it reports.
    placement: Placement | None = None
    fault: str | None = None
    # This is set for an engine in a pod of its own, which has no status to ask for.
    engine: EngineSpec | None = None


class WorkerReport(Value):
    """One worker's answer. The types in `status` are checked, but its values are only what the worker claims."""

    target: WorkerTarget
    status: Status | None
    # This says why there is no status.
    silence: str | None = None

    @cached_property
    def cells(self) -> dict[Placement, CellStatus]:
        cells = self.status.cells if self.status else ()
        return {Placement(cell.product, cell.cell, cell.label): cell for cell in cells}

    @cached_property
    def placements(self) -> list[Placement]:
        """Returns the placements for which this worker is counted."""
        if self.target.placement:
            return [self.target.placement]
        return [place for place in self.cells if all(map(is_dns_label, (place.product, place.cell, place.label)))]


def clipped(text: str) -> str:
    """Shortens a text that a worker sent, so that it can be shown."""
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
