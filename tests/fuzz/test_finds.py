"""What fuzzing has found, each as a plain test."""

import json

import pytest

from tests.fuzz.mutation import refusing
from tests.prompts.support import read, render


@pytest.mark.parametrize("count", [1, 40_000])
def test_the_first_raw_block_that_is_never_closed_is_refused(count):
    [problem] = read("a.prompt", "Hi\n" + "{{{{raw}}}}" * count).problems
    assert "the raw block" in problem.error.message
    assert problem.error.line == 2


def test_an_empty_raw_block_is_closed():
    assert render("a.prompt", "a{{{{raw}}}}{{{{/raw}}}}b") == [("user", "ab")]


def test_long_runs_of_spaces_in_picoschema_names_are_read():
    names = [f"a{number}{' ' * 4000}b" for number in range(20)]
    header = json.dumps({"output": {"schema": {f"{name}? (array)": "string" for name in names}}})
    with refusing(()):
        schema = read("a.prompt", f"---\n{header}\n---\nHi").member().definition.output_schema
    assert list(schema["properties"]) == names
