"""Answers admission requests from memory, and counts the denials. `server.webhook` puts this on HTTP."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from catalogctl.cluster.admission.decision import Denial, DenialReason, NamespaceFacts, decide, one_line
from catalogctl.cluster.admission.pod_claims import AdmissionRequest
from catalogctl.cluster.images import other_images
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import Placement

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

log = logging.getLogger("catalogctl")

PATH = "/validate"
# The API server asks here about namespaces that have a product label. A replica whose watch lags then refuses,
# where at PATH it would take the namespace for an ordinary one.
LABELLED_PATH = f"{PATH}/labelled"


class Webhook:
    """Judges objects against the labels. `placement_in` and `annotations_in` take a namespace's name, and do no I/O."""

    def __init__(
        self,
        labels: LabelCache,
        placement_in: Callable[[str], Placement | None],
        annotations_in: Callable[[str], Mapping[str, str] | None],
    ) -> None:
        self._labels = labels
        self._placement_in = placement_in
        self._annotations_in = annotations_in
        self._denials = dict.fromkeys(DenialReason, 0)

    def review(self, request: AdmissionRequest, labelled: bool) -> dict[str, Any]:
        """Returns the AdmissionReview that answers `request`. `labelled` says that it came to LABELLED_PATH."""
        response: dict[str, Any] = {"uid": request.uid, "allowed": True}
        if denial := self._judge(request, labelled):
            response["allowed"] = False
            response["status"] = {"code": 403, "reason": "Forbidden", "message": f"[{denial.reason}] {denial.message}"}
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

    def count_unreadable(self) -> None:
        """Counts a denial for a body that could not be read as an AdmissionReview."""
        self._denials[DenialReason.UNREADABLE] += 1

    def collect(self) -> Iterator["Metric"]:
        # `export admission` imports this module, and must work without the extra.
        from prometheus_client.metrics_core import CounterMetricFamily

        family = CounterMetricFamily("catalog_unsigned_reject", "Admission denials.", labels=["reason"])
        for reason, count in self._denials.items():
            family.add_metric([reason.value], count)
        yield family

    def _judge(self, request: AdmissionRequest, labelled: bool) -> Denial | None:
        try:
            denial = decide(request, self._namespace(request.namespace, labelled))
        except Exception:
            log.exception("An admission request failed")
            denial = Denial(DenialReason.UNREADABLE, "the request could not be judged. See the controller's log.")
        if denial:
            self._denials[denial.reason] += 1
            what = one_line(f"{request.kind.kind} {request.namespace}/{request.name}")
            log.warning("Refused %s: %s", what, denial.message)
        return denial

    def _namespace(self, name: str, labelled: bool) -> NamespaceFacts:
        if (placement := self._placement_in(name)) is None:
            return NamespaceFacts(labelled=labelled)
        exempt = other_images(self._annotations_in(name))
        wanted, error = self._labels.get(placement), self._labels.error(placement)
        return NamespaceFacts(placement, wanted, exempt, error, revoked=self._labels.policy.revoked)
