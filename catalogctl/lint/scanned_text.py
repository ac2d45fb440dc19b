"""Gives the text to scan for secrets and hidden characters: that of a source file and of its includes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import Rewritten, decode_text
from catalogctl.source.source_file import SourceFile

_WIDE_TEXT = re.compile(rb"(?:[\t-~]\0{1,3}+){6,}+")
_ARCHIVE_SIGNATURES = (
    b"PK\x03\x04",
    b"\x1f\x8b",
    b"BZh9",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"7z\xbc\xaf",
    b"Rar!",
    b"%PDF-",
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(/))")


class ScannedText(NamedTuple):
    path: str
    content: str
    # The strings that parsing changed, by reading escapes or joining folded lines.
    rewritten: Sequence[Rewritten] = ()
    # The file is not UTF-8, so `content` is only the text that could be recovered.
    binary: bool = False
    # The file is an archive, or a document whose content is compressed.
    packed: bool = False

    @classmethod
    def of(cls, path: str, data: bytes) -> "ScannedText":
        packed = data.startswith(_ARCHIVE_SIGNATURES)
        try:
            return cls(path, decode_text(data, path), packed=packed)
        except InvalidInput:
            narrow = _WIDE_TEXT.sub(lambda run: run[0].replace(b"\0", b""), data) if b"\0" in data else data
            return cls(path, narrow.replace(b"\0", b" ").decode(errors="replace"), binary=True, packed=packed)


class LineCounter:
    """Gives the line and column of positions in a text. They must be asked for in rising order."""

    def __init__(self, text: str, first: int = 1) -> None:
        self._text, self._line, self._position, self._line_start = text, first, 0, 0

    def at(self, position: int) -> tuple[int, int]:
        if breaks := self._text.count("\n", self._position, position):
            self._line += breaks
            self._line_start = self._text.rindex("\n", self._position, position) + 1
        self._position = position
        return self._line, position - self._line_start


def texts_of(source: SourceFile) -> Iterator[ScannedText]:
    if source.text is not None and "\0" in source.text:
        yield ScannedText.of(source.path, source.text.encode())
    elif source.text is not None:
        yield ScannedText(source.path, source.text, source.document.rewritten)
    for path, data in source.included.items():
        yield ScannedText.of(path, data)


def unescaped(text: str) -> str:
    """Returns `text` with the character escapes of JSON, YAML and Jinja decoded."""
    read = _ESCAPE.sub(lambda escape: escape[4] or chr(int(escape[escape.lastindex or 0], 16)), text)
    return read.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
