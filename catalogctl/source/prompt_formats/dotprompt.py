"""Reads Dotprompt's .prompt files: a Handlebars template, below front matter whose schemas may be Picoschema."""

import re
from typing import Any

from catalogctl.model.definitions import JsonSchema, Message
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, children, shown
from catalogctl.model.schema_validation import key_name
from catalogctl.source.front_matter import parse_text_prompt, trim_start
from catalogctl.source.prompt_formats.compile_templates import read_templates
from catalogctl.source.prompt_formats.header import PromptHeader, with_definitions
from catalogctl.source.source_file import SourceFile

_LICENCE = re.compile(r"(?:(?:#[^\n]*+|[ \t]*+)\n)*+")
_USED_KEYS = ("model", "config", "input", "output", "tools", "toolDefs", "toolChoice")
_DESCRIPTIVE_KEYS = ("name", "description", "variant", "version", "metadata")
_SCALARS = ("string", "number", "integer", "boolean", "null")
# The name takes each run of spaces whole; trying every place within one takes quadratic time.
_FIELD = re.compile(
    r"(?P<name>(?:\s++|[^(\s])*?)(?P<optional>\?)?\s*+(?:\((?P<kind>[^,)]*+)(?:,(?P<about>.*))?\))?", re.DOTALL
)
_SCALAR_KEYWORDS = frozenset(
    {
        "type",
        "description",
        "title",
        "enum",
        "const",
        "format",
        "pattern",
        "default",
        "minimum",
        "maximum",
        "minLength",
        "maxLength",
    }
)
_TYPES_HINT = "The types are string, number, integer, boolean, null and any. Write a list as `name(array): string`."


def parse_dotprompt(source: SourceFile, text: str) -> None:
    if re.search(r"\r---[ \t]*+\r", text):
        raise source.error((), "the file's lines end in a lone CR", "Save it with LF or CRLF line ends.")
    if parse_text_prompt(source, text, _LICENCE):  # Dotprompt trims only a template that has front matter.
        trim_start(source)
        source.passages[0] = source.passages[0]._replace(text=source.passages[0].text.rstrip())
    read_templates(source, "handlebars")


def build_dotprompt(source: SourceFile) -> Member:
    header = PromptHeader(source)
    header.require("model", "model")
    header.require("toolChoice", "toolChoice")
    header.require_tools("tools")
    header.require_tools("toolDefs")
    header.read_options("config")
    header.report_unknown_keys((*_USED_KEYS, *_DESCRIPTIVE_KEYS))
    _read_input(header)
    _read_output(header)
    header.check_text()
    return header.member((Message("user", source.passages[0].text),))


def _read_input(header: PromptHeader) -> None:
    get, at = header.source.document.get, ("input", "schema")
    header.report_unknown_keys(("schema", "default"), "input")
    if get(*at) is not None:
        reader = Picoschema(header.source)
        schema = reader.read(*at)
        header.validator(schema, at)
        for where in reader.unknown:
            message = f"only an application defines the schema {shown(get(*where))}, so values are not checked by it"
            header.warn(where, message, "Write its fields out.")
        for name, each in schema.get("properties", {}).items():
            if isinstance(each, dict):
                own = with_definitions(each, schema)
            elif each:  # The schema `true` allows every value, and `false` allows none.
                own = {}
            else:
                own = {"not": {}}
            header.declare(name, own, name in schema.get("required", ()), at)
        if "properties" in schema and schema.get("additionalProperties") is False:
            header.details.undeclared = "warning"
        elif "properties" not in schema and not reader.unknown:
            header.report_no_effect(at, "List the variables as its fields.")
    header.declare_used_variables()
    for key, default in children(get("input", "default")):
        header.variables[str(key)] = header.variables.get(str(key), {}) | {"default": default}
        header.details.declared.add(str(key))


def _read_output(header: PromptHeader) -> None:
    get, at = header.source.document.get, ("output", "schema")
    header.report_unknown_keys(("schema", "format"), "output")
    format = get("output", "format")
    if get(*at) is None:
        if format == "json":
            header.require("structuredOutput", "output", "format")
        elif format not in (None, "text"):
            header.report_no_effect(("output", "format"), "Ask for that form in the prompt's text.")
        return
    reader = Picoschema(header.source)
    schema = reader.read(*at)
    if format not in (None, "json"):
        header.report_no_effect(
            ("output",), "A schema is enforced only as JSON: set format to json, or ask in the text."
        )
    elif reader.unknown:
        header.require("structuredOutput", *at)
    else:
        header.set_output_schema(schema, at)


class Picoschema:
    """Converts Picoschema, which is Dotprompt's short form of JSON Schema."""

    def __init__(self, source: SourceFile) -> None:
        self._source = source
        # These key paths name a schema that only an application defines. Each of them allows any value.
        self.unknown: list[KeyPath] = []

    def read(self, *at: str) -> JsonSchema:
        """Returns the JSON Schema for the value at a key path, which is Picoschema or JSON Schema."""
        value = self._source.document.get(*at)
        if not isinstance(value, dict) or not _is_json_schema(value):
            return self._schema(value, at)
        return dict(self._json_schema({"type": "object"} | value if "properties" in value else value, at))

    def _json_schema(self, value: Any, at: KeyPath) -> Any:
        """Returns JSON Schema as it is, but expands a bare type name that stands for a property's schema."""
        if isinstance(value, str):
            return self._scalar(value, at)
        if not isinstance(value, dict):
            return value
        schema = dict(value)
        if isinstance(properties := value.get("properties"), dict):
            schema["properties"] = {
                k: self._json_schema(each, (*at, "properties", k)) for k, each in properties.items()
            }
        if "items" in value:
            schema["items"] = self._json_schema(value["items"], (*at, "items"))
        return schema

    def _schema(self, value: Any, at: KeyPath) -> JsonSchema:
        if isinstance(value, str) or value is None:
            return self._scalar(value or "null", at)
        if not isinstance(value, dict):
            raise self._source.error(at, f"{key_name(at)} must be a type or a mapping of fields", _TYPES_HINT)
        properties: dict[str, Any] = {}
        required: list[str] = []
        others: JsonSchema | bool = False
        for key, item in value.items():
            if key == "(*)":
                others = self._schema(item, (*at, key))
                continue
            field = _FIELD.fullmatch(key) if len(key) < 4096 else None
            if field is None or not field["name"] or field["name"] in properties:
                hint = "Write each field once, as `name`, `name?` or `name(array, about it)`."
                raise self._source.error((*at, key), f"{shown(key)} is not a Picoschema field", hint)
            properties[field["name"]] = self._field(field, item, (*at, key))
            if not field["optional"]:
                required.append(field["name"])
        listed = {"required": required} if required else {}
        return {"type": "object", "properties": properties, **listed, "additionalProperties": others}

    def _field(self, field: re.Match[str], value: Any, at: KeyPath) -> JsonSchema:
        kind = (field["kind"] or "object").strip()
        schema: JsonSchema
        if kind == "object":
            schema = self._schema(value, at)
        elif kind == "array":
            schema = {"type": "array", "items": self._schema(value, at)}
        elif kind == "enum" and isinstance(value, list):
            schema = {"enum": [*value, None] if field["optional"] and None not in value else value}
        else:
            hint = "In brackets, write array, object, or enum with a list of values."
            raise self._source.error(at, f"{shown(kind)} does not fit the field {shown(field['name'])}", hint)
        if field["optional"] and schema.get("type", "null") != "null":
            schema["type"] = [schema["type"], "null"]
        return schema | _description(field["about"])

    def _scalar(self, text: str, at: KeyPath) -> JsonSchema:
        name, _, about = text.partition(",")
        name = name.strip()
        if name in _SCALARS:
            return {"type": name} | _description(about)
        if not re.fullmatch(r"[\w./-]+", name):
            raise self._source.error(at, f"{shown(name)} is not a Picoschema type", _TYPES_HINT)
        if name != "any":
            self.unknown.append(at)
        return _description(about)


def _is_json_schema(value: dict[str, Any]) -> bool:
    """Tells JSON Schema from Picoschema, whose fields may also be named `type` and `properties`."""
    kind = value.get("type")
    if kind in ("object", "array") or isinstance(kind, list) or isinstance(value.get("properties"), dict):
        return True
    has_choices = any(isinstance(value.get(keyword), list) for keyword in ("anyOf", "oneOf", "allOf"))
    return (
        has_choices or "$ref" in value or "$schema" in value or (kind in _SCALARS and value.keys() <= _SCALAR_KEYWORDS)
    )


def _description(about: str | None) -> JsonSchema:
    return {"description": about.strip()} if about and about.strip() else {}
