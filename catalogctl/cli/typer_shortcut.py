"""Converts plain text and paths without typer, which loads pydantic to convert any value but a flag.

Loading pydantic takes a fifth of a `verify`'s time, and typer has no setting that avoids it: even a custom parser runs
inside a pydantic adapter. So this module replaces `process_value`, which typer does not document. That is why
pyproject.toml caps typer's version. Before raising the cap, run tests/cli/test_typer_shortcut.py.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typer.models import ParameterInfo

# A parameter with any other setting, such as a range or a callback, is left to typer.
_DESCRIPTIVE_SETTINGS = {"default", "param_decls", "help", "metavar", "envvar"}


def with_plain_flags(parameters: list[Any]) -> list[Any]:
    """Makes typer's own flags, such as --help, default to False. Typer would convert their default of None."""
    for parameter in parameters:
        if not parameter.expose_value and parameter.default is None and getattr(parameter, "is_flag", False):
            parameter.default = False
    return parameters


def take_plain_values(command: Any, function: Callable[..., Any]) -> None:
    """Installs the shortcut. Typer still gets every value that it might refuse or change, so messages stay its own."""
    hints = get_type_hints(function, include_extras=True)
    for parameter in command.params:
        annotation, *settings = get_args(hints[parameter.name]) or (None,)
        if len(settings) == 1 and isinstance(settings[0], ParameterInfo):
            plain = annotation if _only_describes(settings[0]) else None
            if plain or not (parameter.required or parameter.callback):
                parameter.process_value = partial(_process, parameter.process_value, plain, parameter.required)


def _only_describes(info: ParameterInfo) -> bool:
    usual = vars(type(info)())
    return all(value == usual.get(name) for name, value in vars(info).items() if name not in _DESCRIPTIVE_SETTINGS)


def _process(by_typer: Callable[[Any, Any], Any], annotation: Any, required: bool, ctx: Any, value: Any) -> Any:
    if value is None and not required:
        return None
    for kind in (str, Path):
        if annotation in (kind, kind | None) and _is_plain(value, kind):
            return kind(value)
        is_list = annotation in (list[kind], list[kind] | None) and isinstance(value, list | tuple)  # type: ignore[valid-type]
        if is_list and (value or not required) and all(_is_plain(item, kind) for item in value):
            return [kind(item) for item in value]
    return by_typer(ctx, value)


def _is_plain(value: Any, kind: type) -> bool:
    if not (isinstance(value, str) and value and value.isprintable()):
        return False
    return kind is str or os.access(value, os.R_OK) or not os.path.exists(value)  # noqa: PTH110
