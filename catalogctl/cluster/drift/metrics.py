"""Drift as metrics. Label values come from namespaces, never from a pod or a worker."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from catalogctl.cluster.drift.compare import CellDrift
from catalogctl.model.extras import missing_extra

try:
    from prometheus_client.core import GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector
except ImportError:
    raise missing_extra("cluster", "exporting drift") from None


def _timestamp(instant: datetime | None) -> float | None:
    return instant.timestamp() if instant else None


_GAUGES: dict[str, tuple[str, Callable[[CellDrift], float | None]]] = {
    "catalog_digest_drift": (
        "Workers that do not run what the label wants.",
        lambda cell: cell.count("drifted"),
    ),
    "serving_config_mismatch": (
        "Workers whose engine runs with other settings, weights or image than the bundle's.",
        lambda cell: len(cell.mismatched),
    ),
    "catalog_workers_expected": ("Ready pods that should report.", lambda cell: len(cell.workers)),
    "catalog_workers_silent": (
        "Workers that are silent or stale, or cannot be compared.",
        lambda cell: cell.count("unknown"),
    ),
    "catalog_label_unverified": (
        "1 if the label could not be read again, or a scope of this cell fails verification.",
        lambda cell: bool(cell.error),
    ),
    "catalog_break_glass_expiry_timestamp_seconds": (
        "When a break-glass ends.",
        lambda cell: _timestamp(cell.wanted.break_glass_until if cell.wanted else None),
    ),
    "catalog_max_age_expiry_timestamp_seconds": (
        "When the label passes its maxAge.",
        lambda cell: _timestamp(cell.wanted.max_age_until if cell.wanted else None),
    ),
}


class DriftCollector(Collector):
    def __init__(self) -> None:
        self._last: tuple[Sequence[CellDrift], float | None] = ((), None)

    def publish(self, cells: Sequence[CellDrift], at: float) -> None:
        self._last = cells, at

    def collect(self) -> Iterator[Metric]:
        cells, at = self._last
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(name, meaning, labels=("product", "cell", "label"))
            for cell in cells:
                if (value := read(cell)) is not None:
                    gauge.add_metric((cell.placement.product, cell.placement.cell, cell.placement.label), value)
            yield gauge
        yield GaugeMetricFamily("catalog_drift_last_pass_timestamp_seconds", "When workers were last asked.", value=at)
