"""Before a move: whether the workers that would get a bundle have its handlers."""

from collections.abc import Callable, Iterator, Sequence

from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.cluster.drift.report import WorkerReport
from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.publish.move import Move, Moved
from catalogctl.runtime.worker import MissingHandler

_NAMED = 3


def check_handlers(fleet: Callable[[], Fleet | None], reader: Reader, moves: Sequence[Move]) -> None:
    """Refuses a promotion. Nothing about the fleet stops a rollback, not even its being out of reach: that warns."""
    forward = [move for move in moves if move.action in ("promote", "break-glass")]
    if refusals := list(_refusals(fleet, reader, forward)):
        raise refusals[0]
    try:
        for refusal in _refusals(fleet, reader, [move for move in moves if move.action == "rollback"]):
            reader.warn(f"{refusal.place}: {refusal.message}. They cannot load it until an image has them.")
    except CatalogError as error:
        reader.warn(f"The workers' handlers were not checked: {error}")


def _refusals(fleet: Callable[[], Fleet | None], reader: Reader, moves: Sequence[Move]) -> Iterator[MissingHandler]:
    needs: dict[tuple[str, str, str], list[Moved]] = {}
    for outcome in (outcome for move in moves for outcome in move.outcomes):
        if outcome.changed and outcome.bundle_digest:
            needs.setdefault((outcome.ref.product, outcome.ref.label, outcome.bundle_digest), []).append(outcome)
    handlers = {key: reader.content(key[0]).bundle(key[2]).handlers for key in needs}
    if not (any(handlers.values()) and (named := fleet())):
        return
    roll = named.roll({product for product, _, _ in needs})
    reports = [report for report in roll.reports if not report.target.engine]
    for (product, label, digest), outcomes in needs.items():
        cells = {split_scope(outcome.ref.scope or "")[0] for outcome in outcomes}
        workers = [report for report in reports if _may_get(report, product, label, cells)]
        if silent := [report.target.name for report in workers if report.status is None]:
            reader.warn(f"The handlers of {_some(silent)} were not checked: no status came from there.")
        lacking = {
            report.target.name: missing
            for report in workers
            if report.status and report.status.handlers is not None
            if (missing := handlers[product, label, digest].difference(report.status.handlers))
        }
        if lacking:
            names = ", ".join(sorted(frozenset().union(*lacking.values())))
            yield MissingHandler(
                f"{short(digest)} needs handlers that are missing on {_some(list(lacking))}: {names}",
                place=str(outcomes[0].ref) if len(outcomes) == 1 else f"{product}:{label}",
                hint="Ship an image first, and run this again once the workers report those handlers.",
            )


def _may_get(report: WorkerReport, product: str, label: str, cells: set[str]) -> bool:
    if not report.placements:
        return report.status is None
    # Production's workers serve its canaries.
    labels = (CANARY, PRODUCTION) if label == CANARY else (label,)
    return any(
        place.product == product and place.cell in cells and place.label in labels for place in report.placements
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
