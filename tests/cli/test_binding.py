import ast
import inspect

import pytest

from catalogctl.cli.app import command_function
from catalogctl.cli.command_list import SUMMARIES


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_command_uses_every_parameter(name):
    function = command_function(name)
    used = {node.id for node in ast.walk(ast.parse(inspect.getsource(function))) if isinstance(node, ast.Name)}
    unused = set(inspect.signature(function).parameters) - used
    assert unused == ({"_directory"} if name == "export crds" else set())
