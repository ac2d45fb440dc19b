"""Builds requests for OpenAI Chat Completions: `client.chat.completions.create(**body)`."""

from collections.abc import Iterator
from typing import Any, ClassVar

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.parse_yaml_json import children
from catalogctl.request.providers import images, schema_rules
from catalogctl.request.providers.base import Body, Provider, SamplingParameter
from catalogctl.request.providers.schema_rules import SchemaFault, SchemaRule
from catalogctl.request.providers.settings import RequestSettings

_KEYWORDS = schema_rules.BASICS | schema_rules.words(
    "const pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems"
)
_MAX_LEVELS = 10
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
            body["response_format"] = {"type": "json_schema", "json_schema": self.output(settings.output, settings)}
        if settings.tools:
            body["tools"] = [{"type": "function", "function": each} for each in self.functions(settings)]
            if isinstance(choice, NamedTool):
                body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
            elif choice != "auto":
                body["tool_choice"] = choice
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        for message in messages:
            if images.has_images(message):
                images.check_image_role(self.name, message)
        return {"messages": messages, **fixed}

    def output(self, schema: JsonSchema, settings: RequestSettings) -> Body:
        return {"name": settings.output_name, "schema": schema, "strict": self.is_strict(schema, settings)}

    def functions(self, settings: RequestSettings) -> list[Body]:
        return [
            tool._asdict() | {"strict": self.is_strict(tool.parameters, settings)} for tool in settings.tools.values()
        ]
