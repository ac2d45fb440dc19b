"""Parses Handlebars text into a tree, which finding variables and rendering within a budget both need.

dotpromptz-handlebars cannot do this for us: its parser is private, and its nodes have no line numbers.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from catalogctl.model.parse_yaml_json import shown
from catalogctl.templates.limits import MAX_NESTING, CompileBudget, Part, TemplateError, TemplateLimitError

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


class LiteralValue(NamedTuple):
    value: Any


class PathExpression(NamedTuple):
    written: str
    steps: tuple[str, ...]
    # The number of `../` steps.
    up: int
    # Whether it starts with `this` or a dot, and so names no helper or block parameter.
    scoped: bool
    is_data: bool


@dataclass
class CallExpression:
    head: "Expression"
    arguments: list["Expression"] = field(default_factory=list)
    named: dict[str, "Expression"] = field(default_factory=dict)
    aliases: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        if isinstance(self.head, CallExpression):
            return ""
        return self.head.written if isinstance(self.head, PathExpression) else str(self.head.value)

    def to_print(self, mustache: bool) -> "Expression":
        """Returns the helper call or variable to print. Only `history` is a helper when it has no arguments."""
        is_helper = self.arguments or self.named or (self.name == "history" and not mustache)
        return self if is_helper else self.head


Expression = LiteralValue | PathExpression | CallExpression


@dataclass
class Tag:
    # "" prints; "#" and "^" are blocks; ">" and "#>" are partials; "#*" defines one.
    sign: str
    call: CallExpression
    part: Part
    line: int
    indent: str = ""
    body: list["HandlebarsNode"] = field(default_factory=list)
    otherwise: list["HandlebarsNode"] = field(default_factory=list)


HandlebarsNode = str | Tag


@dataclass
class _RawTag:
    sign: str
    body: str
    line: int
    trims_before: bool
    trims_after: bool
    indent: str = ""


class _OpenBlock(NamedTuple):
    tag: Tag
    # The list that holds the tag, where parsing goes on after the block.
    siblings: list[HandlebarsNode]
    # Whether `{{else if ...}}` opened it, in which case the end of the outer block closes it too.
    chained: bool


def parse(text: str, part: Part, compile_budget: CompileBudget) -> list[HandlebarsNode]:
    texts, tokens = _scan(text, part, compile_budget)
    _control_white_space(texts, tokens)
    root: list[HandlebarsNode] = [texts[0]]
    nodes = root
    blocks: list[_OpenBlock] = []
    for token, following in zip(tokens, texts[1:], strict=True):
        if token.sign == "/":
            while blocks and blocks[-1].chained:
                blocks.pop()
            if not blocks or blocks[-1].tag.call.name != _call(token, part, compile_budget).name:
                hint = f"Close {shown(blocks[-1].tag.call.name)} first." if blocks else "Remove it, or open the block."
                raise TemplateError(f"the end of {shown(token.body)} has no opening block", hint, part, token.line)
            nodes = blocks.pop().siblings
        elif token.sign == "else":
            if not blocks or nodes is not blocks[-1].tag.body:
                raise TemplateError("this 'else' belongs to no block", "Remove it.", part, token.line)
            nodes = blocks[-1].tag.otherwise
        if token.sign not in ("/", "!") and (token.body or token.sign != "else"):
            chained = token.sign == "else"
            tag = Tag(
                "#" if chained else token.sign, _call(token, part, compile_budget), part, token.line, token.indent
            )
            nodes.append(tag)
            if tag.sign not in ("", ">"):
                blocks.append(_OpenBlock(tag, nodes, chained))
                nodes = tag.body
                if len(blocks) > MAX_NESTING:
                    raise TemplateLimitError(f"nesting {MAX_NESTING} deep", part, token.line)
        if following:
            nodes.append(following)
    if blocks:
        tag = next(block.tag for block in reversed(blocks) if not block.chained)
        raise TemplateError(f"the block {shown(tag.call.name)} is never closed", "Add its {{/…}}.", part, tag.line)
    return root


def _scan(text: str, part: Part, compile_budget: CompileBudget) -> tuple[list[str], list[_RawTag]]:
    """Returns the texts before, between and after the tags, and the tags."""
    texts, tokens, position, line = [""], [], 0, 1
    while opening := _OPENING.search(text, position):
        start = opening.end()
        line += text.count("\n", position, start)
        texts[-1] += text[position : opening.start()] + opening[1][1:]
        compile_budget.add_token(0, part, line)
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
            compile_budget.add_token(0 if match["comment"] else match.end() - start, part, line)
            sign, body = _sign_and_body(match)
            tokens.append(
                _RawTag(sign, body, line, trims_before=bool(match["before"]), trims_after=bool(match["after"]))
            )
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


def _control_white_space(texts: list[str], tokens: list[_RawTag]) -> None:
    """Trims `texts` beside each `~`, and removes the line of a tag that stands alone on it and prints nothing."""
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


def _call(token: _RawTag, part: Part, compile_budget: CompileBudget) -> CallExpression:
    """Parses the inside of a tag: a name, its arguments and its block parameters."""
    hint = "Handlebars has names, quoted text, numbers and helpers, but no operators. Write \\{{ for text."
    invalid = TemplateError("this tag is not valid Handlebars", hint, part, token.line)
    # For each open bracket: its items so far, each with the key before it.
    levels: list[list[tuple[str | None, Expression]]] = [[]]
    keys: list[str | None] = [None]
    aliases: tuple[str, ...] = ()
    position = 0

    def close() -> CallExpression:
        items = levels.pop()
        if keys.pop() or not items or items[0][0]:
            raise invalid
        named = {key: item for key, item in items if key}
        return CallExpression(items[0][1], [item for key, item in items[1:] if not key], named)

    while position < len(token.body):
        word = _WORD.match(token.body, position)
        if word is None or (word["close"] and len(levels) == 1) or (word["key"] and keys[-1]):
            raise invalid
        compile_budget.add_token(0, part, token.line)
        position = word.end()
        if word["aliases"] is not None:
            aliases = tuple(word["aliases"].split())
        elif word["key"]:
            keys[-1] = word["key"]
        elif word["open"]:
            levels.append([])
            keys.append(None)
            if len(levels) > MAX_NESTING:
                raise TemplateLimitError(f"nesting {MAX_NESTING} deep", part, token.line)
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
        return LiteralValue(text[1:-1].replace("\\" + text[0], text[0]))
    if number := word["number"]:
        return LiteralValue(float(number) if "." in number else int(number))
    written = word["path"]
    if written in _LITERALS:
        return LiteralValue(_LITERALS[written])
    segments = _SEGMENT.findall(written.removeprefix("@"))
    steps = tuple(each[1:-1] if each[0] == "[" else each for each in segments if each not in (".", "..", "this"))
    scoped = segments[0] in (".", "..", "this")
    return PathExpression(written, steps, up=segments.count(".."), scoped=scoped, is_data=written.startswith("@"))
