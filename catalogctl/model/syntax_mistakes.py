"""Recognises the mistakes that people make in JSON and YAML, so that a message can name the cause."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

_FENCE = r"(?m)^[ \t]*+(?:```|~~~)"
_REMOVE_FENCE = "Remove the fence's lines, and any text outside them."
# For what can stand where JSON's parser stopped: its name, and the next step.
_JSON_MISTAKES = {
    r"//|/\*|#": ("a comment", "JSON has no comments. Remove it, or write the file as YAML."),
    "```|~~~": ("a Markdown fence", _REMOVE_FENCE),
    "'": ("a single quote", "JSON takes double quotes."),
    "[\u2018\u2019\u201c\u201d\u201e]": ("a curly quote", "JSON takes straight double quotes."),
    "[\xa0\u202f\u3000]": ("a no-break or wide space", "Replace it with a plain space."),
    r"(?:True|False|None)\b": ("Python's True, False or None", "Write true, false or null."),
    r"[A-Za-z_$][\w$-]*+ *+:": ("a key without quotes", "Put it in double quotes, or name the file .yaml."),
}
_JSON_HINT = "JSON takes one value, straight double quotes, and no comments or trailing commas."
_YAML_HINT = "Indent with plain spaces, close each bracket, and quote text that holds ': ' or starts with a symbol."
# For what can stand on the line where YAML's parser stopped, or on the one above: its name, and the next step.
_YAML_MISTAKES = {
    "^ *\t": ("a tab in the indentation", _YAML_HINT),
    "(^ *|[:-])\xa0": ("a no-break space", _YAML_HINT),
    "^```": ("a Markdown fence", _REMOVE_FENCE),
    r"(^|[,{\[]) *+(//|/\*)": ("a comment that starts with a slash", "Start a comment with #."),
}
_TEXT_WITH_COLON = re.compile(r" *+(?:- )?+(?P<key>[\w.-]{1,40}+): ++(?P<text>[^\s'\"\[{|>&!#].*?:(?: .*)?)")
_SHOWN_CHARACTERS = 60

_COMMENT = re.compile(r"(?P<gap>[ \t]++)#(?P<text>.*)")
_NOTE = re.compile(r"(?i) ?(?:todo|fixme|note|noqa|nosec|pragma|yamllint|gitleaks)\b")
_OPEN_END = re.compile(r"(?:[,(]|\s(?:a|an|the|as|like|and|or|of|with|by|to|in|for|from|is|its|e\.g\.|i\.e\.))\Z")
_CONTINUATION = re.compile(r" (?:and|or|of|sign|symbol)\b|.*[.!?]\s*\Z")


class SyntaxMistake(NamedTuple):
    cause: str
    line: int
    hint: str


def json_mistake(error: json.JSONDecodeError) -> SyntaxMistake:
    text, before = error.doc, error.doc[: error.pos].rstrip()
    # Python stops at the bracket after a trailing comma, and since 3.13 at the comma.
    comma = len(before) - 1 if before.endswith(",") else error.pos
    if re.compile(r",\s*+[\]}]").match(text, comma):
        return SyntaxMistake(
            "a trailing comma", text.count("\n", 0, comma) + 1, "Remove the comma after the last item."
        )
    for sign, (name, hint) in _JSON_MISTAKES.items():
        if re.compile(sign).match(text, error.pos):
            return SyntaxMistake(f"{name} at column {error.colno}", error.lineno, hint)
    if not before and (fence := re.search(_FENCE, text)):
        return SyntaxMistake("text and a Markdown fence", text.count("\n", 0, fence.start()) + 1, _REMOVE_FENCE)
    cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    return SyntaxMistake(f"{cause} at column {error.colno}", error.lineno, _JSON_HINT)


def yaml_mistake(error: Any, text: str, may_show: Callable[[str], bool]) -> SyntaxMistake:
    """Explains an error of libyaml. `may_show` says whether a piece of the file can go in a message."""
    lines = text.split("\n")
    unclosed = error.context_mark and ("end of stream" in error.problem or "simple key" in error.context)
    mark = error.context_mark if unclosed else error.problem_mark
    line = min(mark.line + 1, len(lines) - 1)
    nearby = "\n".join(lines[max(0, line - 2) : line])
    for sign, (name, hint) in _YAML_MISTAKES.items():
        if re.search(sign, nearby, re.MULTILINE):
            return SyntaxMistake(name, line, hint)
    if "mapping values are not allowed" in error.problem and (pair := _TEXT_WITH_COLON.fullmatch(lines[line - 1])):
        value = pair["text"].rstrip()
        if len(value) > _SHOWN_CHARACTERS:
            value = value[:_SHOWN_CHARACTERS].rpartition(" ")[0] + " …"
        quoted = json.dumps(value if may_show(value) else "…", ensure_ascii=False)
        key = pair["key"] if may_show(pair["key"]) else "KEY"
        return SyntaxMistake("a colon in text that has no quotes", line, f"Put the text in quotes: {key}: {quoted}")
    return SyntaxMistake(f"{error.problem} {error.context}" if error.context else error.problem, line, _YAML_HINT)


def lines_at_comments(text: str) -> tuple[list[str], set[int]]:
    """Returns the lines of `text`, and the indexes of those that have a `#` or stand right above one."""
    lines = text.split("\n") if "#" in text else []
    return lines, {near for index, line in enumerate(lines) if "#" in line for near in (index - 1, index)}


def cuts_sentence(scalar: Any, lines: list[str]) -> bool:
    """Returns whether a scalar event of libyaml has no quotes, and a comment after it that reads as more of it."""
    value, end = scalar.value, scalar.end_mark
    if scalar.style or end.line + 1 >= len(lines):
        return False
    comment = _COMMENT.match(lines[end.line], end.column)
    if comment is None:
        # A sentence that is wrapped can have its `#` at the start of the next line.
        below = _COMMENT.match(lines[end.line + 1]) if " " in value and end.column == len(lines[end.line]) else None
        return bool(below and below["text"][:1].strip() and _OPEN_END.search(value[-8:]))
    rest = comment["text"]
    if _NOTE.match(rest):
        return False
    if _OPEN_END.search(value[-8:]):
        return True
    if comment["gap"] != " ":
        return False
    is_glued = bool(rest[:1].strip())  # As in #1042 or #general, while a comment mostly starts with a space.
    is_prose = " " in value or value.istitle()
    if not value:
        return is_glued
    if value.endswith((".", "!", "?")):
        return is_glued and (rest[0].isdigit() or bool(_CONTINUATION.match(rest)))
    return is_prose and (is_glued or (not rest[1:2].isupper() and bool(_CONTINUATION.match(rest))))
