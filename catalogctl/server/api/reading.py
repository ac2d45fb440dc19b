"""A request's query or body as a checked value, within limits."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec

from catalogctl.model.errors import UsageError
from catalogctl.model.limits import MAX_DEPTH, MIB
from catalogctl.server.api.refusals import SEE_OPENAPI, Refusal

MAX_BODY_BYTES = 4 * MIB
MAX_QUERY_BYTES = 8192
_BODY_SECONDS = 30
_TIMER_SLACK = 0.01

T = TypeVar("T")
Receive = Callable[[], Awaitable[Mapping[str, Any]]]


def parse_query(query: bytes, shape: type[T]) -> T:
    if len(query) > MAX_QUERY_BYTES:
        raise Refusal(413, "too-large", f"the query is past the limit of {MAX_QUERY_BYTES:,} bytes", "Shorten it.")
    fields: dict[str, str] = {}
    try:
        # parse_qsl takes longer than all the rest of an answer.
        for pair in filter(None, query.decode().split("&")):
            name, _, value = pair.partition("=")
            if "%" in pair or "+" in pair:
                name, value = (unquote_to_bytes(part.replace("+", " ")).decode() for part in (name, value))
            if name in fields:
                raise UsageError(f"the query has {name!r} twice", hint="Give each parameter once.")
            fields[name] = value
        return msgspec.convert(fields, shape)
    except UnicodeDecodeError:
        raise UsageError("the query is not UTF-8", hint="Percent-encode each value as UTF-8.") from None
    except msgspec.ValidationError as error:
        raise _misfit("the query does not fit this route", error) from None


async def read_body(receive: Receive) -> bytearray:
    body, loop, task = bytearray(), asyncio.get_running_loop(), asyncio.current_task()
    assert task
    # asyncio.timeout does the same, and takes a quarter of a small request's time.
    deadline = loop.time() + _BODY_SECONDS
    timer = loop.call_later(_BODY_SECONDS, task.cancel)
    try:
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > MAX_BODY_BYTES:
                cause = f"the body is past the limit of {MAX_BODY_BYTES // MIB} MiB"
                raise Refusal(413, "too-large", cause, "Shorten it; give images by their URL.")
            if not message.get("more_body"):
                return body
    except asyncio.CancelledError:
        if loop.time() < deadline - _TIMER_SLACK:
            raise
        task.uncancel()
    finally:
        timer.cancel()
    raise UsageError(f"the whole body did not arrive within {_BODY_SECONDS} s", hint="Send it again.")


def parse_body(body: bytearray, shape: type[T]) -> T:
    try:
        question = msgspec.json.decode(body, type=shape)
        # msgspec lets the last of two equal keys win, and the program that runs a tool may take the first.
        nested = _outline(body.decode())
        too_deep = body.count(b"[") + body.count(b"{") > MAX_DEPTH and _is_too_deep(nested)
    except msgspec.ValidationError as error:
        raise _misfit("the body does not fit this route", error) from None
    except (msgspec.DecodeError, ValueError) as error:
        raise _misfit("the body is not JSON in UTF-8", error) from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise UsageError(f"the body is nested past the limit of {MAX_DEPTH} levels", hint="Flatten it.")
    return question


def _values_of_distinct_keys(pairs: list[tuple[str, Any]]) -> list[Any]:
    values = list(dict(pairs).values())
    if len(values) != len(pairs):
        raise UsageError("an object in the body has the same key twice", hint="Give each key once.")
    return values


_outline = json.JSONDecoder(object_pairs_hook=_values_of_distinct_keys).decode


def _is_too_deep(nested: list[Any]) -> bool:
    level = [nested]
    for _ in range(MAX_DEPTH):
        level = [item for items in level for item in items if type(item) is list]
        if not level:
            return False
    return True


def _misfit(cause: str, error: Exception) -> UsageError:
    detail = str(error)[:200]
    return UsageError(f"{cause}: {detail[:1].lower()}{detail[1:]}", hint=SEE_OPENAPI)
