"""Converts Picoschema, which is Dotprompt's short form of JSON Schema."""

import re
from typing import Any

from catalogctl.model.definitions import JsonSchema
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.model.schema_validation import key_name
from catalogctl.source.source_file import SourceFile

_SCALARS = ("string", "number", "integer", "boolean", "null")
# The name takes each run of spaces whole; trying every place within one takes quadratic time.
_FIELD = re.compile(
    r"(?P<name>(?:\s++|[^(\s])*?)(?P<optional>\?)?\s*+(?:\((?P<kind>[^,)]*+)(?:,(?P<about>.*))?\))?", re.DOTALL
)
_KEYWORDS = frozenset(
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
_HINT = "The types are string, number, integer, boolean, null and any. Write a list as `name(array): string`."


class Picoschema:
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
            raise self._source.error(at, f"{key_name(at)} must be a type or a mapping of fields", _HINT)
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
            raise self._source.error(at, f"{shown(name)} is not a Picoschema type", _HINT)
        if name != "any":
            self.unknown.append(at)
        return _description(about)


def _is_json_schema(value: dict[str, Any]) -> bool:
    """Tells JSON Schema from Picoschema, whose fields may also be named `type` and `properties`."""
    kind = value.get("type")
    if kind in ("object", "array") or isinstance(kind, list) or isinstance(value.get("properties"), dict):
        return True
    has_choices = any(isinstance(value.get(keyword), list) for keyword in ("anyOf", "oneOf", "allOf"))
    return has_choices or "$ref" in value or "$schema" in value or (kind in _SCALARS and value.keys() <= _KEYWORDS)


def _description(about: str | None) -> JsonSchema:
    return {"description": about.strip()} if about and about.strip() else {}
