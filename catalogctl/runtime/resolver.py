"""Defines `Resolver`, which gives each request one verified release from memory."""

import copy
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, Self, Unpack

from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.names import DEFAULT_CELL, PRODUCTION, dns_label
from catalogctl.model.refs import digest_prefix
from catalogctl.model.schema_validation import suggestion
from catalogctl.runtime.calls.delivered_calls import DeliveredCalls
from catalogctl.runtime.calls.telemetry import CallTelemetry
from catalogctl.runtime.canary.draw import is_shadowed
from catalogctl.runtime.canary.tally import Comparison
from catalogctl.runtime.own_scopes import NamedTenants
from catalogctl.runtime.refresh_attempt import wait_for_refreshes
from catalogctl.runtime.registry_feed import RegistryFeed
from catalogctl.runtime.release import Release
from catalogctl.runtime.release_feed import ReleaseFeed
from catalogctl.runtime.resolver_arguments import Place, Preload, WorkerArguments, preloaded, tenant_name, worker_of
from catalogctl.runtime.status import Status

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Client

    from catalogctl.runtime.calls.clients import ClientOptions
    from catalogctl.runtime.guarded_tools import GuardOptions, ToolDecorator


class Resolver:
    """Gives each request one verified release from memory, and follows promotions and rollbacks in the background.

    Make one for each process. It is safe across threads, asyncio and `fork`.

    Args:
        registry: A directory or HOST/PREFIX. The default is CATALOG_REGISTRY.
        trust: A trust root, to follow the published policy, or a policy file. The default is CATALOG_TRUST.
        ttl: Seconds between refreshes.
        preload: What to load at once, each as PRODUCT, PRODUCT/CELL or PRODUCT/CELL:LABEL.
        handlers: The names of this worker's tool handlers, or a mapping from those to the functions. A bundle that
            needs another, or whose tools do not fit the functions' signatures, is not swapped in.
        variables: The variables that the application supplies. A bundle that requires another is not swapped in.
        weight_digest: The weights that this worker's engine runs. A bundle for others is not swapped in.
        serving_image: The image that the engine runs, checked in the same way.
        engine_digest: The digest of the engine's settings, as `export vllm` prints it. It is checked in the same way,
            except that an undo goes through.
        engine_weights: The weights that `engine_digest` is about, if they may be other than a bundle's own.
        app_image: The application's image, which is recorded in each release. The default is CATALOG_APP_IMAGE.
        engine: The engine's settings, by their keys in a serving config. A difference is only reported.
        on_activate: It is called with a release before its bundle is swapped in, and raises to refuse it.
        fallback: A folder from `catalogctl copy --to DIR`, for a first start while the registry is down.
        state_dir: Where the last known good is kept. The default is CATALOG_STATE_DIR.
        start_timeout: Seconds before a first load turns to the disk.
        settle: Seconds by which the registry's reads may lag behind its writes.

    Raises:
        InvalidInput: The policy cannot be read.
        CatalogError: An argument is wrong, or something in `preload` has nothing to serve.

    Example:
        resolver = Resolver("registry.example/catalog", trust="trust.yaml", preload="support-agent/us-east")
        release = resolver.resolve("support-agent", "us-east", tenant="acme", sticky=conversation_id)
        body = release.request("openai", conversation, variables={"locale": "de"})
    """

    def __init__(
        self,
        registry: Place | None = None,
        *,
        trust: Place | None = None,
        ttl: float = 10,
        preload: Preload = (),
        handlers: Iterable[str] | Mapping[str, Callable[..., Any]] | None = None,
        variables: Iterable[str] | None = None,
        weight_digest: str | None = None,
        serving_image: str | None = None,
        engine_digest: str | None = None,
        engine_weights: str | None = None,
        app_image: str | None = None,
        engine: Mapping[str, Any] | None = None,
        on_activate: Callable[[Release], object] | None = None,
        fallback: Place | None = None,
        state_dir: Place | None = None,
        start_timeout: float = 5,
        settle: float = 0,
    ) -> None:
        worker = worker_of(
            handlers=handlers,
            variables=variables,
            weight_digest=weight_digest,
            serving_image=serving_image,
            engine_digest=engine_digest,
            engine_weights=engine_weights,
            app_image=app_image,
            engine=engine,
            on_activate=on_activate,
        )
        feed = RegistryFeed(
            worker,
            registry,
            trust=trust,
            ttl=ttl,
            fallback=fallback,
            state_dir=state_dir,
            start_timeout=start_timeout,
            settle=settle,
        )
        self._start(feed, preload)

    @classmethod
    def from_source(
        cls,
        directory: Place = ".",
        *,
        preload: Preload = (),
        bundles: Iterable[str] | None = None,
        **worker: Unpack[WorkerArguments],
    ) -> Self:
        """Returns a resolver that serves a working tree, unsigned, to every cell, tenant and label. It writes nothing.

        Each `resolve` sees the files as last saved. While they have an error that would stop a push, it raises that.

        Args:
            directory: The catalog's folder, or one below it.
            bundles: The ids of the bundle files to serve. The default is all.
            preload, worker: These are as for `Resolver`, from `handlers` to `on_activate`.

        Example:
            resolver = Resolver.from_source("catalog")
        """
        # This loads the file formats and the secret scanner.
        from catalogctl.runtime.drafts.draft_feed import DraftFeed

        known = ["preload", "bundles", *WorkerArguments.__annotations__]
        if unknown := [name for name in worker if name not in known]:
            advice = suggestion(unknown[0], known) or f"It takes {', '.join(known)}."
            raise TypeError(f"Resolver.from_source() got an unexpected keyword argument {unknown[0]!r}. {advice}")
        resolver = cls.__new__(cls)
        resolver._start(DraftFeed(worker_of(**worker), Path(directory), bundles), preload)
        return resolver

    def _start(self, feed: ReleaseFeed, preload: Preload) -> None:
        self._feed = feed
        self._cells = feed.cells
        self._earlier = feed.earlier
        self._tally = feed.tally
        self._telemetry = CallTelemetry()
        self._delivered = DeliveredCalls()
        try:
            self.load(preload)
        except BaseException:
            self.close()
            raise

    def resolve(
        self,
        product: str,
        cell: str = DEFAULT_CELL,
        tenant: str | None = None,
        sticky: str | None = None,
        label: str = PRODUCTION,
    ) -> Release:
        """Returns the release for one request. Keep it for the whole attempt. Only a cell's first call does I/O.

        In a process that was frozen, as on AWS Lambda, it first waits up to 2 seconds for one refresh.

        Args:
            product: The product's name.
            cell: The cell that this worker runs in.
            tenant: The tenant of the request. One with no entry of its own gets its cell's release.
            sticky: A key, such as a conversation's id, that decides whether the request gets a canary.
            label: The label to follow.

        Raises:
            NotFound: The label has nothing for this scope.
            VerificationError: What it has fails verification, and there is no last known good.
            Unreachable: The first load could not read the registry, and nothing is on the disk.

        Example:
            release = resolver.resolve("support-agent", "us-east", tenant="acme")
        """
        try:
            cached = self._cells[product, cell, label]
        except KeyError:
            cached = None
        if cached is None or time() > cached.good_until:
            route = self._feed.route(product, cell, None if tenant is None else tenant_name(tenant), label)
        elif tenant is None:
            route = cached.cell
        else:
            route = cached.tenants.get(tenant if tenant.__class__ is str else tenant_name(tenant), cached.cell)
        if route.canary is not None and sticky is not None and sticky != "":
            return route.drawn_by(sticky)
        if route.release is None:
            assert route.error
            raise copy.copy(route.error)
        return route.release

    async def aresolve(
        self,
        product: str,
        cell: str = DEFAULT_CELL,
        tenant: str | None = None,
        sticky: str | None = None,
        label: str = PRODUCTION,
    ) -> Release:
        """Does what `resolve` does, and keeps a first load or a wait after a freeze off the event loop.

        It takes the same `product`, `cell`, `tenant`, `sticky` and `label`, and raises the same errors.

        Example:
            release = await resolver.aresolve("support-agent", "us-east")
        """
        cached = self._cells.get((product, cell, label))
        if cached is None or time() > cached.good_until:
            import asyncio

            return await asyncio.to_thread(self.resolve, product, cell, tenant, sticky, label)
        return self.resolve(product, cell, tenant, sticky, label)

    def load(self, preload: Preload) -> None:
        """Loads cells now, so that no request has to wait for them.

        Args:
            preload: One or more of PRODUCT, PRODUCT/CELL and PRODUCT/CELL:LABEL.

        Raises:
            CatalogError: One of them has nothing to serve. The errors are those of `resolve`.

        Example:
            resolver.load(["support-agent/us-east", "search"])
        """
        self._feed.load(preloaded(preload))

    def pin(self, product: str, digest: str) -> Release:
        """Returns any signed, unrevoked bundle, for evals and replays. It checks no gate, so never serve it.

        Args:
            product: The product's name.
            digest: The bundle's digest, or a prefix that matches only one.

        Raises:
            NotFound: The registry has no such bundle.
            VerificationError: The bundle is unsigned, revoked or damaged.
            Unreachable: The registry cannot be read.

        Example:
            release = resolver.pin(attempt["product"], attempt["bundle_digest"])
        """
        return self._feed.pin(dns_label(product, "product"), digest_prefix(digest))

    def held(self, bundle_digest: str, cell: str | None = None, tenant: str | None = None) -> Release:
        """Returns a release that is served, or lately was, for a caller that could keep only its digest.

        Args:
            bundle_digest: The `bundle_digest` of a release that `resolve` gave.
            cell: With it, a bundle that was rolled back in this cell is refused, even if another is still served it.
            tenant: The same, for one tenant of that cell.

        Raises:
            NotFound: The bundle is not known here, was rolled back, or was a break-glass that has expired.

        Example:
            release = resolver.held(job.bundle_digest, "us-east")
        """
        release = self._feed.held(bundle_digest, cell, tenant)
        if release is None:
            hint = "Resolve again, and start the attempt anew."
            raise NotFound("no release with that digest is being served", hint=hint)
        return release

    def resume(
        self, product: str, cell: str, digest: str, tenant: str | None = None, label: str = PRODUCTION
    ) -> Release:
        """Returns a release that the scope was served, for an attempt that has waited, such as for an approval.

        It may read the registry. The release must still pass its gates, and be neither held nor revoked.

        Args:
            product, cell, tenant, label: The scope, as for `resolve`.
            digest: The `bundle_digest` that the attempt began with, or a prefix that matches only one.

        Raises:
            NotFound: The scope was never served that bundle, or it was rolled back.
            VerificationError: The bundle is revoked, or no longer passes its gates.
            Unreachable: The registry cannot be read, and the release is not at hand.

        Example:
            release = resolver.resume("support-agent", "us-east", attempt["bundle_digest"], tenant="acme")
        """
        return self._earlier.resume(product, cell, digest, tenant, label)

    def http_client(self, product: str, cell: str = DEFAULT_CELL, **options: "Unpack[ClientOptions]") -> "Client":
        """Returns an `httpx2` client for the OpenAI or Anthropic SDK, which sends every call as the release has it.

        Args:
            product, cell: The scope, as for `resolve`.
            options: What the application says about each call, such as `variables`, `tenant` and `approves`.

        Example:
            client = OpenAI(http_client=resolver.http_client("support-agent", "us-east", variables={"locale": "de"}))
        """
        from catalogctl.runtime.calls.clients import enforcing_client

        return enforcing_client(self, product, cell, **options)

    def async_http_client(
        self, product: str, cell: str = DEFAULT_CELL, **options: "Unpack[ClientOptions]"
    ) -> "AsyncClient":
        """Does what `http_client` does, for an async SDK. It takes the same `product`, `cell` and `options`.

        Example:
            client = AsyncOpenAI(http_client=resolver.async_http_client("support-agent", "us-east"))
        """
        from catalogctl.runtime.calls.clients import async_enforcing_client

        return async_enforcing_client(self, product, cell, **options)

    def guarded(self, product: str, cell: str = DEFAULT_CELL, **options: "Unpack[GuardOptions]") -> "ToolDecorator":
        """Returns a decorator for tool functions, which asks the guard of the attempt's release before each call.

        Args:
            product, cell: The scope, as for `resolve`.
            options: Who calls, such as `tenant` and `role`, and how to ask a person.

        Example:
            @resolver.guarded("support-agent", "us-east", role="agent")
            def refund_order(context: RunContext, order_id: str, amount: float) -> str: ...
        """
        from catalogctl.runtime.guarded_tools import ToolDecorator

        return ToolDecorator(self, product, cell, **options)

    def shadow(self, release: Release, request_id: str) -> Release | None:
        """Returns the canary, with tools that write stubbed, if this request is in the compared sample; else None.

        Args:
            release: The release that `resolve` gave the request.
            request_id: The request's id, which decides whether it is in the sample.

        Example:
            if candidate := resolver.shadow(release, request_id):
                resolver.score(candidate, request_id, judge(run(candidate)))
        """
        if release._shadow and is_shadowed(release.product, request_id, release._shadow[1]):
            return release._shadow[0]
        return None

    def score(self, release: Release, request_id: str, score: float, conversation: str | None = None) -> bool:
        """Records how well a release answered a request. Returns True if this gave the request both of its scores.

        Args:
            release: The release that answered, from `resolve` or from `shadow`.
            request_id: The id by which the two scores are paired.
            score: Higher is better.
            conversation: An id that requests share if they are not independent. The default is the sticky key.

        Raises:
            CatalogError: The score is not a finite number.

        Example:
            resolver.score(release, request_id, judge(answer))
        """
        return self._tally.add_score(release, request_id, score, conversation)

    def comparisons(self) -> list[Comparison]:
        """Returns how each running canary has scored against production, in the pairs that this process has."""
        return self._tally.comparisons()

    def reload(self) -> Status:
        """Reads the policy and every label in full, now. A failure keeps the last known good, and is in the status."""
        self._feed.reload()
        return self.status()

    def nudge(
        self, product: str | None = None, label: str | None = None, seq: int | None = None, *, wait: float = 1
    ) -> Status:
        """Polls the registry now, without waiting for the TTL, and returns the status. It is for `POST /v1/nudge`.

        A nudge says only when to read, never what to serve. However many come, a label is read for them once a second.

        Args:
            product: The product that has moved. The default is all that are loaded.
            label: The label that has moved. Naming it saves two requests.
            seq: The number of its new record. A resolver that has read that far reads nothing for this nudge.
            wait: The most seconds to wait for the read, which goes on after that. With 0 it does not block.

        Example:
            status = resolver.nudge("support-agent", "production")
        """
        if not (seq is None or isinstance(seq, int)):
            raise UsageError(f"seq cannot be of the type {type(seq).__name__}", hint="Pass it as an integer.")
        wait_for_refreshes(self._feed.nudge(product or None, label or None, seq), wait)
        return self.status()

    def status(self) -> Status:
        """Returns what each cell is served, and what has gone wrong. It waits for no I/O."""
        return self._feed.status()

    def collector(self) -> Any:
        """Returns the metrics for `prometheus_client.REGISTRY.register`. It needs the extra `serve`."""
        return self._collector({})

    def _collector(self, tenants: NamedTenants) -> Any:
        from catalogctl.runtime.metrics import ResolverCollector

        feed = self._feed
        return ResolverCollector(lambda: feed.status(tenants), feed.rejections, feed.worker.denials, self._telemetry)

    def close(self) -> None:
        """Stops refreshing. Releases that are held stay usable."""
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
