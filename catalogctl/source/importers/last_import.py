"""Remembers what each import gave, so that the next one can tell a person's edits from changes in the input."""

import hashlib
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from catalogctl.model.errors import Conflict
from catalogctl.model.parse_yaml_json import children
from catalogctl.source.source_file import SourceFile
from catalogctl.util.files import disk_errors

RECORD_FILE = ".imported.json"
# An input decides only these keys of a tool that is already in the file.
_FROM_THE_INPUT = ("description", "parameters", "builtin")


def fingerprint(value: Any) -> Any:
    """Returns `value` with a short hash in place of everything but its mappings, so that no text is kept twice."""
    if isinstance(value, dict):
        return {key: fingerprint(item) for key, item in value.items()}
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:10]


def file_data(source: SourceFile) -> Any:
    """Returns a file's data. A prompt has one form for every spelling, with its messages keyed by their number."""
    if source.kind != "prompt":
        return source.document.value
    data = dict(source.document.value or {})
    messages = data.get("messages", [])
    if source.path.endswith(".md"):
        marker = data.pop("cache", None)
        cache = {"cache": marker} if marker else {}
        messages = [{"role": "system", "content": source.passages[0].text} | cache]
    variables = data.get("variables")
    if not isinstance(variables, dict):
        variables = {str(name): {} for _, name in children(variables)}
    return data | {"variables": variables, "messages": {str(n): each for n, each in enumerate(messages, start=1)}}


def toolset_fingerprint(new: dict[str, Any]) -> dict[str, Any]:
    """Returns the fingerprint of each tool, by its key in the record."""
    keys = record_keys(new["tools"])
    return {keys[tool["name"]]: fingerprint(input_part(tool)) for tool in new["tools"]}


def record_keys(tools: list[dict[str, Any]]) -> dict[str, str]:
    """Returns each tool's key in the record, by name. It is the name in the input, unless two tools have that."""
    counts = Counter(map(handler_of, tools))
    return {tool["name"]: handler_of(tool) if counts[handler_of(tool)] == 1 else tool["name"] for tool in tools}


def input_part(tool: dict[str, Any]) -> dict[str, Any]:
    return {key: tool[key] for key in _FROM_THE_INPUT if key in tool}


def handler_of(tool: dict[str, Any]) -> str:
    return str(tool.get("handler", tool["name"]))


def read_record(root: Path) -> dict[str, dict[str, Any]]:
    """Returns the fingerprint of what was last imported into each file, by `KIND/ID`."""
    path = root / RECORD_FILE
    if not os.path.lexists(path):
        return {}
    if path.is_symlink() or not path.is_file():
        raise Conflict("this is not a regular file", place=RECORD_FILE, hint="Nothing was written. Move it away.")
    with disk_errors(Path(RECORD_FILE)):
        data = path.read_bytes()
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not all(isinstance(entry, dict) for entry in record.values()):
        raise Conflict(
            "this record of earlier imports is damaged",
            place=RECORD_FILE,
            hint="Nothing was written. Restore it from Git, or delete it.",
        )
    return record


def record_text(record: dict[str, dict[str, Any]]) -> str:
    """Returns the record with a line for each file, so that Git can merge the imports of two people."""
    lines = (f"{json.dumps(name)}: {json.dumps(record[name], separators=(',', ':'))}" for name in sorted(record))
    return "{\n" + ",\n".join(lines) + "\n}\n"
