"""Anthropic Messages, from API version 2026-10-21: `client.messages.create(**body)`."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.request.providers import images, schemas
from catalogctl.request.providers.messages import role_at, split_system
from catalogctl.request.providers.provider import NOT_STRICT, OUTPUT, Body, Objection, Parameter, Provider
from catalogctl.request.providers.schemas import Fault, SchemaRule
from catalogctl.request.providers.settings import Settings

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_CHOICES = {"none": "none", "required": "any"}
_ARGUMENT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# For all the enforced schemas of one request together.
_BUDGET = {"strict tools": 20, "optional parameters": 24, "parameters with several types": 16}


def _argument_names(schema: JsonSchema) -> Iterator[Fault]:
    for name in schemas.properties_of(schema):
        if not _ARGUMENT_NAME.fullmatch(name):
            yield Fault(("properties", name), "cannot name an argument", "Use up to 64 letters, digits and '_.-'.")


def _short_minimums(root: JsonSchema) -> Iterator[Fault]:
    for at, schema in schemas.walk(root):
        if schema.get("minItems", 0) not in (0, 1):
            yield Fault((*at, "minItems"), "is above 1", "Lower it, and say the rest in the description.")


STRICT_RULES: tuple[SchemaRule, ...] = (
    schemas.only(schemas.BASICS | {"const", "allOf", "pattern"}, schemas.FORMATS | {"uri"}),
    schemas.closed_and_typed,
    schemas.arrays_have_items,
    schemas.no_recursion,
    _short_minimums,
)


def _cost(root: JsonSchema | None, tools: int = 0) -> Counter[str]:
    optional = unions = 0
    for _, schema in schemas.walk(root):
        optional += len(schemas.optional_properties(schema))
        unions += "anyOf" in schema or isinstance(schema.get("type"), list)
    return Counter(dict(zip(_BUDGET, (tools, optional, unions), strict=True)))


def _overspent(spent: Counter[str]) -> str | None:
    return next((f"it takes at most {most} {what}" for what, most in _BUDGET.items() if spent[what] > most), None)


class Anthropic(Provider):
    name = "anthropic"
    parameters = {"maxTokens": Parameter("max_tokens", 1)}
    max_name_length = 128
    tool_rules = (schemas.root_is_object, schemas.root_lacks("anyOf", "oneOf", "allOf"), _argument_names)
    output_rules = strict_rules = STRICT_RULES

    def objections(self, settings: Settings) -> Iterator[Objection]:
        yield from super().objections(settings)
        if "maxTokens" not in settings.sampling:
            hint = "Set sampling.maxTokens in the bundle's serving config, or in its prompt."
            yield Objection(("sampling", "maxTokens"), "the request", "it needs maxTokens", hint)
        spent = _cost(settings.output)
        if reason := _overspent(spent):
            yield Objection((OUTPUT,), "the output schema", reason, "Make the schema simpler.")
            return
        for tool in settings.tools.values() if settings.strict else ():
            spent += _cost(tool.parameters, tools=1)
            if reason := _overspent(spent):
                yield Objection(("strict",), "strict", f"{reason} a request", f"Use fewer.{NOT_STRICT}")
                return

    def fixed(self, settings: Settings) -> Body:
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
        message = {**message, "role": role_at(self.name, message, _ROLES)}
        if images.has_images(message):
            message["content"] = images.converted(
                self.name, message, lambda text: {"type": "text", "text": text}, self._image
            )
        return message

    def _image(self, url: str) -> Body:
        if url.lower().startswith(("https://", "http://")):
            return {"type": "image", "source": {"type": "url", "url": url}}
        image = images.inline(self.name, url, images.COMMON_TYPES)
        return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.text}}

    def _tools(self, settings: Settings) -> Iterator[Body]:
        """Tools are strict in their order, as far as the request's budget goes."""
        spent = _cost(settings.output)
        for name, description, parameters in settings.tools.values():
            strict = self.is_strict(parameters, settings)
            if strict:
                with_this = spent + _cost(parameters, tools=1)
                strict = not _overspent(with_this)
                spent = with_this if strict else spent
            yield {"name": name, "description": description, "input_schema": parameters, "strict": strict}
