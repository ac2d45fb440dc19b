"""Pooled connections that carry one request at a time, bounded in size and in time."""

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
from catalogctl.store.patience import Patience

MAX_CONNECTIONS = 32

_MAX_ERROR_BYTES = 16 * 1024
_CHUNK_BYTES = 64 * 1024


class _Deadline(threading.local):
    """When this thread's request must be over. Content that moves buys time; headers and framing do not."""

    at = 0.0

    def check(self) -> None:
        if time.monotonic() > self.at:
            raise TimeoutError


_deadline = _Deadline()


class _TimedReader(io.RawIOBase):
    """A socket timeout restarts with each byte, so alone it never ends an answer that drips."""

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
    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._lock = threading.Lock()
        self._managers: dict[tuple[str | None, str | None], urllib3.PoolManager] = {}

    def exchange(
        self, method: str, url: Url, headers: Mapping[str, str], body: bytes | None, limit: int
    ) -> tuple[int, Mapping[str, str], bytes]:
        """Status, headers and at most `limit` + 1 bytes. Raises urllib3's errors."""
        manager = self._manager(url)
        if body is not None:
            headers = {**headers, "Content-Length": str(len(body))}
        with self._slots:
            _deadline.at = time.monotonic() + self._patience.deadline
            response = manager.urlopen(
                method,
                url.url,
                body=self._in_chunks(body) if body else None,
                headers=headers,
                redirect=False,
                retries=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                data = self._read(response, (limit if response.status == 200 else _MAX_ERROR_BYTES) + 1)
            finally:
                if not response.closed:  # Unread bytes make the connection useless.
                    response.close()
                response.release_conn()
        return response.status, response.headers, data

    def close(self) -> None:
        with self._lock:
            for manager in self._managers.values():
                manager.clear()

    def _in_chunks(self, body: bytes) -> Iterator[bytes]:
        """The socket's timeout covers one whole send, which a large body on a slow link would pass."""
        for start in range(0, len(body), _CHUNK_BYTES):
            _deadline.check()
            chunk = body[start : start + _CHUNK_BYTES]
            self._allow_for(chunk)
            yield chunk

    def _read(self, response: urllib3.BaseHTTPResponse, most: int) -> bytes:
        data = bytearray()
        while len(data) < most and (chunk := response.read(min(_CHUNK_BYTES, most - len(data)))):
            self._allow_for(chunk)
            data += chunk
        return bytes(data)

    def _allow_for(self, chunk: bytes) -> None:
        _deadline.at += len(chunk) / self._patience.slowest_bytes_per_second

    def _manager(self, url: Url) -> urllib3.PoolManager:
        key = (url.scheme, url.netloc)
        with self._lock:
            if key not in self._managers:
                self._managers[key] = self._new_manager(url)
            return self._managers[key]

    def _new_manager(self, url: Url) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": MAX_CONNECTIONS, "timeout": self._patience.timeout}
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
    """The proxy that the environment names. As in Docker, loopback is never reached through one."""
    name = f"{url.scheme}_proxy"
    setting = os.environ.get(name) or os.environ.get(name.upper())
    if not setting or _is_loopback(url.host or ""):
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


def _is_loopback(host: str) -> bool:
    from ipaddress import ip_address

    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
