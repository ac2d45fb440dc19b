"""The controller's two ports: the webhook over TLS, and metrics with the probes."""

import asyncio
import logging
import ssl
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from prometheus_client import generate_latest

from catalogctl.cluster.controller import Controller, Loop
from catalogctl.model.errors import InvalidInput
from catalogctl.server.api.access import Address
from catalogctl.server.api.app import Send
from catalogctl.server.api.reading import Receive
from catalogctl.server.api.server import GRACE_SECONDS, listen, run, server_for

log = logging.getLogger("catalogctl")

_CERTIFICATE_SECONDS = 1


class Certificate:
    """New connections get what the files held at the last `reload` that worked."""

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
    """Until SIGTERM or SIGINT. Returns the URLs of the webhook and of the metrics."""

    async def admission(scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        # Until then, every namespace would look like one that serves no product.
        if controller.knows_namespaces:
            await controller.webhook.app(scope, receive, send)
        else:
            await _reply(send, 503, b"The namespaces are not listed yet.\n")

    async def probes(scope: Mapping[str, Any], _: Receive, send: Send) -> None:
        if scope["path"] == "/metrics":
            await _reply(send, 200, await asyncio.to_thread(generate_latest, controller.metrics), b"; version=0.0.4")
        elif scope["path"] not in ("/healthz", "/readyz"):
            await _reply(send, 404, b"The routes are /metrics, /healthz and /readyz.\n")
        elif not thread.is_alive():
            await _reply(send, 503, b"The webhook has stopped.\n")
        else:
            cause = controller.why_not_ready() if scope["path"] == "/readyz" else None
            await _reply(send, 503 if cause else 200, f"{cause or 'ok'}\n".encode())

    server = server_for(admission, certificate.context if certificate else None)
    rotation = Loop("certificate", certificate.reload if certificate else lambda: None, _CERTIFICATE_SECONDS)
    with listen(address) as listener, listen(metrics_address) as metrics_listener:
        urls = (
            f"{'https' if certificate else 'http'}://{address._replace(port=listener.getsockname()[1])}",
            f"http://{metrics_address._replace(port=metrics_listener.getsockname()[1])}",
        )
        thread = threading.Thread(target=server.run, args=([listener],), name="webhook", daemon=True)

        def started() -> None:
            announce(*urls)
            for part in (thread, rotation, controller):
                part.start()

        try:
            run(probes, metrics_listener, started)
        finally:
            server.should_exit = True
            rotation.stop()
            if thread.is_alive():
                thread.join(GRACE_SECONDS + 1)
    return urls


async def _reply(send: Send, status: int, body: bytes, version: bytes = b"") -> None:
    headers = [(b"content-type", b"text/plain%s; charset=utf-8" % version), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
