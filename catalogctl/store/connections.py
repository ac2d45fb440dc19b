"""Pools HTTP connections, and bounds the size and the duration of each request."""

import http.client
import io
import os
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url, create_urllib3_context, parse_url

from catalogctl.model.errors import UsageError
from catalogctl.store.retry_policy import RetryPolicy
from catalogctl.util.address import is_loopback

MAX_CONNECTIONS = 32

_MAX_ERROR_BYTES = 16 * 1024
_CHUNK_BYTES = 64 * 1024


class _Deadline(threading.local):
    """The time by which this thread's request must end. Each chunk of the body extends it; headers do not."""

    at = 0.0

    def check(self) -> None:
        if time.monotonic() > self.at:
            raise TimeoutError


_deadline = _Deadline()


class _TimedReader(io.RawIOBase):
    """Checks the deadline before each read.

    A socket's timeout restarts with each byte, so it would never end a response that arrives a byte at a time.
    """

    def __init__(self, raw: io.RawIOBase) -> None:
        self._raw = raw

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        _deadline.check()
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_TimedReader(self.fp.detach()))  # type: ignore[assignment, arg-type, unused-ignore]


class _PlainConnection(HTTPConnection):
    response_class = _TimedResponse


class _SecureConnection(HTTPSConnection):
    response_class = _TimedResponse


class _PlainPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _PlainConnection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class Connections:
    """The connection pools of one process, with one pool for each origin."""

    def __init__(self, retry_policy: RetryPolicy) -> None:
        self._retry_policy = retry_policy
        self._free_connections = threading.Semaphore(MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._managers: dict[tuple[str | None, str | None], urllib3.PoolManager] = {}

    def exchange(
        self, method: str, url: Url, headers: Mapping[str, str], body: bytes | None, limit: int
    ) -> tuple[int, Mapping[str, str], bytes]:
        """Sends one request, and returns the status, the headers and at most `limit` + 1 bytes.

        Raises urllib3's errors.
        """
        manager = self._manager(url)
        if body is not None:
            headers = {**headers, "Content-Length": str(len(body))}
        with self._free_connections:
            _deadline.at = time.monotonic() + self._retry_policy.deadline
            response = manager.urlopen(
                method,
                url.url,
                body=self._send_in_chunks(body) if body else None,
                headers=headers,
                redirect=False,
                retries=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                data = self._read(response, (limit if response.status == 200 else _MAX_ERROR_BYTES) + 1)
            finally:
                if not response.closed:  # A connection with unread bytes cannot be used again.
                    response.close()
                response.release_conn()
        return response.status, response.headers, data

    def close(self) -> None:
        with self._lock:
            for manager in self._managers.values():
                manager.clear()

    def _send_in_chunks(self, body: bytes) -> Iterator[bytes]:
        """Yields the body in chunks, because the socket's timeout applies to each whole send."""
        for start in range(0, len(body), _CHUNK_BYTES):
            _deadline.check()
            chunk = body[start : start + _CHUNK_BYTES]
            self._extend_deadline(chunk)
            yield chunk

    def _read(self, response: urllib3.BaseHTTPResponse, max_bytes: int) -> bytes:
        data = bytearray()
        while len(data) < max_bytes and (chunk := response.read(min(_CHUNK_BYTES, max_bytes - len(data)))):
            self._extend_deadline(chunk)
            data += chunk
        return bytes(data)

    def _extend_deadline(self, chunk: bytes) -> None:
        _deadline.at += len(chunk) / self._retry_policy.slowest_bytes_per_second

    def _manager(self, url: Url) -> urllib3.PoolManager:
        key = (url.scheme, url.netloc)
        with self._lock:
            if key not in self._managers:
                self._managers[key] = self._new_manager(url)
            return self._managers[key]

    def _new_manager(self, url: Url) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": MAX_CONNECTIONS, "timeout": self._retry_policy.timeout}
        if url.scheme == "https":
            options["ssl_context"] = _tls_context()  # Else each connection would load the certificates again.
        if proxy := proxy_for(url):
            login = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy.auth else None
            manager: urllib3.PoolManager = urllib3.ProxyManager(
                proxy._replace(auth=None).url, proxy_headers=login, **options
            )
        else:
            manager = urllib3.PoolManager(**options)
        manager.pool_classes_by_scheme = {"http": _PlainPool, "https": _SecurePool}
        return manager


def _tls_context() -> ssl.SSLContext:
    context = create_urllib3_context()
    context.load_default_certs()  # OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR here.
    return context


def proxy_for(url: Url) -> Url | None:
    """Returns the proxy that the environment names for a URL. As in Docker, loopback never uses one."""
    name = f"{url.scheme}_proxy"
    setting = os.environ.get(name) or os.environ.get(name.upper())
    if not setting or is_loopback((url.host or "").strip("[]")):
        return None
    from urllib.request import proxy_bypass

    if proxy_bypass(url.netloc or ""):
        return None
    try:
        proxy = parse_url(setting if "://" in setting else f"http://{setting}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    except ValueError:
        pass
    raise UsageError(f"{name.upper()} is not the URL of an HTTP proxy", hint="Write it as http://HOST:PORT.")
