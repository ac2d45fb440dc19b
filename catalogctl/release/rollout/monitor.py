"""Waits on the clock and on workers, while it watches the canary and sees that nobody else moves the scopes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Conflict, Denied, Unreachable
from catalogctl.model.names import CANARY, PRODUCTION, cells_of, split_scope
from catalogctl.model.record import Entry
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import format_duration
from catalogctl.model.value import replace
from catalogctl.release.held_changes import held_error, raw_holds
from catalogctl.release.preconditions import undo_obstacles
from catalogctl.release.proposal import propose
from catalogctl.release.rollout.canary_watch import LOOK_SECONDS, CanaryWatch
from catalogctl.release.rollout.fleet import FleetState, RolloutFleet
from catalogctl.release.rollout.observed_cells import ObservedCells, listed_causes, unobserved_error
from catalogctl.release.rollout.plan import RolloutPlan
from catalogctl.release.undo_races import holding_maps, undone_since
from catalogctl.release.write_context import WriteContext

T = TypeVar("T")

_SOAK_POLL_SECONDS = 10.0
_FIRST_POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 5.0


class NotConverged(CatalogError):
    code = "not-converged"


def check_no_undo_is_undone(context: WriteContext, plan: RolloutPlan) -> None:
    """Raises for a hold or a break-glass in any wave, so that a rollout never goes on around what an on-call did."""
    due = _not_in_production(context.reader, plan)
    proposal = propose(context, plan.request(PRODUCTION, due), only_for_holds=True) if due else None
    if proposal and (obstacle := next(undo_obstacles(proposal), None)):
        raise obstacle.error


def _not_in_production(reader: Reader, plan: RolloutPlan) -> dict[str, str]:
    production = reader.head(plan.product, PRODUCTION).state
    return {scope: digest for scope, digest in plan.bundles.items() if production.bundle(scope) != digest}


class RolloutMonitor:
    def __init__(
        self,
        context: WriteContext,
        fresh: Callable[[], Reader],
        plan: RolloutPlan,
        fleet: RolloutFleet | None,
        timeout: timedelta,
        cells: ObservedCells,
    ) -> None:
        start, self._cells = context.reader, cells
        self._context, self._fresh, self._plan, self._fleet, self._timeout = context, fresh, plan, fleet, timeout
        self.product = plan.product
        self._clock, self._sleep = start.clock, start.sleep
        self._production = LabelRef(plan.product, PRODUCTION)
        self._holds_at_start = raw_holds(holding_maps(start, self._production))
        self._entries: dict[tuple[str, str], Entry | None] = {}
        # The cells that have had a worker. If its pods stop being ready, such a cell has not converged.
        self.staffed: set[str] = set()
        for label in (PRODUCTION, CANARY):
            if label in start.policy.labels:
                self.accept(start, label, plan.bundles)
        # This counts how often the workers were found not to have converged.
        self.waits = 0
        # While a wave has a canary, this judges every answer of the workers.
        self.watch: CanaryWatch | None = None
        self._looked_at = self._clock()
        self._at_start = self._look_at_fleet(start, fleet) if fleet else None

    def require_workers(self) -> None:
        """A mistyped address must neither get a good bundle held, nor let every wave pass unwatched."""
        if (found := self._at_start) is None:
            return
        # A bundle that is being tried may be what silenced the workers. Its wave then goes on, and fails.
        if found.silent and not self._cells.begun:
            hint = f"Nothing was changed. See `catalogctl drift {self.product}`, and check which workers are named."
            raise NotConverged(found.silent[0], hint=hint)
        if unseen := self._cells.unseen(found, cells_of(self._plan.bundles)):
            raise unobserved_error(self.product, unseen, "Nothing was changed.")

    def wait_until_observed(self, scopes: Collection[str]) -> None:
        """Call it before these scopes move, as their workers may have gone since the rollout began."""
        assert self._fleet
        for _ in self._until_timeout():
            found = self._look_at_fleet(self.look().reader, self._fleet)
            if not (unseen := self._cells.unseen(found, cells_of(scopes))):
                return
        raise unobserved_error(self.product, unseen, "This wave has not moved.")

    def accept(self, reader: Reader, label: str, scopes: Iterable[str]) -> None:
        """Notes that these scopes should stay as `reader` has them."""
        entries = reader.head(self.product, label).state.entries
        self._entries |= {(label, scope): entries.get(scope) for scope in scopes}

    def is_untouched(self, reader: Reader, label: str, scope: str) -> bool:
        return reader.head(self.product, label).state.entries.get(scope) == self._entries[label, scope]

    def look(self) -> WriteContext:
        """Reads the labels afresh, and returns a context on them if all is as the rollout left it."""
        self._looked_at = self._clock()
        reader, product = self._fresh(), self.product
        # The checks below need every label, and would ask for them one after another.
        reader.product(product).passing_heads(reader.policy.labels)
        for label, scope in self._entries:
            if not self.is_untouched(reader, label, scope):
                has = reader.head(product, label).state.bundle(scope)
                raise Conflict(
                    f"someone else moved it during the rollout, and it now has {short(has) if has else 'nothing'}",
                    place=str(LabelRef(product, label, scope)),
                    hint=f"See `catalogctl log {product}:{label}`.",
                )
        context = replace(self._context, reader=reader)
        check_no_undo_is_undone(context, self._plan)
        if self._plan.overrides.lift_hold:
            # Whoever started the rollout answered for the holds of that time, and not for a later undo.
            due = _not_in_production(reader, self._plan)
            if matches := undone_since(reader, self._production, self._holds_at_start, due):
                raise held_error(self._production, matches, "That undo was made after this rollout began.")
        return context

    def soak(self, until: datetime) -> None:
        while (left := (until - self._clock()).total_seconds()) > 0:
            self._sleep(min(left, LOOK_SECONDS if self.watch else _SOAK_POLL_SECONDS))
            self.keep_watch()

    def keep_watch(self) -> None:
        """Judges the canary, and now and then reads the labels. It goes on through an outage."""
        self.look_at_canary()
        if (self._clock() - self._looked_at).total_seconds() >= _SOAK_POLL_SECONDS:
            # Nothing moves before a later look has succeeded.
            with suppress(Unreachable):
                self.look()

    def look_at_canary(self) -> None:
        if self.watch:
            self.watch.look()

    def through_outage(self, action: Callable[[], T]) -> T:
        """Tries again until the timeout while the registry is out of reach."""
        deadline = self._clock() + self._timeout
        while True:
            try:
                return action()
            except Unreachable as error:
                if isinstance(error, Denied) or self._clock() >= deadline:
                    raise
            self._sleep(LOOK_SECONDS)

    def converge(self, scopes: Collection[str]) -> None:
        """Waits until these scopes' workers follow the labels and serve their bundles."""
        assert self._fleet
        cells, has_new_reports = cells_of(scopes), False
        for _ in self._until_timeout():
            found = self._look_at_fleet(self.look().reader, self._fleet)
            late: Sequence[str] = ()
            if found.is_relayed and not (has_new_reports or self._obstacles(found, scopes)):
                # A report from before this wait knows nothing of the soak's last seconds, or of the checks.
                late = self._fleet.wait_for_reports(self.product, cells)
                has_new_reports = not late
                found = self._look_at_fleet(self.look().reader, self._fleet)
            if self._obstacles(found, scopes):
                self.waits += 1
                self._fleet.nudge_controllers(self.product, set(cells).intersection(found.outdated))
            elif not late:
                return
        waited, hint = format_duration(self._timeout), f"See `catalogctl drift {self.product}`."
        # A controller that is down says nothing against the bundle, so the wave must not be taken back for it.
        blind = {cell: found.behind.get(cell, "") for cell in found.outdated} | dict(found.unreported)
        if faults := self._obstacles(found, [scope for scope in scopes if split_scope(scope)[0] not in blind]):
            raise NotConverged(f"the workers did not converge in {waited}: {listed_causes(faults)}", hint=hint)
        causes = [blind[cell] for cell in cells if cell in blind] + [f"{name} has no new report" for name in late]
        raise Unreachable(f"the workers could not be observed in {waited}: {listed_causes(causes)}", hint=hint)

    def _until_timeout(self) -> Iterator[None]:
        """Yields at once, and then after pauses that grow. The last time is at the timeout."""
        deadline, pause = self._clock() + self._timeout, _FIRST_POLL_SECONDS
        yield
        while (left := (deadline - self._clock()).total_seconds()) > 0:
            self._sleep(min(pause, left))
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
            yield

    def _look_at_fleet(self, reader: Reader, fleet: RolloutFleet) -> FleetState:
        found = fleet.state(reader, self.product)
        self.staffed.update(found.serving)
        if self.watch:
            self.watch.judge(found.counts)
        return found

    def _obstacles(self, found: FleetState, scopes: Collection[str]) -> list[str]:
        obstacles, bundles = list(found.unplaced), self._plan.bundles
        for scope in sorted(scopes):
            cell, digest = split_scope(scope)[0], bundles[scope]
            is_required = cell not in self._cells.exempt
            if not (is_required or cell in self.staffed):
                continue
            if cell in found.behind:
                obstacles.append(found.behind[cell])
            elif is_required and (why := found.absent.get(cell) or found.unheard.get(cell)):
                obstacles.append(f"{cell}: {why}")
            elif digest not in found.serving.get(cell, ()):
                obstacles.append(f"no worker of {scope} serves {short(digest)}")
        return list(dict.fromkeys(obstacles))
