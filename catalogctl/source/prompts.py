"""Markdown and text prompts: one system message, with optional front matter."""

import re
from typing import Any

from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.document import Document, parse_text, shown
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.model.template import is_variable_name
from catalogctl.source.source_file import Passage, SourceFile

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Front matter that is not quite where or what it should be, and would otherwise reach the model as text.
_STRAY_FRONT_MATTER = re.compile(r"[\s\ufeff]*+---[^\S\r\n]*+(?:\r|\n\s*+[\w.-]++:)")


def could_be_front_matter(text: str) -> bool:
    return bool(_FENCE.match(text) or _STRAY_FRONT_MATTER.match(text))


def parse_text_prompt(source: SourceFile, text: str) -> None:
    start = 0
    source.document = Document(None, source.path)
    if opening := _FENCE.match(text):
        closing = _FENCE.search(text, opening.end())
        if closing is None:
            raise source.error(
                (),
                "the front matter is never closed",
                "End it with a line of '---'. If the prompt itself starts with '---', put two more such lines above.",
            )
        source.document = parse_text(text[opening.end() : closing.start()], source.path)
        start = closing.end() + 1
    elif _STRAY_FRONT_MATTER.match(text):
        raise InvalidInput(
            "the front matter does not start on the first line, or its lines end in a lone CR",
            path=source.path,
            line=1,
            hint="Make '---' the whole first line, and save the file with LF or CRLF line ends.",
        )
    source.passages.append(Passage(text[start:].rstrip("\n"), text.count("\n", 0, start) + 1))


def declared_variables(document: Document) -> dict[str, Any]:
    """Each variable's JSON Schema. A name alone allows any value."""
    written = document.get("variables")
    if isinstance(written, dict):
        return {name: schema or {} for name, schema in written.items()}
    return {name: {} for _, name in document.select("variables", "*") if isinstance(name, str)}


def build_text_prompt(source: SourceFile) -> Member:
    text = source.passages[0].text
    if not text.strip():
        raise source.error((), "the prompt has no text", "Write the system message, below any front matter.")
    variables = declared_variables(source.document)
    for name in variables:
        if not is_variable_name(name):
            raise source.error(
                ("variables", name), f"{shown(name)} cannot name a variable", "Use letters, digits, '_', '-' and '.'."
            )
    literal = source.document.get("syntax") == "literal" and "{{" in text
    return Member.of(source.id, Prompt((Message("system", text),), variables, "literal" if literal else "plain"))
