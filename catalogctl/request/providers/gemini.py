"""Builds requests for Gemini: the body of `POST models/MODEL:generateContent`."""

import re
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import NamedTool
from catalogctl.model.errors import InvalidInput
from catalogctl.model.options import camel_case
from catalogctl.request.providers import schema_rules
from catalogctl.request.providers.base import (
    Body,
    Objection,
    Provider,
    SamplingParameter,
    conflicting_option,
    merged_fields,
    value_at,
)
from catalogctl.request.providers.messages import (
    SYSTEM_ROLES,
    ChatMessage,
    ChatPart,
    as_message,
    field_of,
    is_plain,
    media_data,
    misplaced_media,
    read_chat_message,
    refuse_image_options,
    split_system,
)
from catalogctl.request.providers.settings import RequestSettings
from catalogctl.request.providers.turn_rules import (
    ToolTurn,
    blank_turn,
    check_tool_turns,
    joined_calls,
    no_turn,
    orphan_result,
)

_ROLES = {"user": "user", "assistant": "model", "model": "model"}
_MODES = {"none": "NONE", "required": "ANY"}
_INT32 = 2**31
_MEDIA_TYPES = {
    "image": ("image/jpeg", "image/png", "image/webp", "image/heic", "image/heif"),
    "file": ("application/pdf", "text/plain"),
    "audio": ("audio/wav", "audio/mp3"),
}
# Gemini 3 wants its own signature on the calls that it is to go on from. It takes this for a call that it did not make.
_NO_SIGNATURE = "skip_thought_signature_validator"


class Gemini(Provider):
    name = "gemini"
    model_key = None
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 2),
        "topP": SamplingParameter("topP", 0, 1),
        "topK": SamplingParameter("topK", 1, _INT32 - 1),
        "maxTokens": SamplingParameter("maxOutputTokens", 1, _INT32 - 1),
        "seed": SamplingParameter("seed", -_INT32, _INT32 - 1),
        "presencePenalty": SamplingParameter("presencePenalty", -2, 2),
        "frequencyPenalty": SamplingParameter("frequencyPenalty", -2, 2),
    }
    max_stops = 5
    max_tools = 512
    max_name_length = 128
    not_in_names = re.compile(r"^[0-9.:-]|[^A-Za-z0-9_.:-]")
    tool_rules = (schema_rules.root_is_object, schema_rules.arrays_have_items)
    strict_rules = (
        schema_rules.only_keywords(schema_rules.BASICS | {"oneOf", "prefixItems", "maxItems", "minimum", "maximum"}),
    )
    has_loose_output = has_strict_tools = has_parallel_switch = chooses_builtin_tools = False
    reasoning_efforts = ("minimal", "low", "medium", "high", "xhigh")

    def options(self, settings: RequestSettings) -> Body:
        """Returns the options in camelCase, as Gemini refuses a field that is given in both of its spellings."""
        return _respelled(super().options(settings))

    def option_objections(self, settings: RequestSettings) -> Iterator[Objection]:
        options = self.options(settings)
        path = "generationConfig.responseMimeType"
        if settings.output is not None and value_at(options, path) not in (None, "application/json"):
            yield conflicting_option(self.name, path, "the request has an output schema, which needs application/json")
        path = "generationConfig.thinkingConfig.thinkingBudget"
        if settings.reasoning_effort is not None and value_at(options, path) is not None:
            yield conflicting_option(self.name, path, "it takes either a budget or reasoningEffort")
        path = "toolConfig.functionCallingConfig.mode"
        if settings.tool_choice != "auto" and value_at(options, path):
            yield conflicting_option(self.name, path, "toolChoice sets it too")

    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        if "functionDeclarations" in map(camel_case, entry):
            return "its entry is a tool that the application runs"
        if entry and all(isinstance(value, dict | list) for value in entry.values()):
            return None
        return "its entry is not of a form such as {googleSearch: {}}"

    def takes_cache_markers(self, model: str | None) -> bool:
        return False

    def governed_body(self, settings: RequestSettings) -> Body:
        config, choice = self.sampling(settings, "stopSequences"), settings.tool_choice
        if settings.output is not None:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": settings.output}
        if settings.reasoning_effort is not None:
            config["thinkingConfig"] = {"thinkingLevel": settings.reasoning_effort.upper()}
        body: Body = {"generationConfig": config} if config else {}
        if settings.functions:
            declarations = [
                {"name": name, "description": description, "parametersJsonSchema": parameters}
                for name, description, parameters, _ in settings.functions
            ]
            body["tools"] = [{"functionDeclarations": declarations}]
            if isinstance(choice, NamedTool):
                body["toolConfig"] = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [choice.name]}}
            elif choice != "auto":
                body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[choice]}}
        for entry in settings.builtin_entries(self.name).values():
            body.setdefault("tools", []).append(entry)
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(self.name, messages)
        instruction = {"systemInstruction": {"parts": [{"text": part.value} for part in system]}} if system else {}
        turns: list[Any] = []
        # The results of one turn's calls go in one user message, which has these parts.
        results: list[Body] = []
        for message in rest:
            if is_plain(message) and message["role"] in ("user", "assistant", "model"):
                turns.append({"role": _ROLES[message["role"]], "parts": [{"text": message["content"]}]})
            elif not isinstance(message := as_message(self.name, message), dict) or "parts" in message:
                turns.append({**message, "role": "model"} if value_at(message, "role") == "assistant" else message)
            elif (chat := read_chat_message(self.name, message)).role != "tool":
                turns.append(self._turn(chat))
            else:
                if not turns or field_of(turns[-1], "parts") is not results:
                    turns.append({"role": "user", "parts": (results := [])})
                self._add_result(chat, results, turns[-2] if len(turns) > 1 else None)
        return {**instruction, "contents": turns, **fixed}

    def check_request(self, body: Body) -> None:
        turns, is_only_text = body["contents"], True
        if not turns:
            raise no_turn(self.name)
        for index, turn in enumerate(turns):
            parts = turn.get("parts") if type(turn) is dict else field_of(turn, "parts")
            if type(parts) is list and len(parts) == 1 and type(parts[0]) is dict and parts[0].get("text"):
                continue
            if not parts or parts == [{"text": ""}]:
                raise blank_turn(self.name, index, field_of(turn, "role"))
            is_only_text = False
        if not is_only_text:
            check_tool_turns(self.name, joined_calls(map(_tool_turn, turns)))
            if _fields(turns[0], "functionCall"):
                hint = "Keep the user's message that led to the call."
                raise InvalidInput(f"{self.name} would refuse a conversation that starts with a tool call", hint=hint)

    def _turn(self, chat: ChatMessage) -> Body:
        if chat.role in SYSTEM_ROLES:
            raise InvalidInput(
                f"{self.name} would refuse a system message that is not plain text at the start",
                hint="Move it to the start, or make it a user message.",
            )
        parts = [self._part(part) for part in chat.parts if part.kind != "text" or part.value]
        for index, call in enumerate(chat.calls):
            parts.append({"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}})
            if call.thought_signature or index == 0:
                parts[-1]["thoughtSignature"] = call.thought_signature or _NO_SIGNATURE
        return {"role": _ROLES[chat.role], "parts": parts}

    def _add_result(self, chat: ChatMessage, results: list[Body], calling_turn: Any) -> None:
        """Adds a result under the name of its call, and keeps the results in the order of the calls."""
        names = {str(field_of(call, "id")): field_of(call, "name") for call in _fields(calling_turn, "functionCall")}
        if chat.answers not in names:
            raise orphan_result(self.name, chat.answers)
        if any(part.kind != "text" for part in chat.parts):
            raise misplaced_media(self.name)
        response = {"id": chat.answers, "name": names[chat.answers], "response": {"output": chat.text}}
        results.append({"functionResponse": response})
        results.sort(key=lambda part: list(names).index(part["functionResponse"]["id"]))

    def _part(self, part: ChatPart) -> Body:
        if part.kind == "text":
            return {"text": part.value}
        refuse_image_options(self.name, part)
        media_type, data = media_data(self.name, part, _MEDIA_TYPES[part.kind])
        return {"inlineData": {"mimeType": media_type, "data": data}}


def _respelled(options: Body) -> Body:
    """Returns the options with their keys in camelCase, except inside fields that only the user writes."""
    shared = ("generationConfig", "thinkingConfig", "toolConfig", "functionCallingConfig")
    respelled: Body = {}
    for written, value in options.items():
        key = camel_case(written)
        if key in shared and isinstance(value, dict):
            respelled[key] = merged_fields(respelled.get(key, {}), _respelled(value))
        else:
            respelled[key] = value
    return respelled


def _fields(turn: Any, key: str) -> list[Any]:
    """Returns the field `key` of each of the turn's parts that has it, in either spelling."""
    snake_case = re.sub(r"[A-Z]", lambda match: "_" + match[0].lower(), key)
    parts = field_of(turn, "parts")
    found = [field_of(part, key) or field_of(part, snake_case) for part in parts] if isinstance(parts, list) else []
    return list(filter(None, found))


def _tool_turn(turn: Any) -> tuple[Any, ToolTurn]:
    """Gives the calls and results by name, since Gemini's need no ids."""
    calls = [field_of(each, "name") for each in _fields(turn, "functionCall")]
    results = [field_of(each, "name") for each in _fields(turn, "functionResponse")]
    return "model" if calls else field_of(turn, "role"), ToolTurn(calls, results)
