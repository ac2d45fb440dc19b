"""Finds the bundles that workers run, and the actions that would bring them to what the label wants."""

import shlex
from collections.abc import Iterator
from contextlib import suppress

from catalogctl.audit.status.documents import Action, ActionKind
from catalogctl.audit.status.facts import ProductFacts
from catalogctl.cluster.drift.compare import WorkerDrift
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import VerificationError, command_line
from catalogctl.model.text import some_of
from catalogctl.model.value import Value

# Workers are not trusted, so they must not be able to cause any number of downloads.
_MOST_FETCHED = 64


class LoadedBundle(Value):
    digest: str
    # This is None if the registry does not have it.
    bundle: Bundle | None
    source: str | None
    workers: list[str]


class Remedy(Value):
    action: Action
    # These are the workers that need it, each with its cell.
    workers: list[tuple[str | None, WorkerDrift]]


def has_converged(facts: ProductFacts) -> bool:
    """Returns whether all workers run what the label wants. As in `drift`, a cell with no worker is left out."""
    cells = facts.scan.cells
    states = {cell.state for cell in cells if cell.workers or cell.error}
    return states == {"converged"} and not facts.scan.errors


def loaded_bundles(facts: ProductFacts) -> list[LoadedBundle]:
    """Returns each bundle that workers have loaded, including those of canaries and tenants."""
    reports = {report.target.name: report for report in facts.scan.reports}
    names: dict[tuple[str, str | None], dict[str, None]] = {}
    for cell in facts.scan.cells:
        for worker in cell.workers:
            said = reports[worker.name].cells.get(cell.placement)
            for digest in (worker.bundle_digest, worker.canary_digest, *(said.tenants if said else ())):
                if digest and is_digest(digest):
                    names.setdefault((digest, worker.source), {})[worker.name] = None
    product = facts.reader.product(facts.product)
    known = {bundle.digest: bundle for label in facts.labels.values() for bundle in label.bundles.values()}
    others = list(dict.fromkeys(digest for digest, _ in names if digest not in known))[:_MOST_FETCHED]
    product.downloads.prefetch(others)
    for digest in others:
        with suppress(VerificationError):
            known[digest] = product.bundle(digest)
    return [LoadedBundle(digest, known.get(digest), source, list(found)) for (digest, source), found in names.items()]


def worker_remedies(facts: ProductFacts) -> Iterator[Remedy]:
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
    if worker.state == "drifted":
        return "reload"
    return "check" if worker.why else None


def _command(facts: ProductFacts, kind: ActionKind, workers: list[tuple[str | None, WorkerDrift]]) -> str | None:
    if kind == "reload":
        names = {worker.name for _, worker in workers}
        urls = [f"{each.target.url}/v1/reload" for each in facts.scan.reports if each.target.name in names]
        return f'curl -fsS --fail-early -X POST -H "Authorization: Bearer $CATALOG_SERVE_TOKEN" {shlex.join(urls)}'
    if kind == "restart":
        return command_line("export", "vllm", f"{facts.product}/{workers[0][0]}:{facts.label}")
    return command_line("drift", f"{facts.product}:{facts.label}") if kind == "check" else None
