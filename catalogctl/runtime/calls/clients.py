"""Makes the httpx2 clients that enforce a release on every model call of the OpenAI or Anthropic SDK.

The SDK gets a client with one transport, which enforces. That sends through a second, plain client, which has the
proxies, mounts and certificates. So no setting can route a request round the enforcement.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Self, TypedDict, Unpack

from catalogctl.model.errors import UsageError, missing_extra
from catalogctl.model.names import PRODUCTION, dns_label
from catalogctl.request.wire.caller_request import CallContext
from catalogctl.runtime.calls.call_reply import CallReply, ReplyStream, refusal
from catalogctl.runtime.calls.choose_release import ServedProduct
from catalogctl.runtime.calls.client_paths import api_of, path_refusal
from catalogctl.runtime.calls.drivers import AsyncDriver, SyncDriver, run_blocking
from catalogctl.runtime.calls.upstream import UpstreamFailed
from catalogctl.runtime.calls.upstream_settings import (
    KEY_VARIABLES,
    checked_key,
    key_for,
    upstream_provider,
    upstream_url,
)
from catalogctl.runtime.release_source import ReleaseSource
from catalogctl.runtime.resolver_arguments import refuse_unknown, tenant_name

try:
    import httpx2

    from catalogctl.runtime.calls.client_upstreams import ClientUpstreams, OtherUpstream
except ModuleNotFoundError:
    raise missing_extra("client", "an HTTP client for an SDK") from None

# These are the defaults of both SDKs.
_TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)

# These settings shape the SDK's request, and the others say how a request is sent.
_REQUEST_SETTINGS = frozenset({"auth", "base_url", "headers", "params", "timeout"})
_SENDING_SETTINGS = frozenset(
    {"cert", "event_hooks", "http1", "http2", "limits", "mounts", "proxy", "transport", "trust_env", "verify"}
)


class ClientOptions(TypedDict, total=False):
    """What holds for every call of a client. A request's `catalog` object or Catalog-* headers take precedence.

    Attributes:
        variables: The values of the prompt's variables.
        tenant, sticky, label: These are as for `Resolver.resolve`.
        role, agent, prompt: These are as for `Release.authorize`. The agent or prompt is also the one that is sent.
        approves: The tools for which the application itself asks the guard, and then a person.
        observe: If true, requests and replies pass unchanged, and the differences are only counted.
        upstreams: For a provider other than the SDK's, its base URL or a pair of that and its key, by provider.
        http: Settings for `httpx2.Client`, such as `proxy`, `verify`, `headers` or `transport`.
    """

    variables: Mapping[str, Any]
    tenant: str | None
    sticky: str | None
    label: str
    role: str | None
    agent: str | None
    prompt: str | None
    approves: Iterable[str]
    observe: bool
    upstreams: Mapping[str, str | tuple[str, str | None]]
    http: Mapping[str, Any]


def enforcing_client(
    resolver: ReleaseSource, product: str, cell: str, **options: Unpack[ClientOptions]
) -> httpx2.Client:
    """Returns the client of `Resolver.http_client`."""
    setup = _ClientSetup(product, cell, options)
    driver = SyncDriver(resolver, setup.products, defaults=setup.defaults, only_observes=setup.only_observes)
    transport = _EnforcingTransport(setup, driver, httpx2.Client(**setup.sending_settings))
    return _EnforcingClient(transport=transport, **setup.request_settings)


def async_enforcing_client(
    resolver: ReleaseSource, product: str, cell: str, **options: Unpack[ClientOptions]
) -> httpx2.AsyncClient:
    """Returns the client of `Resolver.async_http_client`."""
    setup = _ClientSetup(product, cell, options)
    driver = AsyncDriver(resolver, setup.products, defaults=setup.defaults, only_observes=setup.only_observes)
    transport = _AsyncEnforcingTransport(setup, driver, httpx2.AsyncClient(**setup.sending_settings))
    return _AsyncEnforcingClient(transport=transport, **setup.request_settings)


class _ClientSetup:
    """A client's options, checked and sorted."""

    def __init__(self, product: str, cell: str, options: ClientOptions) -> None:
        refuse_unknown(options, ClientOptions.__optional_keys__, "an option of a client")
        label = dns_label(options.get("label", PRODUCTION), "label")
        self.products = {product: ServedProduct(dns_label(product, "product"), dns_label(cell, "cell"), label)}
        self.defaults = _call_context(options)
        self.only_observes = bool(options.get("observe"))
        self._others = {
            upstream_provider(provider): _other_upstream(provider, given)
            for provider, given in _mapping(options, "upstreams").items()
        }
        http = _mapping(options, "http")
        refuse_unknown(http, _REQUEST_SETTINGS | _SENDING_SETTINGS, "a setting that `http` takes")
        http = {"timeout": _TIMEOUT, "limits": _LIMITS, **http}
        self.request_settings = {name: value for name, value in http.items() if name in _REQUEST_SETTINGS}
        self.sending_settings = {name: value for name, value in http.items() if name in _SENDING_SETTINGS}
        self._own_headers = frozenset(httpx2.Headers(http.get("headers")))

    def upstreams(self, client: httpx2.Client | httpx2.AsyncClient, request: httpx2.Request) -> ClientUpstreams:
        return ClientUpstreams(client, request, self._own_headers, self._others)

    def refusal_of_path(self, request: httpx2.Request) -> httpx2.Response | None:
        """Returns the response to a request that is no model call, or None if that may be sent."""
        error = None if self.only_observes else path_refusal(request.method, request.url.path)
        if error is None:
            return None
        return _whole_response(refusal("messages" if "anthropic-version" in request.headers else "chat", error))


def _mapping(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    value = options.get(name) or {}
    if not isinstance(value, Mapping):
        raise UsageError(f"`{name}` cannot be of the type {type(value).__name__}", hint="Pass a dict.")
    return dict(value)


def _call_context(options: ClientOptions) -> CallContext:
    approves = options.get("approves") or ()
    names = list(approves) if isinstance(approves, Iterable) else [approves]
    if isinstance(approves, str) or not all(isinstance(name, str) for name in names):
        raise UsageError("`approves` must be a collection of tools' names", hint='Write it like ["refund_order"].')
    for name in ("role", "agent", "prompt"):
        if not isinstance(options.get(name), str | None):
            raise UsageError(f"`{name}` must be a string", hint="Pass its name in the catalog.")
    tenant, sticky = options.get("tenant"), options.get("sticky")
    return CallContext(
        variables=_mapping(options, "variables"),
        tenant=None if tenant is None else tenant_name(tenant),
        sticky=None if sticky is None else str(sticky),
        role=options.get("role"),
        agent=options.get("agent"),
        prompt=options.get("prompt"),
        approves=frozenset(names),
    )


def _other_upstream(provider: str, given: object) -> OtherUpstream:
    refuse_unknown([upstream_provider(provider)], frozenset(KEY_VARIABLES), "a provider that `upstreams` takes")
    option, hint = f"the upstream of {provider}", "Write it like http://127.0.0.1:8000/v1."
    if isinstance(given, tuple) and len(given) == 2:
        key = checked_key(str(given[1] or ""), f"the key for {provider}")
        return OtherUpstream(upstream_url(str(given[0]), option, hint), key)
    url = upstream_url(str(given), option, hint)
    return OtherUpstream(url, key_for(upstream_provider(provider), url))


def _whole_response(reply: CallReply) -> httpx2.Response:
    if reply.error:
        _raise_library_error(reply.error)
    return httpx2.Response(reply.status, headers=reply.headers, content=reply.body)


def _raise_library_error(error: Exception) -> None:
    """Raises the error of httpx2 that caused ours, if one did, so that the SDK sees a timeout or a lost connection."""
    if isinstance(error.__cause__, httpx2.RequestError):
        raise error.__cause__ from None


def _without_catalog_headers(request: httpx2.Request) -> httpx2.Request:
    headers = [(name, value) for name, value in request.headers.raw if not name.lower().startswith(b"catalog-")]
    return httpx2.Request(
        request.method, request.url, headers=headers, stream=request.stream, extensions=request.extensions
    )


class _EnforcingClient(httpx2.Client):
    def __deepcopy__(self, memo: object) -> Self:
        """Returns the client itself. Frameworks copy their state, and connections cannot be copied."""
        return self


class _AsyncEnforcingClient(httpx2.AsyncClient):
    def __deepcopy__(self, memo: object) -> Self:
        return self


class _EnforcingTransport(httpx2.BaseTransport):
    def __init__(self, setup: _ClientSetup, driver: SyncDriver, sender: httpx2.Client) -> None:
        self._setup = setup
        self._driver = driver
        self._sender = sender

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        api = api_of(request.method, request.url.path)
        if api is None:
            refused = self._setup.refusal_of_path(request)
            return refused or self._sender.send(_without_catalog_headers(request), stream=True)
        upstreams = self._setup.upstreams(self._sender, request)
        reply = self._driver.call(api, request.read(), dict(request.headers.items()), upstreams)
        if reply.stream is None:
            return _whole_response(reply)
        return httpx2.Response(reply.status, headers=reply.headers, stream=_BlockingBody(reply.stream))

    def close(self) -> None:
        self._sender.close()


class _AsyncEnforcingTransport(httpx2.AsyncBaseTransport):
    def __init__(self, setup: _ClientSetup, driver: AsyncDriver, sender: httpx2.AsyncClient) -> None:
        self._setup = setup
        self._driver = driver
        self._sender = sender

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        api = api_of(request.method, request.url.path)
        if api is None:
            refused = self._setup.refusal_of_path(request)
            return refused or await self._sender.send(_without_catalog_headers(request), stream=True)
        upstreams = self._setup.upstreams(self._sender, request)
        reply = await self._driver.call(api, await request.aread(), dict(request.headers.items()), upstreams)
        if reply.stream is None:
            return _whole_response(reply)
        return httpx2.Response(reply.status, headers=reply.headers, stream=_AsyncBody(reply.stream))

    async def aclose(self) -> None:
        await self._driver.close()
        await self._sender.aclose()


class _BlockingBody(httpx2.SyncByteStream):
    def __init__(self, stream: ReplyStream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        try:
            while chunk := run_blocking(self._stream.read()):
                yield chunk
        except UpstreamFailed as failure:
            _raise_library_error(failure)
            raise

    def close(self) -> None:
        run_blocking(self._stream.close())


class _AsyncBody(httpx2.AsyncByteStream):
    def __init__(self, stream: ReplyStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._stream.read():
                yield chunk
        except UpstreamFailed as failure:
            _raise_library_error(failure)
            raise

    async def aclose(self) -> None:
        await self._stream.close()
