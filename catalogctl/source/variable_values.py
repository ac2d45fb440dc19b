"""Reads the values for a prompt's variables from a file or from `--var NAME=VALUE`."""

from pathlib import Path
from typing import Any

from catalogctl.model.definitions import JsonSchema
from catalogctl.model.document import children, parse_document, parse_text, shown
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.validation import suggestion
from catalogctl.source.tree import read_file


def variables_in(path: Path, declared: dict[str, JsonSchema]) -> dict[str, Any]:
    document = parse_document(read_file(path, str(path)), str(path))
    if not isinstance(document.value, dict | None):
        raise InvalidInput("the file is not a mapping", path=str(path), hint="Write NAME: VALUE for each variable.")
    for name in document.value or ():
        if name not in declared:
            raise InvalidInput(
                _no_such_variable(name), path=str(path), line=document.line([name]), hint=_hint_at_known(name, declared)
            )
    return dict(document.value or {})


def parse_variable(pair: str, declared: dict[str, JsonSchema]) -> tuple[str, Any]:
    """Parses NAME=VALUE. The value stays text if the variable's schema takes text, and is read as YAML otherwise."""
    name, equals, text = pair.partition("=")
    if not equals:
        raise UsageError(f"--var {shown(pair)} has no '='", hint="Write --var NAME=VALUE.")
    if name not in declared:
        raise UsageError(_no_such_variable(name), hint=_hint_at_known(name, declared))
    if _takes_text(declared[name], text):
        return name, text
    # Text that is no other value stays text, so that the variable's schema says what was wanted.
    value = parse_text(text, f"--var {name}").value if text.strip() else text
    return name, text if isinstance(value, str) else value


def _takes_text(schema: Any, text: str) -> bool:
    if not isinstance(schema, dict):
        return True
    if "enum" in schema or "const" in schema:
        return text in (schema.get("const"), *(value for _, value in children(schema.get("enum"))))
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return any(_takes_text(branch, text) for _, branch in children(branches))
    types = schema.get("type", "string")
    return "string" in (types if isinstance(types, list) else [types])


def _no_such_variable(name: str) -> str:
    return f"the prompt has no variable {shown(name)}"


def _hint_at_known(name: str, declared: dict[str, JsonSchema]) -> str:
    return suggestion(name, declared) or (f"It has {', '.join(map(shown, declared))}." if declared else "It has none.")
