"""OpenAI Chat Completions: `client.chat.completions.create(**body)`."""

from collections.abc import Iterator
from typing import Any, ClassVar

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.document import children
from catalogctl.request.providers import images, schemas
from catalogctl.request.providers.provider import Body, Parameter, Provider
from catalogctl.request.providers.schemas import Fault, SchemaRule
from catalogctl.request.providers.settings import Settings

_KEYWORDS = schemas.BASICS | schemas.words(
    "const pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems"
)
_MAX_LEVELS = 10
_SIMPLIFY = "Make the schema smaller."


def _all_required(root: JsonSchema) -> Iterator[Fault]:
    for at, schema in schemas.walk(root):
        for name in schemas.optional_properties(schema):
            yield Fault((*at, "properties", name), "is optional", "Require it, and let it be null.")
        if "$ref" in schema and len(schema) > 1:
            yield Fault((*at, "$ref"), "has other keywords beside it", "Move them to the definition.")


def _within_limits(root: JsonSchema) -> Iterator[Fault]:
    properties = choices = characters = 0
    for at, schema in schemas.walk(root):
        if at.count("properties") + at.count("items") == _MAX_LEVELS and ("properties" in schema or "items" in schema):
            yield Fault(at, f"is nested more than {_MAX_LEVELS} levels deep", _SIMPLIFY)
        names = [name for key in ("properties", "$defs", "definitions") for name, _ in children(schema.get(key))]
        values = [value for _, value in children(schema.get("enum"))]
        properties += len(schemas.properties_of(schema))
        choices += len(values)
        characters += sum(len(text) for text in (*names, *values, schema.get("const")) if isinstance(text, str))
    counts = (properties, 5_000, "properties"), (choices, 1_000, "enum values"), (characters, 120_000, "characters")
    yield from (Fault((), f"holds more than {most:,} {what}", _SIMPLIFY) for n, most, what in counts if n > most)


class OpenAI(Provider):
    name = "openai"
    parameters = {
        "temperature": Parameter("temperature", 0, 2),
        "topP": Parameter("top_p", 0, 1),
        "maxTokens": Parameter("max_completion_tokens", 1),
        "seed": Parameter("seed"),
        "presencePenalty": Parameter("presence_penalty", -2, 2),
        "frequencyPenalty": Parameter("frequency_penalty", -2, 2),
    }
    max_stops = 4
    max_tools: ClassVar[float] = 128
    tool_rules: ClassVar[tuple[SchemaRule, ...]] = (
        schemas.root_is_object,
        schemas.root_lacks("anyOf", "oneOf", "allOf", "enum", "not"),
        schemas.arrays_have_items,
    )
    output_rules: ClassVar[tuple[SchemaRule, ...]] = (schemas.root_is_object, schemas.arrays_have_items)
    strict_rules: ClassVar[tuple[SchemaRule, ...]] = (
        schemas.root_lacks("anyOf"),
        schemas.only(_KEYWORDS, schemas.FORMATS),
        schemas.closed_and_typed,
        _all_required,
        _within_limits,
    )

    def fixed(self, settings: Settings) -> Body:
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
            images.check_images(self.name, message)
        return {"messages": messages, **fixed}

    def output(self, schema: JsonSchema, settings: Settings) -> Body:
        return {"name": settings.output_name, "schema": schema, "strict": self.is_strict(schema, settings)}

    def functions(self, settings: Settings) -> list[Body]:
        return [
            tool._asdict() | {"strict": self.is_strict(tool.parameters, settings)} for tool in settings.tools.values()
        ]
