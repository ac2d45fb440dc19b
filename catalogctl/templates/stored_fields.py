"""Adds to a rendered message what its stored form has beside text: tool calls, a call's id, or a cache marker."""

import json
from collections.abc import Iterable
from typing import Any

from catalogctl.model.definitions import Cache, Message


class CachedMessage(dict[str, Any]):
    """A rendered message that the provider's prompt-cache marker follows. Its keys are those of any other message."""

    def __init__(self, message: dict[str, Any], cache: Cache) -> None:
        super().__init__(message)
        self.cache = cache


def with_stored_fields(message: Message, rendered: Iterable[dict[str, Any] | None]) -> list[dict[str, Any] | None]:
    """Returns what one stored message rendered to, with its further fields on the last message."""
    slots = list(rendered)
    if message.tool_calls or message.tool_call_id:
        # Such a message stays even if its text is blank.
        last = slots.pop() if slots and slots[-1] else None
        slots.append(_with_tool_fields(message, last or {"role": message.role, "content": ""}))
    if message.cache:
        for index in reversed(range(len(slots))):
            if slot := slots[index]:
                slots[index] = CachedMessage(slot, message.cache)
                break
    return slots


def _with_tool_fields(message: Message, rendered: dict[str, Any]) -> dict[str, Any]:
    if message.tool_call_id:
        return {**rendered, "tool_call_id": message.tool_call_id}
    calls = []
    for call in message.tool_calls:
        function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
        calls.append({"id": call.id, "type": "function", "function": function})
    return {**rendered, "content": rendered["content"] or None, "tool_calls": calls}
