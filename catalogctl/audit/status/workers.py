"""What workers run, and what would bring them to what the label wants."""

import shlex
from collections.abc import Iterator

from catalogctl.audit.status.documents import Action, ActionKind
from catalogctl.audit.status.facts import ProductFacts
from catalogctl.cluster.drift.compare import WorkerDrift
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import VerificationError, command_line
from catalogctl.model.text import some_of
from catalogctl.model.value import Value

# A worker's word must not send a reader after any number of bundles.
_MOST_FETCHED = 64


class Loaded(Value):
    digest: str
    # None if the registry does not have it.
    bundle: Bundle | None
    source: str | None
    workers: list[str]


class Remedy(Value):
    action: Action
    # The cell of each worker that needs it.
    workers: list[tuple[str | None, WorkerDrift]]


def has_converged(facts: ProductFacts) -> bool:
    """Cells with no worker are left out, as `drift` leaves them out."""
    cells = facts.scan.cells
    states = {cell.state for cell in cells if cell.workers or cell.error}
    return states == {"converged"} and not facts.scan.errors


def loaded_bundles(facts: ProductFacts) -> list[Loaded]:
    """Canaries' and tenants' too."""
    reports = {report.target.name: report for report in facts.scan.reports}
    names: dict[tuple[str, str | None], dict[str, None]] = {}
    for cell in facts.scan.cells:
        for worker in cell.workers:
            said = reports[worker.name].cells.get(cell.placement)
            for digest in (worker.bundle_digest, worker.canary_digest, *(said.tenants if said else ())):
                if digest and is_digest(digest):
                    names.setdefault((digest, worker.source), {})[worker.name] = None
    content = facts.reader.product(facts.product)
    known = {bundle.digest: bundle for label in facts.labels.values() for bundle in label.bundles.values()}
    others = list(dict.fromkeys(digest for digest, _ in names if digest not in known))[:_MOST_FETCHED]
    content.downloads.prefetch(others)
    for digest in others:
        try:
            known[digest] = content.bundle(digest)
        except VerificationError:
            continue
    return [Loaded(digest, known.get(digest), source, list(found)) for (digest, source), found in names.items()]


def remedies(facts: ProductFacts) -> Iterator[Remedy]:
    placed = [(cell.placement.cell, worker) for cell in facts.scan.cells for worker in cell.workers]
    needing: dict[ActionKind, list[tuple[str | None, WorkerDrift]]] = {}
    for cell, worker in [*placed, *((None, worker) for worker in facts.scan.unplaced)]:
        if kind := _remedy_for(worker):
            needing.setdefault(kind, []).append((cell, worker))
    for kind, workers in needing.items():
        first = workers[0][1]
        detail = first.detail if first.why else f"its engine differs in {', '.join(first.engine_mismatch)}"
        summary = f"{some_of(list(dict.fromkeys(worker.name for _, worker in workers)), 3)}: {detail}"
        yield Remedy(Action(kind, summary, _command(facts, kind, workers)), workers)


def _remedy_for(worker: WorkerDrift) -> ActionKind | None:
    if worker.why == "missing-handler":
        return "ship-image"
    if worker.why == "other-engine" or (worker.engine_mismatch and worker.why is None):
        return "restart"
    return "reload" if worker.state == "drifted" else "check" if worker.why else None


def _command(facts: ProductFacts, kind: ActionKind, workers: list[tuple[str | None, WorkerDrift]]) -> str | None:
    if kind == "reload":
        names = {worker.name for _, worker in workers}
        urls = [f"{each.target.url}/v1/reload" for each in facts.scan.reports if each.target.name in names]
        return f'curl -fsS --fail-early -X POST -H "Authorization: Bearer $CATALOG_SERVE_TOKEN" {shlex.join(urls)}'
    if kind == "restart":
        return command_line("export", "vllm", f"{facts.product}/{workers[0][0]}:{facts.label}")
    return command_line("drift", f"{facts.product}:{facts.label}") if kind == "check" else None
