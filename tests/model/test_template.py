import pytest

from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.templates.renderer import Renderer
from catalogctl.templates.variables import find_placeholders


def substitute(text, values):
    return Renderer(Prompt((Message("system", text),), {name: {} for name in values})).render(values)[0]["content"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('{"a": {"b": 1}} ${{ github.sha }} {{user-name}}', ["user-name"]),
        ("{{a}}{{ user.name }} {{\u00a0नाम }} {{{ b }}}", ["a", "user.name", "नाम", "b"]),
        ("{{}} {{3}} {{ a b }} {{[-m|--message]}} {{ a | upper }} {a} {{...}}", []),
    ],
)
def test_what_is_a_placeholder(text, names):
    assert [each.name for each in find_placeholders(text)] == names


def test_a_declared_name_after_a_dollar_sign_is_a_placeholder():
    assert substitute("${{ price }} at ${{ github.sha }}", {"price": "5"}) == "$5 at ${{ github.sha }}"


def test_values_go_in_once_and_verbatim():
    assert substitute("{{ a }}|{{b}}", {"a": "{{ b }} \\1", "b": "<&>"}) == "{{ b }} \\1|<&>"


def test_a_missing_value_is_never_left_in():
    with pytest.raises(InvalidInput):
        substitute("{{ a }}", {})
