"""The settings in a prompt's header. Each takes effect or is reported."""

import re
from collections.abc import Container
from typing import Any

from catalogctl.model.canonical import subschemas
from catalogctl.model.definitions import JsonSchema, Message, Prompt, Sampling
from catalogctl.model.document import KeyPath, children, parse_text, shown
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.model.validation import key_name, refuse_to_fetch
from catalogctl.source.prompt_formats.reading import Wish, reading_of
from catalogctl.source.source_file import Problem, SourceFile

RULE = "header-setting"
# By a key in lower case without `_`, which covers each format's spelling.
SAMPLING = {name.replace("_", ""): name for name in Sampling.__struct_fields__} | {
    "maxoutputtokens": "max_tokens",
    "maxcompletiontokens": "max_tokens",
}
_WHOLE_NUMBERS = ("top_k", "max_tokens", "seed")
_NO_PLACE = "Remove it, or add it to the request in the application."


def plain_key(key: str | int) -> str:
    return str(key).lower().replace("_", "")


def reads_environment(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"\$\{(?!file:)[^}]*\}\Z", value, re.IGNORECASE) is not None


class Header:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.reading = reading_of(source)
        self.variables: dict[str, JsonSchema] = {}
        self.optional: set[str] = set()
        self._sampling: dict[str, Any] = {}
        self._stop: tuple[str, ...] = ()
        self._output_schema: JsonSchema | None = None

    def member(self, messages: tuple[Message, ...], **fields: Any) -> Member:
        fields |= {"syntax": self.reading.syntax, "partials": self.reading.outline.partials}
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
        """A header alone is valid in the formats that call this. A file with nothing at all is a failed save."""
        if not self.source.passages[0].text.strip():
            complaint = ("the prompt has no text", "Write the template, below any front matter.")
            if self.source.document.value is None:
                raise self.source.error((), *complaint)
            self.note((), *complaint)

    def declare(self, name: str, schema: JsonSchema, required: bool, at: KeyPath) -> None:
        self.validator(schema, at)
        self.variables[name] = schema
        self.reading.declared.add(name)
        self.optional.update([] if required else [name])

    def declare_the_rest(self, skip: str | None = None) -> None:
        """For a format that allows undeclared variables: they are required, unless the template tests them."""
        for name, needed in self.reading.outline.needs().items():
            if name not in self.variables and name != skip:
                self.variables[name] = {}
                self.optional.update([] if needed else [name])

    def take_options(self, *at: str) -> None:
        """Reads a mapping of model options."""
        for key, value in children(self.source.document.get(*at)):
            name, where = plain_key(key), (*at, str(key))
            if value is None or name == "stream":
                continue
            if reads_environment(value):
                self.report(where, "Write the value out: the environment is never read.")
            elif name in SAMPLING:
                self._take_number(SAMPLING[name], value, where)
            elif name in ("stop", "stopsequences"):
                self.take_stop(where)
            elif name == "additionalproperties" and isinstance(value, dict):
                self.take_options(*where)
            elif name == "responseformat":
                self._take_response_format(where)
            elif name == "tools":
                self.wish_tools(*where)
            elif name == "toolchoice":
                self.wish("toolChoice", *where)
            else:
                self.report(where)

    def take_stop(self, at: KeyPath) -> None:
        value = self.source.document.get(*at)
        stop = value if isinstance(value, list) else [] if value is None else [value]
        if not all(isinstance(each, str) for each in stop):
            raise self.source.error(at, f"{key_name(at)} must be text or a list of texts", "Put each in quotes.")
        self._stop, self.reading.places["stop"] = tuple(stop), at

    def take_output_schema(self, schema: JsonSchema, at: KeyPath) -> None:
        self.validator(schema, at)
        self._output_schema, self.reading.places["output_schema"] = schema, at

    def take_named_schema(self, at: KeyPath) -> None:
        """Reads OpenAI's `{name, strict, schema}`, or a bare schema, as a mapping or as JSON in a string."""
        value = self.source.document.get(*at)
        if isinstance(value, str):
            try:
                value = parse_text(value, "schema.json").value
            except InvalidInput as error:
                raise self.source.error(at, f"in {key_name(at)}: {error.message}", error.hint or "") from None
        if not isinstance(value, dict):
            raise self.source.error(at, f"{key_name(at)} must hold a JSON Schema", "Write {name: …, schema: {…}}.")
        is_wrapped = isinstance(value.get("schema"), dict)
        self.take_output_schema(value["schema"] if is_wrapped else value, at)
        if is_wrapped and value.get("strict") is False:
            self.reading.wishes.append(Wish("strict", False, at))

    def wish(self, topic: Any, *at: str | int) -> None:
        if (value := self.source.document.get(*at)) is not None:
            self.reading.wishes.append(Wish(topic, value, at))

    def wish_tools(self, *at: str) -> None:
        tools = self.source.document.get(*at)
        if isinstance(tools, str):
            self.reading.wishes += [Wish("tool", name, at) for name in tools.replace(",", " ").split()]
        for key, tool in children(tools):
            inner = tool.get("function", tool) if isinstance(tool, dict) else tool
            name = inner.get("name", key) if isinstance(inner, dict) else key if isinstance(key, str) else inner
            self.reading.wishes.append(Wish("tool", name, (*at, key)))

    def report(self, at: KeyPath, hint: str = _NO_PLACE) -> None:
        self.note(at, f"{key_name(at)} has no effect here", hint)

    def note(self, at: KeyPath, message: str, hint: str) -> None:
        self.source.notes.append(Problem(RULE, self.source.error(at, message, hint)))

    def report_others(self, known: Container[str], *at: str) -> None:
        value = self.source.document.get(*at)
        for key in value if isinstance(value, dict) else ():
            if key not in known and value[key] is not None:
                self.report((*at, key))

    def validator(self, schema: JsonSchema, at: KeyPath) -> Any:
        import jsonschema_rs

        try:
            return jsonschema_rs.validator_for(schema, retriever=refuse_to_fetch)
        except (ValueError, jsonschema_rs.ReferencingError):
            hint = "Check its types and patterns. A $ref must point inside it."
            raise self.source.error(at, f"{key_name(at)} does not give a valid JSON Schema", hint) from None

    def _take_number(self, name: str, value: Any, at: KeyPath) -> None:
        whole = name in _WHOLE_NUMBERS
        if type(value) not in (int, float) or (whole and type(value) is not int):
            message = f"{key_name(at)} must be a {'whole ' * whole}number, not {shown(value)}"
            raise self.source.error(at, message, "Write up to 15 digits, without quotes or a unit.")
        if self._sampling.get(name, value) != value:
            message = f"{key_name(at)} differs from {key_name(self.reading.places[name])}"
            raise self.source.error(at, message, "Keep one of the two.")
        self._sampling[name], self.reading.places[name] = value, at

    def _take_response_format(self, at: KeyPath) -> None:
        kind = self.source.document.get(*at, "type") or self.source.document.get(*at)
        if kind == "json_schema":
            self.take_named_schema((*at, "json_schema"))
        elif kind != "text":
            self.wish("structuredOutput", *at)


def with_definitions(schema: JsonSchema, root: JsonSchema) -> JsonSchema:
    """A property's schema that can stand alone, with what its references point at."""
    if not any("$ref" in each for _, each in subschemas(schema)):
        return schema
    return {key: root[key] for key in ("$defs", "definitions") if key in root} | schema
