"""Builds requests for OpenAI's Chat Completions, and for vLLM, which follows that API."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.parse_yaml_json import children, shown
from catalogctl.request.providers import schema_rules
from catalogctl.request.providers.base import Body, Objection, Provider, SamplingParameter, conflicting_option, value_at
from catalogctl.request.providers.messages import (
    SYSTEM_ROLES,
    as_message,
    field_of,
    misplaced_media,
    part_types,
    unsupported_message,
)
from catalogctl.request.providers.schema_rules import SchemaFault, SchemaRule
from catalogctl.request.providers.settings import RequestSettings
from catalogctl.request.providers.turn_rules import check_tool_turns, no_turn
from catalogctl.request.requirements import SELF_HOSTED
from catalogctl.templates.stored_fields import CachedMessage

SCHEMA_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SPEAKING_ROLES = ("user", "assistant", *SYSTEM_ROLES)
# Other APIs' parts have these types, or none. Any further type may be that of an API that follows OpenAI's.
_FOREIGN_PART_TYPES = {
    None,
    "input_text",
    "output_text",
    "input_image",
    "input_file",
    "image",
    "tool_use",
    "tool_result",
}
_GPT_VERSION = re.compile(r"(?:ft:)?(?:chat)?gpt-(\d)(?:\.(\d+))?")
_KEYWORDS = schema_rules.BASICS | schema_rules.words(
    "const pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems"
)
_MAX_LEVELS = 10
_VLLM_LEAST_TEMPERATURE = 0.01
_SIMPLIFY = "Make the schema smaller."


def _all_required(root: JsonSchema) -> Iterator[SchemaFault]:
    for at, schema in schema_rules.walk(root):
        for name in schema_rules.optional_properties(schema):
            yield SchemaFault((*at, "properties", name), "is optional", "Require it, and let it be null.")
        if "$ref" in schema and len(schema) > 1:
            yield SchemaFault((*at, "$ref"), "has other keywords beside it", "Move them to the definition.")


def _plain_values(root: JsonSchema) -> Iterator[SchemaFault]:
    for at, schema in schema_rules.walk(root):
        properties = schema_rules.properties_of(schema)
        for index, name in children(schema.get("required")):
            if isinstance(name, str) and name not in properties:
                yield SchemaFault((*at, "required", index), "names no property", "Add the property, or remove it.")
        texts = [value for _, value in children(schema.get("enum")) if isinstance(value, str)]
        if len(texts) > 250 and sum(map(len, texts)) > 15_000:
            yield SchemaFault((*at, "enum"), "has more than 250 values and 15,000 characters", _SIMPLIFY)
        if any(
            isinstance(text, str) and re.search('["\n]', text) for text in (*texts, *properties, schema.get("const"))
        ):
            yield SchemaFault(at, "has a name or a value with a double quote or a line break", "Take that out.")


def gpt_version(model: str | None) -> tuple[int, int] | None:
    """Returns (5, 6) for `gpt-5.6-sol`, and None for a name that is not a numbered GPT's."""
    match = _GPT_VERSION.match(model or "")
    return (int(match[1]), int(match[2] or 0)) if match else None


def _within_limits(root: JsonSchema) -> Iterator[SchemaFault]:
    properties = choices = characters = 0
    for at, schema in schema_rules.walk(root):
        if at.count("properties") + at.count("items") == _MAX_LEVELS and ("properties" in schema or "items" in schema):
            yield SchemaFault(at, f"is nested more than {_MAX_LEVELS} levels deep", _SIMPLIFY)
        names = [name for key in ("properties", "$defs", "definitions") for name, _ in children(schema.get(key))]
        values = [value for _, value in children(schema.get("enum"))]
        properties += len(schema_rules.properties_of(schema))
        choices += len(values)
        characters += sum(len(text) for text in (*names, *values, schema.get("const")) if isinstance(text, str))
    counts = (properties, 5_000, "properties"), (choices, 1_000, "enum values"), (characters, 120_000, "characters")
    for count, most, what in counts:
        if count > most:
            yield SchemaFault((), f"holds more than {most:,} {what}", _SIMPLIFY)


class OpenAI(Provider):
    """Chat Completions: `client.chat.completions.create(**body)`."""

    name = "openai"
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 2),
        "topP": SamplingParameter("top_p", 0, 1),
        "maxTokens": SamplingParameter("max_completion_tokens", 1),
        "seed": SamplingParameter("seed"),
        "presencePenalty": SamplingParameter("presence_penalty", -2, 2),
        "frequencyPenalty": SamplingParameter("frequency_penalty", -2, 2),
    }
    max_stops = 4
    max_tools: ClassVar[float] = 128
    tool_rules: ClassVar[tuple[SchemaRule, ...]] = (
        schema_rules.root_is_object,
        schema_rules.not_at_root("anyOf", "oneOf", "allOf", "enum", "not"),
        schema_rules.arrays_have_items,
    )
    output_rules: ClassVar[tuple[SchemaRule, ...]] = (schema_rules.root_is_object, schema_rules.arrays_have_items)
    strict_rules: ClassVar[tuple[SchemaRule, ...]] = (
        schema_rules.not_at_root("anyOf"),
        schema_rules.only_keywords(_KEYWORDS, schema_rules.FORMATS),
        schema_rules.closed_and_typed,
        _all_required,
        _within_limits,
        schema_rules.plain_patterns("lookaround", "backreference", "Unicode_property"),
        schema_rules.enforceable_values,
        _plain_values,
    )
    reasoning_efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    chooses_builtin_tools = False
    takes_system_alone = True

    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        if entry.keys() == {"web_search_options"} and isinstance(entry["web_search_options"], dict):
            return None
        return "its only built-in tool is {web_search_options: {…}}; openai-responses has the others"

    def objections(self, settings: RequestSettings) -> Iterator[Objection]:
        yield from super().objections(settings)
        entries = settings.builtin_entries(self.name)
        searches = [name for name in entries if value_at(entries[name], "web_search_options") is not None]
        for name in searches[1:]:
            reason = f"it takes one web search a request, and {shown(searches[0])} is another"
            yield Objection(("tools",), f"the tool {shown(name)}", reason, "Give each prompt or agent only one.")

    def takes_cache_markers(self, model: str | None) -> bool:
        if version := gpt_version(model):
            return version >= (5, 6)
        return not re.match(r"o\d", model or "")

    def option_objections(self, settings: RequestSettings) -> Iterator[Objection]:
        for path in ("response_format.type", "text.format.type"):
            if settings.output is not None and value_at(self.options(settings), path):
                yield conflicting_option(self.name, path, "the request has an output schema, which sets it too")
        for path in ("response_format.json_schema", "text.format"):
            name = value_at(self.options(settings), f"{path}.name")
            if name is not None and settings.output is None:
                yield conflicting_option(self.name, f"{path}.name", "the request has no output schema to name")
            elif name is not None and not (isinstance(name, str) and SCHEMA_NAME.fullmatch(name)):
                objection = conflicting_option(
                    self.name, f"{path}.name", "it takes 1 to 64 letters, digits, '_' and '-'"
                )
                yield objection._replace(hint="Choose such a name.")

    def model_objections(self, model: str, settings: RequestSettings) -> Iterator[Objection]:
        version, effort = gpt_version(model) or (0, 0), settings.reasoning_effort
        # From gpt-5.6 on, a model reasons unless it is told not to.
        reasons = effort != "none" if version >= (5, 6) else version >= (5, 4) and effort not in (None, "none")
        if reasons and settings.functions:
            yield Objection(
                ("sampling", "reasoningEffort"),
                f"tools for {shown(model)}",
                "on Chat Completions, that model takes them only with reasoningEffort: none",
                "Set sampling.reasoningEffort to none, or give the model the provider openai-responses.",
            )

    def governed_body(self, settings: RequestSettings) -> Body:
        body, choice = self.sampling(settings, "stop"), settings.tool_choice
        if settings.reasoning_effort is not None:
            body |= self._effort(settings.reasoning_effort)
        if settings.output is not None:
            strict = self.is_strict(settings.output, settings)
            body |= self._output({"name": settings.output_name, "schema": settings.output, "strict": strict})
        for name, description, parameters, _ in settings.functions:
            function: Body = {"name": name, "description": description, "parameters": parameters}
            function["strict"] = self.is_strict(parameters, settings)
            body.setdefault("tools", []).append(self._function(function))
        for entry in settings.builtin_entries(self.name).values():
            self._add_builtin(body, entry)
        if "tools" in body:
            if isinstance(choice, NamedTool):
                body["tool_choice"] = self._function({"name": choice.name})
            elif choice != "auto":
                body["tool_choice"] = choice
            if settings.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = settings.parallel_tool_calls
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        for index, message in enumerate(messages):
            if not _is_ready(message):
                messages[index] = self._message(message)
        return {"messages": messages, **fixed}

    def check_request(self, body: Body) -> None:
        messages = body["messages"]
        if not messages:
            raise no_turn(self.name)
        for message in messages:
            if type(message) is not dict or len(message) > 2:
                check_tool_turns(self.name, _tool_turns(messages))
                return

    def _message(self, given: Any) -> Any:
        """Returns a message that is more than a role and text: as it is, or mended where the API would refuse it."""
        message = as_message(self.name, given)
        if not isinstance(message, dict):
            return given
        self._check_message(message)
        content, calls = message.get("content"), message.get("tool_calls")
        if message["role"] != "user" and "image_url" in part_types(content):
            raise misplaced_media(self.name)
        if not isinstance(given, dict):
            return given
        if isinstance(message, CachedMessage):
            return _with_breakpoint(message)
        if calls == []:
            return {key: value for key, value in message.items() if key != "tool_calls"}
        if isinstance(calls, list | tuple) and any(
            isinstance(value_at(each, "function.arguments"), dict) for each in calls
        ):
            return {**message, "tool_calls": list(map(_with_arguments_as_text, calls))}
        return message

    def _check_message(self, message: Body) -> None:
        role, content = message.get("role"), message.get("content")
        if role not in (*_SPEAKING_ROLES, "tool", "function"):
            raise unsupported_message(self.name, f"the role {shown(role)}" if isinstance(role, str) else "no role")
        if role == "tool" and not message.get("tool_call_id"):
            raise unsupported_message(self.name, "the role 'tool' and no tool_call_id")
        if not isinstance(message.get("tool_calls") or [], list | tuple):
            raise unsupported_message(self.name, "tool_calls that are not a list")
        may_be_empty = role == "function" or any(map(message.get, ("tool_calls", "function_call", "audio", "refusal")))
        if isinstance(content, dict | int | float) or (content in (None, []) and not may_be_empty):
            raise unsupported_message(self.name, "content that is neither text nor a list of parts")
        for kind in part_types(content):
            if kind in _FOREIGN_PART_TYPES:
                raise unsupported_message(self.name, f"a part of the type {shown(kind)}" if kind else "an untyped part")

    def _add_builtin(self, body: Body, entry: Body) -> None:
        body |= entry

    def _effort(self, effort: str) -> Body:
        return {"reasoning_effort": effort}

    def _output(self, output: Body) -> Body:
        return {"response_format": {"type": "json_schema", "json_schema": output}}

    def _function(self, function: Body) -> Body:
        return {"type": "function", "function": function}


def _is_converse_block(part: Any) -> bool:
    return isinstance(part, dict) and not part.keys().isdisjoint({"text", "toolUse", "toolResult"})


def _is_ready(message: Any) -> bool:
    """Returns True for the usual messages, which need no closer look: a text, a tool's result, or function calls."""
    if type(message) is not dict:
        return False
    role, is_text = message.get("role"), type(message.get("content")) is str
    if "tool_calls" not in message:
        return is_text and (role in _SPEAKING_ROLES or (role == "tool" and "tool_call_id" in message))
    calls = message["tool_calls"]
    if role != "assistant" or type(calls) is not list or not (is_text or message.get("content") is None):
        return False
    try:
        for call in calls:
            if type(call["function"]["arguments"]) is not str:
                return False
    except (KeyError, TypeError):
        return False
    return bool(calls)


def _tool_turns(messages: list[Any]) -> Iterator[tuple[Sequence[Any], Sequence[Any]]]:
    for given in messages:
        message = given if isinstance(given, dict) else {key: field_of(given, key) for key in ("role", "tool_calls")}
        if message["role"] == "tool":
            yield (), (message.get("tool_call_id"),)
        elif calls := message.get("tool_calls"):
            yield [field_of(call, "id") for call in calls], ()
        else:
            yield (), ()


def _with_breakpoint(message: Body) -> Body:
    """Returns the message with the cache marker on its last part. One that only calls tools has no place for it."""
    content = message["content"]
    if not content:
        return dict(message)
    *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*parts, {**last, "prompt_cache_breakpoint": {"mode": "explicit"}}]}


def _with_arguments_as_text(call: Any) -> Any:
    if not isinstance(arguments := value_at(call, "function.arguments"), dict):
        return call
    return {**call, "function": {**call["function"], "arguments": json.dumps(arguments, ensure_ascii=False)}}


def _root_can_be_object(schema: JsonSchema) -> Iterator[SchemaFault]:
    if "type" in schema:
        yield from schema_rules.root_is_object(schema)


class Vllm(OpenAI):
    """vLLM's chat endpoint. Its own fields go at the top of the body, as it ignores `extra_body`."""

    name = SELF_HOSTED
    parameters = {
        **OpenAI.parameters,
        "topK": SamplingParameter("top_k", -1),
        "repetitionPenalty": SamplingParameter("repetition_penalty", 0),
    }
    max_tools = max_name_length = math.inf
    not_in_names = None
    tool_rules = (_root_can_be_object,)
    output_rules = strict_rules = ()
    runs_engine = True

    def reason_to_refuse(self, key: str, value: float) -> str | None:
        if key in ("topP", "repetitionPenalty") and value == 0:
            return "it takes only values above 0"
        if key == "temperature" and 0 < value < _VLLM_LEAST_TEMPERATURE:
            return f"it takes 0, or at least {_VLLM_LEAST_TEMPERATURE}"
        return super().reason_to_refuse(key, value)

    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        return "its chat endpoint runs no tools itself"

    def takes_cache_markers(self, model: str | None) -> bool:
        return False

    def model_objections(self, model: str, settings: RequestSettings) -> Iterator[Objection]:
        return iter(())

    def check_request(self, body: Body) -> None:
        """Checks only that there is a turn. The order of the turns is for the chat template to judge."""
        if not body["messages"]:
            raise no_turn(self.name)

    def _check_message(self, message: Body) -> None:
        # vLLM takes any role, and more types of part than OpenAI does.
        if not isinstance(message.get("role"), str) or "parts" in message:
            raise unsupported_message(self.name, "no role or content")
        if not isinstance(message.get("tool_calls") or [], list | tuple):
            raise unsupported_message(self.name, "tool_calls that are not a list")
        content = message.get("content")
        for part, kind in zip(content if isinstance(content, list) else (), part_types(content), strict=False):
            if kind in ("tool_use", "tool_result") or (kind is None and _is_converse_block(part)):
                raise unsupported_message(self.name, "a part in another API's form")

    def unset_sampling(self, body: Body) -> list[str]:
        """Returns the settings that the body leaves to the weights' generation_config.json."""
        return [key for key, parameter in self.parameters.items() if key != "seed" and parameter.key not in body]
