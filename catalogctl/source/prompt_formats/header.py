"""Collects the settings in a prompt's header, for every format. A setting that has no effect gets a warning."""

import re
from collections.abc import Container
from typing import Any

from msgspec import structs

from catalogctl.model.canonical_json import subschemas
from catalogctl.model.definitions import JsonSchema, Message, Prompt, Sampling
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, children, parse_text, shown
from catalogctl.model.schema_validation import compile_schema, key_name
from catalogctl.source.source_file import BundleRequirement, SourceFile, SourceProblem

RULE = "header-setting"
# This maps a normalised key, which covers every format's spelling, to the field of `Sampling`.
SAMPLING = {field.name.replace("_", ""): field for field in structs.fields(Sampling)}
SAMPLING |= dict.fromkeys(("maxoutputtokens", "maxcompletiontokens"), SAMPLING["maxtokens"])
WHOLE_NUMBERS = ("topK", "maxTokens", "seed")
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Some providers have the reasoning effort inside a mapping. This maps its normalised key to the effort's key in it.
_NESTED_EFFORT = {"reasoning": "effort", "outputconfig": "effort", "thinkingconfig": "thinkinglevel"}
_NO_EFFECT_HINT = "Remove it, or set it in the serving config, under `options` and the provider's name."


def normalised_key(key: str | int) -> str:
    return str(key).lower().replace("_", "")


def reads_environment(value: Any) -> bool:
    """Returns whether a value is Prompty's `${env:NAME}` or the like."""
    return isinstance(value, str) and re.match(r"\$\{(?!file:)[^}]*\}\Z", value, re.IGNORECASE) is not None


class PromptHeader:
    """Collects one prompt's variables and settings. A format's reader fills it in, and then calls `member`."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.details = source.details
        self.variables: dict[str, JsonSchema] = {}
        self.optional: set[str] = set()
        self._sampling: dict[str, Any] = {}
        self._stop: tuple[str, ...] = ()
        self._output_schema: JsonSchema | None = None

    def member(self, messages: tuple[Message, ...], **fields: Any) -> Member:
        fields |= {"syntax": self.details.syntax, "partials": self.details.outline.partials}
        prompt = Prompt(
            messages,
            self.variables,
            sampling=Sampling(**self._sampling),
            stop=self._stop,
            output_schema=self._output_schema,
            optional=tuple(self.optional),
            **fields,
        )
        return Member.of(self.source.id, prompt)

    def check_text(self) -> None:
        """Warns if a prompt has a header and no text. Raises if it has neither, which suggests a failed save."""
        if not self.source.passages[0].text.strip():
            message, hint = "the prompt has no text", "Write the template, below any front matter."
            if self.source.document.value is None:
                raise self.source.error((), message, hint)
            self.warn((), message, hint)

    def declare(self, name: str, schema: JsonSchema, required: bool, at: KeyPath) -> None:
        self.validator(schema, at)
        self.variables[name] = schema
        self.details.declared.add(name)
        if not required:
            self.optional.add(name)

    def declare_used_variables(self, skip: str | None = None) -> None:
        """Declares the other variables that the template uses. They are required, unless the template tests them."""
        for name, needed in self.details.outline.needs().items():
            if name not in self.variables and name != skip:
                self.variables[name] = {}
                if not needed:
                    self.optional.add(name)

    def read_options(self, *at: str) -> None:
        """Reads a mapping of model options."""
        for key, value in children(self.source.document.get(*at)):
            name, where = normalised_key(key), (*at, str(key))
            if value is None or name == "stream":
                continue
            if reads_environment(value):
                self.report_no_effect(where, "Write the value out: the environment is never read.")
            elif name == "reasoningeffort":
                self._read_effort(where)
            elif name in _NESTED_EFFORT and isinstance(value, dict):
                for inner in value:
                    read = self._read_effort if normalised_key(inner) == _NESTED_EFFORT[name] else self.report_no_effect
                    read((*where, inner))
            elif name in SAMPLING:
                self._read_number(SAMPLING[name], value, where)
            elif name in ("stop", "stopsequences"):
                self.read_stop(where)
            elif name == "additionalproperties" and isinstance(value, dict):
                self.read_options(*where)
            elif name == "responseformat":
                self._read_response_format(where)
            elif name == "tools":
                self.require_tools(*where)
            elif name == "toolchoice":
                self.require("toolChoice", *where)
            elif name == "paralleltoolcalls":
                self.report_no_effect(where, "Set `parallelToolCalls` in the serving config.")
            else:
                self.report_no_effect(where)

    def read_stop(self, at: KeyPath) -> None:
        value = self.source.document.get(*at)
        if value is None:
            value = []
        stop = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in stop):
            raise self.source.error(at, f"{key_name(at)} must be text or a list of texts", "Put each in quotes.")
        self._stop, self.details.places["stop"] = tuple(stop), at

    def set_output_schema(self, schema: JsonSchema, at: KeyPath) -> None:
        self.validator(schema, at)
        self._output_schema, self.details.places["output_schema"] = schema, at

    def read_named_schema(self, at: KeyPath) -> None:
        """Reads OpenAI's `{name, strict, schema}`, or a bare schema, as a mapping or as JSON in a string."""
        value = self.source.document.get(*at)
        if isinstance(value, str):
            try:
                value = parse_text(value, "schema.json").value
            except InvalidInput as error:
                raise self.source.error(at, f"in {key_name(at)}: {error.message}", error.hint) from None
        if not isinstance(value, dict):
            raise self.source.error(at, f"{key_name(at)} must hold a JSON Schema", "Write {name: …, schema: {…}}.")
        is_wrapped = isinstance(value.get("schema"), dict)
        self.set_output_schema(value["schema"] if is_wrapped else value, at)
        if is_wrapped and value.get("strict") is False:
            self.details.requirements.append(BundleRequirement("strict", False, at))

    def require(self, topic: Any, *at: str | int) -> None:
        """Records the value at a key path as something that the prompt asks of its bundle, for lint to check."""
        if (value := self.source.document.get(*at)) is not None:
            self.details.requirements.append(BundleRequirement(topic, value, at))

    def require_tools(self, *at: str) -> None:
        tools = self.source.document.get(*at)
        if isinstance(tools, str):
            for name in tools.replace(",", " ").split():
                self.details.requirements.append(BundleRequirement("tool", name, at))
        for key, tool in children(tools):
            inner = tool.get("function", tool) if isinstance(tool, dict) else tool
            if isinstance(inner, dict):
                name = inner.get("name", key)
            elif isinstance(key, str):
                name = key
            else:
                name = inner
            self.details.requirements.append(BundleRequirement("tool", name, (*at, key)))

    def report_no_effect(self, at: KeyPath, hint: str = _NO_EFFECT_HINT) -> None:
        self.warn(at, f"{key_name(at)} has no effect here", hint)

    def warn(self, at: KeyPath, message: str, hint: str) -> None:
        self.source.warnings.append(SourceProblem(RULE, self.source.error(at, message, hint)))

    def report_unknown_keys(self, known: Container[str], *at: str) -> None:
        value = self.source.document.get(*at)
        for key in value if isinstance(value, dict) else ():
            if key not in known and value[key] is not None:
                self.report_no_effect((*at, key))

    def validator(self, schema: JsonSchema, at: KeyPath) -> Any:
        """Returns a validator for `schema`, or raises an error at the key path if the schema is invalid."""
        import jsonschema_rs

        try:
            return compile_schema(schema)
        except (ValueError, jsonschema_rs.ReferencingError):
            hint = "Check its types and patterns. A $ref must point inside it."
            raise self.source.error(at, f"{key_name(at)} does not give a valid JSON Schema", hint) from None

    def _read_number(self, field: structs.FieldInfo, value: Any, at: KeyPath) -> None:
        name, whole = field.name, field.encode_name in WHOLE_NUMBERS
        if type(value) not in (int, float) or (whole and type(value) is not int):
            expected = "a whole number" if whole else "a number"
            message = f"{key_name(at)} must be {expected}, not {shown(value)}"
            raise self.source.error(at, message, "Write up to 15 digits, without quotes or a unit.")
        self._set_sampling(name, value, at)

    def _read_effort(self, at: KeyPath) -> None:
        value = self.source.document.get(*at)
        if isinstance(value, str) and value.lower() in REASONING_EFFORTS:
            self._set_sampling("reasoning_effort", value.lower(), at)
        elif value is not None:
            self.report_no_effect(at, f"Write one of {', '.join(REASONING_EFFORTS)}.")

    def _set_sampling(self, name: str, value: Any, at: KeyPath) -> None:
        if self._sampling.get(name, value) != value:
            message = f"{key_name(at)} differs from {key_name(self.details.places[name])}"
            raise self.source.error(at, message, "Keep one of the two.")
        self._sampling[name], self.details.places[name] = value, at

    def _read_response_format(self, at: KeyPath) -> None:
        kind = self.source.document.get(*at, "type") or self.source.document.get(*at)
        if kind == "json_schema":
            self.read_named_schema((*at, "json_schema"))
        elif kind != "text":
            self.require("structuredOutput", *at)


def with_definitions(schema: JsonSchema, root: JsonSchema) -> JsonSchema:
    """Returns a property's schema with the root's definitions, so that its references work on their own."""
    if not any("$ref" in each for _, each in subschemas(schema)):
        return schema
    return {key: root[key] for key in ("$defs", "definitions") if key in root} | schema
