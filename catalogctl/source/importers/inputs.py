"""A file to import, as values that know their place. Unlike a catalog's own, it may hold any number."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from catalogctl.model.document import (
    Document,
    DocumentBuilder,
    KeyPath,
    children,
    decode_text,
    parse_text,
)
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_EXACT_INTEGER

_SPACE = re.compile(r"\s*")
_EVENT_STREAM = re.compile(r"\s*(?:(?:event|id|retry|):.*\n)*data: ?\{\s*\"(?:jsonrpc|result|id)\"")


@dataclass(frozen=True)
class Inexact:
    """A number that JSON cannot hold. One that only has too many digits has a `nearest`."""

    text: str
    nearest: float | None


@dataclass(frozen=True)
class Node:
    document: Document
    at: KeyPath
    value: Any

    def __getitem__(self, key: str) -> "Node":
        """What a mapping has under `key`; its value is None if there is nothing."""
        return Node(self.document, (*self.at, key), self.value.get(key) if isinstance(self.value, dict) else None)

    def first(self, *keys: str) -> "Node":
        return next((self[key] for key in keys if self[key].value is not None), self[keys[0]])

    def children(self) -> Iterator["Node"]:
        return (Node(self.document, (*self.at, key), value) for key, value in children(self.value))

    def holding(self, value: Any) -> "Node":
        return Node(self.document, self.at, value)

    def unpacked(self) -> "Node":
        """The JSON that an export keeps inside a string."""
        if not isinstance(self.value, str):
            return self
        try:
            return self.holding(parse_text(self.value, ".json", _AnyNumber(".json")).value)
        except InvalidInput as error:
            raise self.error(f"in the text of this value: {error.message}", error.hint) from None

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    def error(self, message: str, hint: str | None) -> InvalidInput:
        return InvalidInput(message, path=self.document.path, line=self.document.line(self.at), hint=hint)


class _AnyNumber(DocumentBuilder):
    def plain(self, text: str) -> Any:
        try:
            return super().plain(text)
        except InvalidInput:
            number = float(text) if re.fullmatch(r"[-+.\deE]+", text) else math.inf
            return Inexact(text, number if 0 < abs(number) <= MAX_EXACT_INTEGER else None)


def read_input(data: bytes, path: str) -> Node:
    """JSON, YAML, a run of JSON values such as JSON Lines, or an MCP server's event stream."""
    text = decode_text(data, path)
    if _EVENT_STREAM.match(text):
        text = "\n".join(line[5:] if line.startswith("data:") else "" for line in text.split("\n"))
    document = parse_text(_as_one_value(text, path), path, _AnyNumber(path))
    return Node(document, (), document.value)


def _as_one_value(text: str, path: str) -> str:
    """Several JSON values as one array, each on the line where it was."""
    decoder = json.JSONDecoder(parse_int=len, parse_float=len)
    values: list[str] = []
    position = 0
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if not text.startswith(("{", "["), start) and len(values) < 2:
            return text
        try:
            _, end = decoder.raw_decode(text, start)
        except RecursionError:
            end = len(text)  # The parser refuses it by the limit's name.
        except json.JSONDecodeError as error:
            if not values:
                return text
            raise InvalidInput(
                f"not valid JSON at column {error.colno}",
                path=path,
                line=error.lineno,
                hint="Each record must be one whole JSON value.",
            ) from None
        values.append(text[position:end])
        position = end
    return f"[{','.join(values)}]" if len(values) > 1 else text
