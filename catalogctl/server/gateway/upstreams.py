"""Sends the gateway's requests with aiohttp, each to its provider's upstream and with that provider's key."""

import logging
from collections.abc import Collection, Mapping
from time import monotonic

import aiohttp
from urllib3.util import Url

from catalogctl.request.wire.apis import PATHS, Api, form_for
from catalogctl.runtime.calls.upstream import UpstreamFailed, UpstreamRequest, UpstreamTimedOut, UpstreamUnreachable
from catalogctl.runtime.calls.upstream_settings import (
    KEY_VARIABLES,
    key_for,
    origin_of,
    provider_key,
    upstream_provider,
)
from catalogctl.store.transport import proxy_for
from catalogctl.util.address import is_loopback
from catalogctl.util.tls import certificate_hint, client_context

log = logging.getLogger("catalogctl")

CONNECT_SECONDS = 10
# The providers' SDKs wait this long too. A reasoning model may be silent for minutes.
SILENT_SECONDS = 600
# A request that is sent just as the server closes the connection is lost, and vLLM closes one after 5 idle seconds.
_IDLE_SECONDS = {"http": 4, "https": 30}
_SECONDS_BETWEEN_WARNINGS = 10
_ANTHROPIC_VERSION = "2023-06-01"
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class GatewayUpstreams:
    """Finds the upstream of each provider."""

    def __init__(self, urls: Mapping[str | None, Url], weights: str | None = None) -> None:
        self.weights = weights
        self._named = {name: AiohttpUpstream(url, key_for(name, url)) for name, url in urls.items() if name}
        # The URL that names no provider has one of these for each provider's key, and one with no key.
        self._unnamed: dict[str | None, AiohttpUpstream] = {}
        self._withheld: list[str] = []
        if None in urls:
            keys = {name: key for name in KEY_VARIABLES if name not in urls and (key := provider_key(name))}
            self._withheld = _withheld_from(urls[None], keys)
            sent = {name: key for name, key in keys.items() if name not in self._withheld}
            self._unnamed = {name: AiohttpUpstream(urls[None], sent.get(name)) for name in KEY_VARIABLES}
            self._unnamed[None] = AiohttpUpstream(urls[None], None)
        self._first_on_openai_routes: str | None = None
        self._last_observed: dict[Api, AiohttpUpstream] = {}

    def find(self, provider: str, is_main: bool) -> "AiohttpUpstream | None":
        name = upstream_provider(provider)
        if name in self._named or not is_main:
            return self._named.get(name)
        if form_for(name, "chat"):
            # OpenAI and vLLM have the same routes, so a promotion from one to the other would bring a stranger's key.
            self._first_on_openai_routes = self._first_on_openai_routes or name
            if name != self._first_on_openai_routes:
                return self._unnamed.get(None)
        return self._unnamed.get(name)

    def find_for_observed(self, api: Api, provider: str | None) -> "AiohttpUpstream | None":
        if provider and form_for(provider, api) and (upstream := self.find(provider, is_main=True)):
            self._last_observed[api] = upstream
            return upstream
        # The release does not say where the request belongs, and it must still be answered.
        if api in self._last_observed:
            return self._last_observed[api]
        if api == "messages" and "anthropic" in self._named:
            return self._named["anthropic"]
        with_api = [upstream for name, upstream in self._named.items() if form_for(name, api)]
        candidates = with_api or list(self._named.values())
        if self._unnamed:
            return self._unnamed["anthropic" if api == "messages" else self._first_on_openai_routes]
        return candidates[0] if len(candidates) == 1 else None

    def log_start(self) -> None:
        for name, upstream in self._named.items():
            log.info("Model calls for %s go to %s", name, upstream.origin)
        if self._unnamed:
            log.info("Model calls go to %s", self._unnamed[None].origin)
        for name in self._withheld:
            hint = f"If it needs that key, write --upstream {name}=URL."
            log.warning("%s is not sent to %s. %s", KEY_VARIABLES[name], self._unnamed[None].origin, hint)

    async def close(self) -> None:
        for upstream in (*self._named.values(), *self._unnamed.values()):
            await upstream.close()


def _withheld_from(url: Url, with_keys: Collection[str]) -> list[str]:
    """Returns the providers whose keys must not go to a URL that names no provider.

    A promotion can change the provider, so another machine gets a key only if no other key could be meant for it.
    """
    if is_loopback((url.host or "").strip("[]")):
        return []
    if url.scheme != "https":
        # An engine often has no TLS, and a hosted provider always has.
        return [name for name in with_keys if name != "vllm"]
    return list(with_keys) if len(with_keys) > 1 else []


class AiohttpUpstream:
    def __init__(self, url: Url, key: str | None) -> None:
        self.keys = (key,) if key else ()
        self.origin = origin_of(url)
        self._scheme = url.scheme or "http"
        self._urls = {api: f"{url}{path}" for api, path in PATHS.items()}
        proxy = proxy_for(url)
        self._proxy = proxy.url if proxy else None
        self._warned_at = float("-inf")
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: UpstreamRequest) -> "AiohttpReply":
        # A compressed stream would be held back until a block is full.
        headers = {"content-type": "application/json", **request.headers, "accept-encoding": "identity"}
        if request.api == "messages":
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
            if self.keys:
                headers["x-api-key"] = self.keys[0]
        elif self.keys:
            headers["authorization"] = f"Bearer {self.keys[0]}"
        self._session = self._session or self._new_session()
        try:
            response = await self._session.post(
                self._urls[request.api], data=request.body, headers=headers, allow_redirects=False, proxy=self._proxy
            )
        except _FAILURES as error:
            raise self.failure(error) from None
        return AiohttpReply(self, response)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def failure(self, error: BaseException) -> UpstreamFailed:
        """Returns the caller's error, and logs it now and then. aiohttp's own text may quote a proxy's login."""
        failure = describe_failure(error, "Check the gateway's --upstream, and that the model's server runs.")
        if monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = monotonic()
            log.warning("%s: %s", self.origin, failure)
        return failure

    def _new_session(self) -> aiohttp.ClientSession:
        """Returns a session, which needs a running event loop."""
        scheme = self._scheme
        # With a limit on connections, a call would wait until another's stream has ended.
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_IDLE_SECONDS[scheme], ssl=client_context() if scheme == "https" else True
        )
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS),
        )


class AiohttpReply:
    """aiohttp stops reading from the upstream while its small buffer is full, so a slow caller holds the model back."""

    def __init__(self, upstream: AiohttpUpstream, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = response.headers
        self._upstream = upstream
        self._response = response

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except _FAILURES as error:
            raise self._upstream.failure(error) from None

    async def close(self) -> None:
        # A response that was read to its end has given its connection back already.
        self._response.close()


def describe_failure(error: BaseException, hint: str) -> UpstreamFailed:
    """Returns aiohttp's error as one of ours. `hint` is the next step if the address may be wrong."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        hint = certificate_hint(error.certificate_error)  # type: ignore[arg-type]
        return UpstreamUnreachable("the upstream's certificate is not trusted", hint=hint)
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return UpstreamUnreachable("the proxy did not connect to the upstream", hint="Check HTTPS_PROXY and NO_PROXY.")
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return UpstreamUnreachable(f"no connection to the upstream was made within {CONNECT_SECONDS} s", hint=hint)
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return UpstreamUnreachable("the upstream's host name was not found", hint=hint)
    if isinstance(error, aiohttp.ClientSSLError):
        return UpstreamUnreachable("the TLS handshake with the upstream failed", hint="Check that it speaks https.")
    if isinstance(error, aiohttp.ClientConnectorError):
        return UpstreamUnreachable("the upstream did not accept a connection", hint=hint)
    if isinstance(error, TimeoutError):
        return UpstreamTimedOut(f"the upstream was silent for {SILENT_SECONDS} s", hint="Send the request again.")
    return UpstreamFailed("the upstream's reply broke off, or was not HTTP", hint="Send the request again.")
