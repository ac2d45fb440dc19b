"""Serves the admission webhook over HTTP. The decision itself is in `cluster.admission`."""

from collections.abc import Callable
from functools import partial

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Scope

from catalogctl.cluster.admission import LABELLED_PATH, PATH
from catalogctl.cluster.admission.pod_claims import AdmissionReview
from catalogctl.cluster.admission.webhook import Webhook
from catalogctl.model.errors import CatalogError, UsageError
from catalogctl.server.asgi_app import JSON, Application
from catalogctl.server.errors import HttpError, error_fields, status_of
from catalogctl.server.guards import BodyReader

_HINT = f"Post an admission.k8s.io/v1 AdmissionReview to {PATH}."

_decode_review = msgspec.json.Decoder(AdmissionReview).decode


def webhook_app(webhook: Webhook, knows_namespaces: Callable[[], bool] = lambda: True) -> Application:
    """Returns the webhook's application. Under `failurePolicy: Fail`, any status but 200 refuses the object too."""
    bodies = BodyReader()

    def guard(scope: Scope) -> None:
        # Until they are listed, every namespace would look like one that serves no product.
        if not knows_namespaces():
            raise HttpError(503, "not-ready", "the namespaces are not listed yet", "Ask again.")

    async def review(body: bytearray, labelled: bool) -> Response:
        try:
            request = _decode_review(body).request
        except (ValueError, RecursionError):
            raise UsageError("the body is not a whole AdmissionReview") from None
        return Response(msgspec.json.encode(webhook.review(request, labelled)), media_type=JSON)

    async def validate(request: Request, labelled: bool) -> Response:
        try:
            return await bodies.handle(request.receive, partial(review, labelled=labelled))
        except CatalogError as error:
            webhook.count_unreadable()
            raise HttpError(status_of(error), "unreadable", error.message) from None

    routes = [
        Route(PATH, partial(validate, labelled=False), methods=["POST"]),
        Route(LABELLED_PATH, partial(validate, labelled=True), methods=["POST"]),
    ]
    return Application(routes, partial(error_fields, default_hint=_HINT), guard)
