"""Binds a command's function to typer, which knows nothing of option groups or of the invocation.

A command's parameters are of three kinds: the `Invocation`, groups such as `StoreOptions`, and typer's own options and
arguments. `bind` lists each group's options for typer, adds --json, and puts the parsed values together again.
"""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, NamedTuple, get_args

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.model.errors import UsageError
from catalogctl.model.key_text import refuse_key_text

_Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, on failure too.")]

_MAY_BE_EMPTY = {"--reason", "--sticky"}
# The first row takes any text. The second names keys and tokens, and the code that reads those explains the mistake.
_NOT_CHECKED_FOR_KEYS = {
    *("--reason", "--sticky", "--message", "--var", "--check"),
    *("--key", "--retire", "--identity-token"),
}


class OptionGroup(NamedTuple):
    """Marks a parameter that stands for several options: the parameters of `build`, which makes one value of them."""

    build: Callable[..., object]


def bind(command: Callable[..., object]) -> Callable[..., object]:
    """Returns a function that has one parameter for each option and argument, and that calls the command."""
    parameters = signature(command).parameters.values()
    groups = {each.name: group for each in parameters if (group := _group_of(each))}
    members = {name: signature(group.build).parameters for name, group in groups.items()}
    own = [each for each in parameters if each.name not in groups and each.annotation is not Invocation]

    def run(ctx: typer.Context, as_json: bool, **values: Any) -> object:
        invocation: Invocation = ctx.obj
        invocation.as_json = as_json
        for option in ctx.command.params:
            _check_value(option, values.get(option.name or ""))
        for name, group in groups.items():
            values[name] = group.build(**{member: values.pop(member) for member in members[name]})
        values |= {each.name: invocation for each in parameters if each.annotation is Invocation}
        return command(**values)

    listed = [
        Parameter("ctx", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *own,
        *(member for group in members.values() for member in group.values()),
        Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_Json),
    ]
    run.__signature__ = Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in listed])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in listed}
    return run


def _group_of(parameter: Parameter) -> OptionGroup | None:
    return next((mark for mark in get_args(parameter.annotation) if isinstance(mark, OptionGroup)), None)


def _check_value(option: Any, value: object) -> None:
    name = option.opts[-1] if option.opts[-1].startswith("-") else option.metavar
    # In a script, `--from "$UNSET"` must not mean the same as no --from.
    if value == "" and name not in _MAY_BE_EMPTY:
        raise UsageError(f"{name} is empty", hint="Give it a value. In a script, a variable may be unset.")
    if value and name not in _NOT_CHECKED_FOR_KEYS:
        refuse_key_text(value, f"{name} or {option.envvar}" if option.envvar else name)
