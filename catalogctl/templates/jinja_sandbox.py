"""Adds a budget to Jinja's sandbox: every operation is a step, and none starts that could give too large a result."""

import inspect
import json
import re
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Sized, ValuesView
from contextvars import ContextVar
from typing import Any

from jinja2 import Undefined, pass_context
from jinja2.runtime import BlockReference, Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler, Joiner, Namespace

from catalogctl.templates.limits import MAX_STEPS, Budget, TemplateLimitError, check_size, size_of

BUDGET: ContextVar[Budget] = ContextVar("budget")

_FILTERS_OF_WHOLE_VALUES = """abs capitalize center e escape float forceescape format indent int lower replace round
    safe string striptags title tojson trim truncate upper urlencode wordcount wordwrap filesizeformat"""
_FILTERS_OF_ITEMS = """batch dictsort groupby items join list map max min reject rejectattr reverse select selectattr
    slice sort sum unique"""
# These neither copy nor print what they are given.
_FREE_FILTERS = ("count", "d", "default", "first", "last", "length")
_TESTS_OF_TYPE = (
    "boolean callable defined false float integer iterable mapping none number sequence string true undefined"
)
_METHODS = """capitalize casefold center count endswith find format get index isalnum isalpha isdigit islower isnumeric
    isspace isupper items join keys ljust lower lstrip partition removeprefix removesuffix replace rfind rjust
    rpartition rsplit rstrip split splitlines startswith strip title upper values zfill"""
_SAFE_METHODS = frozenset(_METHODS.split())
_OF_ITEMS = frozenset(_FILTERS_OF_ITEMS.split())
# These filters take more than linear time, so each has a longest text.
_SLOW_FILTERS = {"striptags": 64 * 1024, "wordwrap": 64 * 1024, "title": 512 * 1024, "wordcount": 1024 * 1024}
_MAX_BITS = 4096
_ITEM_SIZE = 16


def _readable_json(
    value: Any, indent: Any = None, *, ensure_ascii: bool = False, sort_keys: bool = False, separators: Any = None
) -> str:
    """Returns JSON for a model to read. Jinja's own `tojson` is made for HTML, so it escapes text and sorts keys."""
    return json.dumps(value, indent=indent, ensure_ascii=ensure_ascii, sort_keys=sort_keys, separators=separators)


_PLAIN_SANDBOX = ImmutableSandboxedEnvironment()
_READABLE_SANDBOX = ImmutableSandboxedEnvironment()
_READABLE_SANDBOX.filters["tojson"] = _readable_json


class BudgetedSandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, readable_json: bool) -> None:
        extensions = ["jinja2.ext.loopcontrols"]
        super().__init__(keep_trailing_newline=True, optimized=False, extensions=extensions, auto_reload=False)
        names = [*_FILTERS_OF_WHOLE_VALUES.split(), *_OF_ITEMS]
        self._unbounded = _READABLE_SANDBOX if readable_json else _PLAIN_SANDBOX
        self.filters = {name: _bounded_filter(name, self._unbounded) for name in names}
        self.filters |= {name: _PLAIN_SANDBOX.filters[name] for name in _FREE_FILTERS}
        self.tests = {name: _bounded_test(name) for name in _PLAIN_SANDBOX.tests}
        self.tests |= {name: _PLAIN_SANDBOX.tests[name] for name in _TESTS_OF_TYPE.split()}
        self.globals = {"range": _range, "dict": dict, "namespace": Namespace, "cycler": Cycler, "joiner": Joiner}

    def argument_names(self, filter_name: str) -> set[str] | None:
        """Returns the names of a filter's arguments, or None if it takes any name or there is no such filter."""
        function: Any = self._unbounded.filters.get(filter_name)
        if not inspect.isfunction(function):
            return None
        parameters = inspect.signature(function).parameters
        return None if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else set(parameters)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, str | int | float | list | dict | range) or type(obj) is tuple:
            return attr in _SAFE_METHODS
        return super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Looks up `obj.attribute`, and prefers a key to a method that is forbidden anyway, such as `update`."""
        if type(obj) is dict and attribute in obj and attribute not in _SAFE_METHODS:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        safe_format = super().wrap_str_format(value)
        if safe_format is None:
            return None
        if value.__name__ != "format":
            return lambda *arguments: str(self.unsafe_undefined(value.__self__, value.__name__)())

        def bounded(*arguments: Any, **named: Any) -> str:
            _check_growth("format", value.__self__, [*arguments, *named.values()])
            return safe_format(*arguments, **named)

        return bounded

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        BUDGET.get().step()
        if isinstance(function, LoopContext):
            arguments = tuple(map(charge_items, arguments))
        if isinstance(function, Macro | LoopContext | BlockReference | Undefined) or function is Namespace:
            return super().call(context, function, *arguments, **named)
        given = [*arguments, *(value for key, value in named.items() if key not in ("_loop_vars", "_block_vars"))]
        size_of(given)
        if isinstance(owner := getattr(function, "__self__", None), str | list | tuple):
            _check_growth(function.__name__, owner, given, method=True)
        result = super().call(context, function, *arguments, **named)
        return result if isinstance(result, Cycler | Joiner | range) else charge_value(result)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        size = size_of(left) + size_of(right)
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MAX_BITS:
                raise TemplateLimitError(f"{_MAX_BITS} bits a number")
        elif operator == "*":
            check_size(size * max([each for each in (left, right) if isinstance(each, int)], default=1))
        elif operator == "%" and isinstance(left, str):
            _check_growth("format", left, list(right) if isinstance(right, tuple) else [right])
        return charge_value(super().call_binop(context, operator, left, right))


def charge_value(value: Any) -> Any:
    """Charges the budget for a new value, and returns it. Iterators become lists, and markup becomes plain text."""
    if isinstance(value, str):
        value = str.__str__(value)
    elif isinstance(value, Iterator | ItemsView | KeysView | ValuesView):
        value = [charge_value(item) if isinstance(item, str) else item for item in charge_items(value)]
    elif isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise TemplateLimitError(f"{_MAX_BITS} bits a number")
    BUDGET.get().add_characters(size_of(value))
    return value


def charge_items(items: Iterable[Any]) -> Iterator[Any]:
    """Yields the items, and charges the budget one step for each."""
    budget = BUDGET.get()
    for item in items:
        budget.step()
        yield item


def _range(*arguments: int) -> range:
    numbers = range(*arguments)
    if numbers[MAX_STEPS:]:
        raise TemplateLimitError(f"{MAX_STEPS:,} steps a rendering")
    return numbers


def _bounded_filter(name: str, unbounded: ImmutableSandboxedEnvironment) -> Callable[..., Any]:
    # Asking for the context also keeps Jinja from working the filter out while it compiles.
    @pass_context
    def bounded(context: Context, value: Any, *arguments: Any, **named: Any) -> Any:
        given = [*arguments, *(named[key] for key in sorted(named, reverse=True))]  # `old` before `new`
        size_of([value, given])
        _check_growth(name, value, given)
        return charge_value(unbounded.call_filter(name, value, arguments, named, context))

    return bounded


def _bounded_test(name: str) -> Callable[..., Any]:
    @pass_context
    def bounded(context: Context, value: Any, *arguments: Any) -> Any:
        BUDGET.get().step()
        size_of([value, arguments])
        if name in ("odd", "even", "divisibleby") and isinstance(value, str):
            raise TypeError
        return _PLAIN_SANDBOX.call_test(name, value, arguments, context=context)

    return bounded


def _check_growth(name: str, value: Any, given: list[Any], method: bool = False) -> None:
    """Raises before a filter or method runs if its largest possible result would be past the limit."""
    number = max([abs(each) for each in given if isinstance(each, int)], default=0)
    extra = size_of(given) if name != "join" or not method else 0
    if name in _OF_ITEMS and not method:
        count = len(value) if isinstance(value, Sized) else 0
        repeats_argument = name in ("join", "map", "groupby", "batch", "slice")
        paths = sum(len(each) for each in given if isinstance(each, str))
        check_size(count * (_ITEM_SIZE + (extra if repeats_argument else paths)))
        if name in ("batch", "slice"):
            check_size(number * (_ITEM_SIZE + extra))
        if name == "sum":
            check_size(count * size_of(value) if any(isinstance(each, list | tuple) for each in given) else 0)
        return
    if name == "tojson":
        check_size(size_of(value) * (max(number, extra) // 32))
        check_size(number)
        return
    text = value if isinstance(value, str) else str(value)
    if len(text) > _SLOW_FILTERS.get(name, len(text)) and not method:
        raise TemplateLimitError(f"{_SLOW_FILTERS[name]:,} characters for the filter {name}")
    if name == "round":
        check_size(number * 4096)
    elif name in ("center", "ljust", "rjust", "zfill"):
        check_size(number)
    elif name == "indent":
        check_size((_line_breaks(text) + 1) * (number + extra + _ITEM_SIZE))
    elif name == "wordwrap":
        check_size(len(text) * extra)
    elif name == "replace":
        old, new, *_ = (*given, "", "")
        check_size(text.count(str(old)) * size_of(new))
    elif name == "join" and given and isinstance(given[0], Sized):
        check_size(len(given[0]) * (len(text) + _ITEM_SIZE))
    elif name in ("split", "rsplit", "splitlines"):
        check_size(len(text) * 4)
    elif name in ("trim", "strip", "lstrip", "rstrip", "rfind", "rpartition"):
        check_size(len(text) * extra // 256)
    elif name == "urlencode":
        check_size(len(text) * 8)
    elif name == "format":
        check_size(len(text) * 8)
        if re.search(r"%[-+ #.\d]*+\*|\{[^{}]*+:[^{}]*+\{", text):
            raise TemplateLimitError("fixed widths in a format")
        specs = re.findall(r"[%)][-+ #]*+[\d.]++|\{[^{}]*+\}", text)
        padding = sum(int(digits[:12]) for spec in specs for digits in re.findall(r"[^\D0]\d*+", spec))
        check_size(padding + (text.count("%") + text.count("{")) * extra)


def _line_breaks(text: str) -> int:
    return sum(map(text.count, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"))
