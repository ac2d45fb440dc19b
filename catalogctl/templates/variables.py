"""Checks a caller's values against a prompt's variables, and fills in defaults."""

import json
from collections.abc import Callable, Container, Mapping
from typing import Any

from catalogctl.model.definitions import JsonSchema, Prompt
from catalogctl.model.document import shown
from catalogctl.model.errors import InvalidInput
from catalogctl.model.validation import key_name, refuse_to_fetch

ABSENT: Any = object()
_ANNOTATIONS = frozenset({"default", "description", "examples", "title"})
_as_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class Variable:
    """Checks the values of one variable against its schema. `fits` is None if the schema allows every value."""

    __slots__ = ("_validator", "default", "fits", "name", "required")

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
            raise not_json(self.name) from None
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
        raise not_json(name) from None


def not_json(name: str) -> InvalidInput:
    return InvalidInput(
        f"the variable {shown(name)} is not JSON data",
        hint="Give valid text, a finite number, a boolean, None, or a list or dict of these.",
    )


def _validator(name: str, schema: JsonSchema) -> Any:
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(schema, retriever=refuse_to_fetch)
    except (ValueError, jsonschema_rs.ReferencingError):
        raise InvalidInput(
            f"the schema of the variable {shown(name)} is not valid", hint="Run `catalogctl lint` to see why."
        ) from None
