"""Decides whether one cell's workers run what its label wants. It does no I/O and reads no clock."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Literal

from catalogctl.cluster.allowed_bundles import DesiredCell
from catalogctl.cluster.drift.ask_workers import WorkerReport
from catalogctl.cluster.drift.engines import EngineFault, engine_faults
from catalogctl.cluster.drift.kinds import OTHER, POLICY, differing_kinds
from catalogctl.cluster.drift.other_pods import own_share
from catalogctl.cluster.drift.policy_drift import policy_drift
from catalogctl.cluster.namespace_labels import Placement
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import CatalogError, MissingHandler, MissingVariable, OtherEngine, Unfit
from catalogctl.model.names import CANARY
from catalogctl.model.value import Value, replace
from catalogctl.runtime.status import OTHER_WEIGHTS_OR_IMAGE, CellStatus, Status
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.verify.policy import Policy

DriftState = Literal["converged", "drifted", "unknown"]
DriftCause = Literal[
    "behind",
    "missing-handler",
    "other-engine",
    "no-engine",
    "does-not-fit",
    "last-known-good",
    "old-policy",
    "policy-file",
    "draft",
    "silent",
    "stale",
    "unverified",
]

_UNKNOWN: tuple[DriftCause, ...] = ("silent", "stale", "unverified")
# A worker is stale once it has missed this many refreshes, and for at least this long.
_MISSED_REFRESHES = 3
_LEAST_STALE_SECONDS = 30
_LONGEST_TEXT = 300
SERVES_DRAFTS = "it serves a working tree, and follows no label"


class WorkerDrift(Value):
    name: str
    # This is None if it has converged.
    why: DriftCause | None
    detail: str | None = None
    bundle_digest: str | None = None
    canary_digest: str | None = None
    source: str | None = None
    # Its engine differs from the bundle that it serves in these settings. That alone is not drift.
    engine_mismatch: tuple[str, ...] = ()
    # The first is None for a worker on a policy file, and the second for one of release 0.1.
    policy_version: int | None = None
    catalogctl_version: str | None = None
    # If it has drifted, these say in what. Each is one of DRIFT_KINDS.
    kinds: tuple[str, ...] = (OTHER,)
    # For `no-engine`, which stands for a pod that is missing: the scope that needs it, and the id of a further model.
    needed_by: tuple[str, str | None] | None = None

    @property
    def state(self) -> DriftState:
        if self.why is None:
            return "converged"
        return "unknown" if self.why in _UNKNOWN else "drifted"


class CellDrift(Value):
    placement: Placement
    wanted: DesiredCell | None
    workers: Sequence[WorkerDrift]
    # This says why it is not certain what the label wants here.
    error: CatalogError | None = None
    # This is set if a worker that may serve any cell is silent.
    in_doubt: bool = False

    @property
    def state(self) -> DriftState:
        if self.count("drifted"):
            return "drifted"
        return "unknown" if self.error or self.in_doubt or self.count("unknown") or not self.workers else "converged"

    @property
    def mismatched(self) -> list[WorkerDrift]:
        return [worker for worker in self.workers if worker.engine_mismatch]

    def count(self, state: DriftState) -> int:
        return sum(worker.state == state for worker in self.workers)


def compare(
    placement: Placement,
    wanted: DesiredCell | None,
    reports: Sequence[WorkerReport],
    error: CatalogError | None = None,
    policy: Policy | None = None,
    canary_reports: Sequence[WorkerReport] = (),
) -> CellDrift:
    """Returns the drift of one cell. `error` says why the label could not be read, and `policy` is the newest.

    `canary_reports` are those of the same cell under the label canary, where its canary's engine may run.
    """
    if wanted:
        error = error or next(iter(wanted.failures.values()), None)
    # An engine that fits is not counted, since by itself it serves no bundle.
    asked = (report for report in reports if not report.target.engine)
    workers = {report.target.name: _compare_worker(placement, wanted, report, error, policy) for report in asked}
    if not error:
        for fault in engine_faults(wanted, reports, canary_reports):
            _add_engine_fault(workers, fault)
    return CellDrift(placement, wanted, list(workers.values()), error)


def unfit(status: Status, bundle: Bundle) -> Unfit | None:
    """Returns why the worker with this status would refuse the bundle, or None if it would take it."""
    worker = Worker(
        handlers=None if status.handlers is None else frozenset(status.handlers),
        variables=None if status.variables is None else frozenset(status.variables),
        weight_digest=status.weight_digest,
        serving_image=status.serving_image,
        engine_digest=status.engine_digest,
        engine_weights=status.engine_weights,
    )
    try:
        worker.check(bundle)
    except Unfit as refusal:
        return refusal
    return None


def _compare_worker(
    placement: Placement,
    wanted: DesiredCell | None,
    report: WorkerReport,
    error: CatalogError | None,
    policy: Policy | None,
) -> WorkerDrift:
    name, status, cell = report.target.name, report.status, report.cells.get(placement)
    if status is None:
        return WorkerDrift(name, "silent", report.silence)
    if status.serves_drafts:
        digest = _valid_digest(cell.bundle_digest) if cell else None
        return WorkerDrift(name, "draft", SERVES_DRAFTS, bundle_digest=digest, source="draft")
    if wanted and cell and report.target.engine_beside:
        wanted, cell = own_share(wanted, cell, partial(_needs_other_engine, status))
    why: DriftCause | None
    difference = None
    kinds: list[str] = []
    if wanted and (own := _canary_only(wanted, status, report)):
        cell = own
        why, detail = _unconfirmed(status, cell)
    elif cell is None:
        return WorkerDrift(name, "silent", "it has not loaded this cell")
    elif not (difference := _difference(wanted, status, cell)):
        why, detail = _unconfirmed(status, cell)
    elif error and not (wanted and wanted.current):
        why, detail = "unverified", error.message
    elif wanted and cell.seq > wanted.seq:
        why, detail = "stale", f"it has read record {cell.seq}, and the newest one seen here is {wanted.seq}"
    else:
        why, detail = _cause(wanted, status, cell, difference)
        kinds = differing_kinds(wanted, _canaries_for(wanted, status), cell)
    if why is None and cell.unfit_requests:
        why, detail = "does-not-fit", cell.unfit_requests[0]
    if policy and (old := policy_drift(policy, status, placement.product)):
        if why is None or (old[0] == "old-policy" and not difference):
            why, detail = old
        elif old[0] != "stale":
            # The old policy may be why it does not follow the label.
            detail = f"{old[1]}, and {detail}"
        if old[0] != "stale":
            kinds.append(POLICY)
    # A worker also reports an engine that does not fit a canary, which is then for other pods to serve.
    fits = wanted and not (_needs_other_engine(status, wanted.current.bundle) if wanted.current else cell.bundle_digest)
    settings = [key for key in cell.engine_mismatch if not (key == OTHER_WEIGHTS_OR_IMAGE and fits and not cell.behind)]
    return WorkerDrift(
        name=name,
        why=why,
        detail=detail and clipped(detail),
        bundle_digest=_valid_digest(cell.bundle_digest),
        canary_digest=_valid_digest(cell.canary_digest),
        source=cell.source,
        engine_mismatch=tuple(map(clipped, settings[:20])),
        policy_version=status.policy_version,
        catalogctl_version=status.catalogctl_version and clipped(status.catalogctl_version),
        kinds=tuple(kinds or [OTHER]),
    )


def _add_engine_fault(workers: dict[str, WorkerDrift], fault: EngineFault) -> None:
    """Adds an engine's fault to the worker in its pod, which may know nothing of it, or else as an entry of its own."""
    own, detail = workers.get(fault.name), clipped(fault.detail)
    if fault.why is None:
        # An engine in a pod of its own may serve any of the cell's workers.
        for worker in [own] if own else list(workers.values()):
            workers[worker.name] = replace(
                worker, engine_mismatch=tuple(dict.fromkeys((*worker.engine_mismatch, detail)))
            )
    elif own is None:
        workers[fault.name] = WorkerDrift(fault.name, fault.why, detail, kinds=(fault.kind,), needed_by=fault.needed_by)
    else:
        kinds = tuple(dict.fromkeys(kind for kind in (*own.kinds, fault.kind) if kind != OTHER))
        # The worker's own reason names the weights that it lacks.
        own = own if own.why == fault.why else replace(own, why=fault.why, detail=detail)
        workers[fault.name] = replace(own, kinds=kinds)


def _needs_other_engine(status: Status, bundle: Bundle) -> bool:
    return isinstance(unfit(status, bundle), OtherEngine)


def _canaries_for(wanted: DesiredCell | None, status: Status) -> list[Bundle]:
    """Returns the canaries of the cell and of its tenants that this worker's engine can serve."""
    if wanted is None:
        return []
    canaries = [wanted.canary] if wanted.canary else []
    canaries += [wanted.allowed[digest] for digest in wanted.tenant_canaries]
    return [each.bundle for each in canaries if not _needs_other_engine(status, each.bundle)]


def _canary_only(wanted: DesiredCell, status: Status, report: WorkerReport) -> CellStatus | None:
    """Returns the cell's status if this pod serves only a canary, which needs another engine than the cell's bundle."""
    cell = report.cells.get(replace(wanted.placement, label=CANARY))
    if cell and wanted.canary and wanted.current and cell.bundle_digest == wanted.canary.bundle.digest:
        return cell if _needs_other_engine(status, wanted.current.bundle) else None
    return None


def _difference(wanted: DesiredCell | None, status: Status, cell: CellStatus) -> str | None:
    """Says how what the worker serves differs from what the label wants, or returns None if it does not."""
    if wanted is None:
        return "the label gives this cell nothing" if cell.bundle_digest or cell.tenants else None
    if cell.bundle_digest != (wanted.current.bundle.digest if wanted.current else None):
        return "it serves another bundle" if cell.bundle_digest else "it serves nothing"
    servable = {bundle.digest for bundle in _canaries_for(wanted, status)}
    canary = wanted.canary.bundle.digest if wanted.canary else None
    expected = (canary, wanted.canary_percent) if canary in servable else (None, None)
    if (cell.canary_digest, cell.canary_percent) != expected:
        return "its canary is not the label's" if cell.canary_digest else "it does not serve the canary"
    # Workers only count their tenants, so if two tenants swap bundles, nothing but the record's number shows it.
    if cell.behind or cell.seq < wanted.tenants_seq or cell.tenants != dict(Counter(wanted.tenants.values())):
        return "its tenants are not on what the label gives them"
    if cell.tenant_canaries != {digest: each for digest, each in wanted.tenant_canaries.items() if digest in servable}:
        return "its tenants' canaries are not the label's"
    return None


def _cause(wanted: DesiredCell | None, status: Status, cell: CellStatus, difference: str) -> tuple[DriftCause, str]:
    for allowed in wanted.allowed.values() if wanted else ():
        refusal = unfit(status, allowed.bundle) if allowed.role != "previous" else None
        if isinstance(refusal, MissingHandler | MissingVariable):
            return "missing-handler", refusal.message
        if refusal and allowed.role == "current":
            return "other-engine", refusal.message
    # Only the worker knows its handlers' signatures.
    for problem in cell.problems:
        if problem.code == MissingHandler.code:
            return "missing-handler", problem.message
    detail = f"{difference}: {cell.problems[0].message}" if cell.problems else difference
    return "last-known-good" if cell.source in ("last-known-good", "code") else "behind", detail


def _unconfirmed(status: Status, cell: CellStatus) -> tuple[DriftCause | None, str | None]:
    """Returns why a worker that has the right bundles may still miss the next move, or two Nones."""
    if cell.source not in ("published", None):
        copy = "the copy shipped with the code" if cell.source == "code" else "its last known good"
        return "last-known-good", f"it serves {copy}" + (f": {cell.problems[0].message}" if cell.problems else "")
    age = cell.seconds_since_confirmed
    if age is None:
        return "stale", "it has never reached the registry"
    if age > max(_MISSED_REFRESHES * status.ttl, _LEAST_STALE_SECONDS):
        return "stale", f"it last reached the registry {age:,.0f} s ago"
    return None, None


def _valid_digest(text: str | None) -> str | None:
    return text if text and is_digest(text) else None


def clipped(text: str) -> str:
    """Shortens a text that a worker sent, so that it can be shown."""
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
