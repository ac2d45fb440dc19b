"""The validating webhook: an ASGI application that answers from memory."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from catalogctl.cluster.admission.decision import Denial, Namespace, Reason, decide, shown
from catalogctl.cluster.admission.images import other_images
from catalogctl.cluster.admission.review import Request, Review
from catalogctl.cluster.labels import Labels
from catalogctl.cluster.placement import Placement
from catalogctl.model.errors import UsageError
from catalogctl.server.api.reading import Receive, read_body
from catalogctl.server.api.refusals import Refusal

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric
    from prometheus_client.registry import Collector

    from catalogctl.server.api.app import Send

log = logging.getLogger("catalogctl")

PATH = "/validate"
# The API server asks here about namespaces that have a product label. A replica whose watch lags then refuses,
# where at PATH it would take the namespace for an ordinary one.
LABELLED_PATH = f"{PATH}/labelled"

_decode = msgspec.json.Decoder(Review).decode


class Webhook:
    """`placement_in` and `annotations_in` take a namespace's name, and do no I/O.

    Without `annotations_in`, no namespace can allow a gateway, a sidecar or a tool runner.
    """

    def __init__(
        self,
        labels: Labels,
        placement_in: Callable[[str], Placement | None],
        annotations_in: Callable[[str], Mapping[str, str] | None] = lambda namespace: None,
    ) -> None:
        self._labels = labels
        self._placement_in = placement_in
        self._annotations_in = annotations_in
        self._denials = dict.fromkeys(Reason, 0)

    async def app(self, scope: Mapping[str, Any], receive: Receive, send: "Send") -> None:
        """Any status but 200 is a refusal too, under `failurePolicy: Fail`."""
        if scope["type"] != "http":
            return
        headers = [(b"content-type", b"application/json")]
        try:
            request = await self._read(scope, receive)
            status, body = 200, _answer(request, self._judge(request, scope["path"] == LABELLED_PATH))
        except Refusal as refusal:
            status, body = refusal.status, refusal.body
            headers += refusal.headers
        headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def collector(self) -> "Collector":
        from prometheus_client.metrics_core import CounterMetricFamily
        from prometheus_client.registry import Collector

        denials = self._denials

        class Denials(Collector):
            def collect(self) -> Iterator["Metric"]:
                family = CounterMetricFamily("catalog_unsigned_reject", "Admission denials.", labels=["reason"])
                for reason, count in denials.items():
                    family.add_metric([reason.value], count)
                yield family

        return Denials()

    async def _read(self, scope: Mapping[str, Any], receive: Receive) -> Request:
        hint = f"Post an admission.k8s.io/v1 AdmissionReview to {PATH}."
        if scope["path"] not in (PATH, LABELLED_PATH):
            raise Refusal(404, "no-route", "there is no such route", hint)
        if scope["method"] != "POST":
            raise Refusal(405, "wrong-method", f"{PATH} takes POST", hint, (b"allow", b"POST"))
        try:
            return _decode(await read_body(receive)).request
        except Refusal as refusal:
            status, cause = refusal.status, refusal.failure.message
        except (UsageError, ValueError, RecursionError):
            status, cause = 400, "the body is not a whole AdmissionReview"
        self._denials[Reason.UNREADABLE] += 1
        raise Refusal(status, "unreadable", cause, hint)

    def _judge(self, request: Request, labelled: bool) -> Denial | None:
        try:
            denial = decide(request, self._namespace(request.namespace, labelled))
        except Exception:
            log.exception("An admission request failed")
            denial = Denial(Reason.UNREADABLE, "the request could not be judged. See the controller's log.")
        if denial:
            self._denials[denial.reason] += 1
            what = shown(f"{request.kind.kind} {request.namespace}/{request.name}")
            log.warning("Refused %s: %s", what, denial.message)
        return denial

    def _namespace(self, name: str, labelled: bool) -> Namespace:
        if (placement := self._placement_in(name)) is None:
            return Namespace(labelled=labelled)
        exempt = other_images(self._annotations_in(name))
        wanted, error = self._labels.get(placement), self._labels.error(placement)
        return Namespace(placement, wanted, exempt, error, revoked=self._labels.policy.revoked)


def _answer(request: Request, denial: Denial | None) -> bytes:
    response: dict[str, Any] = {"uid": request.uid, "allowed": denial is None}
    if denial:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": f"[{denial.reason}] {denial.message}"}
    return msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
