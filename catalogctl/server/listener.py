"""Runs an application on a socket with uvicorn, and limits what a client can hold before it has sent a request."""

import asyncio
import os
import signal
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from catalogctl.model.errors import CatalogError
from catalogctl.server.guards import READ_SECONDS
from catalogctl.util.address import Address

GRACE_SECONDS = 5
# This is longer than clients and proxies keep an idle connection, so that they close it and no request is lost.
_KEEP_ALIVE_SECONDS = 120
_MAX_CONNECTIONS = 2048
_MAX_HEADER_BYTES = 64 * 1024
_MAX_PIPELINED_REQUESTS = 64


class Listener(uvicorn.Server):
    """Binds a socket and answers on it. Use it in a `with` block, which closes the socket.

    `headers` go into every response. Connections may take `share_of_files` of the files that the process may open;
    the rest are left for reading the registry and the policy.
    """

    def __init__(
        self,
        app: ASGIApp,
        address: Address,
        *,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        share_of_files: float = 0.5,
    ) -> None:
        self._max_connections = min(_MAX_CONNECTIONS, int(os.sysconf("SC_OPEN_MAX") * share_of_files))
        self._tls = tls
        new_connection: Any = partial(_GuardedConnection, self._max_connections)
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=new_connection,
            headers=list((headers or {}).items()),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)
        self._socket = _bind(address)
        self.url = f"{'https' if tls else 'http'}://{address._replace(port=self._socket.getsockname()[1])}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def run_until_signal(self, on_start: Callable[[], None] = lambda: None) -> None:
        """Serves until SIGTERM or SIGINT, and then gives requests in progress a few seconds to finish."""
        # When it has stopped, uvicorn raises the signal again, and the default handler would end the process with it.
        before = {number: signal.signal(number, self.handle_exit) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            on_start()
            self.run()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([] if self._tls else [self._socket])

    async def main_loop(self) -> None:
        if self._tls is None:
            await super().main_loop()
            return
        accepting = asyncio.create_task(self._accept_tls())
        await super().main_loop()
        accepting.cancel()

    async def on_tick(self, counter: int) -> bool:
        """Closes overdue connections. uvicorn calls this ten times a second."""
        if counter % 5 == 0:
            now = time.monotonic()
            for connection in list(cast("set[_GuardedConnection]", self.server_state.connections)):
                if now > connection.close_at and connection.waits_for_client():
                    connection.transport.abort()
        return await super().on_tick(counter)

    async def _accept_tls(self) -> None:
        """Accepts TLS connections. uvicorn sees one only after its handshake, so it cannot limit unfinished ones."""
        self._socket.setblocking(False)
        handshakes: list[asyncio.Task[None]] = []
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError:
                # The client has left already, or the process is out of files for a moment.
                await asyncio.sleep(0.1)
                continue
            handshakes = [task for task in handshakes if not task.done()]
            if len(handshakes) >= self._max_connections:
                handshakes.pop(0).cancel()
            handshakes.append(asyncio.create_task(self._shake_hands(client)))

    async def _shake_hands(self, client: socket.socket) -> None:
        connection = partial(
            _GuardedConnection, self._max_connections, config=self.config, server_state=self.server_state, app_state={}
        )
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                connection, client, ssl=self._tls, ssl_handshake_timeout=READ_SECONDS
            )


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        bound = socket.create_server(address, family=family, backlog=_MAX_CONNECTIONS)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0].lower()
        raise CatalogError(cause, place=str(address), hint="Choose another address to listen on.") from None
    # asyncio sets this only on sockets that it made itself; without it each answer waits 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


class _GuardedConnection(HttpToolsProtocol):
    """Adds the limits that uvicorn lacks: the size of headers, a read deadline, and the number of connections.

    uvicorn's own `limit_concurrency` only answers 503 to finished headers, and leaves every socket open.
    """

    def __init__(self, max_connections: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._max_connections = max_connections
        self._header_bytes = 0
        self._last_request_at = time.monotonic()
        # The listener closes the connection if it still waits for the client at this time.
        self.close_at = self._last_request_at + READ_SECONDS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._max_connections:
            self._drop_longest_waiting()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES or len(self.pipeline) > _MAX_PIPELINED_REQUESTS:
            self.transport.abort()
        elif self.cycle is not None and self.cycle.response_complete:
            # These bytes are the next request's unfinished headers, or the rest of a body that was refused.
            self.close_at = min(self.close_at, time.monotonic() + READ_SECONDS)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        self._last_request_at = time.monotonic()
        # The extra second lets `BodyReader` answer a slow body with an error first.
        self.close_at = self._last_request_at + READ_SECONDS + 1
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.close_at = time.monotonic() + _KEEP_ALIVE_SECONDS
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            # uvicorn would also start a keep-alive timer, which costs a tenth of a request. `close_at` does its job.
            self.flow.resume_reading()
            # The start of a refused body would otherwise stay in memory as long as the connection.
            self.cycle.body.clear()

    def waits_for_client(self) -> bool:
        """Returns False while the server is working on a whole request."""
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body or self.flow.write_paused

    def _drop_longest_waiting(self) -> None:
        """Makes room. Refusing the newest connection instead would let stalled clients lock everyone else out."""
        connections = cast("set[_GuardedConnection]", self.connections)
        waiting = [connection for connection in connections if connection.waits_for_client()]
        oldest = min(waiting, key=lambda connection: connection._last_request_at)
        connections.discard(oldest)
        oldest.transport.abort()
