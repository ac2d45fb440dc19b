"""Finds a prompt's variables, checks a caller's values against them, and fills in defaults."""

import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from catalogctl.model.definitions import JsonSchema, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import compile_schema, key_name

# ASCII letters, digits, `_`, `-` and `.`, and whatever is neither ASCII nor space: `\w` would miss combining marks.
_NAME = r"[^\s\x00-,/:-@\[-^`{-\x7f]++"
_BRACES = re.compile(r"\{\{\s*+(" + _NAME + r")\s*+\}\}")
ABSENT: Any = object()
_ANNOTATIONS = frozenset({"default", "description", "examples", "title"})
_as_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class Variable:
    """Checks the values of one variable against its schema. `fits` is None if the schema allows every value."""

    def __init__(self, name: str, schema: JsonSchema, required: bool) -> None:
        self.name = name
        self.default = schema.get("default", ABSENT)
        self.required = required
        self._validator = None if schema.keys() <= _ANNOTATIONS else _validator(name, schema)
        self.fits: Callable[[Any], bool] | None = self._validator.is_valid if self._validator else None

    def checked(self, value: Any) -> Any:
        """Returns the value to render: the caller's, the default, or ABSENT. It raises for a missing or unfit one."""
        if value is ABSENT:
            if self.required:
                raise InvalidInput(f"the variable {shown(self.name)} is missing", hint="Give it a value.")
            return self.default
        try:
            if self._validator is None or self._validator.is_valid(value):
                return value
            error = next(self._validator.iter_errors(value))
        except (ValueError, TypeError):
            raise _not_json(self.name) from None
        # The validator's own message quotes the value, which may be private.
        inside = f" at {key_name(tuple(error.instance_path))}" if error.instance_path else ""
        raise InvalidInput(
            f"the variable {shown(self.name)} does not fit its schema{inside}",
            hint=f"Give a value that the schema's `{key_name(tuple(error.schema_path))}` allows.",
        )


def is_required(name: str, schema: JsonSchema, optional: Container[str]) -> bool:
    """Returns whether a caller must supply a declared variable."""
    return name not in optional and "default" not in schema


def variables_of(prompt: Prompt, used: Mapping[str, bool]) -> list[Variable]:
    """Returns the prompt's declared variables, and then those that it only uses, as a draft that fails lint may.

    `used` says of each variable in the templates whether they need it.
    """
    optional = set(prompt.optional)
    declared = [
        Variable(name, schema, is_required(name, schema, optional)) for name, schema in prompt.variables.items()
    ]
    return declared + [Variable(name, {}, needed) for name, needed in used.items() if name not in prompt.variables]


def as_text(name: str, value: Any) -> str:
    """Returns a value as a plain prompt prints it: text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    try:
        return "" if value is ABSENT else _as_json(value)
    except (TypeError, ValueError, RecursionError):
        raise _not_json(name) from None


def plain_data(name: str, value: Any) -> Any:
    """Returns a copy of `value` that holds only JSON's types, so a template reaches none of the caller's objects."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        raise _not_json(name) from None


def _not_json(name: str) -> InvalidInput:
    return InvalidInput(
        f"the variable {shown(name)} is not JSON data",
        hint="Give valid text, a finite number, a boolean, None, or a list or dict of these.",
    )


def _validator(name: str, schema: JsonSchema) -> Any:
    import jsonschema_rs

    try:
        return compile_schema(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        raise InvalidInput(
            f"the schema of the variable {shown(name)} is not valid", hint="Run `catalogctl lint` to see why."
        ) from None


class Placeholder(NamedTuple):
    name: str
    start: int
    end: int


def is_variable_name(name: str) -> bool:
    return re.fullmatch(_NAME, name) is not None and any(character.isalpha() for character in name)


def find_placeholders(text: str, declared: Container[str] = ()) -> Iterator[Placeholder]:
    """Yields each `{{ name }}` in a plain prompt, where all other braces are text.

    After `$` only a declared name counts, as `${{ github.sha }}` is not ours.
    """
    for match in _BRACES.finditer(text):
        if is_variable_name(match[1]) and (match[1] in declared or not text.endswith("$", 0, match.start())):
            yield Placeholder(match[1], *match.span())
