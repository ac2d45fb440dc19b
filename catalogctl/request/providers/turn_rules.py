"""Defines the rules for the turns of an assembled request that several providers share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown

_MAX_CACHE_MARKERS = 4


class ToolTurn(NamedTuple):
    """The ids of the tool calls that one message makes, and of those that it answers."""

    calls: Sequence[Any] = ()
    results: Sequence[Any] = ()


def joined_calls(turns: Iterable[tuple[Any, ToolTurn]]) -> Iterator[ToolTurn]:
    """Takes each message's role and tool ids, and joins the assistant's messages that follow each other."""
    for is_assistants, run in groupby(turns, lambda turn: turn[0] in ("assistant", "model")):
        tool_turns = [turn for _, turn in run]
        if is_assistants:
            yield ToolTurn(calls=[id for turn in tool_turns for id in turn.calls])
        else:
            yield from tool_turns


def check_tool_turns(provider: str, turns: Iterable[tuple[Sequence[Any], Sequence[Any]]]) -> None:
    """Raises unless each call is answered once, and before anything else is said. A turn is like a `ToolTurn`."""
    waiting: list[Any] = []
    for calls, results in turns:
        for id in results:
            if id not in waiting:
                raise orphan_result(provider, id)
            waiting.remove(id)
        if waiting and not results:
            break
        waiting += calls
    if waiting:
        raise unanswered_call(provider, waiting[0])


def orphan_result(provider: str, id: Any) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse the result for {shown(id)}: no tool call just before it awaits that result",
        hint="Keep each call with its one result, also when you shorten a conversation.",
    )


def unanswered_call(provider: str, id: Any) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse the tool call {shown(id)}: no result follows it directly",
        hint="Add its result as the next message, even if the call was denied or failed.",
    )


def no_turn(provider: str) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse a request with no turn: neither the prompt nor the conversation has one",
        hint="Pass a conversation with a user's message.",
    )


def blank_turn(provider: str, index: int, role: Any) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse turn {index + 1} ({role}): it has a text that is empty or only white space",
        hint="Give it some text, or leave it out.",
    )


def check_cache_markers(provider: str, ttls: list[str | None]) -> None:
    """Checks the markers by their `ttl`, in the order in which the model reads them: tools, system text, turns."""
    if any(earlier != "1h" and later == "1h" for earlier, later in pairwise(ttls)):
        raise InvalidInput(
            f"{provider} would refuse a cache marker of 1h after a shorter one",
            hint="Write `cache: 1h` on the earlier messages and on the toolset too, or remove their markers.",
        )
    if len(ttls) > _MAX_CACHE_MARKERS:
        raise InvalidInput(
            f"{provider} would refuse {len(ttls)} cache markers: it takes at most {_MAX_CACHE_MARKERS} a request",
            hint="A marker covers all that comes before it, so keep `cache: true` only on the last fixed message.",
        )
