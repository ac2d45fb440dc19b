"""Builds requests for OpenAI's two APIs, and for vLLM, which follows the first of them."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.parse_yaml_json import children
from catalogctl.request.providers import schema_rules
from catalogctl.request.providers.base import Body, Provider, SamplingParameter
from catalogctl.request.providers.messages import (
    check_image_role,
    convert_parts,
    has_images,
    split_system,
)
from catalogctl.request.providers.schema_rules import SchemaFault, SchemaRule
from catalogctl.request.providers.settings import RequestSettings
from catalogctl.request.requirements import SELF_HOSTED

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
    )

    def fixed_body(self, settings: RequestSettings) -> Body:
        body, choice = self.sampling(settings, "stop"), settings.tool_choice
        if settings.output is not None:
            strict = self.is_strict(settings.output, settings)
            body |= self._output({"name": settings.output_name, "schema": settings.output, "strict": strict})
        if settings.tools:
            body["tools"] = [
                self._function({**tool._asdict(), "strict": self.is_strict(tool.parameters, settings)})
                for tool in settings.tools.values()
            ]
            if isinstance(choice, NamedTool):
                body["tool_choice"] = self._function({"name": choice.name})
            elif choice != "auto":
                body["tool_choice"] = choice
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        for message in messages:
            if has_images(message):
                check_image_role(self.name, message)
        return {"messages": messages, **fixed}

    def _output(self, output: Body) -> Body:
        return {"response_format": {"type": "json_schema", "json_schema": output}}

    def _function(self, function: Body) -> Body:
        return {"type": "function", "function": function}


class OpenAIResponses(OpenAI):
    """Responses: `client.responses.create(**body)`."""

    name = "openai-responses"
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 2),
        "topP": SamplingParameter("top_p", 0, 1),
        "maxTokens": SamplingParameter("max_output_tokens", 16),
    }
    max_stops = 0
    max_tools = math.inf

    def _output(self, output: Body) -> Body:
        return {"text": {"format": {"type": "json_schema", **output}}}

    def _function(self, function: Body) -> Body:
        return {"type": "function", **function}

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(messages)
        rest = [self._with_images(each) if has_images(each) else each for each in rest]
        return {"instructions": "\n\n".join(system), "input": rest, **fixed} if system else {"input": rest, **fixed}

    def _with_images(self, message: Body) -> Body:
        parts = convert_parts(
            self.name,
            message,
            lambda text: {"type": "input_text", "text": text},
            lambda url: {"type": "input_image", "image_url": url, "detail": "auto"},
        )
        return {**message, "content": parts}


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

    def unset_sampling(self, body: Body) -> list[str]:
        """Returns the settings that the body leaves to the weights' generation_config.json."""
        return [key for key, parameter in self.parameters.items() if key != "seed" and parameter.key not in body]
