"""Defines the base class of providers: their limits as data, and the objections that follow from them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from catalogctl.model.definitions import JsonSchema, NamedTool
from catalogctl.model.options import Option, classify_options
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
    # Whether the provider would take it, and it is catalogctl that does not allow it.
    is_ours: bool = False

    def message(self, providers: str) -> str:
        if self.is_ours:
            return f"{self.subject} is not allowed: {self.reason}"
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
    # Whether system messages alone make a request.
    takes_system_alone: ClassVar[bool] = False
    takes_blank_stops: ClassVar[bool] = True
    reasoning_efforts: ClassVar[tuple[str, ...]]
    has_parallel_switch: ClassVar[bool] = True
    # Whether `toolChoice` applies to the tools that the provider runs too.
    chooses_builtin_tools: ClassVar[bool] = True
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
    def governed_body(self, settings: RequestSettings) -> Body:
        """Returns the fields that the bundle's own keys give. The settings must have met no objection."""

    @abstractmethod
    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        """Returns the whole body but for its model. It may change or keep both arguments, but changes no message."""

    @abstractmethod
    def check_request(self, body: Body) -> None:
        """Raises InvalidInput if the provider always refuses the turns of this assembled body."""

    @abstractmethod
    def reason_to_refuse_builtin(self, entry: Body) -> str | None:
        """Returns why this is not the entry of a tool that the provider runs, or None."""

    def fixed_body(self, settings: RequestSettings) -> Body:
        """Returns the part of the body that all requests share. The settings must have met no objection."""
        return merged_fields(self.governed_body(settings), self.options(settings))

    def options(self, settings: RequestSettings) -> Body:
        return settings.options.get(self.name, {})

    def takes_cache_markers(self, model: str | None) -> bool:
        """Returns False if the model has no marker, because it caches the start of every request by itself."""
        return True

    def option_objections(self, settings: RequestSettings) -> Iterator[Objection]:
        """Yields the objections to options that are allowed, but that do not go with the other settings."""
        return iter(())

    def model_objections(self, model: str, settings: RequestSettings) -> Iterator[Objection]:
        """Yields what this model refuses although its API takes it. A proxy may mend that, so only lint stops at it."""
        return iter(())

    def tool_objections(self, tool: ToolDeclaration, strict: bool | None) -> Iterator[Objection]:
        subject = f"the tool {shown(tool.name)}"
        if tool.builtin is not None:
            hint = f"Give it the entry that {self.name} defines, or list `tools` without it for this prompt or agent."
            if not isinstance(entry := tool.builtin.get(self.name), dict):
                yield Objection(("builtin",), subject, f"its `builtin` has no entry for {self.name}", hint)
            elif reason := self.reason_to_refuse_builtin(entry):
                yield Objection(("builtin", self.name), subject, reason, hint)
            return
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
        if (effort := settings.reasoning_effort) is not None and effort not in self.reasoning_efforts:
            reason, hint = f"it takes {', '.join(self.reasoning_efforts)}", "Choose one of those, or remove it."
            yield Objection(("sampling", "reasoningEffort"), f"reasoningEffort {shown(effort)}", reason, hint)
        if not self.takes_blank_stops and not all(stop.strip() for stop in settings.stop):
            reason = "it takes no sequence that is only white space"
            yield Objection(("stop",), "stop", reason, "Remove that sequence, or add a visible character to it.")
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
        if options := self.options(settings):
            refused = [option for option in classify_options({self.name: options}) if option.class_ == "refused"]
            yield from map(refused_option, refused) if refused else self.option_objections(settings)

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
        if settings.parallel_tool_calls is not None and not self.has_parallel_switch:
            hint = "Remove it, or use a provider that has it."
            yield Objection(("parallelToolCalls",), "parallelToolCalls", "it has no such setting", hint)
        if not self.chooses_builtin_tools and _governs_builtin(settings):
            reason = "it does not apply to a built-in tool"
            yield Objection(("toolChoice",), "toolChoice", reason, "Remove it, or take the tool out.")
        if settings.functions and settings.strict and not self.has_strict_tools:
            yield Objection(("strict",), "strict", "it has no strict tools", "Remove it.")
        if choice == "required" and not tools:
            yield Objection(("toolChoice",), "toolChoice", "the request has no tools", "Remove it, or add a tool.")
        if isinstance(choice, NamedTool) and choice.name not in tools:
            reason = f"the request has no tool {shown(choice.name)}"
            yield Objection(("toolChoice",), "toolChoice", reason, "Name a tool that the bundle and each agent have.")


def refused_option(option: Option) -> Objection:
    at = ("options", option.provider, *option.path)
    hint = f"Move it to {option.use_instead}." if option.use_instead else "Remove it."
    return Objection(at, ".".join(at), option.reason or "", hint, is_ours=True)


def conflicting_option(provider: str, path: str, reason: str) -> Objection:
    """Returns the objection to an option that does not go with another setting. Dots separate the keys of `path`."""
    return Objection(("options", provider, *path.split(".")), f"the option {path}", reason, "Change one of the two.")


def value_at(body: Any, path: str) -> Any:
    """Returns a nested field, or None. Dots separate the keys of `path`."""
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


def merged_fields(body: Body, options: Body) -> Body:
    merged = dict(body)
    for key, value in options.items():
        both_hold_fields = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged_fields(merged[key], value) if both_hold_fields else value
    return merged


def _governs_builtin(settings: RequestSettings) -> bool:
    choice = settings.tool_choice
    if isinstance(choice, NamedTool):
        return choice.name in settings.tools and settings.tools[choice.name].builtin is not None
    if choice == "none":
        return len(settings.functions) < len(settings.tools)
    return choice == "required" and bool(settings.tools) and not settings.functions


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
