"""Runs the HTTP API of `catalogctl serve`, which answers each route from a Resolver."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import msgspec

from catalogctl.model.errors import CatalogError, InvalidInput, NotFound, UsageError, missing_extra
from catalogctl.model.value import replace
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.runtime.release import ModelTarget, Release
from catalogctl.runtime.resolver import Resolver
from catalogctl.server.api import schemas
from catalogctl.server.api.preload import Preloader
from catalogctl.server.api.routes import ROUTES, ApiRoute, openapi_text
from catalogctl.server.gateway.options import GatewayOptions
from catalogctl.server.guards import Access, BodyReader, HttpError, parse_body, parse_query
from catalogctl.util.address import Address

try:
    from prometheus_client import CollectorRegistry, Histogram, generate_latest
    from starlette.routing import Route
    from starlette.types import Receive, Scope, Send

    from catalogctl.server.api.find_release import ReleaseFinder, digest_for_caller, shadow_digest
    from catalogctl.server.asgi_app import Application, error_fields, in_daemon_thread, status_of
    from catalogctl.server.listener import GRACE_SECONDS, SHARE_OF_FILES, Listener
except ImportError:
    raise missing_extra("serve", "serving over HTTP") from None

if TYPE_CHECKING:
    from catalogctl.server.gateway.routes import Gateway

# A cached answer would hide a rollback.
_HEADERS = {"Cache-Control": "no-store"}
# Kubernetes kills a pod 30 seconds after SIGTERM, unless it is told otherwise.
_GATEWAY_GRACE_SECONDS = 25
# The guard sets this key of the ASGI scope for a caller that has only the status token.
_IS_MONITOR = "catalogctl.is_monitor"
_MAX_WAITING_NUDGES = 8
_NUDGE_WAIT_SECONDS = 1
_LATENCY_BUCKETS = (1e-5, 1e-4, 1e-3, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)

_encode = msgspec.json.Encoder().encode


def serve(
    resolver: Resolver,
    preloader: Preloader,
    address: Address,
    access: Access,
    announce: Callable[[str], None],
    *,
    options: GatewayOptions | None,
    grace_seconds: int | None,
) -> str:
    """Serves until SIGTERM or SIGINT, and returns the URL that it listened on. With `options` it is a gateway."""
    gateway = _open_gateway(resolver, options) if options else None
    if grace_seconds is None:
        grace_seconds = _GATEWAY_GRACE_SECONDS if gateway else GRACE_SECONDS
    with Listener(
        api_app(resolver, preloader, access, gateway),
        address,
        headers=_HEADERS,
        share_of_files=gateway.share_of_files if gateway else SHARE_OF_FILES,
        grace_seconds=grace_seconds,
        on_stop=gateway.close if gateway else None,
    ) as listener:

        def on_start() -> None:
            announce(listener.url)
            if gateway:
                gateway.log_start()
            preloader.start()

        try:
            listener.run_until_signal(on_start)
        finally:
            preloader.stop()
    return listener.url


def _open_gateway(resolver: Resolver, options: GatewayOptions) -> "Gateway":
    try:
        # aiohttp is slow to import, and only a gateway needs it.
        from catalogctl.server.gateway.routes import Gateway
    except ImportError:
        raise missing_extra("serve", "the gateway") from None
    return Gateway(resolver, options)


def api_app(resolver: Resolver, preloader: Preloader, access: Access, gateway: "Gateway | None" = None) -> Application:
    handlers, bodies = ApiHandlers(resolver, preloader), BodyReader()
    probes = {route.path for route in ROUTES if route.is_probe}
    status_paths = {route.path for route in ROUTES if route.takes_status_token}

    def guard(scope: Scope) -> None:
        headers = dict(scope["headers"])
        if scope["path"] in status_paths and access.has_status_token(headers):
            scope[_IS_MONITOR] = True
        else:
            access.check(headers, is_probe=scope["path"] in probes)

    routes = [
        Route(route.path, _ApiEndpoint(route, getattr(handlers, route.name), bodies), methods=[route.method])
        for route in ROUTES
    ]
    if gateway:
        return Application(routes + gateway.routes(), _describe, guard, gateway.error_body)
    return Application(routes, _describe, guard)


class _ApiEndpoint:
    """Parses a route's input, calls its handler and sends the body that it returns.

    It is an ASGI application because Starlette's `Request` and `Response` add a tenth to the time of a request.
    """

    def __init__(self, route: ApiRoute, handler: Callable[..., Awaitable[bytes]], bodies: BodyReader) -> None:
        self._route = route
        self._takes_body = route.takes_body
        self._handler = handler
        self._bodies = bodies
        self._content_type = (b"content-type", route.media_type.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        schema, query = self._route.input, scope["query_string"]
        handler = partial(self._handler, is_monitor=True) if _IS_MONITOR in scope else self._handler
        if schema is None:
            answer = await handler()
        elif not self._takes_body:
            answer = await handler(parse_query(query, schema))
        elif query:
            raise UsageError(f"{self._route.path} takes no query", hint="Put the fields in the body.")
        else:
            answer = await self._bodies.handle(receive, lambda body: handler(parse_body(body, schema)))
        headers = [(b"content-length", b"%d" % len(answer)), self._content_type]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})


def _describe(error: CatalogError) -> object:
    if status_of(error) == 503:
        return error_fields(error, "See /v1/status and the server's log.")
    return error_fields(error, "/openapi.json describes each route.")


class ApiHandlers:
    """Has one method for each route in ROUTES, which returns the body of the response."""

    def __init__(self, resolver: Resolver, preloader: Preloader) -> None:
        self._resolver = resolver
        self._preloader = preloader
        self._finder = ReleaseFinder(resolver, preloader)
        self._reloading = asyncio.Lock()
        self._waiting_nudges = asyncio.Semaphore(_MAX_WAITING_NUDGES)
        self._metrics = CollectorRegistry()
        self._metrics.register(preloader.collector())
        self._latency = Histogram(
            "catalog_resolve_latency_seconds",
            "The time to resolve a release, first loads included.",
            buckets=_LATENCY_BUCKETS,
            registry=self._metrics,
        )

    async def resolve(self, query: schemas.ResolveQuery) -> bytes:
        release = await self._resolve(query.product, query)
        shadow = self._resolver.shadow(release, query.request_id) if query.request_id else None
        return _resolve_answer(release._original or release, shadow.bundle_digest if shadow else None)

    async def request(self, body: schemas.RequestQuestion) -> bytes:
        release = await self._release(body)
        try:
            request = release.request(
                body.provider,
                body.conversation,
                variables=body.variables,
                prompt=body.prompt,
                agent=body.agent,
                model=body.model,
                fallback=int(body.fallback),
            )
        except (UsageError, NotFound) as error:
            # 404 tells a client to resolve again, which would not help here.
            raise InvalidInput(error.message, path=error.place, hint=error.hint) from None
        return _encode(_assembled(release, body, request))

    async def authorize(self, body: schemas.AuthorizeQuestion) -> bytes:
        release = await self._release(body)
        guarded = replace(release, is_shadow=True) if body.shadow else release
        decision = guarded.authorize(body.tool, body.arguments, role=body.role, agent=body.agent, prompt=body.prompt)
        return _encode(
            schemas.Authorized(
                bundle_digest=digest_for_caller(release),
                outcome=decision.outcome,
                cause=decision.cause,
                reason=decision.reason,
                side_effect=decision.side_effect,
                handler=decision.handler,
                egress=decision.egress,
                identity=decision.identity,
            )
        )

    async def score(self, body: schemas.ScoreQuestion) -> bytes:
        release = await self._release(body)
        release = await self._finder.as_drawn(release, body)
        paired = self._resolver.score(release, body.request_id, body.score, body.conversation or body.sticky)
        return _encode(schemas.Scored(digest_for_caller(release), paired))

    async def reload(self) -> bytes:
        async with self._reloading:
            await in_daemon_thread(self._resolver.reload)
        return await self.status()

    async def nudge(self, query: schemas.NudgeQuery, is_monitor: bool = False) -> bytes:
        seq = int(query.seq) if query.seq else None
        refreshes = self._resolver._feed.nudge(query.product or None, query.label or None, seq)
        # With too many waiting, this nudge counts like any other. Only its answer does not wait for the read.
        if not self._waiting_nudges.locked():
            with suppress(TimeoutError):
                async with self._waiting_nudges, asyncio.timeout(_NUDGE_WAIT_SECONDS):
                    for refresh in refreshes:
                        await _until_done(refresh)
        return await self.status(is_monitor)

    async def status(self, is_monitor: bool = False) -> bytes:
        status = self._preloader.status()
        return _encode(status.redacted() if is_monitor else status)

    async def metrics(self) -> bytes:
        return generate_latest(self._metrics)

    async def openapi(self) -> bytes:
        return openapi_text().encode()

    async def healthz(self) -> bytes:
        return _encode(schemas.Health(ok=True))

    async def readyz(self) -> bytes:
        if not self._preloader.status().ready:
            raise HttpError(
                503, "not-ready", "a cell has no release to serve", "/v1/status and the server's log say why."
            )
        return _encode(schemas.Health(ok=True))

    async def _release(self, body: schemas.AboutRelease) -> Release:
        """Returns the release that a body names by a call's id or a digest, or else resolves the body's product."""
        if body.call_id is not None:
            return await self._finder.by_call_id(body.call_id, body)
        if body.bundle_digest is not None:
            return await self._finder.by_digest(body.bundle_digest, body)
        if body.product is None:
            hint = (
                "Send the `bundle_digest` that /v1/resolve gave, the `call_id` that the gateway gave, or a `product`."
            )
            raise UsageError("the body names no release", hint=hint)
        return await self._resolve(body.product, body)

    async def _resolve(self, product: str, scope: schemas.ResolveQuery | schemas.AboutRelease) -> Release:
        started = perf_counter()
        try:
            return await self._finder.resolve(product, scope)
        finally:
            self._latency.observe(perf_counter() - started)


async def _until_done(refresh: Refresh) -> None:
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The server has stopped, and its loop is closed.
            loop.call_soon_threadsafe(done.set)

    refresh.when_done(wake)
    await done.wait()


def _assembled(release: Release, body: schemas.RequestQuestion, request: dict[str, Any]) -> schemas.Assembled:
    """Returns the answer of /v1/request. That of /v1/resolve already describes a call of the main prompt."""
    if body.prompt is None and body.agent is None and not body.fallback:
        return schemas.Assembled(digest_for_caller(release), request)
    target = release.target(prompt=body.prompt, agent=body.agent, fallback=int(body.fallback))
    return schemas.Assembled(
        bundle_digest=digest_for_caller(release),
        request=request,
        provider=body.provider or target.provider,
        span_attributes=target.span_attributes | ({"gen_ai.request.model": body.model} if body.model else {}),
        fallbacks=_fallback_models(target.fallbacks),
        guardrails=target.guardrails,
    )


def _fallback_models(targets: list[ModelTarget]) -> list[schemas.FallbackModel]:
    return [schemas.FallbackModel(each.fallback, each.provider, each.model) for each in targets]


@lru_cache(maxsize=256)
def _resolve_answer(release: Release, candidate_digest: str | None) -> bytes:
    """Returns the answer of /v1/resolve. The cache is safe: a new `source` or `seq` makes a new Release object."""
    return _encode(
        schemas.Resolved(
            **release.replay,
            provider=release.provider,
            span_attributes=release.span_attributes,
            judge_cache_key=release.judge_cache_key,
            guardrails=release.guardrails,
            router=release.router,
            config=release.config,
            fallbacks=_fallback_models(release.fallbacks),
            shadow_bundle_digest=shadow_digest(candidate_digest) if candidate_digest else None,
            candidate_bundle_digest=candidate_digest,
        )
    )
