"""The controller's watch on workers: drift as metrics, and what each worker reports as annotations on its pod."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from catalogctl.cluster.drift.compare import CellDrift, compare
from catalogctl.cluster.drift.metrics import DriftCollector
from catalogctl.cluster.drift.pods import Pod, pod_name, pod_target
from catalogctl.cluster.drift.report import WorkerReport
from catalogctl.cluster.drift.worker_client import ask, checked_token
from catalogctl.cluster.kube import kube_errors
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.placement import REPORTED_PREFIX, Placement
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import CatalogError

if TYPE_CHECKING:
    from lightkube import Client

log = logging.getLogger("catalogctl")

_REPORTED = ("bundle_digest", "prompt_digest", "toolset_digest", "serving_config_digest", "canary_digest")
_WRITERS = 8
# Pods that are not written by then wait for the next pass, so a slow API server does not hold up the metrics.
_PASS_SECONDS = 3.0
# Even when hung workers have used up the pass.
_LEAST_WRITING_SECONDS = 0.25


class Monitor:
    """`placements` gives the configured namespaces by name, and `pods` their pods. The caller refreshes `labels`."""

    def __init__(
        self,
        client: "Client",
        labels: LabelCache,
        placements: Callable[[], dict[str, Placement]],
        pods: Callable[[], list[Pod]],
        token: str | None,
    ) -> None:
        self._client = client
        self._labels = labels
        self._placements = placements
        self._pods = pods
        self._token = checked_token(token)
        self._collector = DriftCollector()
        # Each cell's tenants, and the first record at which they were seen so.
        self._tenants: dict[Placement, tuple[Mapping[str, str], int]] = {}

    def collector(self) -> DriftCollector:
        return self._collector

    def run_pass(self) -> list[CellDrift]:
        deadline = time.monotonic() + _PASS_SECONDS
        placements = self._placements()
        pods = [pod for pod in self._pods() if pod["metadata"]["namespace"] in placements]
        reports = ask([target for pod in pods if (target := pod_target(pod, placements))], self._token)
        by_cell: dict[Placement, list[WorkerReport]] = {placement: [] for placement in placements.values()}
        for report in reports:
            by_cell[report.placements[0]].append(report)
        self._tenants = {placement: seen for placement, seen in self._tenants.items() if placement in by_cell}
        cells = [self._compare(*cell) for cell in by_cell.items()]
        self._collector.publish(cells, time.time())
        self._annotate(pods, {report.target.name: report for report in reports}, deadline)
        return cells

    def _compare(self, placement: Placement, reports: Sequence[WorkerReport]) -> CellDrift:
        wanted, error = self._labels.get(placement), self._labels.error(placement)
        if wanted is None:
            unread = None if self._labels.is_read(placement) else CatalogError("the label has not been read yet")
            return compare(placement, None, reports, error=error or unread)
        if placement not in self._tenants or self._tenants[placement][0] != wanted.tenants:
            self._tenants[placement] = wanted.tenants, wanted.seq
        return compare(placement, wanted, reports, error=error, tenants_since=self._tenants[placement][1])

    def _annotate(self, pods: Sequence[Pod], reports: Mapping[str, WorkerReport], deadline: float) -> None:
        due = [(pod, changes) for pod in pods if (changes := _changes(pod, reports.get(pod_name(pod))))]
        deadline = max(deadline, time.monotonic() + _LEAST_WRITING_SECONDS)
        with ThreadPoolExecutor(_WRITERS, "catalogctl-annotate") as pool:
            errors = [error for error in pool.map(lambda item: self._write(item[0], item[1], deadline), due) if error]
        if errors:
            log.warning("The reports of %d pods were not written: %s", len(errors), errors[0])

    def _write(self, pod: Pod, changes: Mapping[str, str | None], deadline: float) -> CatalogError | None:
        from lightkube import ApiError
        from lightkube.resources.core_v1 import Pod as PodKind
        from lightkube.types import PatchType

        if time.monotonic() > deadline:
            return None
        metadata = pod["metadata"]
        # The version was read before the worker was asked, so another replica's newer report is never overwritten.
        patch = {"metadata": {"annotations": changes, "resourceVersion": metadata.get("resourceVersion")}}
        try:
            with kube_errors():
                try:
                    self._client.patch(
                        PodKind, metadata["name"], patch, namespace=metadata["namespace"], patch_type=PatchType.MERGE
                    )
                except ApiError as error:
                    if error.status.code not in (404, 409):
                        raise
        except CatalogError as error:
            return error
        return None


def _changes(pod: Pod, report: WorkerReport | None) -> dict[str, str | None]:
    """A pod that reports nothing loses its annotations: an old report would pass for a present one."""
    cell = report.cells.get(report.placements[0]) if report else None
    present = pod["metadata"].get("annotations") or {}
    changes: dict[str, str | None] = {}
    for field in _REPORTED:
        key, digest = REPORTED_PREFIX + field.replace("_", "-"), getattr(cell, field, None)
        digest = digest if digest and is_digest(digest) else None
        if present.get(key) != digest:
            changes[key] = digest
    return changes
