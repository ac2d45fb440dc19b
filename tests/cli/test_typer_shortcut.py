import subprocess
import sys

import pytest
import typer

from catalogctl.cli import app
from catalogctl.cli.command_list import SUMMARIES

VALUES = ["word", ".", "-", "a/../b/", "~", " spaced ", "größe", "", "two\nlines", "\udcff", "0", "7", "x" * 5000]


def command(name):
    found = typer.main.get_command(app.app)
    for word in name.split():
        found = found.get_command(None, word)
    return found


def parsed(command, arguments):
    try:
        return command.make_context(command.name, list(arguments)).params
    except typer.TyperException as error:
        return type(error), error.format_message()


@pytest.mark.parametrize("name", SUMMARIES)
def test_arguments_come_out_as_typer_alone_makes_them(name, monkeypatch):
    quick = command(name)
    monkeypatch.setattr(app, "take_plain_values", lambda *_: None)
    alone = command(name)
    options = [each for each in alone.params if each.param_type_name == "option"]
    required = [word for each in options if each.required for word in (each.opts[0], "given")]
    lines = [[], required]
    for value in VALUES:
        lines += [[*required, value], [*required, value, "second"]]
        for option in options:
            lines += [[*required, *start, option.opts[0], value] for start in ([], ["first"])]
    for line in lines:
        assert parsed(quick, line) == parsed(alone, line), line


@pytest.mark.parametrize(
    "arguments",
    [
        ["digest", "prompts/a.md"],
        ["push", "-C", "."],
        ["promote", "a", "--to", "production", "--cell", "us-east"],
        ["verify", "a:production", "--trust", "trust.yaml", "--json"],
        ["pull", "a:production", "-o", "out"],
    ],
)
def test_usual_commands_do_not_load_pydantic(arguments, tmp_path):
    code = "import sys; from catalogctl.cli.main import main; main(sys.argv[1:]); print('pydantic' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "False"
