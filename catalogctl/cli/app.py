"""Builds the typer application. A command's module is imported only when that command is run."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from importlib import import_module
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from catalogctl.cli.command_list import GROUPS, MODULES, SECTIONS, SUMMARIES, TOP_LEVEL
from catalogctl.cli.typer_binding import bind
from catalogctl.cli.typer_shortcut import take_plain_values, with_plain_flags

_HELP = """Release prompts, tool schemas and serving configs as signed OCI artifacts.

\b
Example:
  catalogctl init
  catalogctl push --to production
  catalogctl verify --all"""

_EXIT_CODES = (
    "Exit codes: 0 done, 1 refused, 2 wrong usage, 3 not found, 4 conflict or hold, 5 unreachable or denied, "
    "6 undo written but not confirmed by every worker."
)


def command_function(name: str) -> Callable[..., object]:
    """Imports the command that these words run, such as "export trust"."""
    module_name = next((module for module, names in MODULES.items() if name in names), name.replace(" ", "."))
    module = import_module(f"catalogctl.cli.commands.{module_name}")
    function: Callable[..., object] = getattr(module, f"{name.split()[-1].replace('-', '_')}_command")
    return function


def output_types(name: str) -> list[Any]:
    """Returns the classes of a command's JSON document, which the command declares as `-> Report[SomeOutput]`.

    A command that has a second form for several bundles declares `-> Report[SomeOutput] | Report[OtherOutput]`.
    """
    declared = inspect.signature(command_function(name)).return_annotation
    reports = get_args(declared) if get_origin(declared) is Union else [declared]
    return [get_args(report)[0] for report in reports]


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return with_plain_flags(super().get_params(ctx))


class _LazyGroup(TyperGroup):
    prefix = ""
    sections = SECTIONS

    def get_params(self, ctx: Any) -> list[Any]:
        return with_plain_flags(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for commands in self.sections.values() for name in commands]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = self.prefix + cmd_name
        if name in GROUPS:
            group = _LazyGroup(name=name, help=TOP_LEVEL[name], rich_markup_mode=None)
            group.prefix, group.sections = f"{name} ", {"What": GROUPS[name]}
            return group
        function = command_function(name)
        bound = bind(function)
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        details = inspect.cleandoc(function.__doc__ or "").replace("Example:", "\b\nExample:")
        summary = SUMMARIES[name]
        single.command(cmd_name, cls=_Command, help=f"{summary}\n\n{details}", short_help=summary)(bound)
        command = typer.main.get_command(single)
        take_plain_values(command, bound)
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        known = self.list_commands(ctx)
        if args[0] not in known and not args[0].startswith("-") and not ctx.resilient_parsing:
            near = get_close_matches(args[0], known, n=1)
            advice = ""
            if near:
                advice = f" Did you mean {near[0]!r}?"
            elif self.prefix:
                advice = f" Use one of {', '.join(known)}."
            ctx.fail(f"There is no command {self.prefix + args[0]!r}.{advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for section, commands in self.sections.items():
            with formatter.section(section):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"catalogctl {version('catalogctl')}")
        raise typer.Exit


app = typer.Typer(
    cls=_LazyGroup,
    help=_HELP,
    epilog=_EXIT_CODES,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback(invoke_without_command=True)
def _root(
    ctx: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    if ctx.invoked_subcommand is None:
        typer.echo(ctx.get_help())
