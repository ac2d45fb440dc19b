"""Builds requests for Anthropic Messages, from API version 2026-10-21: `client.messages.create(**body)`."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.request.providers import schema_rules
from catalogctl.request.providers.base import NOT_STRICT, OUTPUT, Body, Objection, Provider, SamplingParameter
from catalogctl.request.providers.messages import (
    convert_parts,
    has_images,
    parse_data_url,
    provider_role,
    split_system,
)
from catalogctl.request.providers.schema_rules import SchemaFault, SchemaRule
from catalogctl.request.providers.settings import RequestSettings

ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_CHOICES = {"none": "none", "required": "any"}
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
)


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
        for tool in settings.tools.values():
            spent += _complexity(tool.parameters, tools=1)
            if reason := _exceeded_limit(spent):
                yield Objection(("strict",), "strict", f"{reason} a request", f"Use fewer.{NOT_STRICT}")
                return

    def fixed_body(self, settings: RequestSettings) -> Body:
        body, choice = self.sampling(settings, "stop_sequences"), settings.tool_choice
        if settings.output is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": settings.output}}
        if settings.tools:
            body["tools"] = list(self._tools(settings))
            if isinstance(choice, NamedTool):
                body["tool_choice"] = {"type": "tool", "name": choice.name}
            elif choice != "auto":
                body["tool_choice"] = {"type": _CHOICES[choice]}
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(messages)
        rest = [self._message(each) if isinstance(each, dict) else each for each in rest]
        if not system:
            return {"messages": rest, **fixed}
        blocks = system[0] if len(system) == 1 else [{"type": "text", "text": text} for text in system]
        return {"system": blocks, "messages": rest, **fixed}

    def _message(self, message: Body) -> Body:
        message = {**message, "role": provider_role(self.name, message, ROLES)}
        if has_images(message):
            message["content"] = convert_parts(
                self.name, message, lambda text: {"type": "text", "text": text}, self._image
            )
        return message

    def _image(self, url: str) -> Body:
        if url.lower().startswith(("https://", "http://")):
            return {"type": "image", "source": {"type": "url", "url": url}}
        media_type, data = parse_data_url(self.name, url, _IMAGE_TYPES)
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}

    def _tools(self, settings: RequestSettings) -> Iterator[Body]:
        """Yields the tools. They are made strict in their order, as far as the request's limits allow."""
        spent = _complexity(settings.output)
        for name, description, parameters in settings.tools.values():
            strict = self.is_strict(parameters, settings)
            if strict:
                with_this = spent + _complexity(parameters, tools=1)
                strict = not _exceeded_limit(with_this)
                spent = with_this if strict else spent
            yield {"name": name, "description": description, "input_schema": parameters, "strict": strict}
