"""Prompty's inputs and outputs, in each of their spellings, as JSON Schema."""

from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import JsonSchema
from catalogctl.model.document import KeyPath, children
from catalogctl.model.validation import key_name
from catalogctl.source.source_file import SourceFile

_TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object")} | {
    "str": "string",
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
}
_KEYS = ("kind", "type", "default", "description", "required", "example", "sample", "enumValues", "is_required")

Property = dict[str, Any]


def properties(source: SourceFile, written: Any, at: KeyPath) -> Iterator[tuple[str, Property, KeyPath]]:
    """From a list of named properties, a mapping by name, or a mapping of names to examples."""
    is_wrapped = isinstance(written, dict) and written.keys() <= {"properties", "strict", "examples", "type"}
    if is_wrapped and isinstance(inner := written.get("properties"), dict | list) and not _is_property(inner):
        written, at = inner, (*at, "properties")
    for key, item in children(written):
        name = key if isinstance(key, str) else item.get("name") if isinstance(item, dict) else item
        if not isinstance(name, str):
            raise source.error((*at, key), f"{key_name((*at, key))} has no name", "Add `name`.")
        yield name, item if _is_property(item) else {}, (*at, key)


def kind_of(item: Property) -> str:
    return str(item.get("kind", item.get("type"))).lower()


def schema_of(source: SourceFile, item: Property, at: KeyPath) -> JsonSchema:
    kind = _TYPES.get(kind_of(item))
    schema: JsonSchema = {"type": [kind, "null"] if item.get("nullable") else kind} if kind else {}
    if isinstance(item.get("description"), str):
        schema["description"] = item["description"]
    if values := item.get("enumValues", item.get("enum")):
        schema["enum"] = [*values, None] if item.get("nullable") and isinstance(values, list) else values
    if isinstance(items := item.get("items"), dict):
        schema["items"] = schema_of(source, items, (*at, "items"))
    if item.get("properties"):
        schema |= fields_of(source, item["properties"], (*at, "properties"))
    for keyword in ("oneOf", "anyOf"):
        if choices := [(key, each) for key, each in children(item.get(keyword)) if isinstance(each, dict)]:
            schema[keyword] = [schema_of(source, each, (*at, keyword, key)) for key, each in choices]
    return schema


def fields_of(source: SourceFile, written: Any, at: KeyPath) -> JsonSchema:
    found = list(properties(source, written, at))
    required = [name for name, item, _ in found if item.get("required") is True]
    schemas = {name: schema_of(source, item, where) for name, item, where in found}
    return {"properties": schemas, **({"required": required} if required else {})}


def closed(schema: JsonSchema) -> JsonSchema:
    """As Prompty asks for output: every field is present, the optional ones as null, and no others."""
    schema = dict(schema)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    if "properties" in schema:
        fields = {name: closed(each) for name, each in schema["properties"].items()}
        for name, each in fields.items():
            if name not in schema.get("required", ()) and isinstance(each.get("type"), str):
                each["type"] = [each["type"], "null"]
                each |= {"enum": [*each["enum"], None]} if isinstance(each.get("enum"), list) else {}
        schema |= {"properties": fields, "required": list(fields), "additionalProperties": False}
    return schema


def _is_property(item: Any) -> bool:
    return isinstance(item, dict) and any(key in item for key in _KEYS)
