"""Parses YAML 1.2 and JSON into plain values that remember their line numbers."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from catalogctl.model.errors import InvalidInput
from catalogctl.model.exact_numbers import DOUBLE_DIGITS, NUMBER, exact_number
from catalogctl.model.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_NODES, MIB
from catalogctl.model.syntax_mistakes import cuts_sentence, json_mistake, lines_at_comments, yaml_mistake
from catalogctl.model.yaml_precheck import has_too_many_nodes, stand_ins_for

KeyPath = tuple[str | int, ...]

_YAML_KEYWORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_CORE_TAG = "tag:yaml.org,2002:"
_TAG_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_JSON_TOKEN = re.compile(_JSON_STRING + r'|[^\s,:"\[\]{}]++|[\[\]{}\n]')
_MERGE_KEY = "<<"
_QUOTE_IT = "Put it in quotes if it is text."


class Rewritten(NamedTuple):
    """A string that the file does not show as it is, because of escapes or folding."""

    key: str | None
    text: str
    line: int


@dataclass(frozen=True)
class Document:
    """A parsed file: its value, and the line of each key and item in it."""

    value: Any
    path: str
    first_line: int = 1
    rewritten: list[Rewritten] = field(default_factory=list)
    # This maps the `id()` of each mapping and list to the lines of its keys or items.
    _lines: dict[int, Any] = field(default_factory=dict, repr=False)
    # The lines on which a `#` that seems to be part of a sentence starts a comment.
    cut_lines: Sequence[int] = ()
    merged: Sequence[dict[str, Any]] = ()  # The mappings that a merge key takes in.

    def line(self, key_path: Iterable[str | int] = ()) -> int:
        """Returns the line of a key or item, or else of its nearest parent that exists."""
        value, line = self.value, self.first_line
        for step in key_path:
            try:
                line, value = self._lines[id(value)][step], value[step]
            except (LookupError, TypeError):
                break
        return line

    def with_keys(self, kept: dict[str, Any]) -> "Document":
        """Returns this document with only some of the keys at its top, each still on its line."""
        return replace(self, value=kept, _lines=self._lines | {id(kept): self._lines[id(self.value)]})

    def select(self, *pattern: str | int) -> Iterator[tuple[KeyPath, Any]]:
        """Yields each key path that matches, with its value. "*" matches every item or key."""
        found: list[tuple[KeyPath, Any]] = [((), self.value)]
        for step in pattern:
            found = [((*at, key), item) for at, value in found for key, item in children(value) if step in ("*", key)]
        return iter(found)

    def get(self, *key_path: str | int) -> Any:
        """Returns the value at a key path, or None if the document has another shape."""
        value = self.value
        for step in key_path:
            if not isinstance(value, dict | list):
                return None
            try:
                value = value[step]  # type: ignore[index]
            except (LookupError, TypeError):
                return None
        return value


def children(value: Any) -> Iterable[tuple[str | int, Any]]:
    """Returns the keys and values of a mapping, the indexes and items of a list, or nothing for a scalar."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def shown(value: Any) -> str:
    """Returns a value for an error message. Text is quoted, unless it is long or could be a secret."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if not isinstance(value, str):
        return json.dumps(value)
    return repr(value) if is_showable(value) else f"(text of {len(value)} characters)"


def is_showable(text: str) -> bool:
    """Returns whether text is short and looks like words, and so is unlikely to be a secret."""
    if len(text) > 64 or re.search(r":[^/].*@|://.*@|[0-9a-f]{4}-[0-9a-f]{4}-", text):
        return False
    runs = re.findall(r"[A-Za-z0-9]{12,}", text)
    return all(re.fullmatch(r"[A-Z]{,16}|[A-Z]?[a-z]{2,15}+(?:[A-Z][a-z]{1,15}+)*+", run) for run in runs)


def decode_text(data: bytes, path: str) -> str:
    """Decodes UTF-8, drops a byte order mark and turns CRLF into LF. Raises InvalidInput for anything else."""
    hint = "Save it as UTF-8."
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(
            f"the file is past the limit of {MAX_FILE_BYTES // MIB} MiB a file", path=path, hint="Split or shorten it."
        )
    if b"\0" in data[:2] or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InvalidInput("the file is UTF-16, UTF-32 or binary, not UTF-8 text", path=path, line=1, hint=hint)
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(0)) + 1
        raise InvalidInput("the file has a NUL byte, as UTF-16 and binary files do", path=path, line=line, hint=hint)
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"the file is not UTF-8: it has the byte 0x{error.object[error.start]:02x}"
        raise InvalidInput(message, path=path, line=line, hint=hint) from None


def parse_document(data: bytes, path: str) -> Document:
    return parse_text(decode_text(data, path), path)


def parse_text(text: str, path: str, builder: "DocumentBuilder | None" = None) -> Document:
    """Parses YAML or JSON. A `.json` file must be JSON, because YAML would read its `//` comments as keys."""
    builder = builder or DocumentBuilder(path)
    if _is_json(text, path):
        _read_json(text, builder)
    else:
        _read_yaml(text.rstrip("\n") + "\n", builder)
    return builder.document()


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or list that is being filled."""

    value: Any
    lines: Any
    anchor: str | None = None
    nodes_before: int = 0
    characters_before: int = 0
    height: int = 1
    key: str | None = None
    has_merge_key: bool = False


class DocumentBuilder:
    """Builds a document from a parser's events, and enforces the limits as it goes."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.line = 1
        self.rewritten: list[Rewritten] = []
        self.cut_lines: list[int] = []
        self.wants_key = False
        self._merged: list[dict[str, Any]] = []
        self._top = _OpenCollection([], [])
        self._stack: list[_OpenCollection] = []
        self._lines: dict[int, Any] = {}
        # Each anchor has its value, and that value's count of nodes, count of characters and height.
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._nodes = 0
        self._characters = 0

    def document(self) -> Document:
        if not self._top.value:
            return Document(None, self.path)
        value, line = self._top.value[0], self._top.lines[0]
        return Document(value, self.path, line, self.rewritten, self._lines, self.cut_lines, self._merged)

    def error(self, message: str, hint: str) -> InvalidInput:
        return InvalidInput(message, path=self.path, line=self.line, hint=hint)

    def too_deep(self) -> InvalidInput:
        return self.error(f"the file is past the limit of nesting {MAX_DEPTH} deep", "Flatten it.")

    def too_many_nodes(self) -> InvalidInput:
        return self.error(f"the file is past the limit of {MAX_NODES:,} nodes", "Split or shorten it.")

    def open(self, mapping: bool, anchor: str | None = None) -> None:
        container = dict if mapping else list
        opened = _OpenCollection(
            container(), container(), anchor, nodes_before=self._nodes, characters_before=self._characters
        )
        self._add(opened.value, 1, 0)
        self._check_depth(1)
        if anchor:
            self._anchors.pop(anchor, None)
        self._lines[id(opened.value)] = opened.lines
        self._stack.append(self._top)
        self._top, self.wants_key = opened, mapping

    def close(self) -> None:
        done, self._top = self._top, self._stack.pop()
        if done.has_merge_key:
            self._merge(done.value, done.lines)
        self._top.height = max(self._top.height, done.height + 1)
        self.wants_key = type(self._top.value) is dict
        if done.anchor:
            size = self._nodes - done.nodes_before, self._characters - done.characters_before
            self._anchors.setdefault(done.anchor, (done.value, *size, done.height))

    def scalar(self, value: Any, anchor: str | None = None, rewritten: bool = False) -> None:
        characters = len(value) if type(value) is str else 0
        if rewritten and characters:
            self.rewritten.append(Rewritten(self._top.key, value, self.line))
        if anchor:
            self._anchors[anchor] = (value, 1, characters, 0)
        self._add(value, 1, characters)

    def merge_key(self) -> None:
        self._top.has_merge_key = True
        self.scalar(_MERGE_KEY)

    def alias(self, anchor: str) -> None:
        if anchor not in self._anchors:
            raise self.error(f"the alias {shown(anchor)} names no anchor that is complete before it", _QUOTE_IT)
        value, nodes, characters, height = self._anchors[anchor]
        self._check_depth(height)
        self._top.height = max(self._top.height, height + 1)
        self._add(value, nodes, characters)

    def plain(self, text: str) -> Any:
        """Returns the value of an unquoted scalar: null, a boolean, a number or text."""
        if text in _YAML_KEYWORDS:
            return _YAML_KEYWORDS[text]
        if text.isascii() and text.isdigit() and len(text) < 16:
            return int(text)
        match = NUMBER.fullmatch(text)
        if match is None:
            return text
        number = exact_number(match)
        if number is None:
            raise self.error(
                "JSON cannot hold this number exactly",
                f"Use a finite number of up to {DOUBLE_DIGITS} digits, below 2^53, or put it in quotes.",
            )
        return number

    def _merge(self, mapping: dict[str, Any], lines: dict[str, int]) -> None:
        """Puts the merged keys in the place of `<<`. The mapping's own keys win, and then the first that is merged."""
        self.line, keys = lines.pop(_MERGE_KEY), list(mapping)
        written, place = mapping.pop(_MERGE_KEY), keys.index(_MERGE_KEY)
        inherited: dict[str, Any] = {}
        for source in written if isinstance(written, list) else [written]:
            if not isinstance(source, dict):
                raise self.error("'<<' merges only mappings", "Write <<: *NAME, or <<: [*ONE, *OTHER].")
            # Copying is counted too, since merges that are nested copy the same keys again.
            self._nodes += len(source)
            if self._nodes > MAX_NODES:
                raise self.too_many_nodes()
            self._merged.append(source)
            for key, value in source.items():
                inherited.setdefault(key, value)
                lines.setdefault(key, self._lines[id(source)][key])
        merged = dict.fromkeys(keys[:place]) | inherited | mapping
        mapping.clear()
        mapping.update(merged)

    def _check_depth(self, height: int) -> None:
        if len(self._stack) + height > MAX_DEPTH:
            raise self.too_deep()

    def _add(self, value: Any, nodes: int, characters: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._nodes > MAX_NODES or self._characters > MAX_FILE_BYTES:
            limit = f"{MAX_NODES:,} nodes" if self._nodes > MAX_NODES else f"{MAX_FILE_BYTES // MIB} MiB a file"
            raise self.error(f"the file is past the limit of {limit} after aliases expand", "Split or shorten it.")
        top = self._top
        if self.wants_key:
            if type(value) is not str:
                raise self.error("a key must be text", "If this is a value that starts with {{, put it in quotes.")
            if value in top.lines:
                message = f"duplicate key {shown(value)}, first on line {top.lines[value]}"
                raise self.error(message, "Keep one of the two.")
            top.key, top.lines[value], self.wants_key = value, self.line, False
        elif top.key is None:
            top.value.append(value)
            top.lines.append(self.line)
        else:
            top.value[top.key] = value
            top.key, self.wants_key = None, True


def _is_json(text: str, path: str) -> bool:
    must_be = path.lower().endswith(".json")
    if not must_be and not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        # Only the syntax matters here, so `len` stands in for building each value.
        json.loads(text, parse_int=len, parse_float=len, object_pairs_hook=len)
    except RecursionError:
        pass  # The builder refuses it at the line where it gets too deep.
    except json.JSONDecodeError as error:
        if not must_be:
            return False
        cause, line, hint = json_mistake(error)
        message = f"not valid JSON: {cause}" if text.strip() else "the file is empty"
        raise InvalidInput(message, path=path, line=line, hint=hint) from None
    return True


def _read_json(text: str, builder: DocumentBuilder) -> None:
    # Each comma and colon is followed by a node, so a flat file past the limit is refused before any is built.
    if len(text) > 2 * MAX_NODES and sum(map(re.sub(_JSON_STRING, "", text).count, ",:")) >= MAX_NODES:
        raise builder.too_many_nodes()
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token[0] == '"':
            escaped = "\\" in token
            value = json.loads(token) if escaped else token[1:-1]
            if escaped and re.search("[\ud800-\udfff]", value):
                raise builder.error("an escape gives half of a surrogate pair", "Write both halves, or the character.")
            builder.scalar(value, rewritten=escaped)
        elif token == "\n":
            builder.line += 1
        elif token in "{[":
            builder.open(token == "{")
        elif token in "}]":
            builder.close()
        elif token in ("NaN", "Infinity", "-Infinity"):
            raise builder.error(f"JSON cannot hold {token}", _QUOTE_IT)
        else:
            builder.scalar(builder.plain(token))


def _read_yaml(text: str, builder: DocumentBuilder) -> None:
    import yaml

    stand_ins = stand_ins_for(text)
    originals = {new: old for old, new in stand_ins.items()}
    data = (text.translate(stand_ins) if stand_ins else text).encode()
    if has_too_many_nodes(data):
        raise builder.too_many_nodes()
    events: Iterator[Any] = iter(yaml.CBaseLoader(data).get_event, None)
    started = False
    lines, suspects = lines_at_comments(text)
    try:
        for event in events:
            shape = type(event)
            builder.line = event.start_mark.line + 1
            if shape is yaml.ScalarEvent:
                _yaml_scalar(event, event.value.translate(originals) if originals else event.value, builder)
                if event.end_mark.line in suspects and cuts_sentence(event, lines):
                    builder.cut_lines.append(event.end_mark.line + 1)
            elif shape is yaml.MappingStartEvent or shape is yaml.SequenceStartEvent:
                mapping = shape is yaml.MappingStartEvent
                if event.tag not in (None, "!", _CORE_TAG + ("map" if mapping else "seq")):
                    raise _bad_tag(event.tag, builder)
                builder.open(mapping, event.anchor)
            elif shape is yaml.MappingEndEvent or shape is yaml.SequenceEndEvent:
                builder.close()
            elif shape is yaml.AliasEvent:
                builder.alias(event.anchor)
            elif shape is yaml.DocumentStartEvent:
                if started:
                    raise builder.error("the file has several documents", "Remove this '---', or split the file.")
                started = True
    except yaml.reader.ReaderError as error:
        builder.line = data.count(b"\n", 0, error.position) + 1
        raise builder.error("not valid YAML: a control character", "Remove it, or write it as an escape.") from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and can meet its own limit first.
            raise builder.too_deep() from None
        cause, builder.line, hint = yaml_mistake(error, text, is_showable)
        raise builder.error(f"not valid YAML: {cause}", hint) from None


def _yaml_scalar(event: Any, text: str, builder: DocumentBuilder) -> None:
    if text == _MERGE_KEY and builder.wants_key and not event.style and event.tag in (None, _CORE_TAG + "merge"):
        builder.merge_key()
        return
    value: Any = text
    if event.tag is None:
        if not event.style and not builder.wants_key:
            value = builder.plain(text)
    elif event.tag not in ("!", _CORE_TAG + "str"):
        value = builder.plain(text)
        if type(value) not in _TAG_TYPES.get(event.tag.removeprefix(_CORE_TAG), ()):
            raise _bad_tag(event.tag, builder)
    start, end = event.start_mark, event.end_mark
    verbatim = start.line == end.line and end.column - start.column == len(text) + (2 if event.style else 0)
    builder.scalar(value, event.anchor, rewritten=not verbatim)


def _bad_tag(tag: str, builder: DocumentBuilder) -> InvalidInput:
    message = f"the tag {shown(tag.replace(_CORE_TAG, '!!'))} is unknown or does not fit its value"
    return builder.error(message, "Remove the tag, or put the whole value in quotes.")
