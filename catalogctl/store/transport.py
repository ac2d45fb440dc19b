"""Sends requests to a registry with bounded retries and redirects. It never takes a credential to another origin."""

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
from catalogctl.store.response import RegistryResponse, origin_of, place_of, quotable
from catalogctl.store.retry_policy import RetryPolicy
from catalogctl.util.concurrency import PerProcess

_MAX_REDIRECTS = 5
_UNSIZED_BODY_ATTEMPTS = 3  # These are few, because each attempt reads up to the size limit.
_TRANSIENT_STATUSES = frozenset({408, 429, *range(500, 600)}) - {501, 505}
_TRY_AGAIN = "Check the registry and the network, then run the command again."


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
        self._connections = PerProcess(lambda: Connections(retry_policy))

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
        started, attempt = time.monotonic(), 0
        while True:
            outcome = self._attempt(request)
            if isinstance(outcome, RegistryResponse):
                return replace(outcome, resent=True) if attempt else outcome
            attempt += 1
            pause = outcome.retry_after + self._retry_policy.pause(attempt)
            if attempt >= outcome.attempts or time.monotonic() + pause > started + self._retry_policy.retry_window:
                tries = f" ({attempt} attempts)" if attempt > 1 else ""
                raise Unreachable(outcome.cause + tries, place=place_of(request.url), hint=outcome.hint)
            time.sleep(pause)

    def _attempt(self, request: RegistryRequest) -> RegistryResponse | _FailedAttempt:
        headers = {"User-Agent": "catalogctl", **request.headers}
        if request.authorization:
            headers["Authorization"] = request.authorization
        try:
            answer = self._connections.get().exchange(request.method, request.url, headers, request.body, request.limit)
        except (exceptions.HTTPError, http.client.HTTPException, OSError, ValueError) as error:
            return self._diagnose(error)
        response = RegistryResponse(*answer, request.url, request.authorization)
        if response.status not in _TRANSIENT_STATUSES:
            return _check_unsized_body(request, response) or response
        wait = response.retry_after
        return _FailedAttempt(
            f"the registry answered {response.status if request.secret_body else response.explain()}",
            self._retry_policy.attempts,
            f"It asks for a pause of {wait:.0f} s; run the command again after that." if wait else _TRY_AGAIN,
            wait,
        )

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
            hint = "If a private authority signed it, name that authority's certificate in SSL_CERT_FILE."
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
