"""Handlebars text to a tree. Finding variables and bounding a rendering both need one, which stock engines hide."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from catalogctl.model.document import shown
from catalogctl.templates.bounds import MAX_NESTING, Allowance, Part, PastLimit, TemplateError

_NAME = r"""[^\s!"#%-,./;->@\[-^`{-~]++"""
_SEGMENT = re.compile(rf"\.\.|\[[^\]]*+\]|{_NAME}|\.")
_WORD = re.compile(
    rf"""\s*+(?:as\s++\|(?P<aliases>[^|]*+)\||(?P<key>{_NAME})\s*+=|(?P<open>\()|(?P<close>\))"""
    r"""|(?P<string>"(?:\\"|[^"])*+"|'(?:\\'|[^'])*+')|(?P<number>-?\d{1,15}+(?:\.\d++)?+)(?=[\s)]|\Z)"""
    rf"|(?P<path>@?(?:{_SEGMENT.pattern})(?:[./](?:{_SEGMENT.pattern}))*+)(?=[\s)]|\Z))"
)
_OPENING = re.compile(r"(\\{0,2})\{\{")
_TAG = re.compile(
    r"(?P<before>~?)(?:(?P<comment>!--.*?--|!(?!--).*?)|\{(?P<triple>[^}]*+)\}"
    r"""|(?P<sign>\#>|\#\*|[#/^>&]?)(?P<body>(?:"(?:\\"|[^"])*+"|'(?:\\'|[^'])*+'|[^}~"'])*+))(?P<after>~?)\}\}""",
    re.DOTALL,
)
_RAW = re.compile(r"\{\{\s*+(\w++)\s*+\}\}\}\}(?:(.*?)\{\{\{\{/\1\}\}\}\})?", re.DOTALL)
_LITERALS = {"true": True, "false": False, "null": None, "undefined": None}


class Literal(NamedTuple):
    value: Any


class Path(NamedTuple):
    written: str
    steps: tuple[str, ...]
    up: int
    # Whether it starts with `this` or a dot, and so names no helper or block parameter.
    scoped: bool
    is_data: bool


@dataclass
class Call:
    head: "Expression"
    arguments: list["Expression"] = field(default_factory=list)
    named: dict[str, "Expression"] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        if isinstance(self.head, Call):
            return ""
        return self.head.written if isinstance(self.head, Path) else str(self.head.value)


Expression = Literal | Path | Call


@dataclass
class Tag:
    # "" prints; "#" and "^" are blocks; ">" and "#>" are partials; "#*" defines one.
    sign: str
    call: Call
    part: Part
    line: int
    indent: str = ""
    body: list["Node"] = field(default_factory=list)
    otherwise: list["Node"] = field(default_factory=list)


Node = str | Tag


@dataclass
class _Token:
    sign: str
    body: str
    line: int
    trims_before: bool
    trims_after: bool
    indent: str = ""


def parse(text: str, part: Part, allowance: Allowance) -> list[Node]:
    texts, tokens = _scan(text, part, allowance)
    _control_white_space(texts, tokens)
    root: list[Node] = [texts[0]]
    nodes = root
    # Each open block, the list that holds it, and whether an `else` opened it.
    blocks: list[tuple[Tag, list[Node], bool]] = []
    for token, following in zip(tokens, texts[1:], strict=True):
        if token.sign == "/":
            while blocks and blocks[-1][2]:
                blocks.pop()
            if not blocks or blocks[-1][0].call.name != _call(token, part, allowance).name:
                hint = f"Close {shown(blocks[-1][0].call.name)} first." if blocks else "Remove it, or open the block."
                raise TemplateError(f"the end of {shown(token.body)} has no opening block", hint, part, token.line)
            nodes = blocks.pop()[1]
        elif token.sign == "else":
            if not blocks or nodes is not blocks[-1][0].body:
                raise TemplateError("this 'else' belongs to no block", "Remove it.", part, token.line)
            nodes = blocks[-1][0].otherwise
        if token.sign not in ("/", "!") and (token.body or token.sign != "else"):
            chained = token.sign == "else"
            tag = Tag("#" if chained else token.sign, _call(token, part, allowance), part, token.line, token.indent)
            nodes.append(tag)
            if tag.sign not in ("", ">"):
                blocks.append((tag, nodes, chained))
                nodes = tag.body
                if len(blocks) > MAX_NESTING:
                    raise PastLimit(f"nesting {MAX_NESTING} deep", part, token.line)
        if following:
            nodes.append(following)
    if blocks:
        tag = next(tag for tag, _, chained in reversed(blocks) if not chained)
        raise TemplateError(f"the block {shown(tag.call.name)} is never closed", "Add its {{/…}}.", part, tag.line)
    return root


def _scan(text: str, part: Part, allowance: Allowance) -> tuple[list[str], list[_Token]]:
    """The tags, and the text before, between and after them."""
    texts, tokens, position, line = [""], [], 0, 1
    while opening := _OPENING.search(text, position):
        start = opening.end()
        line += text.count("\n", position, start)
        texts[-1] += text[position : opening.start()] + opening[1][1:]
        allowance.take_token(0, part, line)
        if opening[1] == "\\":
            texts[-1] += "{{"
            position = start
            continue
        if match := _RAW.match(text, start):
            if match[2] is None:
                raise TemplateError(
                    f"the raw block {shown(match[1])} is never closed", "Add its {{{{/…}}}}.", part, line
                )
            texts[-1] += match[2]
        elif match := _TAG.match(text, start):
            allowance.take_token(0 if match["comment"] else match.end() - start, part, line)
            tokens.append(_Token(*_sign_and_body(match), line, bool(match["before"]), bool(match["after"])))
            texts.append("")
        else:
            raise TemplateError("this '{{' is never closed", "Close it, or write \\{{ for text.", part, line)
        position = match.end()
        line += text.count("\n", start, position)
    texts[-1] += text[position:]
    return texts, tokens


def _sign_and_body(match: re.Match[str]) -> tuple[str, str]:
    if match["comment"]:
        return "!", ""
    sign, body = match["sign"] or "", (match["triple"] or match["body"] or "").strip()
    if sign == "^" and not body:
        return "else", ""
    if not sign and re.match(r"else(\s|\Z)", body):
        return "else", body[4:].strip()
    return sign.replace("&", ""), body


def _control_white_space(texts: list[str], tokens: list[_Token]) -> None:
    """`~` trims its side, and a tag that prints nothing takes its line with it if it stands alone there."""
    original = texts.copy()
    for index, token in enumerate(tokens):
        _, break_before, indent = original[index].rpartition("\n")
        rest, break_after, _ = original[index + 1].partition("\n")
        on_own_line = (break_before or index == 0) and (break_after or index == len(tokens) - 1)
        if token.sign and on_own_line and not indent.strip() and not rest.strip():
            token.indent = "" if token.trims_before else indent
            texts[index] = texts[index].rstrip(" \t")
            texts[index + 1] = texts[index + 1].partition("\n")[2]
        if token.trims_before:
            texts[index] = texts[index].rstrip()
        if token.trims_after:
            texts[index + 1] = texts[index + 1].lstrip()


def _call(token: _Token, part: Part, allowance: Allowance) -> Call:
    hint = "Handlebars has names, quoted text, numbers and helpers, but no operators. Write \\{{ for text."
    invalid = TemplateError("this tag is not valid Handlebars", hint, part, token.line)
    # For each open bracket: its items so far, each with the key before it.
    levels: list[list[tuple[str | None, Expression]]] = [[]]
    keys: list[str | None] = [None]
    aliases: tuple[str, ...] = ()
    position = 0

    def close() -> Call:
        items = levels.pop()
        if keys.pop() or not items or items[0][0]:
            raise invalid
        named = {key: item for key, item in items if key}
        return Call(items[0][1], [item for key, item in items[1:] if not key], named)

    while position < len(token.body):
        word = _WORD.match(token.body, position)
        if word is None or (word["close"] and len(levels) == 1) or (word["key"] and keys[-1]):
            raise invalid
        allowance.take_token(0, part, token.line)
        position = word.end()
        if word["aliases"] is not None:
            aliases = tuple(word["aliases"].split())
        elif word["key"]:
            keys[-1] = word["key"]
        elif word["open"]:
            levels.append([])
            keys.append(None)
            if len(levels) > MAX_NESTING:
                raise PastLimit(f"nesting {MAX_NESTING} deep", part, token.line)
        else:
            item = close() if word["close"] else _operand(word)
            levels[-1].append((keys[-1], item))
            keys[-1] = None
    if len(levels) > 1:
        raise invalid
    call = close()
    call.aliases = aliases
    return call


def _operand(word: re.Match[str]) -> Expression:
    if text := word["string"]:
        return Literal(text[1:-1].replace("\\" + text[0], text[0]))
    if number := word["number"]:
        return Literal(float(number) if "." in number else int(number))
    written = word["path"]
    if written in _LITERALS:
        return Literal(_LITERALS[written])
    segments = _SEGMENT.findall(written.removeprefix("@"))
    steps = tuple(each[1:-1] if each[0] == "[" else each for each in segments if each not in (".", "..", "this"))
    return Path(written, steps, segments.count(".."), segments[0] in (".", "..", "this"), written[0] == "@")
