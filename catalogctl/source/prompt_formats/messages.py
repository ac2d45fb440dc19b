"""Reads the `messages` of a YAML or JSON prompt, which are in OpenAI's chat form and may show calls of tools."""

from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import Message, ToolCall
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, parse_text, shown
from catalogctl.model.schema_validation import key_name
from catalogctl.source.source_file import SourceFile


def read_messages(source: SourceFile) -> tuple[Message, ...]:
    """Returns the messages without the placeholder. Raises unless each call is answered once, right after it."""
    messages: list[Message] = []
    used_ids: set[str] = set()
    unanswered: dict[str, KeyPath] = {}
    for at, item in source.document.select("messages", "*"):
        if item.get("role") != "tool":
            _check_answered(source, unanswered)
        if "placeholder" in item:
            continue
        message = _message(source, at, item)
        if message.tool_call_id and unanswered.pop(message.tool_call_id, None) is None:
            fault = "is already answered" if message.tool_call_id in used_ids else "is not in the message before"
            hint = "Answer each call once, right after the assistant's message that makes it."
            raise source.error((*at, "tool_call_id"), f"the call {shown(message.tool_call_id)} {fault}", hint)
        for index, call in enumerate(message.tool_calls):
            place = (*at, "tool_calls", index)
            if call.id in used_ids:
                raise source.error(place, f"two calls have the id {shown(call.id)}", "Give each its own.")
            used_ids.add(call.id)
            unanswered[call.id] = place
        messages.append(message)
    _check_answered(source, unanswered)
    return tuple(messages)


def example_calls(source: SourceFile) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """Yields the name and arguments of each call in a valid prompt. Other formats' calls are not sent, so not those."""
    if source.kind == "prompt" and isinstance(source.value, Member) and b'"toolCalls":' in source.value.content:
        yield from source.document.select("messages", "*", "tool_calls", "*", "function")


def _check_answered(source: SourceFile, unanswered: dict[str, KeyPath]) -> None:
    if unanswered:
        id, at = next(iter(unanswered.items()))
        hint = "Follow its message with one that has `role: tool`, this id as `tool_call_id`, and the result."
        raise source.error(at, f"the call {shown(id)} has no answer", hint)


def _message(source: SourceFile, at: KeyPath, item: dict[str, Any]) -> Message:
    role = item["role"]
    for key, its_role in (("tool_calls", "assistant"), ("tool_call_id", "tool")):
        if item.get(key) and role != its_role:
            message = f"a message of the role {role} cannot have {key}"
            raise source.error((*at, key), message, f"Remove it, or make the role {its_role}.")
    if role == "tool" and "tool_call_id" not in item:
        raise source.error(at, "this result does not say which call it answers", "Add the call's id as tool_call_id.")
    calls = tuple(
        ToolCall(call["id"], call["function"]["name"], _arguments(source, (*at, "tool_calls", index, "function")))
        for index, call in enumerate(item.get("tool_calls") or ())
    )
    return Message(
        role,
        item.get("content") or "",
        cache=item.get("cache", False),
        tool_calls=calls,
        tool_call_id=item.get("tool_call_id"),
    )


def _arguments(source: SourceFile, function: KeyPath) -> dict[str, Any]:
    """Returns a call's arguments, which are written as a mapping or, as the API has them, as JSON in a string."""
    at = (*function, "arguments")
    arguments = source.document.get(*at) or {}
    if isinstance(arguments, str):
        try:
            parsed = parse_text(arguments, "arguments.json")
        except InvalidInput as error:
            raise source.error(at, f"in {key_name(at)}: {error.message}", error.hint) from None
        # Lint reads the document, and must see what the string's escapes stand for.
        arguments = source.document.get(*function)["arguments"] = parsed.value
        decoded = [each._replace(line=source.document.line(at)) for each in parsed.rewritten]
        source.document.rewritten.extend(decoded)
    if not isinstance(arguments, dict):
        raise source.error(at, f"{key_name(at)} must be a mapping", "Write each argument's name and its value.")
    return arguments
