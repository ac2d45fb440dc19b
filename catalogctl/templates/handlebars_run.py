"""Runs a parsed Handlebars template within a budget, with the helpers that it may call. Nothing is HTML-escaped."""

import json
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from catalogctl.model.parse_yaml_json import shown
from catalogctl.templates.handlebars_parser import (
    CallExpression,
    Expression,
    HandlebarsNode,
    LiteralValue,
    PathExpression,
    Tag,
)
from catalogctl.templates.limits import Budget, Part, TemplateError, size_of
from catalogctl.templates.role_markers import Markers, role_named

PARTIAL_BLOCK = "@partial-block"
LOOP_DATA = ("index", "key", "first", "last")
BLOCK_HELPERS = {"if": 1, "unless": 1, "each": 1, "with": 1, "ifEquals": 2, "unlessEquals": 2}
_MAX_INDENT = 10


class _Frame(NamedTuple):
    """What a tag can see: the contexts and loops around it, outermost first, and its block parameters."""

    contexts: tuple[Any, ...]
    loops: tuple[dict[str, Any], ...]
    aliases: dict[str, Any]
    # The indent of the open standalone partials goes before their own lines, and never inside a value.
    indent: str = ""
    partial_blocks: tuple[list[HandlebarsNode], ...] = ()


class HandlebarsRun:
    """Renders one message."""

    def __init__(self, partials: dict[str, list[HandlebarsNode]], markers: Markers, budget: Budget) -> None:
        self._pieces: list[str] = []
        self._partials = partials
        self._markers = markers
        self._budget = budget
        self._at_line_start = True

    def text(self, nodes: list[HandlebarsNode], values: dict[str, Any]) -> str:
        self._nodes(nodes, _Frame(contexts=(values,), loops=({},), aliases={}))
        return "".join(self._pieces)

    def _nodes(self, nodes: list[HandlebarsNode], frame: _Frame) -> None:
        self._budget.step()
        for node in nodes:
            if isinstance(node, str):
                lines = node.splitlines(keepends=True) if frame.indent else [node]
                for line in filter(None, lines):
                    self._write(line, frame)
                    self._at_line_start = line.endswith("\n")
            elif node.sign in (">", "#>"):
                self._partial(node, frame)
            elif node.sign in ("#", "^"):
                self._block(node, frame)
            elif not node.sign:
                value = self._value(node.call.to_print(self._markers.prompty), frame)
                self._write(self._markers.verbatim(_printed(value)), frame)
                self._at_line_start = False

    def _write(self, text: str, frame: _Frame) -> None:
        text = frame.indent + text if self._at_line_start else text
        self._budget.add_characters(len(text))
        self._pieces.append(text)

    def _partial(self, tag: Tag, frame: _Frame) -> None:
        call, contexts, blocks = tag.call, frame.contexts, frame.partial_blocks
        if call.arguments:
            context = self._value(call.arguments[0], frame)
            if context is not contexts[-1]:
                contexts += (context,)
        if call.named:
            named = {key: self._value(each, frame) for key, each in call.named.items()}
            contexts = (*contexts[:-1], contexts[-1] | named if isinstance(contexts[-1], dict) else named)
        if call.name == PARTIAL_BLOCK:
            nodes, blocks = blocks[-1] if blocks else tag.body, blocks[:-1]
        else:
            nodes = self._partials.get(call.name, tag.body)
            if tag.sign == "#>":
                blocks += (tag.body,)
        indent = frame.indent + (tag.indent if tag.sign == ">" else "")
        self._budget.add_characters(len(indent))
        self._nodes(nodes, frame._replace(contexts=contexts, aliases={}, indent=indent, partial_blocks=blocks))

    def _block(self, tag: Tag, frame: _Frame) -> None:
        call, name = tag.call, tag.call.name
        body, otherwise = (tag.otherwise, tag.body) if tag.sign == "^" else (tag.body, tag.otherwise)
        if not call.arguments and not call.named:
            values = [self._value(call.head, frame)]
            # As in Mustache, `{{#name}}` loops over a list, tests a boolean, and enters anything else.
            name = {list: "each", bool: "if"}.get(type(values[0]), "with")
        elif name in ("role", "section"):
            self._write(self._value(call, frame), frame)
            name, values = "if", [True]
        elif name in VALUE_HELPERS:
            name, values = "if", [self._value(call, frame)]
        else:
            values = [self._value(each, frame) for each in call.arguments]
        if name in ("if", "unless"):
            counts_zero = "includeZero" in call.named and self._value(call.named["includeZero"], frame)
            holds = _is_true(values[0]) or bool(counts_zero and _are_equal(values[0], 0))
            self._nodes(body if holds == (name == "if") else otherwise, frame)
        elif name in ("ifEquals", "unlessEquals"):
            self._nodes(body if _are_equal(*values) == (name == "ifEquals") else otherwise, frame)
        elif name not in ("each", "with"):
            raise unknown_helper(name)
        elif name == "with" and _is_true(values[0]):
            self._nodes(body, _inside(frame, call, values[0], None))
        elif name == "each" and values[0] and isinstance(values[0], dict | list):
            items = values[0]
            for index, (key, item) in enumerate(items.items() if isinstance(items, dict) else enumerate(items)):
                loop = {"index": index, "key": key, "first": index == 0, "last": index == len(items) - 1}
                self._nodes(body, _inside(frame, call, item, loop))
        else:
            self._nodes(otherwise, frame)

    def _value(self, expression: Expression, frame: _Frame) -> Any:
        self._budget.step()
        if isinstance(expression, LiteralValue):
            return expression.value
        if isinstance(expression, PathExpression):
            return self._follow(expression, frame)
        if expression.name not in VALUE_HELPERS:
            raise unknown_helper(expression.name)
        values = [self._value(each, frame) for each in expression.arguments]
        named = {key: self._value(each, frame) for key, each in expression.named.items()}
        try:
            result = VALUE_HELPERS[expression.name][1](self._markers, values, named)
        except (TypeError, ValueError):
            message = f"the helper {shown(expression.name)} got a value of the wrong type"
            raise TemplateError(message, "Check the variables that it is given.") from None
        self._budget.add_characters(len(result) if isinstance(result, str) else 0)
        return result

    def _follow(self, path: PathExpression, frame: _Frame) -> Any:
        """Returns the value that a path names, or None."""
        first = path.steps[0] if path.steps else ""
        steps = path.steps
        value: Any
        if path.is_data and first in LOOP_DATA:
            value = frame.loops[max(0, len(frame.loops) - 1 - path.up)]
        elif path.is_data:
            value = frame.contexts[0]
            steps = steps[1:] if first == "root" else steps
        elif path.scoped:
            value = frame.contexts[-1 - path.up] if path.up < len(frame.contexts) else None
        elif first in frame.aliases:
            value = frame.aliases
        elif self._markers.prompty:  # Mustache looks outwards for a name.
            value = next((each for each in frame.contexts[::-1] if isinstance(each, dict) and first in each), None)
        else:
            value = frame.contexts[-1]
        for step in steps:
            value = _item_of(value, step)
        return value


def _inside(frame: _Frame, call: CallExpression, context: Any, loop: dict[str, Any] | None) -> _Frame:
    aliases = frame.aliases | dict(zip(call.aliases, (context, loop and loop["key"]), strict=False))
    loops = (*frame.loops, loop) if loop else frame.loops
    return _Frame((*frame.contexts, context), loops, aliases, frame.indent, frame.partial_blocks)


def unknown_helper(name: str, part: Part = 0, line: int = 1) -> TemplateError:
    hint = "Only an application's own code defines it. Use #each, #if or json, or pass the text as a variable."
    return TemplateError(f"the helper {shown(name)} is unknown, so rendering it fails", hint, part, line)


def _is_true(value: Any) -> bool:
    """Returns whether Handlebars takes `value` for true. As in JavaScript, an empty mapping is true."""
    return bool(value) or isinstance(value, dict)


def _are_equal(left: Any, right: Any) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _item_of(value: Any, key: Any) -> Any:
    if isinstance(value, dict):
        return value.get(_printed(key))
    if isinstance(value, list | str):
        step = _printed(key)
        if step == "length":
            return len(value)
        if step.isdecimal() and len(step) < 10 and int(step) < len(value):
            return value[int(step)]
    return None


def _printed(value: Any) -> str:
    """Returns `value` as text. Lists and mappings print as JSON, where JavaScript would give `[object Object]`."""
    if value is None or isinstance(value, str):
        return value or ""
    return _json(value)


def _json(value: Any, indent: Any = 0) -> str:
    size_of(value)
    width = min(int(indent or 0), _MAX_INDENT)
    return json.dumps(value, ensure_ascii=False, indent=width or None, separators=(",", ": " if width else ":"))


def _media(markers: Markers, named: dict[str, Any]) -> str:
    url, content_type = _printed(named.get("url")), _printed(named.get("contentType"))
    if not (content_type or (url[5:] if url.startswith("data:") else "image/")).startswith("image/"):
        raise TemplateError("media other than an image cannot be rendered", "Send it in the conversation.")
    return markers.media(url) if url else ""


def _comparison(compare: Callable[[Any, Any], Any]) -> "tuple[int, _Helper]":
    return 2, lambda markers, values, named: compare(*values[:2])


_Helper = Callable[[Markers, list[Any], dict[str, Any]], Any]
# These are the language's own helpers, dotprompt's, and comparisons, each with the number of arguments that it needs.
VALUE_HELPERS: dict[str, tuple[int, _Helper]] = {
    "role": (1, lambda markers, values, named: markers.role(role_named(_printed(values[0])))),
    "history": (0, lambda markers, values, named: markers.history),
    "media": (0, lambda markers, values, named: _media(markers, named)),
    "json": (1, lambda markers, values, named: _json(values[0], named.get("indent"))),
    # A section is a slot that Genkit fills; it has no text of its own.
    "section": (1, lambda markers, values, named: ""),
    "log": (1, lambda markers, values, named: ""),
    "lookup": (2, lambda markers, values, named: _item_of(*values[:2])),
    "len": (1, lambda markers, values, named: len(values[0] or ())),
    "not": (1, lambda markers, values, named: not _is_true(values[0])),
    "and": (1, lambda markers, values, named: all(map(_is_true, values))),
    "or": (1, lambda markers, values, named: any(map(_is_true, values))),
    "eq": _comparison(_are_equal),
    "ne": _comparison(lambda left, right: not _are_equal(left, right)),
    "gt": _comparison(operator.gt),
    "gte": _comparison(operator.ge),
    "lt": _comparison(operator.lt),
    "lte": _comparison(operator.le),
}
