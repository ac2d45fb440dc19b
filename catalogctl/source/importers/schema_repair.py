"""Repairs the dialects and common mistakes of tool schemas into valid JSON Schema. A valid schema is not changed."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

from catalogctl.lint.secrets.scan import find_secrets
from catalogctl.model.definitions import JsonSchema
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import KeyPath, children, shown
from catalogctl.model.schema_references import pointer_steps
from catalogctl.model.schema_validation import compile_schema
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InexactNumber, InputNode

ONE_SCHEMA = frozenset(
    {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames", "contains"}
    | {"not", "if", "then", "else", "contentSchema"}
)
SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})

_SPELLINGS = {
    "string": "string str char character text",
    "integer": "integer int long short byte bigint int32 int64",
    "number": "number float double decimal",
    "boolean": "boolean bool",
    "array": "array list tuple set arraylist hashset queue stack",
    "object": "object dict map hashmap hashtable",
    "null": "null none",
}
_TYPES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_NUMERIC = frozenset({*_COUNTS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
# The Gemini SDK for Python saves these keywords in snake case.
_SNAKE_CASE = {re.sub("([A-Z])", r"_\1", name).lower(): name for name in (*_COUNTS, "anyOf", "additionalProperties")}
_SAMPLES = ("default", "example", "examples")
_TEXTS = ("title", "description", "format")
_KEPT_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[67]|draft/2019-09|draft/2020-12)/schema#?")
_KEYWORDS_THAT_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "const")
_SKIP_HINT = "Correct it, or leave this out with --skip."


class NotImportable(Exception):
    """A tool or prompt that a catalog cannot hold. It is left out, and the message says why.

    `error` names the place of the fault, and ends the import if nothing else can be imported.
    """

    def __init__(self, reason: str, error: InvalidInput | None = None) -> None:
        super().__init__(reason)
        self.error = error


class SchemaRepair:
    """Repairs the schema at `node`, and notes each change."""

    def __init__(self, node: InputNode, notes: Notes) -> None:
        self.node = node
        self.notes = notes
        self._upgraded = False

    def whole(self) -> JsonSchema:
        """Returns the repaired schema at `node`."""
        make_references_static(self.node.value, (), ())
        schema: JsonSchema = self.schema(self.node.value)
        if "$schema" in schema and (self._upgraded or not _KEPT_DRAFT.fullmatch(str(schema["$schema"]))):
            del schema["$schema"]
            self.notes.changed("$schema is removed: the schema is now draft 2020-12")
        return schema

    def schema(self, written: Any) -> Any:
        """Returns one schema or subschema, repaired."""
        if written is None or written == []:
            return {}
        if isinstance(written, str):
            self.notes.changed("a bare type name is now a schema")
            written = {"type": written}
        if not isinstance(written, dict):
            return written
        schema = self._cleaned_keywords(written)
        self._lift_required(schema)
        self._upgrade(schema)
        for keyword, value in schema.items():
            if keyword in ONE_SCHEMA:
                schema[keyword] = self.schema(value)
            elif keyword in SCHEMA_LISTS and isinstance(value, list):
                schema[keyword] = [self.schema(item) for item in value]
            elif keyword in SCHEMA_MAPS and (isinstance(value, dict) or value == []):
                schema[keyword] = {name: self.schema(item) for name, item in children(value)}
        if "type" in schema:
            self._type(schema)
        if "$ref" in schema:
            schema = self.reference(schema)
        return self._allow_null(schema) if schema.pop("nullable", None) is True else schema

    def reference(self, schema: JsonSchema) -> JsonSchema:
        target = local_reference(schema["$ref"])
        if target.startswith("#/"):
            follow_pointer(self.node, target, self.node)
        return schema | {"$ref": re.sub(r"/items/(?=\d+(/|$))", "/prefixItems/", target)}

    def _cleaned_keywords(self, written: JsonSchema) -> JsonSchema:
        schema = {}
        for spelling, value in written.items():
            keyword = _SNAKE_CASE.get(spelling, spelling)
            if keyword in ONE_SCHEMA or keyword in SCHEMA_LISTS or keyword in SCHEMA_MAPS or keyword == "dependencies":
                if value is not None:
                    schema[keyword] = value
            elif reason := self._reason_to_drop(keyword, value):
                self.notes.left_out(f"{safe_list([keyword])}: {reason}")
            elif keyword in _NUMERIC and isinstance(value, str) and re.fullmatch(r"-?\d{1,9}(\.\d{1,6})?", value):
                schema[keyword] = float(value) if "." in value else int(value)
                self.notes.changed(f"{keyword} is now a number, not text")
            elif keyword == "examples" and not isinstance(value, list):
                schema[keyword] = [self._rounded(value)]
            else:
                schema[keyword] = self._rounded(value)
        return schema

    def _reason_to_drop(self, keyword: str, value: Any) -> str | None:
        if value is None:
            return None if keyword in ("const", "default") else "it is null"
        if _too_large(value):
            if keyword in ("enum", "const"):
                raise NotImportable(f"its {keyword} has a number that JSON cannot hold exactly")
            return "JSON cannot hold its number exactly"
        if keyword in _TEXTS and not isinstance(value, str):
            return "it is not text"
        if keyword == "pattern" and not (isinstance(value, str) and _is_pattern(value)):
            return f"{shown(self._rounded(value))} is not a regular expression that JSON Schema reads"
        if keyword in _SAMPLES and find_secrets(json.dumps(value, default=str)):
            return "it looks like a secret"
        return None

    def _rounded(self, value: Any) -> Any:
        if isinstance(value, InexactNumber):
            self.notes.changed("a number with too many digits is rounded to the nearest one that JSON holds")
            return value.nearest
        if isinstance(value, dict):
            return {key: self._rounded(item) for key, item in value.items()}
        return [self._rounded(item) for item in value] if isinstance(value, list) else value

    def _lift_required(self, schema: JsonSchema) -> None:
        """Moves `required: true` from each property into the `required` list. It is from draft 3, and still common."""
        if isinstance(schema.get("required"), bool):
            del schema["required"]
        flagged = [
            name
            for name, item in children(schema.get("properties"))
            if isinstance(item, dict) and item.get("required") is True
        ]
        required = schema.get("required", [])
        if isinstance(required, list) and all(isinstance(name, str) for name in required):
            names = list(dict.fromkeys([*required, *flagged]))
            if names != required:
                schema["required"] = names
                self.notes.changed("required is now one list, with each name once")

    def _upgrade(self, schema: JsonSchema) -> None:
        """Rewrites the keywords of older drafts for draft 2020-12."""
        if isinstance(schema.get("items"), list):
            if positions := schema["items"]:
                schema["prefixItems"] = positions
            schema["items"] = schema.pop("additionalItems", {})
            self._note_upgrade("a list of items is now prefixItems")
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(schema.get(flag), bool):
                if schema.pop(flag) and bound in schema:
                    schema[flag] = schema.pop(bound)
                self._note_upgrade(f"{flag} is now the bound itself, not a flag")
        if isinstance(schema.get("$recursiveAnchor"), bool):
            del schema["$recursiveAnchor"]
            self._note_upgrade("$recursiveAnchor is removed, and each $recursiveRef is now a $ref")
        if isinstance(schema.get("dependencies"), dict):
            for name, need in schema.pop("dependencies").items():
                keyword = "dependentRequired" if isinstance(need, list) else "dependentSchemas"
                schema[keyword] = dict(children(schema.get(keyword))) | {name: need}
            self._note_upgrade("dependencies is now dependentRequired or dependentSchemas")

    def _note_upgrade(self, change: str) -> None:
        self._upgraded = True
        self.notes.changed(change)

    def _type(self, schema: JsonSchema) -> None:
        written = schema["type"]
        as_list = written if isinstance(written, list) else [written]
        spellings = ["null" if each is None else each for each in as_list]
        types = [_TYPES.get(str(each).strip().lower()) for each in spellings]
        if None in types or not types:
            del schema["type"]
            unknown = spellings[types.index(None)] if types else []
            self.notes.changed(f"the type {shown(unknown)} is not in JSON Schema, so any value is allowed")
            return
        for spelling, name in zip(spellings, types, strict=True):
            if spelling != name:
                self.notes.changed(f"the type {spelling} is now {name}")
        schema["type"] = list(dict.fromkeys(types)) if isinstance(written, list) else types[0]
        if "array" in types and "items" not in schema:
            schema["items"] = {}
            self.notes.changed("an array without items now has items: {}, which OpenAI and Gemini need")

    def _allow_null(self, schema: JsonSchema) -> JsonSchema:
        self.notes.changed("nullable is now the type null")
        if any(keyword in schema for keyword in _KEYWORDS_THAT_REFUSE_NULL):
            about = {key: schema.pop(key) for key in ("title", "description", "$defs", "definitions") if key in schema}
            return about | {"anyOf": [schema, {"type": "null"}]}
        if "type" in schema:
            types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
            schema["type"] = list(dict.fromkeys([*types, "null"]))
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
        return schema


def make_references_static(value: Any, at: KeyPath, anchor: KeyPath | None, dynamic_too: bool = False) -> None:
    """Turns each `$recursiveRef` into a `$ref`. A schema that is to be moved needs the same for `$dynamicRef`.

    `anchor` is the schema that `$recursiveRef` means here: the nearest `$recursiveAnchor`, or else the component.
    """
    if isinstance(value, dict):
        if value.get("$recursiveAnchor") is True or (len(at) == 3 and at[:2] == ("components", "schemas")):
            anchor = at
        if value.get("$recursiveRef") == "#" and anchor is not None:
            del value["$recursiveRef"]
            steps = (str(step).replace("~", "~0").replace("/", "~1") for step in anchor)
            value["$ref"] = quote("/".join(("#", *steps)), safe="#/")
        if dynamic_too and isinstance(value.get("$dynamicRef"), str):
            value["$ref"] = value.pop("$dynamicRef")
    for key, item in children(value):
        if isinstance(item, dict | list):
            make_references_static(item, (*at, key), anchor, dynamic_too)


def local_reference(reference: Any) -> str:
    if not isinstance(reference, str) or not reference.startswith("#"):
        raise NotImportable("a $ref points to another file or a URL, which is never fetched")
    return reference


def follow_pointer(root: InputNode, reference: str, error_node: InputNode) -> InputNode:
    """Returns the node that a `#/…` reference names."""
    node = root
    for step in pointer_steps(unquote(reference)):
        if isinstance(node.value, list) and re.fullmatch(r"[0-9]{1,9}", step) and int(step) < len(node.value):
            node = InputNode(node.document, (*node.at, int(step)), node.value[int(step)])
        elif isinstance(node.value, dict) and step in node.value:
            node = node[step]
        else:
            fault = f"a $ref points at {shown(reference)}, which is not there"
            raise NotImportable(fault, error_node.error(fault, _SKIP_HINT))
    return node


def checked_schema(schema: JsonSchema, error_node: InputNode) -> JsonSchema:
    """Returns `schema` if it is valid JSON Schema, and else raises NotImportable with an error at `error_node`."""
    try:
        compile_schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = safe_list(map(str, getattr(error, "instance_path", ()))).replace(", ", ".")
        fault = f"not a valid JSON Schema{f' at {where}' if where else ''}"
        raise NotImportable(f"its schema is {fault}", error_node.error(f"this is {fault}", _SKIP_HINT)) from None
    return schema


def _too_large(value: Any) -> bool:
    if isinstance(value, InexactNumber):
        return value.nearest is None
    return any(_too_large(item) for _, item in children(value))


@lru_cache(maxsize=1024)
def _is_pattern(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True
