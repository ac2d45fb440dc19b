"""Running the application on a socket until a signal stops it."""

import signal
import socket
import ssl
from collections.abc import Callable

from catalogctl.model.errors import CatalogError
from catalogctl.model.extras import missing_extra
from catalogctl.runtime.resolver import Resolver
from catalogctl.server.api.access import Access, Address
from catalogctl.server.api.startup import Startup

try:
    import uvicorn
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

    from catalogctl.server.api.app import App
    from catalogctl.server.api.service import Service
except ImportError:
    raise missing_extra("serve", "serving over HTTP") from None

GRACE_SECONDS = 5
# Longer than clients and proxies keep an idle connection, so that they close it and no request is lost.
_KEEP_ALIVE_SECONDS = 120
_MAX_HEAD_BYTES = 64 * 1024


class _BoundedHeaders(HttpToolsProtocol):
    """httptools would keep headers of any length in memory, before the token is looked at."""

    _pending = 0

    def data_received(self, data: bytes) -> None:
        self._pending += len(data)
        super().data_received(data)
        if self._pending > _MAX_HEAD_BYTES:
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._pending = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending = 0
        super().on_body(body)


def serve(
    resolver: Resolver, startup: Startup, address: Address, access: Access, announce: Callable[[str], None]
) -> str:
    """Returns the URL that it listened on, once it has stopped."""
    with listen(address) as listener:
        url = f"http://{address._replace(port=listener.getsockname()[1])}"

        def started() -> None:
            announce(url)
            startup.start()

        try:
            run(App(Service(resolver, startup), access), listener, started)
        finally:
            startup.stop()
    return url


def run(app: Callable[..., object], listener: socket.socket, started: Callable[[], None]) -> None:
    """Any ASGI application, until SIGTERM or SIGINT. Requests in progress get a few seconds to finish."""
    server = server_for(app)
    # When it has stopped, uvicorn raises the signal again, and the default handler would end the process with it.
    before = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        started()
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def server_for(app: Callable[..., object], tls: ssl.SSLContext | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=_BoundedHeaders,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    config.load()
    config.ssl = tls
    return uvicorn.Server(config)


def listen(address: Address) -> socket.socket:
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0].lower()
        raise CatalogError(cause, place=str(address), hint="Choose another address to listen on.") from None
    # asyncio sets this only on sockets that it made itself; without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
