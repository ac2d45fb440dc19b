"""Requests that are retried and redirected, within bounds, and never take a credential to another origin."""

import http.client
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from urllib3 import exceptions
from urllib3.util import Url

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import Denied, Unreachable
from catalogctl.store.connections import Connections
from catalogctl.store.patience import Patience
from catalogctl.store.reply import Reply, origin_of, place_of, quotable
from catalogctl.util.concurrency import PerProcess

_MAX_REDIRECTS = 5
_ATTEMPTS_IF_ENDLESS = 3  # Each reads up to the limit.
_PASSING_STATUSES = frozenset({408, 429, *range(500, 600)}) - {501, 505}
_TRY_AGAIN = "Check the registry and the network, then run the command again."


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: Url
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    limit: int = 64 * 1024  # The reply's body is cut one byte past this.
    authorization: str | None = None
    secret_body: bool = False


class _Failure(NamedTuple):
    cause: str
    attempts: int
    hint: str = _TRY_AGAIN
    retry_after: float = 0.0


def _broken_off_or_endless(request: Request, reply: Reply) -> _Failure | None:
    """Such bytes say nothing about what is stored, and a writer would pass over or replace it as damaged."""
    if request.method != "GET" or reply.status != 200 or "Content-Length" in reply.headers:
        return None
    if len(reply.body) > request.limit:
        return _Failure(f"the answer does not end within its limit of {request.limit:,} bytes", _ATTEMPTS_IF_ENDLESS)
    digest = reply.headers.get("Docker-Content-Digest", "")
    if "Transfer-Encoding" not in reply.headers and is_digest(digest) and digest != digest_of(reply.body):
        return _Failure("the answer was cut short", _ATTEMPTS_IF_ENDLESS)
    return None


class Transport:
    def __init__(self, patience: Patience, *, secure: bool) -> None:
        self._patience = patience
        self._secure = secure
        self._connections = PerProcess(lambda: Connections(patience))

    def send(self, request: Request) -> Reply:
        """The final answer, unless it is a failure that retries did not cure."""
        first = request
        for _ in range(_MAX_REDIRECTS + 1):
            reply = self._persist(request)
            redirects = (301, 302, 303, 307, 308) if request.body is None else (307, 308)
            if reply.status not in redirects or "Location" not in reply.headers:
                return reply
            request = replace(request, url=reply.resolve(reply.headers["Location"]))
            if origin_of(request.url) != origin_of(first.url):
                if request.secret_body:
                    return reply
                request = replace(request, authorization=None)
        raise Unreachable(f"more than {_MAX_REDIRECTS} redirects", place=place_of(first.url), hint=_TRY_AGAIN)

    def close(self) -> None:
        self._connections.get().close()

    def _persist(self, request: Request) -> Reply:
        if self._secure and request.url.scheme != "https":
            raise Denied(
                "an HTTPS registry points to plain HTTP, which is not followed",
                place=place_of(request.url),
                hint="Set the registry's external URL and token realm to https://.",
            )
        started, attempt = time.monotonic(), 0
        while not isinstance(outcome := self._attempt(request), Reply):
            attempt += 1
            pause = outcome.retry_after + self._patience.pause(attempt)
            if attempt >= outcome.attempts or time.monotonic() + pause > started + self._patience.retry_window:
                tries = f" ({attempt} attempts)" if attempt > 1 else ""
                raise Unreachable(outcome.cause + tries, place=place_of(request.url), hint=outcome.hint)
            time.sleep(pause)
        return replace(outcome, resent=True) if attempt else outcome

    def _attempt(self, request: Request) -> Reply | _Failure:
        headers = {"User-Agent": "catalogctl", **request.headers}
        if request.authorization:
            headers["Authorization"] = request.authorization
        try:
            answer = self._connections.get().exchange(request.method, request.url, headers, request.body, request.limit)
        except (exceptions.HTTPError, http.client.HTTPException, OSError, ValueError) as error:
            return self._diagnose(error)
        reply = Reply(*answer, request.url, request.authorization)
        if reply.status not in _PASSING_STATUSES:
            return _broken_off_or_endless(request, reply) or reply
        wait = reply.retry_after
        return _Failure(
            f"the registry answered {reply.status if request.secret_body else reply.explain()}",
            self._patience.attempts,
            f"It asks for a pause of {wait:.0f} s; run the command again after that." if wait else _TRY_AGAIN,
            wait,
        )

    def _diagnose(self, error: Exception) -> _Failure:
        patience = self._patience
        inner = next((part for part in reversed(error.args) if isinstance(part, Exception)), error.__cause__ or error)
        if isinstance(error, exceptions.ProxyError):
            cause = self._diagnose(error.original_error).cause
            return _Failure(
                f"the proxy failed: {cause}", patience.attempts_to_connect, "Check HTTPS_PROXY and NO_PROXY."
            )
        if isinstance(inner, ssl.SSLCertVerificationError):
            hint = "If a private authority signed it, name that authority's certificate in SSL_CERT_FILE."
            return _Failure(f"the TLS certificate is not trusted: {quotable(inner.verify_message)}", 1, hint)
        if isinstance(inner, ssl.SSLError) and inner.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            hint = "If it serves plain HTTP, write its location as http://HOST/PREFIX."
            return _Failure("the server does not speak TLS", patience.attempts_to_connect, hint)
        detail = quotable(getattr(inner, "strerror", None) or str(inner)).lower()
        if isinstance(error, exceptions.NewConnectionError):
            return _Failure(f"cannot connect: {detail}", patience.attempts_to_connect)
        if isinstance(error, exceptions.TimeoutError) or isinstance(inner, TimeoutError):
            hint = f"{_TRY_AGAIN} On a slow link, raise CATALOG_TIMEOUT (now {patience.timeout:g} seconds)."
            return _Failure("the request timed out", patience.attempts, hint)
        if isinstance(inner, http.client.IncompleteRead):
            return _Failure("the answer was cut short", patience.attempts)
        return _Failure(f"the connection failed: {detail}", patience.attempts)
