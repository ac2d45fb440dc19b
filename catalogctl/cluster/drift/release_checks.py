"""Tells `promote` what the workers can run, and `rollout` whether they have converged and what they have counted."""

from collections.abc import Collection, Mapping, Sequence

from catalogctl.cluster.drift.ask_workers import WorkerReport, WorkerReports
from catalogctl.cluster.drift.fleet import ControllerNudger, Fleet
from catalogctl.cluster.drift.found_workers import BEFORE_THE_MOVE, NO_READY_WORKER, FleetReports, FoundNamespace
from catalogctl.cluster.drift.scan import scan_fleet
from catalogctl.fetch.reader import Reader
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.release.rollout.fleet import FleetState, WorkerCounts
from catalogctl.release.write_context import NamedWorker


def named_workers(answers: WorkerReports, product: str) -> list[NamedWorker]:
    """Returns what each worker can run. An engine in a pod of its own runs no application, and is left out."""
    return [_named_worker(report, product) for report in answers.reports if not report.target.engine]


class WatchedFleet:
    """Answers a rollout's questions about the workers."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._nudgers = [ControllerNudger(source, "each of the rollout's waits") for source in fleet.sources]
        # These are the namespaces of the last look at each product.
        self._namespaces: dict[str, Sequence[FoundNamespace]] = {}

    def state(self, reader: Reader, product: str) -> FleetState:
        answers = self._fleet.ask_with_new_pods({product})
        answers.require_every_cluster()
        self._namespaces[product] = answers.namespaces
        for failure in filter(None, (nudger.failure for nudger in self._nudgers)):
            reader.warn(failure)
        return _fleet_state(answers, reader, product)

    def wait_for_reports(self, product: str, cells: Collection[str]) -> list[str]:
        return self._fleet.wait_for_reports({product}, cells, self._nudge)

    def nudge_controllers(self, product: str, cells: Collection[str]) -> None:
        self._nudge([each for each in self._namespaces[product] if each.placement.cell in cells])

    def counts(self, product: str) -> list[WorkerCounts]:
        return _counts(self._fleet.ask({product}), product)

    def _nudge(self, namespaces: Sequence[FoundNamespace]) -> None:
        for nudger in self._nudgers:
            nudger.nudge([each for each in namespaces if each.cluster == nudger.source.name and each.asked_at])


def _fleet_state(answers: FleetReports, reader: Reader, product: str) -> FleetState:
    found = scan_fleet(reader, answers, {product})
    if found.errors:
        raise next(iter(found.errors.values()))
    serving: dict[str, set[str]] = {each.placement.cell: set() for each in found.cells if each.workers}
    for report in found.reports:
        for place, status in report.cells.items():
            if place.product == product and place.label in (CANARY, PRODUCTION) and place.cell in serving:
                digests = [status.bundle_digest, status.canary_digest, *status.tenants, *status.tenant_canaries]
                serving[place.cell].update(filter(None, digests))
    behind, outdated = {}, []
    for cell in found.cells:
        # A worker on another policy file has taken the move, and waiting would not give it a new file.
        late = [worker for worker in cell.workers if worker.why not in (None, "policy-file")]
        # A cluster with no worker is in `unheard`, which --no-workers-in can waive.
        late = [worker for worker in late if worker.detail != NO_READY_WORKER]
        if cell.error:
            behind[cell.placement.cell] = str(cell.error)
        elif late:
            worst = min(late, key=lambda worker: worker.detail == BEFORE_THE_MOVE)
            behind[cell.placement.cell] = f"{cell.placement.cell} has {worst.name} ({worst.detail})"
            if worst.detail == BEFORE_THE_MOVE:
                outdated.append(cell.placement.cell)
    silent = [report for report in found.reports if report.status is None and not report.placements]
    namespaces = [each for each in answers.namespaces if each.placement.label == PRODUCTION]
    return FleetState(
        silent=[f"{report.target.name} is silent ({report.silence})" for report in silent],
        unplaced=[f"{worker.name} is silent ({worker.detail})" for worker in found.unplaced],
        serving=serving,
        behind=behind,
        counts=_counts(answers, product),
        unreported={each.placement.cell: f"{each.name}: {each.fault}" for each in namespaces if each.fault},
        absent=_absent(namespaces, answers.cell_contexts),
        unheard=_unheard(namespaces, answers),
        outdated=outdated,
        has_urls=answers.has_urls,
        is_relayed=any(each.asked_at for each in namespaces),
    )


def _absent(namespaces: Sequence[FoundNamespace], cell_contexts: Mapping[str, Sequence[str]]) -> dict[str, str]:
    uids = {(each.placement.cell, each.context): each.uid for each in namespaces}
    absent = {}
    for cell, contexts in cell_contexts.items():
        seen_in: dict[str, str] = {}
        for context in contexts:
            if (uid := uids.get((cell, context))) is None:
                absent[cell] = f"catalog.yaml gives it the context {context}, where no namespace for it was seen"
            elif (first := seen_in.setdefault(uid, context)) != context:
                absent[cell] = f"catalog.yaml gives it the contexts {first} and {context}, which are one cluster"
    return absent


def _unheard(namespaces: Sequence[FoundNamespace], answers: FleetReports) -> dict[str, str]:
    """A cell's workers in one cluster do not speak for those in another, which the bundle may have brought down."""
    heard: set[tuple[str, str]] = set()
    silences: dict[tuple[str, str], str] = {}
    for home, report in answers.reports_by_namespace():
        if not report.target.engine and home.placement.label == PRODUCTION:
            if report.status:
                heard.add((home.cluster, home.placement.cell))
            else:
                silences[home.cluster, home.placement.cell] = f"{report.target.name} is silent: {report.silence}"
    return {
        each.placement.cell: silences.get((each.cluster, each.placement.cell), f"{each.name} has no ready worker")
        for each in namespaces
        if (each.cluster, each.placement.cell) not in heard
    }


def _counts(answers: WorkerReports, product: str) -> list[WorkerCounts]:
    return [
        WorkerCounts(
            report.target.name,
            frozenset(place.cell for place in report.placements if place.product == product),
            report.status.canaries,
        )
        for report in answers.reports
        if report.status
    ]


def _named_worker(report: WorkerReport, product: str) -> NamedWorker:
    status = report.status
    places = frozenset((place.cell, place.label) for place in report.placements if place.product == product)
    return NamedWorker(
        name=report.target.name,
        is_silent=status is None,
        places=places if status or report.placements else None,
        handlers=frozenset(status.handlers) if status and status.handlers is not None else None,
        variables=frozenset(status.variables) if status and status.variables is not None else None,
        bundle_format=status.bundle_format if status else None,
    )
