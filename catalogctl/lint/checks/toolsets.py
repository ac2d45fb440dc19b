"""Checks what a toolset's JSON Schema cannot express: unique names, amounts, approvals and the allowlist."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jsonschema_rs

from catalogctl.lint.finding import Finding
from catalogctl.model.parse_yaml_json import KeyPath, children, shown
from catalogctl.model.schema_validation import compile_schema, key_name, suggestion
from catalogctl.source.build_values import product_of
from catalogctl.source.prompt_formats.messages import example_calls
from catalogctl.source.source_file import SourceFile

_COMPOSING_KEYWORDS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
# These are the keywords of JSON Schema that can say something about an object.
_KEYWORDS = _COMPOSING_KEYWORDS | {
    *("type", "enum", "const", "not", "if", "then", "else", "definitions", "title", "description", "examples"),
    *("properties", "required", "additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames"),
    *("minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas"),
}
_ALWAYS_ASKS = "so every call will need approval"


def check_tool_names(source: SourceFile) -> Iterator[Finding]:
    first: dict[str, KeyPath] = {}
    for at, name in source.document.select("tools", "*", "name"):
        if isinstance(name, str) and first.setdefault(name, at) != at:
            message = f"the tool {shown(name)} is already defined on line {source.document.line(first[name])}"
            yield Finding.of("schema", source.error(at, message, "Rename or remove one."))


def check_classified(source: SourceFile) -> Iterator[Finding]:
    for at, tool in _unclassified(source):
        name = shown(tool["name"]) if isinstance(tool.get("name"), str) else key_name(at)
        hint = "Set side_effect to read, write, money or admin, by what the tool can do: a server's hints only suggest."
        if "sandbox" not in tool:
            hint += " Give it a sandbox with egress and identity too."
        yield Finding.of("schema", source.error(at, f"the tool {name} is unclassified: it has no side_effect", hint))


def messages_replaced_by_unclassified(source: SourceFile) -> set[str]:
    """Returns the schema errors to leave out, because `check_classified` reports the same thing better."""
    keys = ("side_effect", "sandbox")
    return {f"{key_name(at)} lacks the key {key!r}" for at, _ in _unclassified(source) for key in keys}


def _unclassified(source: SourceFile) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    for at, tool in source.document.select("tools", "*"):
        # A misspelt key has a message of its own.
        if isinstance(tool, dict) and "builtin" not in tool and not any(key.lower().startswith("side") for key in tool):
            yield at, tool


def check_amounts(source: SourceFile) -> Iterator[Finding]:
    """Checks that a tool with an approval threshold names a numeric argument to compare with it."""
    for at, tool in source.document.select("tools", "*"):
        if not isinstance(tool, dict):
            continue
        schema = _parameters(source, at)
        if "amount_argument" in tool:
            if isinstance(tool["amount_argument"], str) and isinstance(schema, dict):
                yield from _check_amount(source, (*at, "amount_argument"), tool["amount_argument"], schema)
        elif "requires_human_approval_above_usd" in tool:
            error = source.error(
                (*at, "requires_human_approval_above_usd"),
                f"the tool has a threshold but no amount_argument, {_ALWAYS_ASKS}",
                "Set amount_argument to the argument that holds the amount.",
            )
            yield Finding.of("schema", error, "warning")


def _check_amount(source: SourceFile, at: KeyPath, name: str, schema: dict[str, Any]) -> Iterator[Finding]:
    properties = schema.get("properties", {})
    if not isinstance(properties, dict):
        return
    if name not in properties:
        if _COMPOSING_KEYWORDS.isdisjoint(schema):
            hint = suggestion(name, properties) or "Name one of the properties of the tool's schema."
            yield Finding.of("schema", source.error(at, f"the tool has no argument {shown(name)}", hint))
    elif isinstance(properties[name], dict):
        written = properties[name].get("type", "number")
        types = written if isinstance(written, list) else [written]
        if "number" not in types and "integer" not in types:
            error = source.error(at, f"{shown(name)} is not a number, {_ALWAYS_ASKS}", "Give it the type number.")
            yield Finding.of("schema", error, "warning")


def _parameters(toolset: SourceFile, tool: KeyPath) -> Any:
    target = toolset.targets.get((*tool, "schema"))
    return target.document.value if target else toolset.document.get(*tool, "parameters")


def check_builtin_roles(source: SourceFile) -> Iterator[Finding]:
    """Warns that the allowlist's roles do not reach a tool that the provider runs, since no guard sees its calls."""
    if source.document.get("allowlist", "roles") is None:
        return
    for at, _ in source.document.select("tools", "*", "builtin"):
        message = "the provider runs this tool for every caller, whatever allowlist.roles says"
        hint = "If only some callers may have it, give it to an agent or a prompt that only they use."
        yield Finding.of("schema", source.error(at, message, hint), "warning")


def check_approvals(source: SourceFile) -> Iterator[Finding]:
    """Checks that `approval.when` is about the tool's arguments, since a misspelt one decides every call alike."""
    for at, condition in source.document.select("tools", "*", "approval", "when"):
        schema = _parameters(source, at[:2])
        if not isinstance(condition, dict) or not isinstance(schema, dict):
            continue
        for key in condition:
            if key not in _KEYWORDS and not key.startswith(("$", "x-")):
                message = f"{shown(key)} is no keyword of a schema for an object, so it has no effect on approval"
                hint = suggestion(key, _KEYWORDS) or "Write {properties: {NAME: SCHEMA}, required: [NAME]}."
                yield Finding.of("schema", source.error((*at, key), message, hint))
        for place, name, known in _unknown_arguments(at, condition, schema):
            hint = suggestion(name, known) or "Name one of the properties of the tool's schema."
            yield Finding.of("schema", source.error(place, f"the tool has no argument {shown(name)}", hint))


def _unknown_arguments(at: KeyPath, condition: Any, schema: Any) -> Iterator[tuple[KeyPath, str, dict[str, Any]]]:
    """Yields each property that `condition` names and `schema` does not have, with those that it has."""
    if not isinstance(condition, dict) or not isinstance(schema, dict):
        return
    known = schema.get("properties")
    is_open = schema.get("additionalProperties") or "patternProperties" in schema
    if not isinstance(known, dict) or is_open or not _COMPOSING_KEYWORDS.isdisjoint(schema):
        return
    for key, inner in children(condition.get("properties")):
        if key in known:
            yield from _unknown_arguments((*at, "properties", key), inner, known[key])
        else:
            yield (*at, "properties", key), str(key), known
    for index, name in children(condition.get("required")):
        if isinstance(name, str) and name not in known:
            yield (*at, "required", index), name, known
    for keyword in ("allOf", "anyOf", "oneOf"):
        for index, branch in children(condition.get(keyword)):
            yield from _unknown_arguments((*at, keyword, index), branch, schema)
    for keyword in ("not", "if", "then", "else"):
        yield from _unknown_arguments((*at, keyword), condition.get(keyword), schema)


def check_example_calls(bundle: SourceFile) -> Iterator[Finding]:
    """Warns of a call in a few-shot example that its tool would refuse, since the model learns to make such calls."""
    toolset = bundle.targets.get(("spec", "toolset"))
    if toolset is None or toolset.value is None:
        return
    schemas = {name: _parameters(toolset, at[:2]) for at, name in toolset.document.select("tools", "*", "name")}
    for prompt in bundle.closure():
        for at, call in example_calls(prompt):
            schema = schemas.get(call["name"])
            with suppress(ValueError, jsonschema_rs.ReferencingError):  # An invalid schema has its own finding.
                if schema and not compile_schema(schema).is_valid(call.get("arguments") or {}):
                    message = f"these arguments do not fit the schema of the tool {shown(call['name'])}"
                    hint = "Correct them, unless the example is meant to show a mistake."
                    yield Finding.of("schema", prompt.error((*at, "arguments"), message, hint), "warning")


def check_allowlist(bundle: SourceFile) -> Iterator[Finding]:
    toolset, product = bundle.targets.get(("spec", "toolset")), product_of(bundle)
    if toolset and (allowed := toolset.document.get("allowlist", "product")) not in (None, product):
        error = bundle.error(
            ("spec", "toolset"),
            f"the allowlist.product of {toolset.path} is {shown(allowed)}, but the bundle's is {shown(product)}",
            "Change the allowlist, or the bundle's label catalog.corp/product.",
        )
        yield Finding.of("schema", error)
