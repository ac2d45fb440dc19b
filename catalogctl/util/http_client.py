"""Sends one HTTP request to a server that is not trusted to answer briefly or soon."""

import http.client
import io
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

_CONNECT_SECONDS = 10

_tls_context = cache(ssl.create_default_context)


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
    with closing(connection):
        connection.connect()
        connection.sock.settimeout(_seconds_until(deadline))
        connection.request(method, parts.path, body, {"Connection": "close", **headers})
        reader: Any = _BoundedReader(connection.sock, deadline, max_bytes)
        with http.client.HTTPResponse(reader, method=method) as response:
            response.begin()
            # Without a size, `read` would allocate as much as the server announces.
            content = response.read(max_bytes)
            if response.length:
                raise http.client.IncompleteRead(content, response.length)
            return HttpResponse(response.status, content)


def _seconds_until(deadline: float) -> float:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds


class _BoundedReader(io.RawIOBase):
    """Reads a socket within both bounds. A socket's own timeout starts again with each byte, so it is not enough."""

    def __init__(self, source: socket.socket, deadline: float, max_bytes: int) -> None:
        self._source = source
        self._deadline = deadline
        self._bytes_left = max_bytes

    def makefile(self, mode: str) -> io.BufferedReader:
        """Returns the stream that HTTPResponse parses."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._source.settimeout(_seconds_until(self._deadline))
        count = self._source.recv_into(buffer)
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise ResponseTooLarge
        return count
