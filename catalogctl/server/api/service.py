"""What each route does."""

import asyncio
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import lru_cache, partial
from itertools import accumulate
from time import perf_counter
from typing import TypeVar

import msgspec
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import HistogramMetricFamily

from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.names import DEFAULT_CELL, PRODUCTION
from catalogctl.model.value import replace
from catalogctl.runtime.release import Release
from catalogctl.runtime.resolver import Resolver
from catalogctl.server.api import shapes
from catalogctl.server.api.refusals import Refusal
from catalogctl.server.api.startup import Startup

T = TypeVar("T")

_MAX_FIRST_LOADS = 16
_LATENCY_BUCKETS = (1e-5, 1e-4, 1e-3, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)

_encode = msgspec.json.Encoder().encode
_OK = _encode(shapes.Health(ok=True))


class _Latency:
    """Only the event loop touches it, so it does without the locks of prometheus_client's Histogram."""

    def __init__(self) -> None:
        self._counts = [0] * (len(_LATENCY_BUCKETS) + 1)
        self._sum = 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(_LATENCY_BUCKETS, seconds)] += 1
        self._sum += seconds

    def collect(self) -> Iterator[HistogramMetricFamily]:
        buckets = list(zip((*map(str, _LATENCY_BUCKETS), "+Inf"), accumulate(self._counts), strict=True))
        meaning = "The time to resolve a release, first loads included."
        yield HistogramMetricFamily("catalog_resolve_latency_seconds", meaning, buckets=buckets, sum_value=self._sum)


class Service:
    def __init__(self, resolver: Resolver, startup: Startup) -> None:
        self._resolver = resolver
        self._startup = startup
        self._first_loads = asyncio.Semaphore(_MAX_FIRST_LOADS)
        self._reloading = asyncio.Lock()
        self._metrics = CollectorRegistry()
        self._metrics.register(resolver.collector())
        self._latency = _Latency()
        self._metrics.register(self._latency)

    async def resolve(self, query: shapes.ResolveQuery) -> bytes:
        release = await self._resolve(query.product, query)
        shadow = self._resolver.shadow(release, query.request_id) if query.request_id else None
        return _encoded(release, shadow.bundle_digest if shadow else None)

    async def request(self, asked: shapes.RequestQuestion) -> bytes:
        release = await self._release(asked)
        try:
            body = release.request(
                asked.provider,
                asked.conversation,
                variables=asked.variables,
                prompt=asked.prompt,
                agent=asked.agent,
                model=asked.model,
            )
        except (UsageError, NotFound) as error:
            # 404 tells a client to resolve again, which would not help here.
            raise InvalidInput(error.message, path=error.place, hint=error.hint) from None
        return _encode(shapes.Assembled(release.bundle_digest, body))

    async def authorize(self, asked: shapes.AuthorizeQuestion) -> bytes:
        release = await self._release(asked)
        if asked.shadow:
            release = replace(release, is_shadow=True)
        decision = release.authorize(asked.tool, asked.arguments, role=asked.role, agent=asked.agent)
        fields = (getattr(decision, name) for name in shapes.Authorized.__struct_fields__[1:])
        return _encode(shapes.Authorized(release.bundle_digest, *fields))

    async def score(self, asked: shapes.ScoreQuestion) -> bytes:
        release = await self._release(asked)
        paired = self._resolver.score(release, asked.request_id, asked.score)
        return _encode(shapes.Scored(release.bundle_digest, paired))

    async def reload(self) -> bytes:
        async with self._reloading:
            await _off_loop(self._resolver.reload)
        return await self.status()

    async def status(self) -> bytes:
        return _encode(self._startup.status())

    async def metrics(self) -> bytes:
        return generate_latest(self._metrics)

    async def healthz(self) -> bytes:
        return _OK

    async def readyz(self) -> bytes:
        if not self._startup.status().ready:
            raise Refusal(503, "not-ready", "a release is not loaded yet", "The server's log says why.")
        return _OK

    async def _release(self, asked: shapes.AboutRelease) -> Release:
        if asked.bundle_digest is None:
            if asked.product is None:
                hint = "Send the `bundle_digest` that /v1/resolve gave, or a `product`."
                raise UsageError("the body names no release", hint=hint)
            return await self._resolve(asked.product, asked)
        release = self._resolver.held(asked.bundle_digest)
        if asked.product not in (None, release.product):
            hint = "Send the `bundle_digest` that was resolved for this product."
            raise InvalidInput(f"that digest is a release of {release.product}, not of {asked.product}", hint=hint)
        return release

    async def _resolve(self, product: str, scope: shapes.ResolveQuery | shapes.AboutRelease) -> Release:
        cell, label, started = scope.cell or DEFAULT_CELL, scope.label or PRODUCTION, perf_counter()
        arguments = (product, cell, scope.tenant or None, scope.sticky, label)
        try:
            if (product, cell, label) in self._startup.loaded:
                return self._resolver.resolve(*arguments)
            async with self._first_loads:
                release = await _off_loop(partial(self._resolver.resolve, *arguments))
            self._startup.loaded.add((product, cell, label))
            return release
        finally:
            self._latency.observe(perf_counter() - started)


@lru_cache(maxsize=256)
def _encoded(release: Release, shadow_digest: str | None) -> bytes:
    """A release is hashed by identity, and a change of `source` or `seq` makes a new one."""
    return _encode(
        shapes.Resolved(
            **release.replay,
            provider=release.provider,
            span_attributes=release.span_attributes,
            judge_cache_key=release.judge_cache_key,
            guardrails=release.guardrails,
            router=release.router,
            shadow_bundle_digest=shadow_digest,
        )
    )


async def _off_loop(call: Callable[[], T]) -> T:
    """On a daemon thread: with asyncio's own threads, a silent registry would hold up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="catalogctl-load", daemon=True).start()
    return await asyncio.wrap_future(future)
