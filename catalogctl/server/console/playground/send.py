"""Sends the requests that the playground shows, and streams both answers to the page.

Each event names its `side`. A side has `added` once, then any number of `sent`, `reasoning` and `text`, and then `end`.
"""

import asyncio
from functools import partial
from typing import Any

import msgspec

from catalogctl.model.errors import CatalogError, Conflict, UsageError
from catalogctl.model.limits import MIB
from catalogctl.model.value import replace
from catalogctl.request.wire.apis import Api
from catalogctl.runtime.calls.call_record import CallRecord
from catalogctl.runtime.calls.call_reply import ReplyStream
from catalogctl.runtime.calls.trial_call import TrialCall
from catalogctl.runtime.calls.upstream import UpstreamDoesNotStream, UpstreamFailed, UpstreamRequest
from catalogctl.server.asgi_app import as_catalog_error
from catalogctl.server.console.context import Digest, RequestContext
from catalogctl.server.console.event_stream import Emit, EventStream
from catalogctl.server.console.playground.answers import JOINERS, PieceKind
from catalogctl.server.console.playground.endpoint import Endpoint
from catalogctl.server.console.playground.form import AnswerTurn, PlaygroundForm, SideName, Turn
from catalogctl.server.console.playground.sides import bundle_of, trial_call, with_model
from catalogctl.server.gateway.upstreams import AiohttpReply, AiohttpUpstream, describe_failure

MAX_ANSWER_CHARACTERS = MIB
_MAX_ERROR_CHARACTERS = 2000
# These are the reasons for which a model stops when it has said all that it meant to, and when it was not allowed to.
_FINISHED = ("stop", "tool_calls", "completed", "end_turn", "stop_sequence", "tool_use")
_OUT_OF_TOKENS = ("length", "max_output_tokens", "max_tokens", "model_context_window_exceeded")


class SendRequest(PlaygroundForm, frozen=True, kw_only=True):
    endpoint: str
    api_key: str = ""
    # These are the bundles whose requests were on the page. With the form, they settle every byte of a request.
    shown: dict[SideName, Digest]


def send(context: RequestContext, form: SendRequest) -> EventStream:
    """Returns the stream that sends the requests. If either side cannot be sent as it was shown, neither is."""
    endpoint = Endpoint(form.endpoint, form.api_key)
    form.refuse_secrets()
    exchanges = []
    for side in form.sides:
        bundle = bundle_of(context, form, side)
        if bundle.digest != form.shown.get(side):
            hint = "Read the new request below, and send again."
            raise Conflict(f"the {side} has changed since its request was shown", hint=hint)
        if (added := form.next_turns(side)) is not None:
            call = trial_call(bundle, form, form.turns.get(side, []) + added)
            # This also raises enforcement's refusal now, before the other side has been sent.
            endpoint.refuse_key_in(with_model(call.enforced().body, form))
            exchanges.append(partial(_exchange, side, added, call, form, endpoint))
    if not exchanges:
        raise UsageError("there is nothing to send", hint="Type a message.")

    async def exchange_all(emit: Emit) -> None:
        await asyncio.gather(*(exchange(emit) for exchange in exchanges))

    return EventStream(exchange_all)


async def _exchange(
    side: SideName, added: list[Turn], call: TrialCall, form: PlaygroundForm, endpoint: Endpoint, emit: Emit
) -> None:
    async def emit_for_side(event: dict[str, Any]) -> None:
        await emit({"side": side, **{key: endpoint.without_key(msgspec.to_builtins(event[key])) for key in event}})

    await emit_for_side({"added": added})
    try:
        ending = await _ask(call, form, endpoint, emit_for_side)
    except Exception as raised:
        # The other side goes on, so an error must end only this one.
        ending = {"error": _failure(as_catalog_error(raised, "/api/send"))}
    await emit_for_side({"end": ending | _facts(call.record)})


async def _ask(call: TrialCall, form: PlaygroundForm, endpoint: Endpoint, emit: Emit) -> dict[str, Any]:
    upstream = _ReportingUpstream(endpoint, form, emit)
    try:
        reply = await call.run(upstream)
        if isinstance(reply.error, UpstreamDoesNotStream):
            reply.error.hint = "The playground always streams. Check the endpoint, or use one that can stream."
        if reply.error:
            raise reply.error
        if reply.stream is None:
            said = endpoint.without_key(reply.body.decode(errors="replace"))[:_MAX_ERROR_CHARACTERS]
            return {"error": {"code": "upstream-error", "message": f"HTTP {reply.status}: {said}"}}
        try:
            return await _read_answer(call, reply.stream, endpoint, emit)
        finally:
            await reply.stream.close()
    finally:
        await upstream.close()


async def _read_answer(call: TrialCall, stream: ReplyStream, endpoint: Endpoint, emit: Emit) -> dict[str, Any]:
    joiner, size = JOINERS[call.api](), 0
    held: dict[PieceKind, str] = {"reasoning": "", "text": ""}
    while chunk := await stream.read():
        for kind, piece in joiner.feed(chunk):
            size += len(piece)
            if size > MAX_ANSWER_CHARACTERS:
                raise CatalogError("the answer is past the limit of 1 MiB", hint="Ask for a shorter one.")
            shown, held[kind] = endpoint.split_unfinished(held[kind] + piece)
            await emit({kind: shown})
    for kind, rest in held.items():
        await emit({kind: rest})
    if joiner.error:
        said = joiner.error if isinstance(joiner.error, dict) else {"message": joiner.error}
        code = call.record.error if call.record else None
        return {"error": {"code": code, "message": str(said.get("message") or said)}}
    turn = joiner.turn()
    return {"turn": turn, "approvals": _approvals(call, turn) if turn else {}}


def _approvals(call: TrialCall, turn: AnswerTurn) -> dict[str, str]:
    """Returns why each delivered call needs a person's approval, by its id, if it does."""
    caller = call.context
    authorize = partial(call.release.authorize, role=caller.role, agent=caller.agent, prompt=caller.prompt)
    decisions = {each.id: authorize(each.name, each.arguments) for each in turn.calls}
    return {id: decision.reason for id, decision in decisions.items() if decision.outcome == "needs_approval"}


def _failure(error: CatalogError) -> dict[str, Any]:
    return {"code": error.code, "message": error.message, "hint": error.hint}


def _facts(record: CallRecord | None) -> dict[str, Any]:
    if record is None:
        return {}
    unfinished = next((reason for reason in record.finish_reasons if reason not in _FINISHED), None)
    return {
        "input_tokens": record.input_tokens,
        "output_tokens": record.output_tokens,
        "seconds": record.seconds,
        "seconds_to_first_token": record.seconds_to_first_token,
        "has_invalid_output": record.has_invalid_output,
        "unfinished": unfinished,
        "is_out_of_tokens": unfinished in _OUT_OF_TOKENS,
    }


class _ReportingUpstream(AiohttpUpstream):
    """The one upstream of a call. It tells the page of each request as it goes, the judge's retry too."""

    # Nothing says which weights the endpoint has.
    weights = None

    def __init__(self, endpoint: Endpoint, form: PlaygroundForm, emit: Emit) -> None:
        super().__init__(endpoint.url, endpoint.key)
        self._form, self._emit = form, emit

    def find(self, provider: str, is_main: bool) -> "_ReportingUpstream":
        return self

    def find_for_observed(self, api: Api, provider: str | None) -> "_ReportingUpstream":
        return self

    async def send(self, request: UpstreamRequest) -> AiohttpReply:
        body = with_model(msgspec.json.decode(request.body), self._form)
        await self._emit({"sent": body})
        return await super().send(replace(request, body=msgspec.json.encode(body)))

    def failure(self, error: BaseException) -> UpstreamFailed:
        return describe_failure(error, "Check the endpoint, and that the model's server runs.")
