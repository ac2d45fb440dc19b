"""Waiting on the clock and on workers, while making sure that nobody else moves the rollout's cells."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.cluster.drift.survey import Survey, survey
from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Conflict, Unreachable
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Entry
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import format_duration
from catalogctl.ops.rollout.rehearsal import check_standing
from catalogctl.ops.rollout.route import Route

_SOAK_POLL_SECONDS = 10.0
_FIRST_POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 5.0


class NotConverged(CatalogError):
    code = "not-converged"


class Watch:
    def __init__(
        self, start: Reader, fresh: Callable[[], Reader], route: Route, fleet: Fleet | None, timeout: timedelta
    ) -> None:
        self._fresh, self._route, self._fleet, self._timeout = fresh, route, fleet, timeout
        self._clock, self._sleep = start.clock, start.sleep
        self._entries: dict[tuple[str, str], Entry | None] = {}
        # Cells that have had a worker. If its pods stop being ready, such a cell has not converged.
        self.staffed: set[str] = set()
        self.accept(start, PRODUCTION, route.bundles)
        if CANARY in start.policy.labels:
            self.accept(start, CANARY, route.bundles)
        # How often workers were found not to have converged.
        self.waits = 0
        self._at_start = self._survey(start, fleet) if fleet else None

    def require_workers(self) -> None:
        """A mistyped address must neither get a good bundle held, nor let every wave pass unwatched."""
        if (found := self._at_start) is None:
            return
        product, cells = self._route.product, self._route.bundles
        hint = f"Nothing was changed. See `catalogctl drift {product}`, and check which workers are named."
        if silent := [report for report in found.reports if report.status is None and not report.placements]:
            raise NotConverged(f"{silent[0].target.name} is silent ({silent[0].silence})", hint=hint)
        in_use = any(self._entries[PRODUCTION, cell] for cell in cells)
        if in_use and not found.unplaced and self.staffed.isdisjoint(cells):
            raise NotConverged(f"no named worker serves {product} in any cell of the rollout", hint=hint)

    def accept(self, reader: Reader, label: str, cells: Iterable[str]) -> None:
        """These cells should stay as `reader` has them."""
        entries = reader.head(self._route.product, label).state.entries
        self._entries |= {(label, cell): entries.get(cell) for cell in cells}

    def is_untouched(self, reader: Reader, label: str, cell: str) -> bool:
        return reader.head(self._route.product, label).state.entries.get(cell) == self._entries[label, cell]

    def look(self) -> Reader:
        """A new reader, by which all is as the rollout left it."""
        reader, product = self._fresh(), self._route.product
        for label, cell in self._entries:
            if not self.is_untouched(reader, label, cell):
                has = reader.head(product, label).state.bundle(cell)
                raise Conflict(
                    f"someone else moved it during the rollout, and it now has {short(has) if has else 'nothing'}",
                    place=str(LabelRef(product, label, cell)),
                    hint=f"See `catalogctl log {product}:{label}`.",
                )
        check_standing(reader, self._route)
        return reader

    def soak(self, until: datetime) -> None:
        while (left := (until - self._clock()).total_seconds()) > 0:
            self._sleep(min(left, _SOAK_POLL_SECONDS))
            # Nothing moves before a later look has succeeded.
            with suppress(Unreachable):
                self.look()

    def converge(self, bundles: Mapping[str, str]) -> Survey | None:
        """Until these cells' workers follow the labels, and serve these bundles. None if no workers are named."""
        if self._fleet is None:
            return None
        deadline, pause = self._clock() + self._timeout, _FIRST_POLL_SECONDS
        while True:
            found = self._survey(self.look(), self._fleet)
            if not (obstacles := self._obstacles(found, bundles)):
                return found
            if (left := (deadline - self._clock()).total_seconds()) <= 0:
                more = f"; and {len(obstacles) - 3:,} more" * (len(obstacles) > 3)
                raise NotConverged(
                    f"the workers did not converge in {format_duration(self._timeout)}: "
                    f"{'; '.join(obstacles[:3])}{more}",
                    hint=f"See `catalogctl drift {self._route.product}`.",
                )
            self.waits += 1
            self._sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)

    def _survey(self, reader: Reader, fleet: Fleet) -> Survey:
        found = survey(reader, fleet, {self._route.product})
        for error in found.errors.values():
            raise error
        self.staffed |= {cell.placement.cell for cell in found.cells if cell.workers}
        return found

    def _obstacles(self, found: Survey, bundles: Mapping[str, str]) -> Sequence[str]:
        obstacles = [f"{worker.name} is silent ({worker.detail})" for worker in found.unplaced]
        cells = {cell.placement.cell: cell for cell in found.cells}
        serving = {
            (place.cell, digest)
            for report in found.reports
            for place, status in report.cells.items()
            if place.product == self._route.product and place.label in (CANARY, PRODUCTION)
            for digest in (status.bundle_digest, status.canary_digest)
        }
        for name in sorted(self.staffed.intersection(bundles)):
            cell = cells[name]
            if cell.error:
                obstacles.append(str(cell.error))
            elif behind := [worker for worker in cell.workers if worker.why]:
                obstacles.append(f"{name} has {behind[0].name} ({behind[0].detail})")
            elif not cell.workers or (name, bundles[name]) not in serving:
                obstacles.append(f"no worker of {name} serves {short(bundles[name])}")
        return obstacles
