"""Defines the Handlebars helpers that give a value: the language's own, dotprompt's, and comparisons."""

import json
import operator
from collections.abc import Callable
from typing import Any

from catalogctl.templates.limits import TemplateError, size_of
from catalogctl.templates.role_markers import Markers, role_named

BLOCK_HELPERS = {"if": 1, "unless": 1, "each": 1, "with": 1, "ifEquals": 2, "unlessEquals": 2}
_MAX_INDENT = 10


def is_true(value: Any) -> bool:
    """Returns whether Handlebars takes `value` for true. As in JavaScript, an empty mapping is true."""
    return bool(value) or isinstance(value, dict)


def are_equal(left: Any, right: Any) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def item_of(value: Any, key: Any) -> Any:
    if isinstance(value, dict):
        return value.get(printed(key))
    if isinstance(value, list | str):
        step = printed(key)
        if step == "length":
            return len(value)
        if step.isdecimal() and len(step) < 10 and int(step) < len(value):
            return value[int(step)]
    return None


def printed(value: Any) -> str:
    """Returns `value` as text. Lists and mappings print as JSON, where JavaScript would give `[object Object]`."""
    if value is None or isinstance(value, str):
        return value or ""
    return _json(value)


def _json(value: Any, indent: Any = 0) -> str:
    size_of(value)
    width = min(int(indent or 0), _MAX_INDENT)
    return json.dumps(value, ensure_ascii=False, indent=width or None, separators=(",", ": " if width else ":"))


def _media(markers: Markers, named: dict[str, Any]) -> str:
    url, content_type = printed(named.get("url")), printed(named.get("contentType"))
    if not (content_type or (url[5:] if url.startswith("data:") else "image/")).startswith("image/"):
        raise TemplateError("media other than an image cannot be rendered", "Send it in the conversation.")
    return markers.media(url) if url else ""


def _comparison(compare: Callable[[Any, Any], Any]) -> "tuple[int, Helper]":
    return 2, lambda markers, values, named: compare(*values[:2])


Helper = Callable[[Markers, list[Any], dict[str, Any]], Any]
# Each helper comes with the number of arguments that it needs.
VALUE_HELPERS: dict[str, tuple[int, Helper]] = {
    "role": (1, lambda markers, values, named: markers.role(role_named(printed(values[0])))),
    "history": (0, lambda markers, values, named: markers.history),
    "media": (0, lambda markers, values, named: _media(markers, named)),
    "json": (1, lambda markers, values, named: _json(values[0], named.get("indent"))),
    # A section is a slot that Genkit fills; it has no text of its own.
    "section": (1, lambda markers, values, named: ""),
    "log": (1, lambda markers, values, named: ""),
    "lookup": (2, lambda markers, values, named: item_of(*values[:2])),
    "len": (1, lambda markers, values, named: len(values[0] or ())),
    "not": (1, lambda markers, values, named: not is_true(values[0])),
    "and": (1, lambda markers, values, named: all(map(is_true, values))),
    "or": (1, lambda markers, values, named: any(map(is_true, values))),
    "eq": _comparison(are_equal),
    "ne": _comparison(lambda left, right: not are_equal(left, right)),
    "gt": _comparison(operator.gt),
    "gte": _comparison(operator.ge),
    "lt": _comparison(operator.lt),
    "lte": _comparison(operator.le),
}
