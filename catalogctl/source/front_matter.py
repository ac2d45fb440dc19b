"""Splits a prompt or skill file into its front matter and its text."""

import json
import re

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import Document, parse_text
from catalogctl.source.source_file import Passage, SourceFile

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Front matter that is not quite where or what it should be, and would otherwise reach the model as text.
_STRAY_FRONT_MATTER = re.compile(r"[\s\ufeff]*+---[^\S\r\n]*+(?:\r|\n\s*+[\w.-]++:)")

# A key that holds free text, with a value that has no quotes: the rest of its line, and the indented lines below.
_FREE_TEXT = re.compile(
    r"^(?P<key>description|argument-hint|when[-_]to[-_]use|title|summary): ++(?![|>&]|\".*\"$|'.*'$)"
    r"(?P<text>.++(?:\n[ \t]++\S.*+)*+)",
    re.MULTILINE,
)
_DESCRIPTION = re.compile(r"^description: ++(?![|>])", re.MULTILINE)
_END_OF_EXAMPLE = "</example>"


def could_be_front_matter(text: str) -> bool:
    return bool(_FENCE.match(text) or _STRAY_FRONT_MATTER.match(text))


def parse_text_prompt(
    source: SourceFile, text: str, preamble: re.Pattern[str] | None = None, *, free_text: bool = False
) -> bool:
    """Fills in the source's front matter and text, and returns whether it has front matter.

    `preamble` matches what the format allows above the front matter. `free_text` allows descriptions that are not
    valid YAML, as coding agents do in their Markdown files.
    """
    start = 0
    above = preamble.match(text) if preamble else None
    if opening := _FENCE.match(text, above.end() if above else 0):
        closing = _FENCE.search(text, opening.end())
        if closing is None:
            raise source.error(
                (),
                "the front matter is never closed",
                "End it with a line of '---'. If the prompt itself starts with '---', put two more such lines above.",
            )
        lines_above = "\n" * text.count("\n", 0, opening.start())
        parse = _parse_with_free_text if free_text else parse_text
        source.document = parse(lines_above + text[opening.end() : closing.start()], source.path)
        start = closing.end() + 1
    elif _STRAY_FRONT_MATTER.match(text, above.end() if above else 0):
        raise source.error(
            (),
            "the front matter does not start on the first line, or its lines end in a lone CR",
            "Make '---' the whole first line, and save the file with LF or CRLF line ends.",
        )
    source.passages.append(Passage(text[start:].rstrip("\n"), text.count("\n", 0, start) + 1))
    return opening is not None


def _parse_with_free_text(header: str, path: str) -> Document:
    """Parses front matter. If it is not valid YAML, its free text is put in quotes, and every key keeps its line."""
    try:
        return parse_text(header, path)
    except InvalidInput:
        # An agent's description can run on through <example> blocks, whose lines are not indented.
        description, last_example = _DESCRIPTION.search(header), header.rfind(_END_OF_EXAMPLE)
        if description and "\n" in header[description.end() : max(last_example, 0)]:
            start, end = description.end(), header.index("\n", last_example)
            header = header[:start] + _quoted(header[start:end], "\n") + header[end:]
        return parse_text(_FREE_TEXT.sub(lambda pair: f"{pair['key']}: {_quoted(pair['text'], ' ')}", header), path)


def _quoted(text: str, between_lines: str) -> str:
    joined = between_lines.join(line.strip() for line in text.split("\n"))
    return json.dumps(joined, ensure_ascii=False) + "\n" * text.count("\n")


def parse_messages(source: SourceFile, text: str) -> None:
    """Parses a YAML or JSON prompt, and gives the source a passage for each message."""
    source.document = document = parse_text(text, source.path)
    lines = text.split("\n")
    for place, item in document.select("messages", "*"):
        at = (*place, "content")
        content = document.get(*at)
        if content is None and isinstance(item, dict) and item.get("tool_calls"):
            content = ""
        if isinstance(content, str):
            line = document.line(at)
            is_block = re.search(r": +[|>][-+\d]{,2}( |$)", "".join(lines[line - 1 : line])[:200]) is not None
            source.passages.append(Passage(content, line + 1 if is_block else line))


def trim_start(source: SourceFile) -> None:
    """Removes the white space at the start of the prompt's text, and keeps its line number right."""
    text, line = source.passages[0]
    trimmed = text.lstrip()
    source.passages[0] = Passage(trimmed, line + text.count("\n", 0, len(text) - len(trimmed)))
