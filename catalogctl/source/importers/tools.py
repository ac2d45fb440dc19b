"""Converts tools to a toolset's YAML. It finds those of OpenAI, Anthropic, MCP, Gemini and Bedrock in any wrapper."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec

from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.definitions import Cache, JsonSchema
from catalogctl.model.limits import MAX_FILE_BYTES, MIB
from catalogctl.model.options import camel_case
from catalogctl.model.parse_yaml_json import shown
from catalogctl.source.importers.builtin_tools import BuiltinTool, builtin_tools
from catalogctl.source.importers.notes import ImportNote, Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import checked_name, tool_name, unique_names
from catalogctl.source.importers.schema_repair import NotImportable, SchemaRepair, checked_schema
from catalogctl.source.importers.storable_values import storable
from catalogctl.source.yaml_text import yaml_text

_WRAPPERS = (
    *("tools", "functions", "function", "result", "functionDeclarations", "function_declarations"),
    *("toolConfig", "toolSpec"),
)
SCHEMA_KEYS = (
    "inputSchema",
    "input_schema",
    "parameters",
    "parametersJsonSchema",
    "parameters_json_schema",
    "arguments",
)
# These keys say how to get or start an MCP server. Its `arguments` are then for its launch, and often credentials.
_SERVER_KEYS = (
    "tools",
    "installations",
    "command",
    "args",
    "env",
    "packages",
    "remotes",
    "transport",
    "repository",
    "homepage",
    "license",
)
_READ_KEYS = frozenset({"name", "description", "type", "annotations", "required", "cache_control", *SCHEMA_KEYS})
_SKIP_HINT = "Correct it, or leave this tool out with --skip."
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
    builtin: BuiltinTool | None = None
    # Whether the provider's prompt-cache marker follows it.
    cache: Cache = False


class ToolsetText(NamedTuple):
    text: str
    # Each tool's name, and the tool that it was.
    names: list[tuple[str, FoundTool]]
    notes: list[ImportNote]


def holds_tools(node: InputNode) -> bool:
    if isinstance(node.value, list):
        return not node.value or any(map(holds_tools, node.children()))
    if _wrapped(node) or any(builtin_tools(node)) or (node["jsonrpc"].value and node["error"].value):
        return True
    # Many things have a name and a description, so a tool must have a schema or no unknown key.
    return bool(node["name"].text) and (
        node.first(*SCHEMA_KEYS).value is not None
        or ("description" in node.value and _READ_KEYS.issuperset(node.value.keys() - {"title", "strict"}))
    )


def find_tools(node: InputNode, notes: Notes) -> Iterator[FoundTool]:
    builtins = list(builtin_tools(node))
    for builtin in builtins:
        checked_name(node.with_value(builtin.name), "tool")
        yield FoundTool(builtin.name, node, partial(_builtin_parts, builtin), builtin=builtin)
    if isinstance(node.value, list):
        yield from _listed_tools(node, notes)
    elif wrapped := _wrapped(node):
        if node["nextCursor"].value:
            notes.review("the list has a nextCursor: import all of its pages together, with one --id")
        read = (*_WRAPPERS, "type", "jsonrpc", "id", "nextCursor", "cache_control")
        taken = {key for each in builtins for key in each.entry}
        if others := [key for key in node.value if key not in read and camel_case(key) not in taken]:
            notes.left_out(f"what is around the tools: {safe_list(others)}")
        for inner in wrapped:
            yield from find_tools(inner, notes)
    elif builtins:
        return
    elif not isinstance(node.value, dict):
        raise node.error("this is not a tool", "A tool is a mapping with a name, a description and a schema.")
    elif node["jsonrpc"].value and node["error"].value:
        raise node.error("this is a JSON-RPC error, not a list of tools", "Call tools/list again, and save its result.")
    elif _is_server(node):
        raise node.error(
            "this describes an MCP server and how to launch it, but lists none of its tools",
            "Save the server's answer to tools/list, and import that. If it is a tool, give it an inputSchema.",
        )
    elif kind := _kind_without_schema(node):
        notes.left_out(f"{safe_list([kind])}: it has no JSON Schema, and is no tool that a provider is known to run")
    else:
        yield FoundTool(checked_name(node["name"], "tool"), node, partial(_tool_parts, node))


def without_strict(tool: FoundTool) -> FoundTool:
    """Returns a function tool without its `strict`, for a caller that has found another place for that."""
    node = tool.node.with_value(tool.node.value | {"strict": None})
    return replace(tool, read=partial(_tool_parts, node))


def cache_of(holder: InputNode, notes: Notes) -> Cache:
    """Returns the `cache` that stands for the marker on a tool, a message or a part of one."""
    marker = holder.first("cache_control", "cachePoint")
    ttl = marker["ttl"].text
    if ttl not in ("", "5m", "1h"):
        notes.left_out(f"the ttl {safe_list([ttl])} of a cache marker, which now has the provider's default")
    return "1h" if ttl == "1h" else bool(marker.value)


def _listed_tools(items: InputNode, notes: Notes) -> list[FoundTool]:
    tools: list[FoundTool] = []
    for item in items.children():
        if item["cachePoint"].value is None:
            tools += find_tools(item, notes)
        if tools and (cache := cache_of(item, notes)):
            tools[-1] = replace(tools[-1], cache=cache)
    return tools


def _builtin_parts(builtin: BuiltinTool, notes: Notes) -> ToolParts:
    """Returns the parts of a built-in tool, whose entry in the request stands in for the schema."""
    notes.review(f"{builtin.provider} runs this tool itself, so it counts as egress and the guard never sees its calls")
    entry = storable({key: value for key, value in builtin.entry.items() if key != "cache_control"}, notes)
    return ToolParts("", entry)


def _wrapped(node: InputNode) -> list[InputNode]:
    has_a_list_of_tools = any(isinstance(node[key].value, list) for key in ("tools", "functions"))
    if node["name"].text and node.first(*SCHEMA_KEYS).value is not None and not has_a_list_of_tools:
        return [node["tools"]] if _is_server(node) and node["tools"].value else []
    return [node[key] for key in _WRAPPERS if isinstance(node[key].value, dict | list)]


def _is_server(node: InputNode) -> bool:
    """Returns whether a mapping with a name and arguments describes an MCP server, and not one tool."""
    arguments = node.first(*SCHEMA_KEYS)
    if (
        not arguments.value
        or arguments.at[-1] not in ("arguments", "parameters")
        or arguments["properties"].value is not None
    ):
        return False
    names = [str(each.at[-1]) for each in arguments.children()]
    are_environment_variables = bool(names) and all(re.fullmatch(r"[A-Z0-9]+(_[A-Z0-9]+)+", name) for name in names)
    return are_environment_variables or any(key in node.value for key in _SERVER_KEYS)


def _kind_without_schema(node: InputNode) -> str | None:
    if node.first(*SCHEMA_KEYS).value is not None:
        return None
    if node["type"].text not in ("", "function"):
        return node["type"].text
    # Gemini names a kind of tool by a key, as in {computerUse: {}}.
    keys = [key for key, value in node.value.items() if value is not None]
    return str(keys[0]) if len(keys) == 1 and isinstance(node.value[keys[0]], dict) else None


def _tool_parts(node: InputNode, notes: Notes) -> ToolParts:
    if others := [key for key, value in node.value.items() if key not in _READ_KEYS and value is not None]:
        notes.left_out(f"what a catalog's tool has no field for: {safe_list(others)}")
    description = node.first("description", "title")
    if not isinstance(description.value, str | None):
        raise description.error("the description is not text", _SKIP_HINT)
    return ToolParts(description.text, _parameters(node, notes), _side_effect_hint(node["annotations"]))


def _parameters(tool: InputNode, notes: Notes) -> JsonSchema:
    node = tool.first(*SCHEMA_KEYS)
    if node["json"].value is not None and len(node.value) == 1:
        node = node["json"]
    node = node.unpacked()
    if node.value is None:
        notes.review("the input gives no schema, so the tool names no arguments")
    if not node.value:
        node = node.with_value({"type": "object", "properties": {}})
    elif isinstance(node.value, list):
        node = node.with_value(_from_arguments(node))
        notes.changed("the list of arguments is now a JSON Schema")
    elif not isinstance(node.value, dict):
        raise node.error("the tool's schema is not a mapping", _SKIP_HINT)
    elif _is_bare_properties(node.value):
        node = node.with_value({"type": "object", "properties": node.value})
        notes.changed("the mapping of arguments is now a JSON Schema")
    if isinstance(tool["required"].value, list) and tool["required"].value and "required" not in node.value:
        node = node.with_value(node.value | {"required": tool["required"].value})
        notes.changed("required is moved into the schema")
    schema = SchemaRepair(node, notes).whole()
    if schema.get("type") != "object":
        types = schema.pop("type", ["object"])
        if not isinstance(types, list) or "object" not in types:
            raise NotImportable(f"its arguments have the type {shown(types)}, and providers take only an object")
        schema = {"type": "object"} | schema
        notes.changed("the schema now says type: object")
    if "properties" not in schema:
        schema["properties"] = {}
        notes.changed("the schema now has properties: {}, which OpenAI needs")
    return schema


def _is_bare_properties(written: dict[str, Any]) -> bool:
    """Returns whether a schema is like `{city: {type: string}}`, with no object around the properties."""
    keywords = ("properties", "additionalProperties", "propertyNames", "not", "if")
    return not any(key in written for key in keywords) and all(
        isinstance(value, dict) and any(isinstance(value.get(key), str) for key in ("type", "description"))
        for value in written.values()
    )


def _from_arguments(arguments: InputNode) -> JsonSchema:
    """Turns a list of arguments into a schema. Docker's MCP catalog marks the optional ones, others the required."""
    marks_optional = any(each.first("desc", "optional").value is not None for each in arguments.children())
    by_default = marks_optional or all(each["required"].value is None for each in arguments.children())
    properties: JsonSchema = {}
    required = []
    for argument in arguments.children():
        name = argument["name"].text
        if not name or name in properties:
            raise argument.error("this argument has no name of its own", _SKIP_HINT)
        properties[name] = {
            "description" if key == "desc" else key: value
            for key, value in argument.value.items()
            if key not in ("name", "optional", "required") and value != ""
        }
        if argument.value.get("required", by_default and not argument["optional"].value):
            required.append(name)
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _side_effect_hint(annotations: InputNode) -> str | None:
    if annotations["readOnlyHint"].value is True:
        return "the server's hints suggest read"
    if annotations.first("readOnlyHint", "destructiveHint").value is None:
        return None
    if annotations["destructiveHint"].value is False:
        return "the server's hints suggest write"
    return "the server's hints suggest write or higher: it may destroy data"


def toolset_text(found: Sequence[FoundTool], side_effect: str | None, egress: str) -> ToolsetText:
    notes: list[ImportNote] = []
    tools = _read_all(found, notes)
    originals = [tool.name for tool, _, _ in tools]
    names = unique_names(originals, tool_name, "_")
    entries = []
    for name, (tool, parts, own) in zip(names, tools, strict=True):
        if tool.builtin:
            entries.append(_indented(yaml_text([{"name": name, "builtin": {tool.builtin.provider: parts.parameters}}])))
            notes += own.about(name)
            continue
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
    if any(tool.cache for tool in found) and not found[-1].cache:
        notes.append(ImportNote("changed", "", "the cache marker now follows the last tool"))
    is_classified = side_effect or all(tool.builtin for tool, _, _ in tools)
    cache = "cache: true\n" if any(tool.cache for tool in found) else ""
    if any(tool.cache == "1h" for tool in found):
        cache = "cache: 1h\n"
    text = ("" if is_classified else _UNCLASSIFIED) + cache + "tools:\n" + "\n".join(entries)
    return ToolsetText(text, [(name, tool) for name, (tool, _, _) in zip(names, tools, strict=True)], notes)


def _read_all(found: Sequence[FoundTool], notes: list[ImportNote]) -> list[tuple[FoundTool, ToolParts, Notes]]:
    """Reads each tool once. One that cannot be imported gets a note, and raises only if no other is left."""
    tools: dict[bytes, tuple[FoundTool, ToolParts, Notes]] = {}
    size, first_error = 0, None
    for tool in found:
        own = Notes()
        try:
            parts = tool.read(own)
            if not tool.builtin:
                checked_schema(parts.parameters, tool.node)
        except NotImportable as reason:
            notes.append(ImportNote("left-out", tool_name(tool.name), f"the whole tool: {reason}"))
            first_error = (
                first_error
                or reason.error
                or tool.node.error(f"no tool can be imported: {reason}", "Make it self-contained JSON.")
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
        tools[content] = tool, parts, own
    if first_error and not tools:
        raise first_error
    return list(tools.values())


def _comment(text: str) -> str:
    return "  # " + "".join(each if each.isprintable() else " " for each in mask_secrets(text)) + "\n"


def _indented(text: str) -> str:
    return "\n".join(line and f"  {line}" for line in text.split("\n"))
