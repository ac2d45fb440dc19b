"""Checks what a toolset's JSON Schema cannot express: unique names, side effects, amounts and the allowlist."""

from collections.abc import Iterator
from typing import Any

from catalogctl.lint.finding import Finding
from catalogctl.model.parse_yaml_json import KeyPath, shown
from catalogctl.model.schema_validation import key_name, suggestion
from catalogctl.source.build_values import product_of
from catalogctl.source.source_file import SourceFile

_COMPOSING_KEYWORDS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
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
        target = source.targets.get((*at, "schema"))
        schema = target.document.value if target else tool.get("parameters")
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


def check_allowlist(bundle: SourceFile) -> Iterator[Finding]:
    toolset, product = bundle.targets.get(("spec", "toolset")), product_of(bundle)
    if toolset and (allowed := toolset.document.get("allowlist", "product")) not in (None, product):
        error = bundle.error(
            ("spec", "toolset"),
            f"the allowlist.product of {toolset.path} is {shown(allowed)}, but the bundle's is {shown(product)}",
            "Change the allowlist, or the bundle's label catalog.corp/product.",
        )
        yield Finding.of("schema", error)
