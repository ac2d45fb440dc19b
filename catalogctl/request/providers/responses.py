"""Builds requests for OpenAI's Responses API: `client.responses.create(**body)`."""

import json
import math
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import NamedTool
from catalogctl.request.providers.base import Body, Objection, SamplingParameter
from catalogctl.request.providers.messages import (
    SYSTEM_ROLES,
    ChatMessage,
    ChatPart,
    as_message,
    field_of,
    is_plain,
    part_types,
    portable_call_id,
    read_chat_message,
    unsupported_message,
    with_last_cached,
)
from catalogctl.request.providers.openai import OpenAI
from catalogctl.request.providers.settings import RequestSettings
from catalogctl.request.providers.turn_rules import no_turn, orphan_result, unanswered_call

_ROLES = (*SYSTEM_ROLES, "user", "assistant")
_CHAT_PART_TYPES = {"text", "image_url", "file"}
_OWN_PART_TYPES = {"input_text", "input_image", "input_file", "output_text"}


class OpenAIResponses(OpenAI):
    name = "openai-responses"
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 2),
        "topP": SamplingParameter("top_p", 0, 1),
        "maxTokens": SamplingParameter("max_output_tokens", 16),
    }
    max_stops = 0
    max_tools = math.inf
    chooses_builtin_tools = True
    takes_system_alone = False

    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        if entry.get("type") in ("function", "custom", "namespace"):
            return "its entry is a tool that the application runs"
        return None if entry.get("type") else "its entry has no type, as in {type: web_search}"

    def model_objections(self, model: str, settings: RequestSettings) -> Iterator[Objection]:
        return iter(())

    def governed_body(self, settings: RequestSettings) -> Body:
        body, choice = super().governed_body(settings), settings.tool_choice
        if isinstance(choice, NamedTool) and (entry := settings.builtin_entries(self.name).get(choice.name)):
            named = {key: entry[key] for key in ("type", "server_label") if key in entry}
            body["tool_choice"] = {"type": "allowed_tools", "mode": "required", "tools": [named]}
        return body

    def _effort(self, effort: str) -> Body:
        return {"reasoning": {"effort": effort}}

    def _output(self, output: Body) -> Body:
        return {"text": {"format": {"type": "json_schema", **output}}}

    def _function(self, function: Body) -> Body:
        return {"type": "function", **function}

    def _add_builtin(self, body: Body, entry: Body) -> None:
        body.setdefault("tools", []).append(entry)

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system = []
        for message in messages:
            # `instructions` is one text, so a system message with parts or a cache marker stays a message.
            if not (is_plain(message) and message["role"] in SYSTEM_ROLES):
                break
            system.append(message["content"])
        items: list[Any] = []
        for message in messages[len(system) :]:
            if is_plain(message) and message["role"] in _ROLES:
                items.append(message)
            else:
                items += self._items(as_message(self.name, message), items)
        instructions = "\n\n".join(filter(str.strip, system))
        return {"instructions": instructions, "input": items, **fixed} if instructions else {"input": items, **fixed}

    def check_request(self, body: Body) -> None:
        """Lets a result pass without its call, which may be in the response that `previous_response_id` names."""
        if not body["input"]:
            raise no_turn(self.name)
        waiting: list[Any] = []
        for item in body["input"]:
            kind = field_of(item, "type")
            if kind == "function_call":
                waiting.append(field_of(item, "call_id"))
            elif kind == "function_call_output":
                waiting = [id for id in waiting if id != field_of(item, "call_id")]
        if waiting:
            raise unanswered_call(self.name, waiting[0])

    def _items(self, message: Any, earlier: list[Any]) -> list[Any]:
        if not isinstance(message, dict) or _is_own(message):
            return [message]
        chat = read_chat_message(self.name, {**message, "type": None} if message.get("type") == "message" else message)
        if chat.role == "tool":
            id = portable_call_id(chat.answers)
            if not any(field_of(item, "call_id") == id for item in reversed(earlier)):
                raise orphan_result(self.name, chat.answers)
            return [{"type": "function_call_output", "call_id": id, "output": self._content(chat)}]
        if chat.role != "assistant":
            return [{"role": chat.role, "content": self._parts(chat)}]
        # The API takes no input parts from the assistant, so its message is one text, with no cache marker.
        items = [{"role": "assistant", "content": chat.text}] if chat.text or not chat.calls else []
        for call in chat.calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            id = portable_call_id(call.id)
            items.append({"type": "function_call", "call_id": id, "name": call.name, "arguments": arguments})
        return items

    def _content(self, chat: ChatMessage) -> str | list[Body]:
        is_only_text = not chat.cache and all(part.kind == "text" and not part.cache for part in chat.parts)
        return chat.text if is_only_text else self._parts(chat)

    def _parts(self, chat: ChatMessage) -> list[Body]:
        if not chat.parts:
            raise unsupported_message(self.name, "no content")
        return [self._part(part) for part in with_last_cached(chat.parts, chat.cache)]

    def _part(self, part: ChatPart) -> Body:
        marker = {"prompt_cache_breakpoint": {"mode": "explicit"}} if part.cache else {}
        if part.kind == "text":
            return {"type": "input_text", "text": part.value, **marker}
        if part.kind == "image":
            detail = part.options.get("detail", "auto")
            return {"type": "input_image", "image_url": part.value, "detail": detail, **marker}
        if part.kind == "file":
            named = {key: part.options[key] for key in ("filename", "file_id") if key in part.options}
            return {"type": "input_file", **({"file_data": part.value} if part.value else {}), **named, **marker}
        raise unsupported_message(self.name, "audio")


def _is_own(message: Body) -> bool:
    """Returns whether a message that is more than a role and text is in the form of the Responses API."""
    types = part_types(message.get("content"))
    if "type" in message:
        return message["type"] != "message" or _CHAT_PART_TYPES.isdisjoint(types)
    if message.keys() == {"id"}:
        return True
    has_own_keys = message.get("role") in _ROLES and message.keys() <= {"role", "content", "phase", "id", "status"}
    if isinstance(message.get("content"), str):
        return has_own_keys and len(message) > 2
    return has_own_keys and _CHAT_PART_TYPES.isdisjoint(types) and not _OWN_PART_TYPES.isdisjoint(types)
