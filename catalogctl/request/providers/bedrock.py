"""Builds requests for Amazon Bedrock Converse: `client.converse(**body)`."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from catalogctl.model.definitions import NamedTool
from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers.anthropic import EFFORTS, ROLES, STRICT_RULES, thinking_objections
from catalogctl.request.providers.base import Body, Objection, Provider, SamplingParameter, value_at
from catalogctl.request.providers.messages import (
    ChatMessage,
    ChatPart,
    as_message,
    is_plain,
    marker_for,
    portable_call_id,
    read_chat_message,
    split_system,
    unsupported_message,
)
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration
from catalogctl.request.providers.turn_rules import (
    ToolTurn,
    blank_turn,
    check_cache_markers,
    check_tool_turns,
    joined_calls,
    no_turn,
)


class Bedrock(Provider):
    name = "bedrock"
    model_key = "modelId"
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 1),
        "topP": SamplingParameter("topP", 0, 1),
        "maxTokens": SamplingParameter("maxTokens", 1),
    }
    max_stops = 2_500
    takes_blank_stops = has_parallel_switch = False
    reasoning_efforts = EFFORTS
    # What can be enforced depends on the model. Anthropic's subset is the narrowest that is published.
    strict_rules = STRICT_RULES
    has_loose_output = False

    def objections(self, settings: RequestSettings) -> Iterator[Objection]:
        yield from super().objections(settings)
        if settings.tools and settings.tool_choice == "none":
            yield Objection(("toolChoice",), "toolChoice", "it has no choice 'none'", "Leave the toolset out instead.")

    def option_objections(self, settings: RequestSettings) -> Iterator[Objection]:
        return thinking_objections(self.name, "additionalModelRequestFields.thinking", settings)

    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        if entry.keys() == {"systemTool"} and value_at(entry, "systemTool.name"):
            return None
        return "its entry is not of the form {systemTool: {name: NAME}}"

    def governed_body(self, settings: RequestSettings) -> Body:
        body: Body = {}
        if sampling := self.sampling(settings, "stopSequences"):
            body["inferenceConfig"] = sampling
        if settings.output is not None:
            schema = {"name": settings.output_name, "schema": msgspec.json.encode(settings.output).decode()}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
        if settings.reasoning_effort is not None:
            body.setdefault("outputConfig", {})["effort"] = settings.reasoning_effort
        if settings.tools:
            builtin, choice = settings.builtin_entries(self.name), settings.tool_choice
            tools = [*(self._tool(tool, settings) for tool in settings.functions), *builtin.values()]
            body["toolConfig"] = {"tools": tools + _cache_point(marker_for(settings.cache_tools))}
            if isinstance(choice, NamedTool):
                name = value_at(builtin.get(choice.name), "systemTool.name") or choice.name
                body["toolConfig"]["toolChoice"] = {"tool": {"name": name}}
            elif choice == "required":
                body["toolConfig"]["toolChoice"] = {"any": {}}
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(self.name, messages)
        turns: list[Body] = []
        # The results of one turn's calls go in one user message, which has these blocks.
        results: list[Body] = []
        for message in rest:
            if is_plain(message) and message["role"] in ("user", "assistant"):
                turns.append({"role": message["role"], "content": [{"text": message["content"]}]})
            elif not isinstance(message := as_message(self.name, message), dict):
                raise unsupported_message(self.name, f"the type {type(message).__name__}")
            elif _is_own(message):
                turns.append({"role": ROLES[message["role"]], "content": message["content"]})
            elif (chat := read_chat_message(self.name, message)).role != "tool":
                turns.append({"role": ROLES[chat.role], "content": self._content(chat)})
            else:
                if not turns or turns[-1]["content"] is not results:
                    turns.append({"role": "user", "content": (results := [])})
                results += self._result(chat)
        body = {"messages": turns, **fixed}
        return {"system": self._blocks(system), **body} if system else body

    def check_request(self, body: Body) -> None:
        turns = body["messages"]
        if not turns:
            raise no_turn(self.name)
        if turns[0]["role"] == "assistant":
            hint = "Put a user's message first, or move the greeting into the system prompt."
            raise InvalidInput(f"{self.name} would refuse a conversation that starts with the assistant", hint=hint)
        is_only_text = len(body.get("system", ())) < 2
        for index, turn in enumerate(turns):
            for block in turn["content"] or [{"text": ""}]:
                if "text" not in block:
                    is_only_text = False
                elif not str(block["text"] or "").strip():
                    raise blank_turn(self.name, index, turn["role"])
        if not is_only_text:
            self._check_tools_and_markers(body)

    def _check_tools_and_markers(self, body: Body) -> None:
        tool_turns = list(joined_calls(map(_tool_turn, body["messages"])))
        check_tool_turns(self.name, tool_turns)
        tools = value_at(body, "toolConfig.tools") or []
        if not tools and any(turn.calls for turn in tool_turns):
            hint = "Give this prompt or agent its tools, or leave the calls and their results out."
            raise InvalidInput(f"{self.name} would refuse tool calls in a request that has no tools", hint=hint)
        blocks = [*tools, *body.get("system", ()), *(block for turn in body["messages"] for block in turn["content"])]
        check_cache_markers(self.name, [value_at(block, "cachePoint.ttl") for block in blocks if "cachePoint" in block])

    def _tool(self, tool: ToolDeclaration, settings: RequestSettings) -> Body:
        described = {"description": tool.description} if tool.description else {}
        # Many models refuse the key `strict`, whatever its value.
        strict = {"strict": True} if settings.strict else {}
        return {"toolSpec": {"name": tool.name, **described, "inputSchema": {"json": tool.parameters}, **strict}}

    def _content(self, chat: ChatMessage) -> list[Body]:
        blocks = self._blocks(chat.filled_parts)
        for call in chat.calls:
            use = {"toolUseId": portable_call_id(call.id), "name": call.name, "input": call.arguments}
            blocks.append({"toolUse": use})
        return blocks + _cache_point(chat.cache) if blocks else []

    def _result(self, chat: ChatMessage) -> list[Body]:
        blocks = self._blocks([part._replace(cache=None) for part in chat.filled_parts])
        # A text block may not be blank, so an empty result goes as JSON.
        result = {"toolUseId": portable_call_id(chat.answers), "content": blocks or [{"json": {"output": ""}}]}
        cache = chat.cache or next((part.cache for part in chat.parts if part.cache), None)
        return [{"toolResult": result}, *_cache_point(cache)]

    def _blocks(self, parts: list[ChatPart]) -> list[Body]:
        """Converts texts, and refuses media: boto3 would encode base64 a second time, and JSON cannot hold bytes."""
        blocks: list[Body] = []
        for part in parts:
            if part.kind != "text":
                raise InvalidInput(
                    f"the {part.kind} in OpenAI's chat format cannot be converted for {self.name}",
                    hint="Send it in the conversation, as a Converse block.",
                )
            blocks.append({"text": part.value})
            if part.cache:
                blocks += _cache_point(part.cache)
        return blocks


def _cache_point(cache: Mapping[str, Any] | None) -> list[Body]:
    if not cache:
        return []
    return [{"cachePoint": {"type": "default", **({"ttl": cache["ttl"]} if "ttl" in cache else {})}}]


def _is_own(message: Body) -> bool:
    """Returns whether the message is in Converse's form, in which a block has one key that says what it is."""
    content = message.get("content")
    if len(message) != 2 or message.get("role") not in tuple(ROLES) or not isinstance(content, list | tuple):
        return False
    return all(isinstance(block, dict) and len(block) == 1 and "type" not in block for block in content)


def _tool_turn(turn: Body) -> tuple[str, ToolTurn]:
    blocks = turn["content"]
    # A call that has a type is to one of Bedrock's own tools, which it answers within the assistant's turn.
    uses = [each["toolUse"] for each in blocks if "toolUse" in each and not value_at(each, "toolUse.type")]
    results = [value_at(each, "toolResult.toolUseId") for each in blocks if "toolResult" in each]
    return turn["role"], ToolTurn([value_at(use, "toolUseId") for use in uses], results)
