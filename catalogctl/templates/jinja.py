"""Compiles Jinja templates with their includes, so that they run within a budget."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jinja2 import (
    FunctionLoader,
    Template,
    TemplateNotFound,
    TemplateSyntaxError,
    UndefinedError,
    meta,
    nodes,
    pass_context,
)
from jinja2.environment import Environment
from jinja2.exceptions import SecurityError, TemplateRuntimeError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer

from catalogctl.model.parse_yaml_json import is_showable, shown
from catalogctl.templates.engine_base import PartialLoader, TemplateEngine, VariableUse
from catalogctl.templates.jinja_sandbox import BUDGET, BudgetedSandbox, charge_items, charge_value
from catalogctl.templates.limits import (
    MAX_NESTING,
    Budget,
    CompileBudget,
    Part,
    TemplateError,
    TemplateLimitError,
    size_of,
)
from catalogctl.templates.role_markers import Markers

_INCLUDES = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)
_CAPTURES = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)
_CHAT_TEMPLATE_NAMES = ("messages", "add_generation_prompt", "bos_token", "eos_token")


class JinjaEngine(TemplateEngine):
    def __init__(self, texts: Sequence[str], load: PartialLoader, prompty: bool, readable_json: bool = False) -> None:
        super().__init__(load, prompty)
        self._templates: dict[Part, Template] = {}
        self._bound: set[str] = set()
        self._environment = environment = BudgetedSandbox(readable_json)
        environment.loader = _CompiledLoader(self._templates)
        environment.filters |= _budget_filters(self.markers)
        waiting: list[tuple[Part, str]] = list(enumerate(texts))
        for part, text in waiting:
            with _as_template_errors(part):
                tree = _parse(environment, self.markers.prepared(text), part, self._compile_budget)
                waiting += self._includes(tree, part)
                self._templates[part] = self._compile(tree, part)
        self.outline.doubtful = self._bound & self.outline.uses.keys()

    def render(self, index: int, values: dict[str, Any], budget: Budget) -> str:
        token = BUDGET.set(budget)
        template = self._templates[index]
        try:
            # Jinja's own `render` would compile a traceback frame for each level of a runaway recursion.
            return "".join(template.root_render_func(template.new_context(values)))
        except TemplateError:
            raise
        except RecursionError:
            raise TemplateLimitError("nested calls and includes", index) from None
        except Exception as error:
            raise TemplateError(
                _cause(error), "Check the template and the variables that it is given.", index
            ) from None
        finally:
            BUDGET.reset(token)

    def _includes(self, tree: nodes.Template, part: Part) -> Iterator[tuple[str, str]]:
        """Loads and yields the name and text of each file that `tree` includes for the first time."""
        node: Any
        for node in tree.find_all(_INCLUDES):
            choices = node.template.items if isinstance(node.template, nodes.List | nodes.Tuple) else [node.template]
            names = [each.value for each in choices if isinstance(each, nodes.Const) and isinstance(each.value, str)]
            if not names or len(names) < len(choices):
                raise TemplateError("an include's name must be written out", "Choose with if.", part, node.lineno)
            for name in names:
                if name in self.outline.partials:
                    break
                if (text := self._load(name)) is not None:
                    self.outline.partials[name] = text
                    yield name, text
                    break
            else:
                if not getattr(node, "ignore_missing", False):
                    hint = "Give its path from the prompt's folder, or from one above that in prompts/."
                    raise TemplateError(f"there is no file {shown(names[0])} to include", hint, part, node.lineno)

    def _compile(self, tree: nodes.Template, part: Part) -> Template:
        """Records the variables of `tree` in the outline, and compiles it with the budget's checks inserted."""
        lines: dict[str, int] = {}
        for name in tree.find_all(nodes.Name):
            if name.ctx == "load":
                lines.setdefault(name.name, name.lineno)
            elif name.ctx == "store" or name.name not in lines:
                self._bound.add(name.name)
        self._bound |= _defined_names(tree)
        self.outline.tested |= _tested_names(tree)
        node: Any
        for node in tree.find_all((nodes.Filter, nodes.Test, nodes.EvalContextModifier)):
            if isinstance(node, nodes.EvalContextModifier):
                raise TemplateError("a prompt's values are never escaped", "Remove autoescape.", part, node.lineno)
            known = self._environment.filters if isinstance(node, nodes.Filter) else self._environment.tests
            if node.name not in known:
                message = f"the {type(node).__name__.lower()} {shown(node.name)} is not available"
                raise TemplateError(message, "Work the value out in code, and pass it.", part, node.lineno)
            if isinstance(node, nodes.Filter):
                self._note_filter(node, part)
        tree = _BudgetInserter().visit(tree)
        tree.set_environment(self._environment)
        free = meta.find_undeclared_variables(tree) - {"loop"}
        for free_name in sorted(free, key=lambda each: (lines.get(each, 1), each)):
            self.outline.uses.setdefault(free_name, VariableUse(free_name, part, lines.get(free_name, 1)))
        return self._environment.from_string(tree)

    def _note_filter(self, node: nodes.Filter, part: Part) -> None:
        """Records a use of `tojson`, and warns of each named argument that the filter does not take."""
        name: Any = node.name
        if name == "map" and node.args and isinstance(node.args[0], nodes.Const):
            name = node.args[0].value
        self.outline.uses_tojson |= name == "tojson"
        known = self._environment.argument_names(name) if node.kwargs else None
        for argument in node.kwargs:
            if known is not None and argument.key not in known:
                message = f"the filter {name} takes no argument {shown(argument.key)} here"
                self.outline.warnings.append(TemplateError(message, "Remove that argument.", part, node.lineno))


def is_chat_template(text: str) -> bool:
    """Returns whether the template reads a serving engine's variable, such as `messages`, before it sets it."""
    with _as_template_errors(0):
        environment = Environment(extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do", _GenerationTag])
        tree = _parse(environment, text, 0, CompileBudget())
        first = {name.name: name for name in reversed(list(tree.find_all(nodes.Name)))}
        rebuilt = {
            each.target.name
            for each in tree.find_all(nodes.Assign)
            if isinstance(each.target, nodes.Name)
            and sum(one.name == each.target.name for one in each.find_all(nodes.Name)) > 1
            and first[each.target.name] is each.target
        }
    return any(name in rebuilt or (name in first and first[name].ctx == "load") for name in _CHAT_TEMPLATE_NAMES)


class _GenerationTag(Extension):
    """Parses `{% generation %}`, with which Hugging Face's chat templates mark the assistant's words."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _CompiledLoader(FunctionLoader):
    def __init__(self, templates: dict[Part, Template]) -> None:
        self._templates = templates

    def load(self, environment: Environment, name: str, globals: Any = None) -> Template:
        if name not in self._templates:
            raise TemplateNotFound(name)
        return self._templates[name]


class _BudgetInserter(NodeTransformer):
    """Wraps each loop, output and new value that the sandbox has no hook for in a filter that charges the budget."""

    def __init__(self) -> None:
        self._captured = False

    def visit(self, node: Any, *arguments: Any, **named: Any) -> Any:
        was_captured = self._captured
        self._captured = was_captured or isinstance(node, _CAPTURES)
        node = self.generic_visit(node)
        self._captured = was_captured
        # The filters named here are those of `_budget_filters`.
        if getattr(node, "dyn_args", None):
            node.dyn_args = _through_filter(":loop", node.dyn_args)
        if isinstance(node, nodes.Pair):
            node.key = _through_filter(":read", node.key)
        elif isinstance(node, nodes.Output):
            # A macro or block may yet measure or trim the text that it captures, so `:value` must not mark it.
            bare = (nodes.TemplateData, nodes.Call)
            node.nodes = [
                _through_filter(":text" if self._captured or isinstance(n, bare) else ":value", n) for n in node.nodes
            ]
        elif isinstance(node, nodes.For):
            node.iter = _through_filter(":loop", node.iter)
        elif isinstance(node, nodes.Concat):
            return _through_filter(":concat", nodes.List(node.nodes, lineno=node.lineno))
        elif isinstance(node, nodes.Compare):
            for holder in (node, *node.ops):
                holder.expr = _through_filter(":read", holder.expr)  # type: ignore[attr-defined]
        elif isinstance(node, nodes.Getitem):
            if isinstance(node.arg, nodes.Slice):
                return _through_filter(":made", node)
            node.arg = _through_filter(":read", node.arg)
        elif isinstance(node, nodes.List | nodes.Dict) or (isinstance(node, nodes.Tuple) and node.ctx == "load"):
            return _through_filter(":made", node)
        elif isinstance(node, (*_INCLUDES, nodes.Block)) and not isinstance(node, nodes.Extends):
            return [
                nodes.ExprStmt(_through_filter(":read", nodes.Const(0, lineno=node.lineno)), lineno=node.lineno),
                node,
            ]
        return node


def _through_filter(guard: str, node: Any) -> nodes.Filter:
    if isinstance(node, nodes.TemplateData):
        node = nodes.Const(node.data, lineno=node.lineno)
    return nodes.Filter(node, guard, [], [], None, None, lineno=node.lineno)


def _budget_filters(markers: Markers) -> dict[str, Callable[..., Any]]:
    """Returns the filters that charge the budget. Their names start with a colon, so no template can call them."""

    def read(value: Any) -> Any:
        size_of(value)
        BUDGET.get().step()
        return value

    def text(value: Any) -> Any:
        return charge_value(value if isinstance(value, str) else str(read(value)))

    guards: dict[str, Callable[[Any], Any]] = {
        ":read": read,
        ":made": charge_value,
        ":loop": charge_items,
        ":text": text,
        ":value": lambda value: markers.verbatim(text(value)),
        ":concat": lambda values: charge_value("".join(map(str, read(values)))),
    }
    return {name: pass_context(lambda _, value, guard=guard: guard(value)) for name, guard in guards.items()}


def _parse(environment: Environment, text: str, part: Part, compile_budget: CompileBudget) -> nodes.Template:
    compile_budget.add_text(text, part)
    in_tag = 0
    for line, kind, token in environment.lex(text):
        in_tag = 0 if kind in ("data", "comment") or kind.endswith("_begin") else in_tag + len(token)
        if kind != "whitespace":
            compile_budget.add_token(in_tag, part, line)
    return environment.parse(text)


def _without_secrets(message: str) -> str:
    """Hides the quoted parts of a Jinja message that may be secret, since it quotes the template and its keys."""
    return re.sub(r"""(['"])(.*?)\1""", lambda quoted: quoted[0] if is_showable(quoted[2]) else "'…'", message)


@contextmanager
def _as_template_errors(part: Part) -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as error:
        cause = _without_secrets((error.message or "").split(". ")[0].rstrip("."))[:200]
        hint = "Correct the tag, or put text that has braces between {% raw %} and {% endraw %}."
        raise TemplateError(f"not valid Jinja: {cause[:1].lower()}{cause[1:]}", hint, part, error.lineno) from None
    except (RecursionError, MemoryError):
        raise TemplateLimitError(f"nesting {MAX_NESTING} deep", part) from None
    except (SyntaxError, ValueError):
        hint = "Nest fewer loops, keep break inside one, and shorten long numbers."
        raise TemplateError("Jinja cannot compile this template", hint, part) from None


def _defined_names(tree: nodes.Template) -> set[str]:
    names = {macro.name for macro in tree.find_all(nodes.Macro)} | {each.target for each in tree.find_all(nodes.Import)}
    imported = (name for each in tree.find_all(nodes.FromImport) for name in each.names)
    return names | {name if isinstance(name, str) else name[1] for name in imported}


def _tested_names(tree: nodes.Template) -> set[str]:
    """Returns the variables that the template tests or gives a default, and so can do without."""
    waiting: list[Any] = [each.test for each in tree.find_all((nodes.If, nodes.CondExpr))]  # type: ignore[attr-defined]
    waiting += [each.node for each in tree.find_all(nodes.Filter) if each.name in ("d", "default")]
    waiting += [each.node for each in tree.find_all(nodes.Test) if each.name in ("defined", "undefined")]
    waiting += [each.left for each in tree.find_all(nodes.Or)]
    waiting += [each.iter for each in tree.find_all(nodes.For) if each.else_]
    for node in waiting:
        if isinstance(node, nodes.Not | nodes.And | nodes.Or):
            waiting += node.iter_child_nodes()
    return {node.name for node in waiting if isinstance(node, nodes.Name)}


def _cause(error: Exception) -> str:
    """Describes a failed rendering without Python's own message, which may quote a private value."""
    if isinstance(error, SecurityError):
        return "the template uses an attribute or method that the sandbox forbids"
    if isinstance(error, UndefinedError) and len(str(error)) < 100:
        return f"the template cannot be rendered: {_without_secrets(str(error))}"
    kind = "an unknown filter or test" if isinstance(error, TemplateRuntimeError) else f"a {type(error).__name__}"
    return f"the template cannot be rendered: it ends in {kind}"
