"""Nudges the workers after a rollback, an abort or a revocation, and waits until each has confirmed it.

It goes by the workers' own word, so other drift does not count against the undo. It reads the registry only for a
worker that claims a later record than the undo's.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from catalogctl.cluster.drift.ask_workers import (
    STATUS_TOKEN_REFUSED,
    TIMEOUT_SECONDS,
    TOKEN_REFUSED,
    Nudge,
    WorkerReport,
    WorkerTarget,
)
from catalogctl.cluster.drift.compare import SERVES_DRAFTS, clipped
from catalogctl.cluster.drift.fleet import ControllerNudger, Fleet, WorkerSource
from catalogctl.cluster.drift.found_workers import BEFORE_THE_MOVE, CONTROLLER_HINT, RelayedReport
from catalogctl.cluster.drift.policy_drift import policy_drift
from catalogctl.cluster.drift.undo_progress import has_read, has_read_within, has_taken, placements_moved
from catalogctl.cluster.namespace_labels import Placement
from catalogctl.fetch.reader import Reader
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import (
    CatalogError,
    MissingHandler,
    MissingVariable,
    OtherEngine,
    Rewound,
    Unconfirmed,
)
from catalogctl.model.value import Value
from catalogctl.release.move_plan import ScopeResult
from catalogctl.runtime.status import CellStatus
from catalogctl.util.concurrency import gather
from catalogctl.verify.policy import Policy

ConfirmationState = Literal["confirmed", "behind", "unfit", "silent", "unaffected"]

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1
# Each pass gives the workers twice as long to answer, up to this. Else a busy fleet would never be heard.
_LONGEST_ANSWER_SECONDS = 8
# A worker that shows no sign of its nudge gets another after this long.
_NUDGE_AGAIN_SECONDS = 5
# Waiting does not cure these problems. It takes another image or engine.
_LASTING_PROBLEMS = {MissingHandler.code, MissingVariable.code, OtherEngine.code}
_TOKEN_REFUSALS = (TOKEN_REFUSED, STATUS_TOKEN_REFUSED)
_TOKEN_HINT = "Set CATALOG_SERVE_TOKEN to the workers' token, and run the command again."
_UNFIT_HINT = "Give the unfit workers the image or engine that the bundle needs, or go to another bundle with --to."
_REWOUND_HINT = (
    "If the registry was restored from a backup, run `catalogctl forget PRODUCT:LABEL` where each such worker runs."
)
_DRAFT_HINT = "Restart the workers that serve drafts, with a registry."
_WAIT_HINT = "Run the command again to wait longer, which is safe."


class WorkerConfirmation(Value):
    name: str
    state: ConfirmationState
    detail: str | None = None
    # This says what to do where waiting does not help.
    hint: str | None = None


class UndoConfirmation(Value):
    workers: Sequence[WorkerConfirmation]
    seconds: float
    # This is None if every worker that serves one of the undo's cells has confirmed it.
    error: Unconfirmed | None
    warnings: Sequence[str] = ()


class AwaitedRevocation(Value):
    """Each worker that serves one of `products`, and follows the published policy, must come to have `policy`."""

    policy: Policy
    products: Sequence[str]


def confirm_undo(
    open_fleet: Callable[[], Fleet | None],
    reader: Reader,
    moves: Sequence[ScopeResult],
    timeout: float,
    revocation: AwaitedRevocation | None = None,
) -> UndoConfirmation:
    """Returns when all have confirmed, none can any more, or `timeout` seconds have passed. It raises nothing."""
    started = time.monotonic()
    try:
        fleet = open_fleet()
        if fleet is None:
            hint = "Name them with --worker, CATALOG_WORKERS or --cluster, and run the command again, which is safe."
            raise CatalogError("no workers are named", hint=hint)
        # Each cluster has a waiter of its own, so that one that hangs delays no nudge in another.
        waiters = [_Waiter(fleet, source, reader, moves, revocation) for source in fleet.sources]
        # Ctrl-C ends only the wait, so that the result of the undo is still printed.
        with suppress(KeyboardInterrupt):
            gather(partial(waiter.wait, started + timeout) for waiter in waiters)
        causes = [waiter.unreached for waiter in waiters if waiter.unreached]
        if len(causes) == len(waiters):
            raise causes[0]
    except CatalogError as cause:
        message = f"the undo is written, but no worker was asked: {cause.message}"
        error = Unconfirmed(message, place=cause.place, hint=cause.hint)
        return UndoConfirmation([], round(time.monotonic() - started, 3), error)
    workers, seconds = [each for waiter in waiters for each in waiter.confirmations], time.monotonic() - started
    warnings = [waiter.controller.failure for waiter in waiters if waiter.controller.failure]
    verdict = _verdict(workers, seconds, () if revocation else moves)
    return UndoConfirmation(workers, round(seconds, 3), verdict, warnings)


class _Waiter:
    """Waits for the workers of one cluster, or for those that are named by URL."""

    def __init__(
        self,
        fleet: Fleet,
        source: WorkerSource,
        reader: Reader,
        moves: Sequence[ScopeResult],
        revocation: AwaitedRevocation | None,
    ) -> None:
        self._fleet, self._source, self._reader, self._revocation = fleet, source, reader, revocation
        self.unreached: CatalogError | None = None
        self.controller = ControllerNudger(source, "an undo")
        self._products = set(revocation.products) if revocation else {move.ref.product for move in moves}
        self._nudge = Nudge(min(self._products) if len(self._products) == 1 else None)
        # A nudge that names no label has the policy read too.
        if self._nudge.product and not revocation and len({move.ref.label for move in moves}) == 1:
            self._nudge = Nudge(self._nudge.product, moves[0].ref.label, max(move.seq or 0 for move in moves))
        self._moves: dict[Placement, list[ScopeResult]] = {}
        for move in moves:
            for placement in placements_moved(move):
                self._moves.setdefault(placement, []).append(move)
        # These two are by the worker's name. Until its workers are listed, the cluster itself counts as a silent one.
        self._found = {source.name: WorkerConfirmation(source.name, "silent", "it was not asked")}
        self._nudge_due_at: dict[str, float] = {}
        # This is by product and label, and is read at most once in each pass over the workers.
        self._newest_seqs: dict[tuple[str, str], float] = {}

    @property
    def confirmations(self) -> list[WorkerConfirmation]:
        return list(self._found.values())

    def wait(self, deadline: float) -> None:
        try:
            targets = self._list()
        except CatalogError as error:
            self.unreached, name = error, self._source.name
            self._found = {name: WorkerConfirmation(name, "silent", error.message, error.hint)}
            return
        pause, timeout = _FIRST_PAUSE_SECONDS, TIMEOUT_SECONDS
        while True:
            self._ask([target for target in targets if _may_yet_confirm(self._found[target.name])], timeout)
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0 or not any(map(_may_yet_confirm, self.confirmations)):
                return
            time.sleep(min(pause, seconds_left))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            timeout = max(min(2 * timeout, _LONGEST_ANSWER_SECONDS, round(seconds_left)), TIMEOUT_SECONDS)
            if pause == _LONGEST_PAUSE_SECONDS:
                # Pods come and go, and so do reports. If the cluster does not answer now, the last list still serves.
                with suppress(CatalogError):
                    targets = self._list()

    def _list(self) -> list[WorkerTarget]:
        """Judges the workers that a controller reports on, and returns the others, which must be asked."""
        found = self._fleet.find(self._source, self._products)
        targets = [target for target in found.to_ask if self._is_concerned(target)]
        relayed = [report for report in found.answered if self._is_concerned(report.target)]
        self._found = {
            target.name: self._found.get(target.name) or WorkerConfirmation(target.name, "silent", "it was not asked")
            for target in (*targets, *(report.target for report in relayed))
        }
        self._newest_seqs.clear()
        for report in relayed:
            if _may_yet_confirm(self._found[report.target.name]):
                self._found[report.target.name] = self._judge_relayed(report)
        awaited = {each.target.placement for each in relayed if _may_yet_confirm(self._found[each.target.name])}
        self.controller.nudge([each for each in found.namespaces if each.placement in awaited])
        return targets

    def _is_concerned(self, target: WorkerTarget) -> bool:
        return not target.engine and bool(
            self._revocation or target.placement is None or target.placement in self._moves
        )

    def _judge_relayed(self, report: RelayedReport) -> WorkerConfirmation:
        """A report from before the undo may even be from before the bad bundle, so it confirms nothing."""
        place = report.placements[0]
        moves = self._moves.get(place, ())
        seq = max((move.seq or 0 for move in moves if move.ref.label == place.label), default=0)
        canary_seq = max((move.seq or 0 for move in moves if move.ref.label != place.label), default=0)
        if report.status and report.predates(seq, canary_seq):
            return WorkerConfirmation(report.target.name, "behind", BEFORE_THE_MOVE, CONTROLLER_HINT)
        if report.is_unreported:
            return WorkerConfirmation(report.target.name, "silent", report.silence, CONTROLLER_HINT)
        return self._judge(report)

    def _ask(self, targets: Sequence[WorkerTarget], timeout: float) -> None:
        now = time.monotonic()
        to_nudge = {target.name: self._nudge for target in targets if self._is_due_a_nudge(target.name, now)}
        self._nudge_due_at |= dict.fromkeys(to_nudge, now + _NUDGE_AGAIN_SECONDS)
        self._newest_seqs.clear()
        for report in self._fleet.ask_these(targets, to_nudge, timeout):
            name = report.target.name
            self._found[name] = self._judge(report)
            nudged_at = self._nudge_due_at[name] - _NUDGE_AGAIN_SECONDS
            if has_read_within(report, self._products, time.monotonic() - nudged_at):
                # Its read has ended without the undo, as where a registry lags, so the next must not wait for a TTL.
                self._nudge_due_at[name] = 0

    def _is_due_a_nudge(self, name: str, now: float) -> bool:
        # A worker that has not answered may only be busy with its first nudge, so it is asked before it gets another.
        return name not in self._nudge_due_at or (
            self._found[name].state == "behind" and self._nudge_due_at[name] <= now
        )

    def _judge(self, report: WorkerReport) -> WorkerConfirmation:
        name = report.target.name
        if report.status is None:
            hint = _TOKEN_HINT if report.silence in _TOKEN_REFUSALS else None
            return WorkerConfirmation(name, "silent", report.silence, hint)
        pairs = [(cell, move) for place, cell in report.cells.items() for move in self._moves.get(place, ())]
        awaited = self._revocation if report.status.follows_policy else None
        products = [place.product for place in report.cells if awaited and place.product in awaited.products]
        if not (pairs or products):
            return WorkerConfirmation(name, "unaffected", "it has not loaded these cells")
        if report.status.serves_drafts:
            return WorkerConfirmation(name, "unfit", SERVES_DRAFTS, _DRAFT_HINT)
        for cell, move in pairs:
            if self._has_lost_records(cell, move):
                detail = f"it follows records of {move.ref.label} that the registry does not have"
                return WorkerConfirmation(name, "behind", detail, _REWOUND_HINT)
            if not has_read(cell, move):
                detail = f"it has not read record {move.seq} of {move.ref.label}"
                return WorkerConfirmation(name, "behind", _with_problem(detail, cell))
            if not has_taken(cell, move):
                is_lasting = any(problem.code in _LASTING_PROBLEMS for problem in cell.problems)
                detail = _with_problem(f"it cannot serve what {move.ref} went back to", cell)
                if is_lasting:
                    return WorkerConfirmation(name, "unfit", detail, _UNFIT_HINT)
                return WorkerConfirmation(name, "behind", detail)
        drift = policy_drift(awaited.policy, report.status, products[0]) if awaited and products else None
        if drift and drift[0] == "old-policy":
            return WorkerConfirmation(name, "behind", clipped(drift[1]))
        return WorkerConfirmation(name, "confirmed")

    def _has_lost_records(self, cell: CellStatus, move: ScopeResult) -> bool:
        """Returns whether the worker's record is from before a restore, so that its number proves nothing."""
        assert move.seq
        place = f"{move.ref.product}:{move.ref.label}:"
        if any(problem.code == Rewound.code and problem.message.startswith(place) for problem in cell.problems):
            return True
        is_own_label = cell.label == move.ref.label
        seq = cell.seq if is_own_label else cell.canary_label_seq or 0
        digest = cell.record_digest if is_own_label else cell.canary_record_digest
        head = self._reader.head(move.ref.product, move.ref.label).record
        if digest and head and seq == head.seq:
            return digest != head.digest
        if seq > move.seq:
            return seq > self._newest_seq(move.ref.product, move.ref.label)
        # A worker of release 0.1 does not name its record.
        if seq == move.seq and move.changed and move.ref.scope == cell.cell and is_own_label:
            return cell.wanted_digest != move.bundle_digest
        return False

    def _newest_seq(self, product: str, label: str) -> float:
        if (product, label) not in self._newest_seqs:
            try:
                self._newest_seqs[product, label] = self._reader.fresh().head(product, label).seq
            except CatalogError:
                # A registry that fails just after the undo does not count against the workers.
                self._newest_seqs[product, label] = math.inf
        return self._newest_seqs[product, label]


def _may_yet_confirm(worker: WorkerConfirmation) -> bool:
    return worker.state in ("behind", "silent") and worker.detail not in _TOKEN_REFUSALS


def _with_problem(detail: str, cell: CellStatus) -> str:
    return clipped(f"{detail}: {cell.problems[0].message}") if cell.problems else detail


def _verdict(
    workers: Sequence[WorkerConfirmation], seconds: float, revocable: Sequence[ScopeResult]
) -> Unconfirmed | None:
    """Returns the error if a worker has not confirmed. Its hint offers to revoke what `revocable` took out."""
    affected = [worker for worker in workers if worker.state != "unaffected"]
    if not affected:
        return Unconfirmed(
            "the undo is written, but none of the workers that were asked serves its cells",
            hint="Check --worker, CATALOG_WORKERS or the cluster.",
        )
    missing = [worker for worker in affected if worker.state != "confirmed"]
    if not missing:
        return None
    hints = list(dict.fromkeys(worker.hint or _WAIT_HINT for worker in missing))
    if revocable:
        undone = {move.previous_digest for move in revocable if move.changed}
        digest = undone.pop() if len(undone) == 1 else None
        command = f"catalogctl revoke {revocable[0].ref.product}@{short(digest) if digest else 'DIGEST'} --reason TEXT"
        hints.append(f"To stop the bundle even on workers that can run nothing else, run `{command}`.")
    return Unconfirmed(
        f"the undo is written, but after {seconds:.0f} s it is not confirmed by {len(missing)} of "
        f"{counted(len(affected), 'worker')}: {some_of([worker.name for worker in missing])}",
        hint=" ".join(hints),
    )
