"""Reads a list of tools in a provider's or MCP's own format, so that it can be compared like a toolset."""

from typing import Any

import msgspec

from catalogctl.diff.json_values import without
from catalogctl.model.canonical_json import canonical, keep_property_order, subschemas
from catalogctl.model.definitions import Tool
from catalogctl.model.member import Member
from catalogctl.source.importers.notes import Notes
from catalogctl.source.importers.parse_input import read_input
from catalogctl.source.importers.schema_repair import NotImportable
from catalogctl.source.importers.tools import SCHEMA_KEYS, FoundTool, find_tools, holds_tools

_ONLY_IN_A_CATALOG = frozenset(Tool.__struct_fields__) - {"name", "description", "parameters"}


def raw_toolset(id: str, data: bytes, path: str) -> Member | None:
    """Returns the file's tools as a toolset, or None if the file is not such a list.

    Unlike an import it keeps every field, so the member is only for comparing and has no valid `definition`.
    """
    node = read_input(data, path)
    if not holds_tools(node) or node.first("properties", "allowlist", "toolset_id").value is not None:
        return None
    found = list(find_tools(node, Notes()))
    if any(_ONLY_IN_A_CATALOG.intersection(tool.node.value) for tool in found):
        return None
    return Member("toolset", id, canonical({"tools": list(map(_entry, found))}))


def _entry(tool: FoundTool) -> dict[str, Any]:
    if tool.builtin:
        builtin = {tool.builtin.provider: msgspec.to_builtins(tool.builtin.entry)}
        return {"name": tool.name, "description": "", "builtin": builtin}
    try:
        parts = tool.read(Notes())
    except NotImportable as reason:
        hint = "Make it self-contained JSON."
        raise reason.error or tool.node.error(f"the tool cannot be compared: {reason}", hint) from None
    written, parameters = tool.node.first(*SCHEMA_KEYS).value, parts.parameters
    # A repair that drops a pattern would hide a change to it.
    if isinstance(written, dict) and _patterns(written) > _patterns(parameters):
        parameters = written
    others = without(tool.node.value, ("type", "required", *SCHEMA_KEYS))
    entry = others | {"name": tool.name, "description": parts.description, "parameters": parameters}
    ordered: dict[str, Any] = keep_property_order(msgspec.to_builtins(entry))
    return ordered


def _patterns(schema: Any) -> int:
    return sum(isinstance(each.get("pattern"), str) for _, each in subschemas(schema))
