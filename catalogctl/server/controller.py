"""Serves the controller's two ports: the admission webhook over TLS, and the metrics with the probes.

The webhook's decision itself is in `cluster.admission`.
"""

import logging
import ssl
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from prometheus_client import generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from catalogctl.cluster.admission import LABELLED_PATH, PATH
from catalogctl.cluster.admission.decision import Webhook
from catalogctl.cluster.admission.pod_claims import AdmissionReview
from catalogctl.cluster.controller import Controller, PeriodicTask
from catalogctl.model.errors import CatalogError, InvalidInput, UsageError
from catalogctl.server.asgi_app import JSON, PROMETHEUS_TEXT, Application, error_fields, in_daemon_thread, status_of
from catalogctl.server.guards import BodyReader, HttpError
from catalogctl.server.listener import GRACE_SECONDS, Listener
from catalogctl.util.address import Address

log = logging.getLogger("catalogctl")

_CERTIFICATE_SECONDS = 1
# Each port gets little, because a drift pass may have 500 connections open as well.
_SHARE_OF_FILES = 1 / 8
_WEBHOOK_HINT = f"Post an admission.k8s.io/v1 AdmissionReview to {PATH}."

_decode_review = msgspec.json.Decoder(AdmissionReview).decode


class Certificate:
    """Holds a replaceable TLS certificate. New connections get the one from the last `reload` that worked."""

    def __init__(self, chain: Path, key: Path) -> None:
        self._files = (chain, key)
        self._loaded: list[bytes] = []
        self.reload()
        self.context = self._newest
        self.context.sni_callback = self._use_newest

    def reload(self) -> None:
        try:
            content = [path.read_bytes() for path in self._files]
            if content == self._loaded:
                return
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(*self._files, password="")
        except OSError as error:
            unreadable = f"it cannot be read: {str(error.strerror).lower()}"
            raise InvalidInput(
                "the certificate and key are no PEM pair" if isinstance(error, ssl.SSLError) else unreadable,
                path=str(error.filename or self._files[0]),
                hint="Give --tls-cert and --tls-key a certificate and its key, with no password.",
            ) from None
        if self._loaded:
            log.info("Loaded a new certificate")
        self._newest, self._loaded = context, content

    def _use_newest(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._newest


def serve(
    controller: Controller,
    address: Address,
    metrics_address: Address,
    certificate: Certificate | None,
    announce: Callable[[str, str], None],
) -> tuple[str, str]:
    """Runs the controller until SIGTERM or SIGINT. Returns the URLs of the webhook and of the metrics."""
    admission = webhook_app(controller.webhook, lambda: controller.knows_namespaces)
    probes = _probes_app(controller, lambda: webhook_thread.is_alive())
    tls = certificate.context if certificate else None
    rotation = PeriodicTask("certificate", certificate.reload if certificate else lambda: None, _CERTIFICATE_SECONDS)
    with (
        Listener(admission, address, tls=tls, share_of_files=_SHARE_OF_FILES) as webhook,
        Listener(probes, metrics_address, share_of_files=_SHARE_OF_FILES) as metrics,
    ):
        webhook_thread: threading.Thread = threading.Thread(target=webhook.run, name="webhook", daemon=True)

        def on_start() -> None:
            announce(webhook.url, metrics.url)
            webhook_thread.start()
            rotation.start()
            controller.start()

        try:
            metrics.run_until_signal(on_start)
        finally:
            webhook.should_exit = True
            rotation.stop()
            if webhook_thread.is_alive():
                webhook_thread.join(GRACE_SECONDS + 1)
    return webhook.url, metrics.url


def _probes_app(controller: Controller, webhook_runs: Callable[[], bool]) -> Application:
    async def metrics(request: Request) -> Response:
        text = await in_daemon_thread(partial(generate_latest, controller.metrics))
        return Response(text, media_type=PROMETHEUS_TEXT)

    def probe(problem: str | None) -> Response:
        if not webhook_runs():
            problem = "The webhook has stopped."
        return PlainTextResponse(f"{problem}\n", 503) if problem else PlainTextResponse("ok\n")

    async def healthz(request: Request) -> Response:
        return probe(None)

    async def readyz(request: Request) -> Response:
        return probe(controller.why_not_ready())

    routes = [Route("/metrics", metrics), Route("/healthz", healthz), Route("/readyz", readyz)]
    return Application(routes, partial(error_fields, default_hint="The routes are /metrics, /healthz and /readyz."))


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
    return Application(routes, partial(error_fields, default_hint=_WEBHOOK_HINT), guard)
