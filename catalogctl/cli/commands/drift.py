from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from catalogctl.audit.status.json_documents import WorkerStatus
from catalogctl.cli.options import StoreSession, WorkerOptions, label_ref
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import FAILED, OK, Span, Terminal
from catalogctl.cluster.drift.compare import CellDrift, DriftState, WorkerDrift
from catalogctl.cluster.drift.found_workers import (
    BEFORE_THE_MOVE,
    CONTROLLER_HINT,
    NO_READY_WORKER,
    FleetReports,
    RelayedReport,
)
from catalogctl.cluster.drift.scan import FleetScan, scan_fleet
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, NotFound, UsageError
from catalogctl.model.names import PRODUCTION, is_dns_label, split_scope
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import field
from catalogctl.session.json_documents import CommandFailure, JsonDocument
from catalogctl.session.unread_products import assume_new_products

_MARKS: dict[DriftState, Span] = {"converged": OK, "drifted": FAILED, "unknown": ("?", "bold yellow")}
_MOST_NOTES = 5
# A controller's next pass may still come before it reads the label. The one after that does not.
_MOST_REPORTS_AWAITED = 2


class Drifted(CatalogError):
    code = "drift"


class WorkerDocument(WorkerStatus):
    engine_mismatch: list[str] = field(name="serving_config_mismatch")


class DriftCellDocument(JsonDocument):
    ref: str
    state: DriftState
    # The next four say what the label wants.
    bundle_digest: str | None
    canary_digest: str | None
    canary_percent: float | None
    tenants: dict[str, str]
    serving_config_mismatch: bool
    workers: list[WorkerDocument]
    error: CommandFailure | None


class DriftOutput(JsonDocument):
    cells: list[DriftCellDocument]
    # These are workers named by URL that said nothing of any cell, and clusters that are out of reach.
    silent: list[WorkerDocument]


def drift_command(
    session: StoreSession,
    workers: WorkerOptions,
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REF]...", help="PRODUCT, PRODUCT:LABEL or PRODUCT/CELL:LABEL; else everything."),
    ] = None,
) -> Report[DriftOutput]:
    """It exits 1 on drift, on a silent worker, or if no worker serves what was asked about. A canary is not drift.
    Workers get the status token of CATALOG_SERVE_TOKEN.

    Example:
      catalogctl drift --cluster
      catalogctl drift --context prod-us --context prod-eu
      catalogctl drift support-agent/us-east:production --worker http://127.0.0.1:8470
    """
    asked = [LabelRef(ref, PRODUCTION) if is_dns_label(ref) else label_ref(ref) for ref in refs or ()]
    if (fleet := workers.fleet) is None:
        raise UsageError("no workers are named", hint="Use --worker URL, CATALOG_WORKERS, --cluster or --kubeconfig.")
    for ref in asked:
        session.policy.gates(ref.product, ref.label)
    session.show_progress("Asking the workers")
    labels = {ref.label for ref in asked}
    products = {ref.product for ref in asked} or None
    if session.catalog and not asked:
        assume_new_products(session, session.catalog.products())
    label = labels.pop() if len(labels) == 1 else None
    answers = fleet.ask_with_new_pods(products)
    found = scan_fleet(session.reader, answers, products, label)
    for _ in range(_MOST_REPORTS_AWAITED):
        if answers.unreached or not found.awaits_reports or fleet.wait_for_reports(products):
            break
        answers = fleet.ask(products)
        found = scan_fleet(session.reader, answers, products, label)
    cells = [cell for cell in found.cells if not asked or any(_covers(ref, cell) for ref in asked)]

    for cell in cells:
        if cell.wanted:
            session.warn(*cell.wanted.notes)

    def show(out: Terminal) -> None:
        for name in dict.fromkeys((cell.placement.product, cell.placement.label) for cell in cells):
            _show_label(out, [cell for cell in cells if (cell.placement.product, cell.placement.label) == name])
        for note in _notes(found.unplaced):
            out.line(_MARKS["unknown"], " ", note)
        states = Counter(cell.state if cell.workers else "with no worker" for cell in cells)
        counts = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
        out.line((f"{counted(len(cells), 'cell')}{': ' if cells else ''}{counts}.", "dim"))

    document = DriftOutput(
        [_cell_document(cell) for cell in cells], [WorkerDocument.of(each) for each in found.unplaced]
    )
    return Report(document, show, _failure(found, cells, asked, answers))


def _covers(ref: LabelRef, cell: CellDrift) -> bool:
    place = cell.placement
    same_cell = ref.scope is None or split_scope(ref.scope)[0] == place.cell
    return same_cell and (ref.product, ref.label) == (place.product, place.label)


def _failure(
    found: FleetScan, cells: Sequence[CellDrift], asked: Sequence[LabelRef], answers: FleetReports
) -> CatalogError | None:
    named = {(ref.product, ref.label) for ref in asked}
    errors = [error for label, error in found.errors.items() if not asked or label in named]
    errors += [cell.error for cell in cells if cell.error]
    errors += answers.unreached
    if errors:
        return errors[0]
    workers = [*found.unplaced, *(worker for cell in cells for worker in cell.workers)]
    drifted, unknown = ({each.name for each in workers if each.state == state} for state in ("drifted", "unknown"))
    if drifted or unknown:
        counts = ((drifted, "drifted"), (unknown, "silent or stale"))
        cause = ", ".join(f"{counted(len(names), 'worker')} {state}" for names, state in counts if names)
        if any(worker.why == "missing-handler" for worker in workers):
            return Drifted(
                cause, hint="Ship an image that has the handlers and supplies the variables, or roll the label back."
            )
        if any(worker.why == "no-engine" for worker in workers):
            return Drifted(cause, hint="Start the engine that `catalogctl export vllm` gives, or roll the label back.")
        if any(worker.why == "other-engine" for worker in workers):
            hint = "Replace the old engine with the one that `catalogctl export vllm` gives, or roll the label back."
            return Drifted(cause, hint=hint)
        if any(worker.why == "does-not-fit" for worker in workers):
            return Drifted(cause, hint="Ship an application whose requests fit the release, or roll the label back.")
        if any(worker.why == "policy-file" for worker in workers):
            hint = "Give the workers the file of `catalogctl export root`, or if they run 0.1, of `export trust`."
            return Drifted(cause, hint=hint)
        is_unreported = any(isinstance(each, RelayedReport) and each.is_unreported for each in answers.reports)
        if is_unreported or any(each.detail == BEFORE_THE_MOVE for each in workers):
            return Drifted(cause, hint=CONTROLLER_HINT)
        if any(worker.detail == NO_READY_WORKER for worker in workers):
            hint = "Look at that namespace's pods. If it is meant to have none, name the other clusters with --context."
            return Drifted(cause, hint=hint)
        if unknown and not drifted and any(namespace.asked_at is None for namespace in answers.namespaces):
            hint = (
                "No controller's report could be read, so the pods were asked at their IPs. That needs a route to them."
            )
            return Drifted(cause, hint=hint)
        return Drifted(cause, hint="Workers follow a move within their --ttl. If this stays, read their logs.")
    hint = "Check the workers' URLs, or the namespaces' labels and that their pods are ready."
    for ref in asked:
        if not (covered := [cell for cell in cells if _covers(ref, cell)]):
            return NotFound("the label has no such entry", place=str(ref), hint="See `catalogctl list`.")
        if not any(cell.workers for cell in covered):
            return Drifted("no worker serves it", place=str(ref), hint=hint)
    return None if workers else Drifted("no worker serves any cell", hint=hint)


def _show_label(out: Terminal, cells: Sequence[CellDrift]) -> None:
    """Shows the cells of one label. Those in the same state are shown together, the drifted ones first."""
    out.line((f"{cells[0].placement.product}:{cells[0].placement.label}", "bold"))
    groups: dict[tuple[object, ...], list[CellDrift]] = {}
    for cell in sorted(cells, key=lambda cell: (cell.state != "drifted", not cell.workers, cell.state != "unknown")):
        verdicts = frozenset((worker.why, worker.bundle_digest, worker.engine_mismatch) for worker in cell.workers)
        groups.setdefault((_wanted(cell), verdicts, str(cell.error)), []).append(cell)
    for group in groups.values():
        cell = group[0]
        names = some_of([each.placement.cell for each in group], 4 if cell.state == "converged" else 40)
        workers = [worker for each in group for worker in each.workers]
        running = {worker.name: worker.bundle_digest for worker in workers if worker.bundle_digest}
        counts = [f"{short(digest)} on {count:,}" for digest, count in Counter(running.values()).most_common(3)]
        total = counted(len({worker.name for worker in workers if worker.why != "no-engine"}), "worker")
        none = "no worker that answered" if cell.in_doubt else "no worker"
        runs = f"{', '.join(counts) or 'nothing known on any'} of {total}" if workers else none
        out.line("  ", _MARKS[cell.state], " ", (names, "bold"))
        out.line(("      wanted   ", "dim"), _wanted(cell))
        out.line(("      running  ", "dim"), runs)
        if cell.error:
            out.line("      ", (str(cell.error), "yellow"))
        for note in _notes(workers):
            out.line("      ", (note, "yellow"))
    out.line()


def _wanted(cell: CellDrift) -> str:
    if (wanted := cell.wanted) is None:
        return "unknown" if cell.error else "nothing"
    parts = [short(wanted.current.bundle.digest) if wanted.current else "nothing"]
    if wanted.canary:
        parts.append(f"canary {short(wanted.canary.bundle.digest)} at {wanted.canary_percent:g}%")
    if wanted.tenants:
        parts.append(counted(len(wanted.tenants), "tenant"))
    return ", ".join(parts)


def _notes(workers: Sequence[WorkerDrift]) -> Iterator[str]:
    names: dict[tuple[str, str | None], list[str]] = {}
    for worker in workers:
        if worker.why:
            names.setdefault((worker.why.replace("-", " "), worker.detail), []).append(worker.name)
        if worker.engine_mismatch:
            names.setdefault(("serving_config_mismatch", ", ".join(worker.engine_mismatch)), []).append(worker.name)
    for (why, detail), some in list(names.items())[:_MOST_NOTES]:
        yield f"{why}: {some_of(list(dict.fromkeys(some)), 3)} ({detail})"
    if len(names) > _MOST_NOTES:
        yield f"{counted(len(names) - _MOST_NOTES, 'more cause')}; --json lists every worker"


def _cell_document(cell: CellDrift) -> DriftCellDocument:
    wanted = cell.wanted
    return DriftCellDocument(
        ref=str(cell.placement),
        state=cell.state,
        bundle_digest=wanted.current.bundle.digest if wanted and wanted.current else None,
        canary_digest=wanted.canary.bundle.digest if wanted and wanted.canary else None,
        canary_percent=wanted.canary_percent if wanted else None,
        tenants=dict(wanted.tenants) if wanted else {},
        serving_config_mismatch=bool(cell.mismatched),
        workers=[WorkerDocument.of(worker) for worker in cell.workers],
        error=CommandFailure.of(cell.error),
    )
