"""Compiles a prompt's Handlebars templates with their partials, checks their helpers, and finds their variables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from catalogctl.model.parse_yaml_json import shown
from catalogctl.templates.engine_base import PartialLoader, TemplateEngine, VariableUse
from catalogctl.templates.handlebars_parser import (
    CallExpression,
    Expression,
    HandlebarsNode,
    LiteralValue,
    PathExpression,
    Tag,
    parse,
)
from catalogctl.templates.handlebars_run import (
    BLOCK_HELPERS,
    LOOP_DATA,
    PARTIAL_BLOCK,
    VALUE_HELPERS,
    HandlebarsRun,
    unknown_helper,
)
from catalogctl.templates.limits import MAX_NESTING, Budget, Part, TemplateError, TemplateLimitError
from catalogctl.templates.role_markers import role_named


class _Scope(NamedTuple):
    # From the outermost context inwards: True for the caller's variables, False for an item, None for either.
    contexts: tuple[bool | None, ...] = (True,)
    local: frozenset[str] = frozenset()
    partials: tuple[str, ...] = ()
    conditional: bool = False


def _is_this(expression: Expression) -> bool:
    return isinstance(expression, PathExpression) and not expression.steps and not expression.up


class HandlebarsEngine(TemplateEngine):
    """The parsed messages and partials of one prompt. Building it walks them once, to fill in `outline`."""

    def __init__(self, texts: Sequence[str], load: PartialLoader, prompty: bool) -> None:
        super().__init__(load, prompty)
        self._partials: dict[str, list[HandlebarsNode]] = {}
        self._budget = Budget()
        try:
            self._messages = [self._parse(text, index) for index, text in enumerate(texts)]
            for nodes in self._messages:
                self._walk(nodes, _Scope())
        except RecursionError:
            raise TemplateLimitError(f"nesting {MAX_NESTING} deep") from None

    def render(self, index: int, values: dict[str, Any], budget: Budget) -> str:
        try:
            return HandlebarsRun(self._partials, self.markers, budget).text(self._messages[index], values)
        except RecursionError:
            raise TemplateLimitError(f"nesting {MAX_NESTING} deep", index) from None

    def _parse(self, text: str, part: Part) -> list[HandlebarsNode]:
        self._compile_budget.add_text(text, part)
        return parse(self.markers.prepared(text), part, self._compile_budget)

    def _walk(self, nodes: list[HandlebarsNode], scope: _Scope) -> None:
        tags = [node for node in nodes if isinstance(node, Tag)]
        for tag in tags:
            if tag.sign == "#*":
                self._define(tag)
        for tag in tags:
            self._budget.step()
            if tag.sign in (">", "#>"):
                self._partial(tag, scope)
            elif tag.sign in ("#", "^"):
                self._block(tag, scope)
            elif not tag.sign:
                self._read(tag.call.to_print(self.markers.prompty), tag, scope, tested=False)

    def _define(self, tag: Tag) -> None:
        name = tag.call.arguments[0] if tag.call.arguments else None
        if tag.call.name != "inline" or not isinstance(name, LiteralValue):
            raise TemplateError("this decorator is unknown", 'Write {{#*inline "NAME"}}.', tag.part, tag.line)
        if self._partials.setdefault(str(name.value), tag.body) is not tag.body:
            raise TemplateError(f"two partials are named {shown(name.value)}", "Rename one.", tag.part, tag.line)

    def _block(self, tag: Tag, scope: _Scope) -> None:
        call, contexts = tag.call, scope.contexts
        if not call.arguments and not call.named and call.name not in BLOCK_HELPERS:
            self._read(call.head, tag, scope, tested=True)
            if tag.sign == "#":
                contexts += (None,)
        else:
            has_fallback = call.name in ("if", "unless", "with") or bool(tag.otherwise and call.name == "each")
            self._read(call, tag, scope, tested=has_fallback)
            if call.name in ("each", "with"):
                contexts += (False,)
        scope = scope._replace(conditional=True)
        self._walk(tag.body, scope._replace(contexts=contexts, local=scope.local | {*call.aliases}))
        self._walk(tag.otherwise, scope)

    def _partial(self, tag: Tag, scope: _Scope) -> None:
        call, name = tag.call, tag.call.name
        if not name:
            raise TemplateError("a partial's name must be written out", "Choose with #if.", tag.part, tag.line)
        for each in (*call.arguments, *call.named.values()):
            self._read(each, tag, scope, tested=False)
        if call.arguments and not _is_this(call.arguments[0]):
            scope = scope._replace(contexts=(*scope.contexts, False))
        scope = scope._replace(local=scope.local | {*call.named})
        self._walk(tag.body, scope)
        if name == PARTIAL_BLOCK or (name in scope.partials and scope.conditional):
            return
        if name in scope.partials:
            hint = "Take it out of the circle of partials."
            raise TemplateError(f"the partial {shown(name)} includes itself without end", hint, tag.part, tag.line)
        if len(scope.partials) >= MAX_NESTING:
            raise TemplateLimitError(f"nesting {MAX_NESTING} deep", tag.part, tag.line)
        if name not in self._partials and (text := self._load(name)) is not None:
            self.outline.partials[name] = text
            self._partials[name] = self._parse(text, name)
        if name in self._partials:
            self._walk(self._partials[name], scope._replace(partials=(*scope.partials, name)))
        elif tag.sign == ">":
            hint = "Put it beside the prompt, named _NAME.prompt."
            raise TemplateError(f"there is no partial {shown(name)}", hint, tag.part, tag.line)

    def _read(self, expression: Expression, tag: Tag, scope: _Scope, tested: bool) -> None:
        """Records the caller's variables that `expression` reads. `tested` means that it can do without them."""
        self._budget.step()
        if isinstance(expression, CallExpression):
            self._check_helper(expression, tag)
            for each in (*expression.arguments, *expression.named.values()):
                self._read(each, tag, scope, tested)
        elif isinstance(expression, PathExpression) and expression.steps:
            name, *rest = expression.steps
            is_callers = scope.contexts[max(0, len(scope.contexts) - 1 - expression.up)]
            if expression.is_data:
                is_callers = name not in (*LOOP_DATA, PARTIAL_BLOCK[1:]) and (name != "root" or bool(rest))
                name = rest[0] if name == "root" and rest else name
            elif name in scope.local:
                return
            if is_callers is not False:
                if is_callers is None and name not in self.outline.uses:
                    self.outline.doubtful.add(name)
                elif is_callers:
                    self.outline.doubtful.discard(name)
                self.outline.uses.setdefault(name, VariableUse(name, tag.part, tag.line))
                if tested:
                    self.outline.tested.add(name)

    def _check_helper(self, call: CallExpression, tag: Tag) -> None:
        name = call.name
        if name in VALUE_HELPERS:
            wanted = VALUE_HELPERS[name][0]
        elif name in BLOCK_HELPERS and call is tag.call and tag.sign:
            wanted = BLOCK_HELPERS[name]
        else:
            self.outline.warnings.append(unknown_helper(name, tag.part, tag.line))
            return
        if len(call.arguments) < wanted or (name in BLOCK_HELPERS and len(call.arguments) > wanted):
            raise TemplateError(f"{shown(name)} takes {wanted} argument(s)", "Correct the tag.", tag.part, tag.line)
        if name == "media":
            self.outline.media = VariableUse(name, tag.part, tag.line)
        if name == "role" and isinstance(call.arguments[0], LiteralValue):
            role_named(call.arguments[0].value, tag.part, tag.line)
