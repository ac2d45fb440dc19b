"""Builds requests for Anthropic Messages, from API version 2026-10-21: `client.messages.create(**body)`."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers import schema_rules
from catalogctl.request.providers.base import (
    NOT_STRICT,
    OUTPUT,
    Body,
    Objection,
    Provider,
    SamplingParameter,
    conflicting_option,
    value_at,
)
from catalogctl.request.providers.messages import (
    CHAT_PART_TYPES,
    ChatMessage,
    ChatPart,
    as_message,
    field_of,
    is_plain,
    marker_for,
    media_data,
    part_types,
    portable_call_id,
    read_chat_message,
    refuse_image_options,
    split_system,
    unsupported_message,
)
from catalogctl.request.providers.schema_rules import SchemaFault, SchemaRule
from catalogctl.request.providers.settings import RequestSettings
from catalogctl.request.providers.turn_rules import (
    ToolTurn,
    blank_turn,
    check_cache_markers,
    check_tool_turns,
    joined_calls,
    no_turn,
)

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_LEAST_THINKING_BUDGET = 1024
_FOREIGN_PART_TYPES = {*CHAT_PART_TYPES, None, "input_text", "output_text", "input_image", "input_file"}
ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# These limits apply to all the enforced schemas of one request together.
_COMPLEXITY_LIMITS = {"strict tools": 20, "optional parameters": 24, "parameters with several types": 16}


def _argument_names(schema: JsonSchema) -> Iterator[SchemaFault]:
    for name in schema_rules.properties_of(schema):
        if not _ARGUMENT_NAME.fullmatch(name):
            yield SchemaFault(
                ("properties", name), "cannot name an argument", "Use up to 64 letters, digits and '_.-'."
            )


def _min_items_at_most_one(root: JsonSchema) -> Iterator[SchemaFault]:
    for at, schema in schema_rules.walk(root):
        if schema.get("minItems", 0) not in (0, 1):
            yield SchemaFault((*at, "minItems"), "is above 1", "Lower it, and say the rest in the description.")


STRICT_RULES: tuple[SchemaRule, ...] = (
    schema_rules.only_keywords(schema_rules.BASICS | {"const", "allOf", "pattern"}, schema_rules.FORMATS | {"uri"}),
    schema_rules.closed_and_typed,
    schema_rules.arrays_have_items,
    schema_rules.no_recursion,
    _min_items_at_most_one,
    schema_rules.plain_patterns("lookaround", "backreference", "word_boundary"),
    schema_rules.enforceable_values,
)


def thinking_objections(provider: str, path: str, settings: RequestSettings) -> Iterator[Objection]:
    """Yields what Claude refuses together with thinking on a budget, which the option at `path` turns on."""
    options = settings.options[provider]
    if value_at(options, f"{path}.type") != "enabled":
        return
    budget, limit = value_at(options, f"{path}.budget_tokens"), settings.sampling.get("maxTokens")
    if not isinstance(budget, int) or budget < _LEAST_THINKING_BUDGET:
        objection = conflicting_option(provider, path, f"it needs budget_tokens of at least {_LEAST_THINKING_BUDGET}")
        yield objection._replace(hint="Set such a budget, or use type: adaptive.")
    elif limit is not None and budget >= limit:
        yield conflicting_option(provider, f"{path}.budget_tokens", f"it must be less than maxTokens, which is {limit}")
    if settings.tools and settings.tool_choice not in ("auto", "none"):
        yield conflicting_option(provider, path, "it cannot be enabled while toolChoice forces a tool")
    if settings.sampling.get("temperature", 1) != 1:
        yield conflicting_option(provider, path, "it can be enabled only with a temperature of 1, or none")


def _complexity(root: JsonSchema | None, tools: int = 0) -> Counter[str]:
    optional = unions = 0
    for _, schema in schema_rules.walk(root):
        optional += len(schema_rules.optional_properties(schema))
        if "anyOf" in schema or isinstance(schema.get("type"), list):
            unions += 1
    return Counter(dict(zip(_COMPLEXITY_LIMITS, (tools, optional, unions), strict=True)))


def _exceeded_limit(spent: Counter[str]) -> str | None:
    return next(
        (f"it takes at most {most} {what}" for what, most in _COMPLEXITY_LIMITS.items() if spent[what] > most), None
    )


class Anthropic(Provider):
    name = "anthropic"
    parameters = {"maxTokens": SamplingParameter("max_tokens", 1)}
    takes_blank_stops = False
    reasoning_efforts = EFFORTS
    max_name_length = 128
    tool_rules = (schema_rules.root_is_object, schema_rules.not_at_root("anyOf", "oneOf", "allOf"), _argument_names)
    output_rules = strict_rules = STRICT_RULES

    def objections(self, settings: RequestSettings) -> Iterator[Objection]:
        yield from super().objections(settings)
        if "maxTokens" not in settings.sampling:
            hint = "Set sampling.maxTokens in the bundle's serving config, or in its prompt."
            yield Objection(("sampling", "maxTokens"), "the request", "it needs maxTokens", hint)
        spent = _complexity(settings.output)
        if reason := _exceeded_limit(spent):
            yield Objection((OUTPUT,), "the output schema", reason, "Make the schema simpler.")
            return
        if not settings.strict:
            return
        for tool in settings.functions:
            spent += _complexity(tool.parameters, tools=1)
            if reason := _exceeded_limit(spent):
                yield Objection(("strict",), "strict", f"{reason} a request", f"Use fewer.{NOT_STRICT}")
                return

    def option_objections(self, settings: RequestSettings) -> Iterator[Objection]:
        return thinking_objections(self.name, "thinking", settings)

    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        if entry.get("type") == "custom" or "input_schema" in entry:
            return "its entry is a tool that the application runs"
        example = "as in {type: web_search_20250305, name: web_search}"
        if not entry.get("type"):
            return f"its entry has no type, {example}"
        # An entry that stands for a set of tools has no name.
        if not entry.get("name") and "toolset" not in str(entry["type"]):
            return f"its entry has no name, {example}"
        return None

    def governed_body(self, settings: RequestSettings) -> Body:
        body = self.sampling(settings, "stop_sequences")
        if settings.output is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": settings.output}}
        if settings.reasoning_effort is not None:
            body.setdefault("output_config", {})["effort"] = settings.reasoning_effort
        if settings.tools:
            body["tools"] = [*self._tools(settings), *settings.builtin_entries(self.name).values()]
            if settings.cache_tools:
                body["tools"][-1] = {"cache_control": marker_for(settings.cache_tools), **body["tools"][-1]}
            if (choice := self._tool_choice(settings)) != {"type": "auto"}:
                body["tool_choice"] = choice
        return body

    def _tool_choice(self, settings: RequestSettings) -> Body:
        choice = settings.tool_choice
        written: Body
        if isinstance(choice, NamedTool):
            entry = settings.builtin_entries(self.name).get(choice.name, {})
            written = {"type": "tool", "name": entry.get("name", choice.name)}
        else:
            written = {"type": "any" if choice == "required" else choice}
        if settings.parallel_tool_calls is not None and choice != "none":
            written["disable_parallel_tool_use"] = not settings.parallel_tool_calls
        return written

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(self.name, messages)
        turns: list[Any] = []
        # The results of one turn's calls go in one user message, which has these blocks.
        results: list[Body] = []
        for message in rest:
            if is_plain(message) and message["role"] in ("user", "assistant"):
                turns.append(message)
            elif not isinstance(message := as_message(self.name, message), dict) or _is_own(message):
                turns.append({**message, "role": "system"} if field_of(message, "role") == "developer" else message)
            elif (chat := read_chat_message(self.name, message)).role != "tool":
                turns.append({"role": ROLES[chat.role], "content": self._content(chat)})
            else:
                if not turns or field_of(turns[-1], "content") is not results:
                    turns.append({"role": "user", "content": (results := [])})
                results.append(self._result(chat))
        if not system:
            return {"messages": turns, **fixed}
        blocks = system[0].value if len(system) == 1 and not system[0].cache else list(map(self._block, system))
        return {"system": blocks, "messages": turns, **fixed}

    def check_request(self, body: Body) -> None:
        turns, has_blocks = body["messages"], type(body.get("system")) is list
        if not turns:
            raise no_turn(self.name)
        for index, turn in enumerate(turns):
            content = field_of(turn, "content")
            if type(content) is str:
                is_blank = not content or content.isspace()
            else:
                has_blocks = True
                is_blank = content == [] or any(map(_is_blank_text, _blocks(turn)))
            # The assistant's last turn is the start of its answer, which may be empty.
            if is_blank and (content or turn is not turns[-1] or field_of(turn, "role") != "assistant"):
                raise blank_turn(self.name, index, field_of(turn, "role"))
        if field_of(turns[-1], "role") == "assistant":
            self._check_start_of_answer(turns[-1])
        if has_blocks:
            check_tool_turns(self.name, joined_calls(map(_tool_turn, turns)))
            system = body["system"] if isinstance(body.get("system"), list) else []
            holders = [*body.get("tools", ()), *system, *(block for turn in turns for block in _blocks(turn)), body]
            markers = filter(None, (field_of(each, "cache_control") for each in holders))
            check_cache_markers(self.name, [field_of(marker, "ttl") for marker in markers])

    def _check_start_of_answer(self, turn: Any) -> None:
        blocks = _blocks(turn)
        text = field_of(blocks[-1], "text") if blocks else field_of(turn, "content")
        if isinstance(text, str) and text[-1:].isspace():
            raise InvalidInput(
                f"{self.name} would refuse a last turn from the assistant that ends in white space",
                hint="Trim its end. In YAML, write |- in place of |.",
            )

    def _content(self, chat: ChatMessage) -> list[Body]:
        blocks = list(map(self._block, chat.filled_parts))
        for call in chat.calls:
            id = portable_call_id(call.id)
            blocks.append({"type": "tool_use", "id": id, "name": call.name, "input": call.arguments})
        if blocks and chat.cache:
            blocks[-1]["cache_control"] = dict(chat.cache)
        return blocks

    def _result(self, chat: ChatMessage) -> Body:
        result: Body = {"type": "tool_result", "tool_use_id": portable_call_id(chat.answers)}
        if blocks := [self._block(part._replace(cache=None)) for part in chat.filled_parts]:
            result["content"] = blocks
        for cache in (*(part.cache for part in chat.parts), chat.cache):
            if cache:
                result["cache_control"] = dict(cache)
        return result

    def _block(self, part: ChatPart) -> Body:
        marker = {"cache_control": dict(part.cache)} if part.cache else {}
        if part.kind == "text":
            return {"type": "text", "text": part.value, **marker}
        if part.kind == "audio":
            raise unsupported_message(self.name, "audio")
        refuse_image_options(self.name, part)
        if part.value.lower().startswith(("https://", "http://")):
            source = {"type": "url", "url": part.value}
        else:
            media_type, data = media_data(
                self.name, part, _IMAGE_TYPES if part.kind == "image" else ("application/pdf",)
            )
            source = {"type": "base64", "media_type": media_type, "data": data}
        if part.kind == "image":
            return {"type": "image", "source": source, **marker}
        title = {"title": part.options["filename"]} if "filename" in part.options else {}
        return {"type": "document", "source": source, **title, **marker}

    def _tools(self, settings: RequestSettings) -> Iterator[Body]:
        """Yields the tools. They are made strict in their order, as far as the request's limits allow."""
        spent = _complexity(settings.output)
        for name, description, parameters, _ in settings.functions:
            strict = self.is_strict(parameters, settings)
            if strict:
                with_this = spent + _complexity(parameters, tools=1)
                strict = not _exceeded_limit(with_this)
                spent = with_this if strict else spent
            yield {"name": name, "description": description, "input_schema": parameters, "strict": strict}


def _is_own(message: Body) -> bool:
    """Returns whether Anthropic takes the message as it is, but for calling the role `developer` by its own name."""
    if type(message) is not dict or message.keys() != {"role", "content"} or message["role"] not in tuple(ROLES):
        return False
    blocks = _blocks(message)
    if any(_is_blank_text(block) or field_of(block, "prompt_cache_breakpoint") for block in blocks):
        # Conversion mends these, unless there are blocks that only Anthropic has.
        return not set(part_types(blocks)) <= {"text", *CHAT_PART_TYPES}
    return isinstance(message["content"], str) or (bool(blocks) and _FOREIGN_PART_TYPES.isdisjoint(part_types(blocks)))


def _blocks(turn: Any) -> list[Any]:
    content = field_of(turn, "content")
    return list(content) if isinstance(content, list | tuple) else []


def _is_blank_text(block: Any) -> bool:
    return field_of(block, "type") == "text" and not str(field_of(block, "text") or "").strip()


def _tool_turn(turn: Any) -> tuple[Any, ToolTurn]:
    blocks = _blocks(turn)
    calls = [field_of(each, "id") for each in blocks if field_of(each, "type") == "tool_use"]
    results = [field_of(each, "tool_use_id") for each in blocks if field_of(each, "type") == "tool_result"]
    # Results answer their calls only if they come first in the message.
    if results and field_of(blocks[0], "type") != "tool_result":
        raise InvalidInput("anthropic would refuse a tool's result after other content", hint="Put the results first.")
    return field_of(turn, "role"), ToolTurn(calls, results)
