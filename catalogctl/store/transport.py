"""Sends requests to a registry over pooled connections, with bounds on their size, time, retries and redirects.

It never takes a credential to another origin.
"""

import http.client
import os
import random
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url, parse_url

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import Denied, Unreachable, UsageError
from catalogctl.model.value import Value
from catalogctl.store.response import RegistryResponse, origin_of, place_of, quotable
from catalogctl.store.throttle import Throttle
from catalogctl.util.address import is_loopback
from catalogctl.util.concurrency import PerProcess, process_key
from catalogctl.util.http_client import BoundedReader
from catalogctl.util.tls import certificate_hint, client_context

MAX_CONNECTIONS = 32

_MAX_REDIRECTS = 5
_UNSIZED_BODY_ATTEMPTS = 3  # These are few, because each attempt reads up to the size limit.
_MAX_THROTTLED_ATTEMPTS = 40  # This ends a request that alone is refused, while others go through.
_TRANSIENT_STATUSES = frozenset({408, 429, *range(500, 600)}) - {501, 505}
# The console and applications show these hints too, so they speak of no command.
_TRY_AGAIN = "Check the registry and the network, then try again."
_MAX_ERROR_BYTES = 16 * 1024
_CHUNK_BYTES = 64 * 1024
_NO_RETRIES = urllib3.Retry(False)


class RetryPolicy(Value):
    """Holds the timeouts and the retry schedule."""

    # Seconds of silence after which connecting, sending or reading fails.
    timeout: float = 15.0
    first_pause: float = 0.05
    attempts: int = 8
    connect_attempts: int = 4
    slowest_bytes_per_second: int = 32 * 1024

    @classmethod
    def from_environment(cls) -> Self:
        text = os.environ.get("CATALOG_TIMEOUT")
        try:
            retry_policy = cls(float(text)) if text else cls()
            if 0 < retry_policy.timeout <= 3600:
                return retry_policy
        except ValueError:
            pass
        raise UsageError(f"CATALOG_TIMEOUT is {text!r}", hint="Set it to a number of seconds, above 0 and up to 3600.")

    @property
    def deadline(self) -> float:
        """Returns the seconds that one attempt may take, before the allowance for the size of its body."""
        return 2 * self.timeout

    @property
    def retry_window(self) -> float:
        """Returns the seconds after the first attempt within which another may start."""
        return 2 * self.timeout

    def pause(self, attempt: int) -> float:
        """Returns the seconds to wait after a failed attempt. The first attempt has the number 1."""
        return self.first_pause * 2.0 ** (attempt - 1) * random.uniform(0.5, 1.0)

    @property
    def longest_short_pause(self) -> float:
        return 20 * self.first_pause

    def short_pause(self, attempt: int) -> float:
        """Returns a pause that stops growing, for a registry that works and only needs time."""
        return min(self.pause(attempt), self.longest_short_pause * random.uniform(0.75, 1.0))


@dataclass(frozen=True, repr=False)
class RegistryRequest:
    method: str
    url: Url
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    limit: int = 64 * 1024  # The response's body is cut one byte past this.
    authorization: str | None = None
    secret_body: bool = False


class _FailedAttempt(NamedTuple):
    """Why an attempt failed, and how many attempts that kind of failure is allowed."""

    cause: str
    attempts: int
    hint: str = _TRY_AGAIN
    retry_after: float = 0.0
    throttled: bool = False


def _check_unsized_body(request: RegistryRequest, response: RegistryResponse) -> _FailedAttempt | None:
    """Returns a failure if a body with no Content-Length was cut short or does not end.

    That is a fault of the network. If the bytes were passed on, a writer would take the stored content for damaged.
    """
    if request.method != "GET" or response.status != 200 or "Content-Length" in response.headers:
        return None
    if len(response.body) > request.limit:
        return _FailedAttempt(
            f"the answer does not end within its limit of {request.limit:,} bytes", _UNSIZED_BODY_ATTEMPTS
        )
    digest = response.headers.get("Docker-Content-Digest", "")
    if "Transfer-Encoding" not in response.headers and is_digest(digest) and digest != digest_of(response.body):
        return _FailedAttempt("the answer was cut short", _UNSIZED_BODY_ATTEMPTS)
    return None


class Transport:
    def __init__(self, retry_policy: RetryPolicy, *, secure: bool) -> None:
        self._retry_policy = retry_policy
        self._secure = secure
        # This is told of every answer, including those that a retry hides from the caller.
        self.on_response: Callable[[RegistryResponse], None] = lambda response: None
        # gevent patches threads before it patches TLS, and connections that are made in between never work again.
        self._connections = PerProcess(lambda: Connections(retry_policy), key=lambda: (process_key(), ssl.SSLContext))
        self._throttle = PerProcess(
            lambda: Throttle(retry_policy.first_pause / 2, retry_policy.longest_short_pause, retry_policy.retry_window)
        )

    def send(self, request: RegistryRequest) -> RegistryResponse:
        """Returns the response after any redirects. Raises Unreachable if the retries run out."""
        first = request
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._send_with_retries(request)
            redirects = (301, 302, 303, 307, 308) if request.body is None else (307, 308)
            if response.status not in redirects or "Location" not in response.headers:
                return response
            request = replace(request, url=response.resolve(response.headers["Location"]))
            if origin_of(request.url) != origin_of(first.url):
                if request.secret_body:
                    return response
                request = replace(request, authorization=None)
        raise Unreachable(f"more than {_MAX_REDIRECTS} redirects", place=place_of(first.url), hint=_TRY_AGAIN)

    def close(self) -> None:
        self._connections.get().close()

    def _send_with_retries(self, request: RegistryRequest) -> RegistryResponse:
        if self._secure and request.url.scheme != "https":
            raise Denied(
                "an HTTPS registry points to plain HTTP, which is not followed",
                place=place_of(request.url),
                hint="Set the registry's external URL and token realm to https://.",
            )
        policy, throttle = self._retry_policy, self._throttle.get()
        kind = "manifest write" if request.method == "PUT" and "/manifests/" in (request.url.path or "") else "other"
        started, failing_since, failures, refusals = time.monotonic(), 0.0, 0, 0
        while True:
            throttle.wait_for_turn(kind, started)
            sent_at = time.monotonic()
            outcome = self._attempt(request)
            if isinstance(outcome, RegistryResponse):
                throttle.note_accepted(kind)
                # A request that got a 429 was not carried out, so only a failed one can still arrive.
                return replace(outcome, resent=True) if failures else outcome
            if outcome.throttled:
                refusals += 1
                pause = outcome.retry_after + policy.short_pause(refusals)
                if refusals >= outcome.attempts or time.monotonic() + pause > throttle.deadline(kind, started):
                    break
                throttle.slow_down(kind, sent_at, pause)
            else:
                failures += 1
                failing_since = failing_since or sent_at
                pause = outcome.retry_after + policy.pause(failures)
                if failures >= outcome.attempts or time.monotonic() + pause > failing_since + policy.retry_window:
                    break
                time.sleep(pause)
        tries = f" ({failures + refusals} attempts)" if failures + refusals > 1 else ""
        raise Unreachable(outcome.cause + tries, place=place_of(request.url), hint=outcome.hint)

    def _attempt(self, request: RegistryRequest) -> RegistryResponse | _FailedAttempt:
        try:
            answer = self._connections.get().exchange(request)
        except (exceptions.HTTPError, http.client.HTTPException, OSError, ValueError) as error:
            return self._diagnose(error)
        response = RegistryResponse(*answer, request.url, request.authorization)
        self.on_response(response)
        if response.status not in _TRANSIENT_STATUSES:
            return _check_unsized_body(request, response) or response
        cause = f"the registry answered {response.status if request.secret_body else response.explain()}"
        wait, throttled = response.retry_after, response.status == 429
        hint = "Its quota is used up. Try again later, or raise the quota." if throttled else _TRY_AGAIN
        if wait:
            hint = f"It asks for a pause of {wait:.0f} s; try again after that."
        attempts = _MAX_THROTTLED_ATTEMPTS if throttled else self._retry_policy.attempts
        return _FailedAttempt(cause, attempts, hint, retry_after=wait, throttled=throttled)

    def _diagnose(self, error: Exception) -> _FailedAttempt:
        """Turns an exception from the network into a cause and a hint."""
        retry_policy = self._retry_policy
        inner = next((part for part in reversed(error.args) if isinstance(part, Exception)), error.__cause__ or error)
        if isinstance(error, exceptions.ProxyError):
            cause = self._diagnose(error.original_error).cause
            return _FailedAttempt(
                f"the proxy failed: {cause}", retry_policy.connect_attempts, "Check HTTPS_PROXY and NO_PROXY."
            )
        if isinstance(inner, ssl.SSLCertVerificationError):
            hint = certificate_hint(inner)
            return _FailedAttempt(f"the TLS certificate is not trusted: {quotable(inner.verify_message)}", 1, hint)
        if isinstance(inner, ssl.SSLError) and inner.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            hint = "If it serves plain HTTP, write its location as http://HOST/PREFIX."
            return _FailedAttempt("the server does not speak TLS", retry_policy.connect_attempts, hint)
        detail = quotable(getattr(inner, "strerror", None) or str(inner)).lower()
        if isinstance(error, exceptions.NewConnectionError):
            return _FailedAttempt(f"cannot connect: {detail}", retry_policy.connect_attempts)
        if isinstance(error, exceptions.TimeoutError) or isinstance(inner, TimeoutError):
            hint = f"{_TRY_AGAIN} On a slow link, raise CATALOG_TIMEOUT (now {retry_policy.timeout:g} seconds)."
            return _FailedAttempt("the request timed out", retry_policy.attempts, hint)
        if isinstance(inner, http.client.IncompleteRead):
            return _FailedAttempt("the answer was cut short", retry_policy.attempts)
        return _FailedAttempt(f"the connection failed: {detail}", retry_policy.attempts)


class _Deadline(threading.local):
    """The time by which this thread's request must end. Each chunk of the body extends it; headers do not."""

    at = 0.0

    def check(self) -> None:
        if time.monotonic() > self.at:
            raise TimeoutError


_deadline = _Deadline()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        reader: Any = BoundedReader(sock, _deadline.check)
        super().__init__(reader, *args, **kwargs)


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
        self._pools: dict[tuple[str | None, str | None, int], urllib3.HTTPConnectionPool] = {}

    def exchange(self, request: RegistryRequest) -> tuple[int, Mapping[str, str], bytes]:
        """Sends one request, and returns the status, the headers and the body. Raises urllib3's errors."""
        pool = self._pool(request.url)
        # A proxy gets the whole URL, unless it only carries a tunnel.
        target = request.url.url if pool.proxy and request.url.scheme == "http" else request.url.request_uri
        headers = {"User-Agent": "catalogctl", **request.headers}
        if request.authorization:
            headers["Authorization"] = request.authorization
        if request.body is not None:
            headers["Content-Length"] = str(len(request.body))
        with self._free_connections:
            _deadline.at = time.monotonic() + self._retry_policy.deadline
            response = pool.urlopen(
                request.method,
                target,
                body=self._send_in_chunks(request.body) if request.body else None,
                headers=headers,
                redirect=False,
                retries=_NO_RETRIES,
                assert_same_host=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                data = self._read(response, (request.limit if response.status == 200 else _MAX_ERROR_BYTES) + 1)
            finally:
                if not response.closed:  # A connection with unread bytes cannot be used again.
                    response.close()
                response.release_conn()
        return response.status, response.headers, data

    def close(self) -> None:
        with self._lock:
            # A pool closes its connections once no request uses it.
            self._pools.clear()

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

    def _pool(self, url: Url) -> urllib3.HTTPConnectionPool:
        """Returns the origin's pool. A PoolManager would parse the URL and build the pool's key for each request."""
        key = origin_of(url)
        with self._lock:
            if key not in self._pools:
                self._pools[key] = self._new_pool(url)
            return self._pools[key]

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        """Loading the certificates is slow, so the registry, its token service and its storage hosts share them."""
        return client_context()

    def _new_pool(self, url: Url) -> urllib3.HTTPConnectionPool:
        options: dict[str, Any] = {"maxsize": MAX_CONNECTIONS, "timeout": self._retry_policy.timeout}
        if url.scheme == "https":
            options["ssl_context"] = self._tls_context
        if proxy := proxy_for(url):
            login = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy.auth else None
            manager: urllib3.PoolManager = urllib3.ProxyManager(
                proxy._replace(auth=None).url, proxy_headers=login, **options
            )
        else:
            manager = urllib3.PoolManager(**options)
        manager.pool_classes_by_scheme = {"http": _PlainPool, "https": _SecurePool}
        return manager.connection_from_host(url.host, url.port, url.scheme)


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
