"""Reads messages in OpenAI's chat format, so that each provider can write them in its own.

Prompts render in that format, and such messages may stand among those in the provider's own format.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from catalogctl.model.definitions import Cache
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown
from catalogctl.request.providers.base import Body
from catalogctl.templates.stored_fields import CachedMessage

SYSTEM_ROLES = ("system", "developer")
# Only the chat format has parts of these types.
CHAT_PART_TYPES = ("image_url", "file", "input_audio", "refusal")
EPHEMERAL = {"type": "ephemeral"}

_CHAT_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_READ_KEYS = {"role", "content", "refusal", "tool_calls", "tool_call_id", "cache_control"}
# A reply has these beside its content. They describe it, or are reasoning that is of no use to another API.
_REPLY_KEYS = {"annotations", "reasoning", "reasoning_content"}
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,=]+=[^;,]*)*;base64,", re.IGNORECASE)
_PORTABLE_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ChatPart(NamedTuple):
    kind: Literal["text", "image", "file", "audio"]
    # This is the text, or else a URL, which may be a `data:` URL. It is empty for a file that is given by its id.
    value: str
    # These are its further fields that have a value: an image's `detail`, or a file's `filename` and `file_id`.
    options: Mapping[str, Any] = {}
    # The prompt-cache marker that follows it, in Anthropic's form.
    cache: Mapping[str, Any] | None = None


class ChatCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]
    # Gemini's OpenAI-compatible API puts this on a call, and Gemini wants it back.
    thought_signature: str | None


class ChatMessage(NamedTuple):
    role: str
    parts: list[ChatPart]
    calls: list[ChatCall]
    # For a tool's result: the id of the call.
    answers: str
    cache: Mapping[str, Any] | None

    @property
    def text(self) -> str:
        return "".join(part.value for part in self.parts if part.kind == "text")

    @property
    def filled_parts(self) -> list[ChatPart]:
        """Returns the parts without the blank texts, which several providers refuse."""
        return [part for part in self.parts if part.kind != "text" or part.value.strip()]


def field_of(value: Any, key: str) -> Any:
    """Returns a field of a dict or of an SDK's object, or None. Callers append both to a conversation."""
    return value.get(key) if isinstance(value, dict) else getattr(value, key, None)


def is_plain(message: Any) -> bool:
    """Returns whether the message has only a role and text, and no cache marker."""
    return type(message) is dict and len(message) == 2 and "role" in message and type(message.get("content")) is str


def count_system(messages: list[Any]) -> int:
    """Returns how many system messages in the chat format come first."""
    count = 0
    for message in messages:
        if not isinstance(message, dict) or message.get("role") not in SYSTEM_ROLES:
            break
        content = message.get("content")
        if type(content) is not str and not (isinstance(content, list) and set(part_types(content)) == {"text"}):
            break
        count += 1
    return count


def split_system(provider: str, messages: list[Any]) -> tuple[list[ChatPart], list[Any]]:
    """Returns the texts of the leading system messages, without the blank ones that providers refuse, and the rest."""
    count, texts = count_system(messages), []
    for message in messages[:count]:
        if not is_plain(message):
            chat = read_chat_message(provider, message)
            texts += with_last_cached(chat.filled_parts, chat.cache)
        elif message["content"].strip():
            texts.append(ChatPart("text", message["content"]))
    return texts, messages[count:]


def with_last_cached(parts: list[ChatPart], cache: Mapping[str, Any] | None) -> list[ChatPart]:
    return [*parts[:-1], parts[-1]._replace(cache=cache)] if parts and cache else parts


def part_types(content: Any) -> list[str | None]:
    """Returns the `type` of each part, if `content` is a list of parts."""
    types = [field_of(part, "type") for part in content] if isinstance(content, list | tuple) else []
    return [each if isinstance(each, str) else None for each in types]


def as_message(provider: str, message: Any) -> Any:
    """Returns a message as a dict, unless it is an SDK's object in another format than the chat format."""
    if isinstance(message, dict):
        return message
    if isinstance(message, Mapping):
        return dict(message)
    if message is None or isinstance(message, str | bytes | int | float | list | tuple):
        raise InvalidInput(
            f"{provider} would refuse a message that is a {type(message).__name__}",
            hint='Give each message as a mapping, such as {"role": "user", "content": "Hello"}.',
        )
    is_chat_reply = hasattr(message, "model_dump") and hasattr(message, "tool_calls")
    return message.model_dump(exclude_none=True) if is_chat_reply else message


def read_chat_message(provider: str, message: Body) -> ChatMessage:
    """Reads a message in the chat format. Raises InvalidInput if it is not one, or has what `provider` cannot hold."""
    role, content = message.get("role"), message.get("content")
    if role not in _CHAT_ROLES:
        raise unsupported_message(provider, f"the role {shown(role)}" if isinstance(role, str) else "no role")
    for key, value in message.items():
        # The name on a tool's result only repeats that of its call.
        if value and key not in _READ_KEYS and key not in _REPLY_KEYS and (key, role) != ("name", "tool"):
            raise unsupported_message(provider, f"the key {shown(key)}")
    if isinstance(content, str):
        parts = [ChatPart("text", content)]
    elif isinstance(content, list | tuple) or (content is None and role == "assistant"):
        parts = [_read_part(provider, part) for part in content or ()]
    else:
        raise unsupported_message(provider, "content that is neither text nor a list of parts")
    if isinstance(refusal := message.get("refusal"), str) and refusal:
        parts.append(ChatPart("text", refusal))
    if role not in ("user", "tool") and any(part.kind != "text" for part in parts):
        raise misplaced_media(provider)
    calls, answers = message.get("tool_calls") or [], message.get("tool_call_id")
    if calls and (role != "assistant" or not isinstance(calls, list | tuple)):
        raise unsupported_message(provider, "tool_calls that are not a list in an assistant's message")
    if role == "tool" and not (isinstance(answers, str) and answers):
        raise unsupported_message(provider, "the role 'tool' and no tool_call_id")
    cache = marker_for(message.cache) if isinstance(message, CachedMessage) else _cache_marker(message)
    return ChatMessage(role, parts, [_read_call(provider, call) for call in calls], answers or "", cache)


def _read_part(provider: str, part: Any) -> ChatPart:
    cache = _cache_marker(part) if isinstance(part, dict) else None
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return ChatPart("text", text, cache=cache)
        case {"type": "image_url", "image_url": str(url)}:
            return ChatPart("image", url, cache=cache)
        case {"type": "image_url", "image_url": {"url": str(url), **options}}:
            return ChatPart("image", url, _filled(options), cache)
        case {"type": "file", "file": {"file_data": str(url), **options}}:
            return ChatPart("file", url, _filled(options), cache)
        case {"type": "file", "file": {"file_id": str(id)}}:
            return ChatPart("file", "", {"file_id": id}, cache)
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(format)}}:
            return ChatPart("audio", f"data:audio/{format};base64,{data}", cache=cache)
    kind = field_of(part, "type")
    raise unsupported_message(provider, f"this part of the type {shown(kind)}" if kind else "a part that has no type")


def _filled(options: Mapping[Any, Any]) -> Body:
    return {key: value for key, value in options.items() if value}


def marker_for(cache: Cache) -> Mapping[str, Any] | None:
    """Returns the marker, in Anthropic's form, for the `cache` of a message or a toolset."""
    if isinstance(cache, str):
        return EPHEMERAL | {"ttl": cache}
    return EPHEMERAL if cache else None


def _cache_marker(holder: Body) -> Mapping[str, Any] | None:
    if isinstance(marker := holder.get("cache_control"), dict):
        return marker
    return EPHEMERAL if holder.get("prompt_cache_breakpoint") else None


def _read_call(provider: str, call: Any) -> ChatCall:
    id, function = field_of(call, "id"), field_of(call, "function")
    name, arguments = field_of(function, "name"), field_of(function, "arguments") or {}
    if not (id and name and isinstance(id, str) and isinstance(name, str)):
        raise unsupported_message(provider, "a tool call that lacks its id, or its function's name")
    try:
        arguments = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        json.dumps(arguments, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise InvalidInput(
            f"{provider} would refuse the tool call {shown(id)}: its arguments are not a JSON object",
            hint="Mend the arguments, or leave the call and its result out of the conversation.",
        )
    signature = field_of(field_of(field_of(call, "extra_content"), "google"), "thought_signature")
    return ChatCall(id, name, arguments, signature)


def portable_call_id(id: str) -> str:
    """Returns the id of a tool call if every provider takes it, and else one that stands for it each time."""
    if _PORTABLE_CALL_ID.fullmatch(id):
        return id
    return "call_" + hashlib.sha256(id.encode(errors="replace")).hexdigest()[:24]


def unsupported_message(provider: str, what: str) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse a message with {what}",
        hint=f"Give a message in OpenAI's chat format without that, or one in the form that {provider} defines.",
    )


def misplaced_media(provider: str) -> InvalidInput:
    return InvalidInput(
        f"{provider} would refuse an image or a file outside a user message", hint="Move it to a user message."
    )


def media_data(provider: str, part: ChatPart, media_types: tuple[str, ...]) -> tuple[str, str]:
    """Returns the media type and the base64 data of a part. No error shows its URL, which may be signed."""
    what, as_data = f"the {part.kind}'s", f"Give the {part.kind} as data:{media_types[0]};base64,… or the like."
    if not (header := _DATA_URL.match(part.value)):
        message = f"{what} URL or id cannot be converted for {provider}, and nothing is fetched"
        raise InvalidInput(message, hint=as_data)
    if (media_type := header[1].lower()) not in media_types:
        raise InvalidInput(f"{provider} would refuse {what} type", hint=f"Use one of {', '.join(media_types)}.")
    try:
        data = base64.b64decode(part.value[header.end() :], validate=True)
    except ValueError:
        raise InvalidInput(f"{what} data is not valid base64", hint=as_data) from None
    return media_type, base64.b64encode(data).decode()


def refuse_image_options(provider: str, part: ChatPart) -> None:
    """Raises if an image has an option, such as `detail`, that only OpenAI's APIs have."""
    if part.kind == "image" and part.options not in ({}, {"detail": "auto"}):
        raise InvalidInput(
            f"a message in OpenAI's format has more than text and image URLs, so {provider} would refuse it",
            hint=f"Take {', '.join(part.options)} out, or write the message in the form that {provider} defines.",
        )
