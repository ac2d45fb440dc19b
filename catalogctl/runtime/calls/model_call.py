"""Holds the steps of one model call: the release, the request, fallbacks, the retry and the shadow request.

It does no I/O itself. It only awaits its driver and its upstream, so it runs with no event loop if those block.
"""

import logging
import os
from collections.abc import Awaitable, Mapping
from functools import partial
from time import monotonic
from typing import Protocol

import msgspec

from catalogctl.model.errors import CatalogError
from catalogctl.model.value import replace
from catalogctl.request.wire.apis import PATHS, Api, form_for
from catalogctl.request.wire.caller_request import CallerRequest, read_request
from catalogctl.request.wire.conversation_key import conversation_key
from catalogctl.request.wire.enforce_request import EnforcedRequest, enforce_request
from catalogctl.request.wire.judge_reply import ReplyJudge
from catalogctl.runtime.calls.call_reply import (
    CallReply,
    ReplyStream,
    is_event_stream,
    read_whole,
    refusal,
    send_upstream,
    upstream_error,
    whole_answer,
)
from catalogctl.runtime.calls.call_state import CallState
from catalogctl.runtime.calls.call_target import CallTarget, call_target, reply_rules
from catalogctl.runtime.calls.canary_calls import ShadowPair, ShadowTerms, count_traffic, fits_either_release
from catalogctl.runtime.calls.choose_release import ReleaseChoice, product_for
from catalogctl.runtime.calls.forwarding import reply_headers
from catalogctl.runtime.calls.observe_call import ObservingDriver, compare_with_release, forward_unchanged
from catalogctl.runtime.calls.upstream import (
    NoUpstream,
    Upstream,
    UpstreamDoesNotStream,
    UpstreamFailed,
    UpstreamFinder,
    UpstreamReply,
    UpstreamRequest,
    UpstreamUnreachable,
)
from catalogctl.runtime.calls.upstream_settings import upstream_provider
from catalogctl.runtime.canary.reports import Pairing
from catalogctl.runtime.canary.samples import bucket_of
from catalogctl.runtime.release import Release

log = logging.getLogger("catalogctl")

SHADOW_SECONDS = 120


class CallDriver(ObservingDriver, Protocol):
    """What a call needs of the driver that runs it."""

    only_observes: bool
    is_gateway: bool
    tries_fallbacks: bool

    def start_shadow(self, call: "ModelCall") -> None: ...


class ModelCall:
    """One caller's request. Await `run` once. However the call ends, it is recorded exactly once."""

    def __init__(self, driver: CallDriver, api: Api, headers: Mapping[str, str], upstreams: UpstreamFinder) -> None:
        self._driver = driver
        self._upstreams = upstreams
        self._state = CallState(driver.resolver._telemetry, api, headers, is_observed=driver.only_observes)
        # This is the provider of the served release's own model.
        self._main_provider = ""
        # In a shadow call, this is the model that the conversation was held with.
        self._shadowed_model: str | None = None
        if len(driver.products) == 1:
            # Even a request that cannot be read is then counted for its product.
            self._state.product = product_for(driver.products, None).product

    async def run(self, body: bytes) -> CallReply:
        """Returns the reply, which may be a refusal. A streamed one goes on until it is read or closed."""
        return await self._settle(self._observe(body) if self._driver.only_observes else self._enforce(body))

    async def run_shadow(self) -> None:
        """Runs a call that was given to `start_shadow`, and throws its reply away."""
        reply = await self._settle(self._ask_shadow())
        while reply.stream and await reply.stream.read():
            pass

    async def _settle(self, steps: Awaitable[CallReply]) -> CallReply:
        """Turns an error of the steps into a reply, and ends the call unless a stream is still to be read."""
        state = self._state
        try:
            reply = await steps
        except CatalogError as error:
            state.error = error.code
            reply = refusal(state.api, error)
        except BaseException as raised:
            await state.abandon(raised)
            raise
        if state.release:
            reply.headers["catalog-bundle-digest"] = state.release.bundle_digest
        if state.replaced and not state.is_observed:
            reply.headers["catalog-replaced"] = ", ".join(state.replaced)
        if reply.stream is None:
            await state.end()
        return reply

    async def _observe(self, body: bytes) -> CallReply:
        await compare_with_release(self._state, body, self._driver)
        return await forward_unchanged(self._state, body, self._upstreams)

    async def _enforce(self, body: bytes) -> CallReply:
        driver, state = self._driver, self._state
        request = state.request = read_request(state.api, body, state.headers, driver.defaults)
        served = product_for(driver.products, request.model)
        state.product = served.product
        choice = ReleaseChoice(driver, served)
        has_canary = served.product in driver.resolver._tally.products
        try:
            release, enforced = await choice.enforce(request)
        except CatalogError as refused:
            if has_canary:
                await self._compare_as_traffic(choice, request, refused)
            raise
        finally:
            state.release = choice.release
        if has_canary:
            await self._compare_as_traffic(choice, request, None)
        self._main_provider = enforced.provider
        if release._shadow:
            self._start_shadow(release, request, enforced.model)

        reply = await self._ask(release, request, enforced, fallback=0)
        for fallback in range(1, call_target(release, request.context).fallback_count + 1):
            if not (driver.tries_fallbacks and _is_unavailable(reply)):
                break
            if for_fallback := self._request_for_fallback(release, request, fallback):
                state.note_fallback()
                reply = await self._ask(release, request, for_fallback, fallback)
        return reply

    async def _compare_as_traffic(
        self, choice: ReleaseChoice, request: CallerRequest, refused: CatalogError | None
    ) -> None:
        draw = await choice.draw(request)
        if draw and draw.is_compared and fits_either_release(draw, request, refused):
            self._state.comparisons += (partial(count_traffic, self._driver.resolver._tally, draw),)

    def _start_shadow(self, release: Release, request: CallerRequest, model: str | None) -> None:
        request_id = request.context.request_id or os.urandom(8).hex()
        canary = self._driver.resolver.shadow(release, request_id)
        # The provider runs a built-in tool itself, so nothing could keep a shadow's call of one from having effects.
        if canary is None or _has_builtin_tool(canary) or _has_builtin_tool(release):
            return
        # Both records get the id, so that they can be paired even if it was made up.
        request = self._state.request = replace(request, context=replace(request.context, request_id=request_id))
        call = ModelCall(self._driver, self._state.api, self._state.headers, self._upstreams)
        call._main_provider = self._main_provider
        call._shadowed_model = model
        call._state.deadline = monotonic() + SHADOW_SECONDS
        call._state.product = self._state.product
        call._state.request = request
        call._state.release = canary
        pair = ShadowPair(
            self._driver.resolver._tally,
            Pairing(release.product, release.bundle_digest, canary.bundle_digest),
            bucket_of(conversation_key(request) or request_id),
            ShadowTerms(
                time_limit=SHADOW_SECONDS,
                is_in_gateway=self._driver.is_gateway,
                lacks_reasoning=request.mark is not None and canary.model != release.model,
            ),
        )
        self._state.comparisons += (pair.add,)
        call._state.comparisons = (pair.add,)
        self._driver.start_shadow(call)

    async def _ask_shadow(self) -> CallReply:
        canary, request = self._state.release, self._state.request
        assert canary and request
        return await self._ask(canary, request, self._request_to_send(), fallback=0)

    def _request_for_fallback(self, release: Release, request: CallerRequest, fallback: int) -> EnforcedRequest | None:
        """Returns the request for a fallback, or logs why the fallback is skipped and returns None."""
        target = call_target(release, request.context, fallback)
        provider = target.provider or ""
        if not self._has_weights(target):
            reason = "this gateway's engine has other weights"
        elif form_for(provider, request.api) is None:
            reason = f"its provider, {provider}, has no /v1{PATHS[request.api]}"
        elif self._find_upstream(provider) is None:
            reason = f"no upstream is given for its provider, {provider}"
        else:
            try:
                return enforce_request(release._prepared.builder, request, fallback=fallback)
            except CatalogError as error:
                # The error's message may quote the request, which must stay out of the log.
                reason = f"it cannot take this request ({error.code})"
        log.warning("Fallback %d of %s was skipped: %s.", fallback, release.product, reason)
        return None

    def _has_weights(self, target: CallTarget) -> bool:
        return target.weights is None or self._upstreams.weights in (None, target.weights)

    def _find_upstream(self, provider: str) -> Upstream | None:
        return self._upstreams.find(provider, upstream_provider(provider) == upstream_provider(self._main_provider))

    async def _ask(
        self, release: Release, request: CallerRequest, enforced: EnforcedRequest, fallback: int
    ) -> CallReply:
        """Asks one model, and once more if the judge wants that. A stream does its retry when it gets that far."""
        state = self._state
        target = state.target = call_target(release, request.context, fallback)
        state.fallback, state.replaced, state.error = fallback, enforced.replaced, None
        if not self._has_weights(target):
            absent = UpstreamUnreachable("this gateway's engine has other weights", hint="Ask the gateway of theirs.")
            state.error = absent.code
            return refusal(request.api, absent)
        upstream = self._find_upstream(enforced.provider)
        if upstream is None:
            hint = f"Give one, with `--upstream {enforced.provider}=URL` or a client's `upstreams`."
            raise NoUpstream(f"no upstream is given for the release's provider, {enforced.provider}", hint=hint)
        rules = reply_rules(release, target, request, enforced.callers_tools, only_observes=False)
        delivered = self._driver.resolver._delivered
        if delivered.watched and not release.is_shadow:
            served = product_for(self._driver.products, request.model)
            note = partial(delivered.add, release, served.cell, served.label, request.context)
            rules = replace(rules, on_delivery=note)
        judge = state.judge = ReplyJudge(request.api, rules)
        while True:
            try:
                reply = await self._send(upstream, enforced)
            except UpstreamUnreachable as failure:
                state.error = failure.code
                return refusal(request.api, failure)
            if reply.status >= 400:
                return await upstream_error(state, reply, upstream.keys)
            if request.is_streamed:
                _require_event_stream(reply)
                stream = ReplyStream(state, judge, upstream.keys, partial(self._retry_stream, upstream))
                return CallReply(reply.status, reply_headers(reply.headers, upstream.keys), stream=stream)
            if (body := judge.whole(await read_whole(reply))) is not None:
                return whole_answer(reply, body, upstream.keys)
            enforced = self._request_to_send()

    async def _retry_stream(self, upstream: Upstream) -> None:
        """Sends the retry of a stream. The caller has had bytes by now, so no fallback is tried if it fails."""
        reply = await self._send(upstream, self._request_to_send())
        if reply.status >= 400:
            self._state.error = str(reply.status)
            message = f"the upstream answered {reply.status} when the model was asked to correct a tool call"
            raise UpstreamFailed(message, hint="Ask again.")
        _require_event_stream(reply)

    def _request_to_send(self) -> EnforcedRequest:
        """Returns the request for a retry, or the first of a shadow call."""
        release, request, judge = self._state.release, self._state.request, self._state.judge
        assert release and request
        enforce = partial(
            enforce_request,
            release._prepared.builder,
            request,
            fallback=self._state.fallback,
            retry_turns=judge.retry_turns if judge else (),
        )
        enforced = enforce()
        # The conversation's signed reasoning goes to no other model.
        return enforce(is_shadow=True) if release.is_shadow and enforced.model != self._shadowed_model else enforced

    def _send(self, upstream: Upstream, enforced: EnforcedRequest) -> Awaitable[UpstreamReply]:
        headers = {**enforced.headers, "content-type": "application/json"}
        body = msgspec.json.encode(enforced.body)
        request = UpstreamRequest(self._state.api, body, headers, model=enforced.model, deadline=self._state.deadline)
        return send_upstream(self._state, upstream, request)


def _is_unavailable(reply: CallReply) -> bool:
    if reply.error:
        return isinstance(reply.error, UpstreamUnreachable)
    return reply.status == 429 or reply.status >= 500


def _require_event_stream(reply: UpstreamReply) -> None:
    if not is_event_stream(reply):
        hint = "Use an upstream that streams, or leave `stream` out."
        raise UpstreamDoesNotStream("the upstream did not answer a streamed request with an event stream", hint=hint)


def _has_builtin_tool(release: Release) -> bool:
    return any(tool.builtin is not None for tool in release._prepared.bundle.toolset.tools)
