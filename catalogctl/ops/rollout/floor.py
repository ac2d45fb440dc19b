"""A floor on the paired quality delta of a wave's canaries. No I/O."""

import math
from collections.abc import Collection, Sequence

from catalogctl.cluster.drift.report import WorkerReport
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError
from catalogctl.model.record import State
from catalogctl.model.value import Value
from catalogctl.ops.rollout.trial import Trial
from catalogctl.runtime.comparison import Pairing

DEFAULT_MIN_PAIRS = 30


class BelowFloor(CatalogError):
    code = "below-floor"


class Unmeasured(CatalogError):
    code = "unmeasured"


class Pooled(Value):
    pairing: Pairing
    pairs: int
    delta: float | None


class Floor(Value):
    min_delta: float
    min_pairs: int = DEFAULT_MIN_PAIRS

    def check(self, pooled: Pooled) -> None:
        names = f"{short(pooled.pairing.candidate)} against {short(pooled.pairing.baseline)}"
        if pooled.delta is None or pooled.pairs < self.min_pairs:
            raise Unmeasured(
                f"the workers have {pooled.pairs:,} of the {self.min_pairs:,} pairs needed for {names}",
                hint="Have the application score both releases, and soak for longer or raise the sample rate.",
            )
        if not pooled.delta >= self.min_delta:
            raise BelowFloor(
                f"the quality delta of {names} is {pooled.delta:+.4g} over {pooled.pairs:,} pairs, "
                f"below the floor of {self.min_delta:+g}"
            )


def check_measurable(trials: Sequence[Trial], met_before: Collection[str]) -> None:
    """Only a canary has pairs, so no bundle may reach production before one of its canaries has met the floor."""
    measured = set(met_before)
    for trial in trials:
        leg = trial.leg
        for digest in leg.by_bundle(trial.direct):
            if digest not in measured and digest not in leg.by_bundle(trial.canary):
                raise Unmeasured(
                    f"{short(digest)} has no canary in wave {leg.number} or before it, so no delta can be measured",
                    hint="Nothing was changed. Start with a wave that has a `percent`, in a cell that serves "
                    "another bundle, or leave --min-delta out.",
                )
        measured.update(leg.by_bundle(trial.canary))


def pool(trial: Trial, production: State, reports: Sequence[WorkerReport]) -> list[Pooled]:
    """The mean over all pairs, for each baseline apart: a gain over one must not hide a loss against another."""
    cells: dict[Pairing, set[str]] = {}
    for cell in trial.canary:
        pairing = Pairing(trial.product, production.bundle(cell) or "", trial.leg.bundles[cell])
        cells.setdefault(pairing, set()).add(cell)
    return [_pooled(pairing, its, reports) for pairing, its in cells.items()]


def _pooled(pairing: Pairing, cells: Collection[str], reports: Sequence[WorkerReport]) -> Pooled:
    parts = [
        (each.count, each.delta)
        for report in reports
        if report.status and any(at.product == pairing.product and at.cell in cells for at in report.placements)
        for each in report.status.comparisons
        if (each.product, each.baseline_digest, each.candidate_digest) == pairing
        if each.count > 0 and each.delta is not None
    ]
    pairs = sum(count for count, _ in parts)
    return Pooled(pairing, pairs, math.fsum(count / pairs * delta for count, delta in parts) if pairs else None)
