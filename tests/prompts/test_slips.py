"""Small mistakes that must neither pass in silence nor show a secret."""

import secrets

import pytest

from catalogctl.diff.bundles import diff_members
from catalogctl.model.errors import InvalidInput
from tests.prompts.support import read, render
from tests.support.catalog_files import write
from tests.support.cli import Cli


@pytest.mark.parametrize(
    ("key", "meant"), [("output_schema", "outputSchema"), ("sampeling", "sampling"), ("Stop", "stop")]
)
def test_a_near_miss_in_front_matter_is_reported(key, meant):
    assert [note.error.hint for note in read("a.md", f"---\n{key}: x\n---\nHi").warnings] == [
        f"Did you mean '{meant}'?"
    ]


def test_other_tools_keys_pass():
    assert read("a.md", "---\ndescription: a\nsample: b\noptions: c\nsteps: d\nmode: e\n---\nHi").warnings == []


def test_jinjas_own_messages_show_no_secret():
    key = "k9" + secrets.token_hex(16)
    for text, variables in ((f"{{% {key} %}}", {}), (f"{{{{ a {key} }}}}", {}), ("{{ a[b].c }}", {"a": {}, "b": key})):
        with pytest.raises(InvalidInput) as caught:
            render("a.jinja", text, variables)
        assert key not in str(caught.value)


def test_mustache_in_a_prompty_file_is_named():
    body = "{{#rules}}{{rule}}{{/rules}}"
    assert "`template: mustache`" in read("a.prompty", f"---\nname: a\n---\n{body}").problems[0].error.hint
    assert render("a.prompty", f"---\ntemplate: mustache\n---\n{body}", {"rules": [{"rule": "R"}]}) == [("system", "R")]


def test_a_prompt_that_turns_into_a_chat_template_is_breaking():
    old, new = (read("a.jinja", text).member() for text in ("Hi {{ a }}", "Hi {{ a }} {{ messages }}"))
    assert diff_members(old, new, {}, {}).count("breaking") == 1


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("serving/a.yaml", "spec:\n  sampling: {topK: 1e30}"),
        ("serving/a.yaml", "spec:\n  engine: {maxModelLen: 1e30}"),
        ("prompts/a.md", "---\nsampling: {seed: 1e30}\n---\nHi"),
    ],
)
def test_a_huge_whole_number_is_a_located_error(tmp_path, path, text):
    write(tmp_path, {"catalog.yaml": "{}", path: text})
    assert [(each["path"], each["line"]) for each in Cli(tmp_path).json("lint", code=1)["findings"]] == [(path, 2)]
