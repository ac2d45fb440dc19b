"""Parses a file to import into values that know their line. Unlike a catalog's own files, it may hold any number."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_EXACT_INTEGER
from catalogctl.model.parse_yaml_json import (
    Document,
    DocumentBuilder,
    KeyPath,
    children,
    decode_text,
    parse_text,
)
from catalogctl.model.syntax_mistakes import json_mistake

_SPACE = re.compile(r"\s*")
_EVENT_STREAM = re.compile(r"\s*(?:(?:event|id|retry|):.*\n)*data: ?\{\s*\"(?:jsonrpc|result|id)\"")


@dataclass(frozen=True)
class InexactNumber:
    """A number that JSON cannot hold. One that only has too many digits has a `nearest`."""

    text: str
    nearest: float | None


@dataclass(frozen=True)
class InputNode:
    """A value in an input file, with its key path, so that an error can name its line."""

    document: Document
    at: KeyPath
    value: Any

    def __getitem__(self, key: str) -> "InputNode":
        """Returns the node under `key`. Its value is None if there is no such key, or if this is no mapping."""
        return InputNode(self.document, (*self.at, key), self.value.get(key) if isinstance(self.value, dict) else None)

    def first(self, *keys: str) -> "InputNode":
        """Returns the node under the first of `keys` that has a value."""
        return next((self[key] for key in keys if self[key].value is not None), self[keys[0]])

    def children(self) -> Iterator["InputNode"]:
        return (InputNode(self.document, (*self.at, key), value) for key, value in children(self.value))

    def with_value(self, value: Any) -> "InputNode":
        return InputNode(self.document, self.at, value)

    def unpacked(self) -> "InputNode":
        """Parses the JSON that an export keeps inside a string. Any other value is returned as it is."""
        if not isinstance(self.value, str):
            return self
        try:
            return self.with_value(parse_text(self.value, ".json", _AnyNumberBuilder(".json")).value)
        except InvalidInput as error:
            raise self.error(f"in the text of this value: {error.message}", error.hint) from None

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def error(self, message: str, hint: str | None) -> InvalidInput:
        return InvalidInput(message, path=self.document.path, line=self.document.line(self.at), hint=hint)


class _AnyNumberBuilder(DocumentBuilder):
    def plain(self, text: str) -> Any:
        try:
            return super().plain(text)
        except InvalidInput:
            number = float(text) if re.fullmatch(r"[-+.\deE]+", text) else math.inf
            return InexactNumber(text, number if 0 < abs(number) <= MAX_EXACT_INTEGER else None)


def read_input(data: bytes, path: str) -> InputNode:
    """Parses JSON, YAML, a series of JSON values such as JSON Lines, or an MCP server's event stream."""
    text = decode_text(data, path)
    events = text.replace("\r", "\n")  # A line of an event stream may end in a lone CR.
    if _EVENT_STREAM.match(events):
        text = "\n".join(line[5:] if line.startswith("data:") else "" for line in events.split("\n"))
    document = parse_text(_as_one_value(text, path), path, _AnyNumberBuilder(path))
    return InputNode(document, (), document.value)


def _as_one_value(text: str, path: str) -> str:
    """Joins several JSON values into one array, and keeps each on its line."""
    decoder = json.JSONDecoder(parse_int=len, parse_float=len)
    values: list[str] = []
    position = 0
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        is_json_lines = len(values) > 1 or path.lower().endswith((".jsonl", ".ndjson"))
        if not text.startswith(("{", "["), start) and not is_json_lines:
            return text
        try:
            _, end = decoder.raw_decode(text, start)
        except RecursionError:
            end = len(text)  # The parser refuses it by the limit's name.
        except json.JSONDecodeError as error:
            if not (values or is_json_lines):
                return text
            cause, line, hint = json_mistake(error)
            raise InvalidInput(f"not valid JSON: {cause}", path=path, line=line, hint=hint) from None
        values.append(text[position:end])
        position = end
    return f"[{','.join(values)}]" if len(values) > 1 else text
