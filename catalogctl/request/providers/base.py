"""Defines the base class of providers: their limits as data, and the objections that follow from them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.model.schema_validation import key_name
from catalogctl.request.providers.schema_rules import SchemaFault, SchemaRule, root_is_object
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration

Body = dict[str, Any]

OUTPUT = "structuredOutput"
OUT_OF_RANGE = "Choose a value in that range, or remove it to get the provider's default."
NOT_STRICT = " Or take strict: true out of the serving config."


class Objection(NamedTuple):
    """A reason why a provider would refuse a request."""

    # The key path in a tool or in a serving config's spec. It may continue into the schema that is there.
    at: KeyPath
    subject: str
    reason: str
    hint: str

    def message(self, providers: str) -> str:
        return f"{providers} would refuse {self.subject}: {self.reason}"


class SamplingParameter(NamedTuple):
    """A sampling setting as a provider names it, with the values that it takes."""

    key: str
    least: float = -math.inf
    most: float = math.inf


class Provider(ABC):
    name: ClassVar[str]
    # The key of the model's name in the body, or None if the model is named in the URL.
    model_key: ClassVar[str | None] = "model"
    parameters: ClassVar[Mapping[str, SamplingParameter]]
    max_stops: ClassVar[float] = math.inf
    max_tools: ClassVar[float] = math.inf
    max_name_length: ClassVar[float] = 64
    not_in_names: ClassVar[re.Pattern[str] | None] = re.compile(r"[^A-Za-z0-9_-]")
    # The rules for every tool's schema, for every output schema, and for either if the provider is to enforce it.
    tool_rules: ClassVar[tuple[SchemaRule, ...]] = (root_is_object,)
    output_rules: ClassVar[tuple[SchemaRule, ...]] = ()
    strict_rules: ClassVar[tuple[SchemaRule, ...]] = ()
    # Whether a request can say that its output schema is not enforced.
    has_loose_output: ClassVar[bool] = True
    has_strict_tools: ClassVar[bool] = True
    # Whether the provider is a serving engine that the bundle's chat template and engine settings configure.
    runs_engine: ClassVar[bool] = False

    @abstractmethod
    def fixed_body(self, settings: RequestSettings) -> Body:
        """Returns the part of the body that all requests share. The settings must have met no objection."""

    @abstractmethod
    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        """Returns the whole body but for its model. It may change or keep both arguments."""

    def tool_objections(self, tool: ToolDeclaration, strict: bool | None) -> Iterator[Objection]:
        subject = f"the tool {shown(tool.name)}"
        hint = "Every provider takes up to 64 letters, digits, '_' and '-', starting with a letter."
        if self.not_in_names and (match := self.not_in_names.search(tool.name)):
            yield Objection(("name",), subject, f"its name has {match[0]!r} at position {match.start() + 1}", hint)
        if len(tool.name) > self.max_name_length:
            yield Objection(("name",), subject, f"its name is longer than {self.max_name_length} characters", hint)
        enforced = self.strict_rules if strict and self.has_strict_tools else ()
        yield from _schema_objections("parameters", subject, tool.parameters, self.tool_rules, enforced, NOT_STRICT)

    def objections(self, settings: RequestSettings) -> Iterator[Objection]:
        """Yields the objections to the settings. `tool_objections` gives those to each tool."""
        for key, value in settings.sampling.items():
            if reason := self.reason_to_refuse(key, value):
                hint = OUT_OF_RANGE if key in self.parameters else "Remove it, or use a provider that has it."
                yield Objection(("sampling", key), f"{key} {shown(value)}", reason, hint)
        if len(settings.stop) > self.max_stops:
            reason = f"it takes at most {self.max_stops} sequences" if self.max_stops else "it has no such setting"
            yield Objection(("stop",), "stop", reason, "Remove what it cannot take.")
        if not self.runs_engine:
            for key in settings.needing_engine:
                hint = "Remove it, or give the bundle weights."
                yield Objection((key,), key, "only a self-hosted model has that", hint)
        if settings.output is not None:
            wanted = settings.strict if self.has_loose_output else settings.strict is not False
            alternative_hint = NOT_STRICT if self.has_loose_output else " Or set strict: false in the serving config."
            enforced = self.strict_rules if wanted else ()
            subject = "the output schema"
            yield from _schema_objections(
                OUTPUT, subject, settings.output, self.output_rules, enforced, alternative_hint
            )
        yield from self._toolset_objections(settings)

    def reason_to_refuse(self, key: str, value: float) -> str | None:
        """Returns why the provider would refuse this value of a sampling setting, or None."""
        if key not in self.parameters:
            return "it has no such setting"
        _, least, most = self.parameters[key]
        if least <= value <= most:
            return None
        return f"it takes at least {least}" if value < least else f"it takes at most {most}"

    def sampling(self, settings: RequestSettings, stop_key: str) -> Body:
        body: Body = {self.parameters[key].key: value for key, value in settings.sampling.items()}
        return body | ({stop_key: list(settings.stop)} if settings.stop else {})

    def is_strict(self, schema: JsonSchema, settings: RequestSettings) -> bool:
        """Returns whether to ask the provider to enforce `schema`: as the serving config says, or else if it can."""
        return not any(_faults(schema, self.strict_rules)) if settings.strict is None else settings.strict

    def _toolset_objections(self, settings: RequestSettings) -> Iterator[Objection]:
        tools, choice = settings.tools, settings.tool_choice
        if len(tools) > self.max_tools:
            reason = f"it takes at most {self.max_tools} a request"
            yield Objection(("tools",), f"{len(tools):,} tools", reason, "Split the toolset.")
        if tools and settings.strict and not self.has_strict_tools:
            yield Objection(("strict",), "strict", "it has no strict tools", "Remove it.")
        if choice == "required" and not tools:
            yield Objection(("toolChoice",), "toolChoice", "the request has no tools", "Remove it, or add a tool.")
        if isinstance(choice, NamedTool) and choice.name not in tools:
            reason = f"the request has no tool {shown(choice.name)}"
            yield Objection(("toolChoice",), "toolChoice", reason, "Name a tool that the bundle and each agent have.")


def _faults(schema: JsonSchema, rules: Iterable[SchemaRule]) -> Iterator[SchemaFault]:
    return (fault for rule in rules for fault in rule(schema))


def _schema_objections(
    key: str,
    subject: str,
    schema: JsonSchema,
    rules: tuple[SchemaRule, ...],
    enforced: tuple[SchemaRule, ...],
    alternative_hint: str,
) -> Iterator[Objection]:
    faults = dict.fromkeys(_faults(schema, rules), "")
    for fault in _faults(schema, enforced):
        faults.setdefault(fault, alternative_hint)
    for (at, what, hint), extra_hint in faults.items():
        yield Objection((key, *at), subject, f"{key_name(at) if at else 'its root'} {what}", hint + extra_hint)
