"""Compares a canary with production, from scores of the same requests that are paired by request id."""

import math
import statistics
import threading
from collections import OrderedDict
from collections.abc import Collection
from typing import NamedTuple

from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value
from catalogctl.util.concurrency import PerProcess

MAX_WAITING_REQUESTS = 50_000

# Student's t for a 95% interval, by degrees of freedom; beyond these, `margin` approximates it.
_T_95 = dict(enumerate((12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228), 1))
_Z_95 = statistics.NormalDist().inv_cdf(0.975)


class Pairing(NamedTuple):
    product: str
    baseline: str
    candidate: str


class Comparison(Value):
    """`delta` is the mean of candidate minus baseline. Its 95% interval needs two pairs."""

    product: str
    baseline_digest: str
    candidate_digest: str
    count: int
    delta: float | None
    low: float | None
    high: float | None


class _RunningMean:
    """Keeps a running mean and variance, by Welford's method."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = 0, 0.0, 0.0

    def add(self, value: float) -> None:
        self.count += 1
        step = value - self.mean
        self.mean += step / self.count
        self.squares += step * (value - self.mean)

    def margin(self) -> float | None:
        freedom = self.count - 1
        if freedom < 1:
            return None
        z = _Z_95
        t = _T_95.get(freedom) or z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        return t * math.sqrt(self.squares / freedom / self.count)


class Comparisons:
    def __init__(self) -> None:
        self._running: dict[Pairing, _RunningMean] = {}
        self._scores: OrderedDict[tuple[str, int], dict[str, float]] = OrderedDict()
        self._lock = PerProcess(threading.Lock)

    def follow(self, live: Collection[Pairing]) -> None:
        """Keeps only the comparisons of running canaries, which bounds memory and the labels of the metric."""
        with self._lock.get():
            self._running = {pairing: self._running.get(pairing) or _RunningMean() for pairing in live}

    def add(self, product: str, digest: str, request_id: str, score: float) -> bool:
        """Records a score, and returns whether it completed a pair. A request counts once for each release."""
        if not isinstance(score, int | float) or not abs(score) < 1e100:
            raise UsageError("a score must be a finite number", hint="Leave out a request that has no score.")
        with self._lock.get():
            if not any(pairing.product == product and digest in pairing[1:] for pairing in self._running):
                return False
            scores = self._scores.setdefault((product, hash(str(request_id))), {})
            if len(self._scores) > MAX_WAITING_REQUESTS:
                self._scores.popitem(last=False)
            if digest in scores:
                return False
            scores[digest] = score
            done = [
                (pairing, running)
                for pairing, running in self._running.items()
                if pairing.product == product and digest in pairing[1:] and scores.keys() >= {*pairing[1:]}
            ]
            for pairing, running in done:
                running.add(scores[pairing.candidate] - scores[pairing.baseline])
            return bool(done)

    def results(self) -> list[Comparison]:
        with self._lock.get():
            return [_result(pairing, running) for pairing, running in sorted(self._running.items())]


def _result(pairing: Pairing, running: _RunningMean) -> Comparison:
    mean, margin = running.mean, running.margin()
    low, high = (None, None) if margin is None else (mean - margin, mean + margin)
    return Comparison(*pairing, running.count, mean if running.count else None, low, high)
