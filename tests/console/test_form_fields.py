"""A form takes any text that can be parsed, and changes only what was typed."""

import copy
import json

import pytest
import yaml

from catalogctl.server.console.forms.definition_forms import filled_in, form_of

SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string", "enum": ["x"]}, "b": {"type": "object", "properties": {"c": True}}},
    "required": ["a"],
}
DOCUMENTS = {
    "toolset": {"tools": [{"name": "t", "side_effect": "money", "parameters": SCHEMA}]},
    "schema": SCHEMA,
    "serving": {"spec": {"sampling": {"temperature": 1}}},
    "prompt": {
        "variables": {"a": {"type": "number", "default": 1}},
        "optional": ["a"],
        "sampling": {"seed": 1},
        "messages": [{"role": "user", "content": "Hi"}],
    },
}
ODD_VALUES = [None, True, 3, "text", [], ["a"], [{}], {}, {"a": []}]


def with_one_odd_value(value):
    yield from ODD_VALUES
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for odd in with_one_odd_value(value[key]):
            changed = copy.deepcopy(value)
            changed[key] = odd
            yield changed


def every_section(sections):
    for section in sections:
        yield section
        yield from every_section(section.sections)


@pytest.mark.slow
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_each_field_keeps_its_text_or_says_why_not_whatever_the_source_holds(kind):
    for document in with_one_odd_value(DOCUMENTS[kind]):
        if not isinstance(document, dict):
            continue
        files = {"draft.yaml": yaml.safe_dump(document)}
        for section in every_section(form_of(kind, files).sections):
            for field in section.fields:
                typed = not field.value if field.control == "check" else "so #1042"
                written, refused = filled_in(kind, files, {field.id: typed})
                is_kept = field.control == "check" or typed in json.dumps(yaml.safe_load(written["draft.yaml"]))
                assert is_kept != bool(refused), (document, field.id)
            for button in section.buttons:
                assert filled_in(kind, files, {}, button.id)[0] != files, (document, button.id)


def test_variables_that_are_a_list_of_names_can_be_given_a_type():
    files = {"prompts/p.md": "---\nvariables: [a, b]\n---\n{{ a }} {{ b }}\n"}
    written, _ = filled_in("prompt", files, {"/1/1:Type": "integer"})
    assert written == {"prompts/p.md": "---\nvariables:\n  a: {}\n  b:\n    type: integer\n---\n{{ a }} {{ b }}\n"}


def test_a_comment_in_the_source_outlasts_a_change_in_the_form():
    files = {"serving/s.yaml": "spec:\n  # Measured in May.\n  sampling: {temperature: 1}\n"}
    written, _ = filled_in("serving", files, {"/0:Temperature": "0.5"})
    assert written == {"serving/s.yaml": files["serving/s.yaml"].replace("1}", "0.5}")}


@pytest.mark.parametrize(("more", "name"), [("", "<<"), ("", "a\u2028b"), ("title:\tA tab\n", "b")])
def test_a_text_whose_layout_cannot_be_kept_is_still_saved_with_its_comments(more, name):
    files = {"schemas/s.yaml": f"{more}properties:\n  a: {{}} # Since May.\n"}
    written, refused = filled_in("schema", files, {"/0/0:Name": name})
    assert not refused and "# Since May.\n" in written["schemas/s.yaml"]
    assert form_of("schema", written).file.get("properties") == {name: {}}


def test_a_literal_prompt_is_not_said_to_have_placeholders():
    [_, variables, _] = form_of("prompt", {"prompts/p.md": "---\nsyntax: literal\n---\nHi\n"}).sections
    assert "Write {{ name }}" not in variables.note and "no variable goes into it" in variables.note
