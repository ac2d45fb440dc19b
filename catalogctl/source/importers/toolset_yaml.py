"""Writes the YAML of a toolset from the tools that were found in any format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.definitions import JsonSchema
from catalogctl.model.limits import MAX_FILE_BYTES, MIB
from catalogctl.source.importers.notes import ImportNote, Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import tool_name, unique_names
from catalogctl.source.importers.schema_repair import NotImportable, checked_schema
from catalogctl.source.yaml_text import yaml_text

_UNCLASSIFIED = "# Give each tool a side_effect: read, write, money or admin. Until then, lint refuses this file.\n"
_OPENAI_MAX_TOOLS = 128


class ToolParts(NamedTuple):
    description: str
    parameters: JsonSchema
    # Nobody has checked what the input says of the side effect, so it is only ever a comment.
    suggestion: str | None = None
    handler_comment: str | None = None


@dataclass(frozen=True)
class FoundTool:
    name: str
    node: InputNode
    # This is called only for the tools that are chosen, so that one which is skipped cannot fail the import.
    read: Callable[[Notes], ToolParts]
    # --only and --skip also match these names.
    aliases: tuple[str, ...] = ()


class ToolsetText(NamedTuple):
    text: str
    # Each tool's name, and the one that it had.
    names: list[tuple[str, str]]
    notes: list[ImportNote]


def toolset_text(found: Sequence[FoundTool], side_effect: str | None, egress: str) -> ToolsetText:
    notes: list[ImportNote] = []
    tools = _read_all(found, notes)
    originals = [tool.name for tool, _, _ in tools]
    names = unique_names(originals, tool_name, "_")
    entries = []
    for name, (tool, parts, own) in zip(names, tools, strict=True):
        entry: dict[str, Any] = {"name": name, "description": parts.description}
        if not parts.description.strip():
            entry["description"] = tool.name
            own.review("it has no description, so its name stands in")
        if name != tool.name:
            entry["handler"] = tool.name
            why = "providers refuse that name" if name == tool_name(tool.name) else "another tool has that name"
            own.changed(f"it was {safe_list([tool.name])}, which is now its handler: {why}")
        entry["parameters"] = parts.parameters
        if any(keyword in parts.parameters for keyword in ("oneOf", "anyOf", "allOf")):
            own.review("OpenAI and Anthropic refuse oneOf, anyOf and allOf at the top of a tool's schema")
        if side_effect:
            entry["side_effect"] = side_effect
        entry["sandbox"] = {"egress": egress}
        if side_effect == "read" and parts.suggestion and "write" in parts.suggestion:
            own.review(f"it is classed read, but {parts.suggestion}")
        comments = _comment(parts.handler_comment) if parts.handler_comment else ""
        if parts.suggestion and not side_effect:
            comments += _comment(f"side_effect: {parts.suggestion}")
        entries.append(comments + _indented(yaml_text([entry])))
        notes += own.about(name)
    if len(tools) > _OPENAI_MAX_TOOLS:
        notes.append(
            ImportNote("review", "", f"OpenAI takes at most {_OPENAI_MAX_TOOLS} tools in a request; choose with --only")
        )
    if not tools:
        return ToolsetText("tools: []\n", [], [*notes, ImportNote("review", "", "the input has no tools")])
    text = ("" if side_effect else _UNCLASSIFIED) + "tools:\n" + "\n".join(entries)
    return ToolsetText(text, list(zip(names, originals, strict=True)), notes)


def _read_all(found: Sequence[FoundTool], notes: list[ImportNote]) -> list[tuple[FoundTool, ToolParts, Notes]]:
    """Reads each tool once. One that cannot be imported gets a note, and raises only if no other is left."""
    tools: dict[bytes, tuple[FoundTool, ToolParts, Notes]] = {}
    size, first_error = 0, None
    for tool in found:
        own = Notes()
        try:
            parts = tool.read(own)
        except NotImportable as reason:
            notes.append(ImportNote("left-out", tool_name(tool.name), f"the whole tool: {reason}"))
            first_error = first_error or tool.node.error(
                f"no tool can be imported: {reason}", "Make it self-contained JSON."
            )
            continue
        content = msgspec.json.encode([tool.name, parts], enc_hook=str)
        if content in tools:
            tools[content][2].left_out("an exact copy of the tool")
            continue
        size += len(content)
        if size > MAX_FILE_BYTES:
            raise tool.node.error(
                f"the toolset would be past the limit of {MAX_FILE_BYTES // MIB} MiB a file",
                "Choose the tools that you need with --only.",
            )
        checked_schema(parts.parameters, tool.node)
        tools[content] = tool, parts, own
    if first_error and not tools:
        raise first_error
    return list(tools.values())


def _comment(text: str) -> str:
    return "  # " + "".join(each if each.isprintable() else " " for each in mask_secrets(text)) + "\n"


def _indented(text: str) -> str:
    return "\n".join(line and f"  {line}" for line in text.split("\n"))
