"""The text that scanners read: that of a source file, and of each file that it includes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from catalogctl.model.document import Rewritten, decode_text
from catalogctl.model.errors import InvalidInput
from catalogctl.source.source_file import SourceFile

_WIDE_TEXT = re.compile(rb"(?:[\t-~]\0{1,3}+){6,}+")
_PACKED = (b"PK\x03\x04", b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!", b"%PDF-")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(/))")


class Text(NamedTuple):
    path: str
    content: str
    rewritten: Sequence[Rewritten] = ()
    # Not UTF-8: `content` is only what could be made out.
    binary: bool = False
    # An archive or a document whose inside is compressed.
    packed: bool = False

    @classmethod
    def of(cls, path: str, data: bytes) -> "Text":
        packed = data.startswith(_PACKED)
        try:
            return cls(path, decode_text(data, path), packed=packed)
        except InvalidInput:
            narrow = _WIDE_TEXT.sub(lambda run: run[0].replace(b"\0", b""), data) if b"\0" in data else data
            return cls(path, narrow.replace(b"\0", b" ").decode(errors="replace"), binary=True, packed=packed)


class Lines:
    """The line and column of positions in a text, asked for in rising order."""

    def __init__(self, text: str, first: int = 1) -> None:
        self._text, self._line, self._position, self._line_start = text, first, 0, 0

    def at(self, position: int) -> tuple[int, int]:
        if breaks := self._text.count("\n", self._position, position):
            self._line += breaks
            self._line_start = self._text.rindex("\n", self._position, position) + 1
        self._position = position
        return self._line, position - self._line_start


def texts_of(source: SourceFile) -> Iterator[Text]:
    if source.text is not None and "\0" in source.text:
        yield Text.of(source.path, source.text.encode())
    elif source.text is not None:
        yield Text(source.path, source.text, source.document.rewritten)
    for path, data in source.included.items():
        yield Text.of(path, data)


def unescaped(text: str) -> str:
    """With the character escapes of JSON, YAML and Jinja read."""
    read = _ESCAPE.sub(lambda escape: escape[4] or chr(int(escape[escape.lastindex or 0], 16)), text)
    return read.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
