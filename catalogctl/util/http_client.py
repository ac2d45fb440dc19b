"""Sends one HTTP request to a server that is not trusted to answer briefly or soon."""

import http.client
import io
import math
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from catalogctl.util.tls import client_context

_CONNECT_SECONDS = 10

_tls_context = cache(client_context)


class HttpResponse(NamedTuple):
    status: int
    body: bytes


class ResponseTooLarge(Exception):
    pass


def bounded_request(
    method: str, url: str, *, headers: Mapping[str, str], body: bytes | None = None, seconds: float, max_bytes: int
) -> HttpResponse:
    """Sends a request on a connection of its own, with no proxy, retry or redirect.

    Both bounds cover the whole response, headers included, however slowly it arrives. Raises TimeoutError after
    `seconds`, ResponseTooLarge past `max_bytes`, HTTPException for an answer that is not HTTP, and otherwise OSError.
    """
    deadline = time.monotonic() + seconds
    parts, timeout = urlsplit(url), min(seconds, _CONNECT_SECONDS)
    if parts.scheme == "https":
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            parts.netloc, timeout=timeout, context=_tls_context()
        )
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)

    def check_deadline() -> None:
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError
        connection.sock.settimeout(seconds_left)

    with closing(connection):
        connection.connect()
        check_deadline()
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        connection.request(method, target, body, {"Connection": "close", **headers})
        reader: Any = BoundedReader(connection.sock, check_deadline, max_bytes)
        with http.client.HTTPResponse(reader, method=method) as response:
            response.begin()
            # Without a size, `read` would allocate as much as the server announces.
            content = response.read(max_bytes)
            if response.length:
                raise http.client.IncompleteRead(content, response.length)
            return HttpResponse(response.status, content)


class BoundedReader(io.RawIOBase):
    """Stands in for the socket of an HTTPResponse, and bounds the time and the size of what is read from it.

    `check_deadline` is called before each read, and raises to end the response. A socket's own timeout starts again
    with each byte, so it would never end a response that arrives a byte at a time.
    """

    def __init__(self, source: socket.socket, check_deadline: Callable[[], None], max_bytes: float = math.inf) -> None:
        # This file keeps the socket open until the response is closed.
        self._file = source.makefile("rb", buffering=0)
        self._check_deadline = check_deadline
        self._bytes_left = max_bytes

    def makefile(self, mode: str) -> io.BufferedReader:
        """Returns the stream that HTTPResponse parses."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._check_deadline()
        count = self._file.readinto(buffer)
        self._bytes_left -= count or 0
        if self._bytes_left < 0:
            raise ResponseTooLarge
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
