"""Recognises the tools that a provider runs itself, such as web search, in that provider's own list of tools."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from catalogctl.model.options import camel_case
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import snake_case

# The group is the tool's name. Tools such as `bash` and `computer` are absent, because the application runs those.
_TYPES = {
    "anthropic": re.compile(r"(web_search|web_fetch|code_execution|advisor|tool_search_tool_[a-z0-9]+)_\d{8}"),
    "openai-responses": re.compile(
        r"(web_search|file_search|code_interpreter|image_generation|tool_search|mcp)(?:_preview)?(?:_\d{4}_\d\d_\d\d)?"
    ),
}
_GEMINI_KEYS = (
    *("googleSearch", "googleSearchRetrieval", "enterpriseWebSearch", "googleMaps"),
    *("codeExecution", "urlContext", "fileSearch", "retrieval"),
)


class BuiltinTool(NamedTuple):
    name: str
    provider: str
    # This is the item of the request's tools.
    entry: dict[str, Any]


def builtin_tools(item: InputNode) -> Iterator[BuiltinTool]:
    """Yields the built-in tools in one item of a list of tools. An item of Gemini's can hold several."""
    if not isinstance(item.value, dict) or not item.at or not isinstance(item.at[-1], int):
        return
    for provider, types in _TYPES.items():
        if match := types.fullmatch(item["type"].text):
            name = item["name"].text or "_".join(filter(None, (match[1], item["server_label"].text)))
            yield BuiltinTool(name, provider, item.value)
    if isinstance(item["web_search_options"].value, dict):
        yield BuiltinTool("web_search", "openai", item.value)
    if item["systemTool"]["name"].text:
        yield BuiltinTool(item["systemTool"]["name"].text, "bedrock", item.value)
    if not item["name"].text:
        for key, value in item.value.items():
            if camel_case(key) in _GEMINI_KEYS and isinstance(value, dict):
                yield BuiltinTool(snake_case(key), "gemini", {camel_case(key): value})
