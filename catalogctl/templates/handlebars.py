"""Runs Handlebars templates within a budget. Nothing is HTML-escaped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from catalogctl.model.document import shown
from catalogctl.templates.handlebars_compiler import (
    LOOP_DATA,
    PARTIAL_BLOCK,
    HandlebarsProgram,
    is_helper_call,
    unknown_helper,
)
from catalogctl.templates.handlebars_helpers import VALUE_HELPERS, are_equal, is_true, item_of, printed
from catalogctl.templates.handlebars_parser import (
    CallExpression,
    Expression,
    HandlebarsNode,
    LiteralValue,
    PathExpression,
    Tag,
)
from catalogctl.templates.limits import MAX_NESTING, Budget, TemplateError, TemplateLimitError
from catalogctl.templates.outline import PartialLoader
from catalogctl.templates.role_markers import Markers


class HandlebarsEngine:
    def __init__(self, texts: Sequence[str], load: PartialLoader, markers: Markers) -> None:
        try:
            self._program = HandlebarsProgram(texts, load, markers)
        except RecursionError:
            raise TemplateLimitError(f"nesting {MAX_NESTING} deep") from None
        self._markers = markers
        self.outline = self._program.outline

    def render(self, index: int, values: dict[str, Any], budget: Budget) -> str:
        run = _HandlebarsRun(self._program, self._markers, budget)
        try:
            run.nodes(self._program.messages[index], _Frame(contexts=(values,), loops=({},), aliases={}))
        except RecursionError:
            raise TemplateLimitError(f"nesting {MAX_NESTING} deep", index) from None
        return "".join(run.pieces)


class _Frame(NamedTuple):
    """What a tag can see: the contexts and loops around it, outermost first, and its block parameters."""

    contexts: tuple[Any, ...]
    loops: tuple[dict[str, Any], ...]
    aliases: dict[str, Any]
    # The indent of the open standalone partials goes before their own lines, and never inside a value.
    indent: str = ""
    partial_blocks: tuple[list[HandlebarsNode], ...] = ()


class _HandlebarsRun:
    """Renders one message into `pieces`."""

    def __init__(self, program: HandlebarsProgram, markers: Markers, budget: Budget) -> None:
        self.pieces: list[str] = []
        self._partials = program.partials
        self._markers = markers
        self._budget = budget
        self._at_line_start = True

    def nodes(self, nodes: list[HandlebarsNode], frame: _Frame) -> None:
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
                called = is_helper_call(node.call, self._markers.prompty)
                value = self._value(node.call if called else node.call.head, frame)
                self._write(self._markers.verbatim(printed(value)), frame)
                self._at_line_start = False

    def _write(self, text: str, frame: _Frame) -> None:
        text = frame.indent + text if self._at_line_start else text
        self._budget.add_characters(len(text))
        self.pieces.append(text)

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
        self.nodes(nodes, frame._replace(contexts=contexts, aliases={}, indent=indent, partial_blocks=blocks))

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
            holds = is_true(values[0]) or bool(counts_zero and are_equal(values[0], 0))
            self.nodes(body if holds == (name == "if") else otherwise, frame)
        elif name in ("ifEquals", "unlessEquals"):
            self.nodes(body if are_equal(*values) == (name == "ifEquals") else otherwise, frame)
        elif name not in ("each", "with"):
            raise unknown_helper(name)
        elif name == "with" and is_true(values[0]):
            self.nodes(body, _inside(frame, call, values[0], None))
        elif name == "each" and values[0] and isinstance(values[0], dict | list):
            items = values[0]
            for index, (key, item) in enumerate(items.items() if isinstance(items, dict) else enumerate(items)):
                loop = {"index": index, "key": key, "first": index == 0, "last": index == len(items) - 1}
                self.nodes(body, _inside(frame, call, item, loop))
        else:
            self.nodes(otherwise, frame)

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
            value = item_of(value, step)
        return value


def _inside(frame: _Frame, call: CallExpression, context: Any, loop: dict[str, Any] | None) -> _Frame:
    aliases = frame.aliases | dict(zip(call.aliases, (context, loop and loop["key"]), strict=False))
    loops = (*frame.loops, loop) if loop else frame.loops
    return _Frame((*frame.contexts, context), loops, aliases, frame.indent, frame.partial_blocks)
