"""Template tags in plain prompts, and control characters in what is served."""

import json

import pytest

from tests.lint.findings import found, places
from tests.support.corpus import CORPUS, needs_corpus


def tag_severities(folder, text, header="variables: [guest, customer_name, locale]"):
    files = {"prompts/a.md": f"---\n{header}\n---\nHello.\n{text}\n", "prompts/_safety.md": "Be safe."}
    findings = found(folder, files, "template-tag")
    assert all(each.line >= 5 for each in findings)
    return {each.severity for each in findings}


MEANT_TO_WORK = [
    '{% include "_safety.md" %}',
    "{% if guest %}",
    "{%- for each in guest -%}",
    "{% if guest }",
    "{{> safety}}",
    "{{#if guest}}",
    "{{^guest}}",
    "{{ if .guest }}",
    "{{$locale}}",
    "<%= locale %>",
    "<#if guest>",
    "#if($guest)",
    "{if $guest}",
    "{{ customer name }}",
    "{{ locale }",
    "{ locale }}",
    "{{ locale",
    "{ { locale } }",
    "\uff5b\uff5blocale\uff5d\uff5d",
    "{{ locale | upper }}",
    "{{ guest['name'] }}",
    "{locale}",
    "${locale}",
    "%(locale)s",
]


@pytest.mark.parametrize("text", MEANT_TO_WORK)
def test_a_tag_that_names_a_variable_or_a_file_is_an_error(tmp_path, text):
    assert tag_severities(tmp_path, text) == {"error"}
    assert tag_severities(tmp_path, text, "syntax: literal") == set()


@pytest.mark.parametrize(
    "text",
    [
        "Write loops as {% for x in xs %}.",
        '{% include "elsewhere.md" %}',
        "{# a note #}",
        "{{! a note }}",
        "{{ order id }}",
        "{{ region }",
        "{{{ locale }}}",
        "@@@langfusePrompt:name=base|label=production@@@",
        "In {{ locale }}, and not {locale}.",
        "```\nDear {{ customer name }},\n```",
    ],
)
def test_a_tag_that_may_be_text_is_a_warning(tmp_path, text):
    assert tag_severities(tmp_path, text) == {"warning"}


@pytest.mark.parametrize(
    "text",
    [
        "In {{ guest }}, `{% if guest %}` starts a condition.",
        "```jinja\n{% for x in xs %}{{ x | upper }}{% endfor %}\n```",
        'Answer as {"a": {"b": {{ locale }}}} or {a: {b}} or {{"a": 1}}.',
        r"Use \frac{a}{\sqrt{b}} and \textbf{{{ locale }}}, and the set {{a, b}, {c}}.",
        "Use ${{ github.sha }}, ${HOME}, {city} and $5; 50% (or <5%) is [[fine]].",
        "Write to me@if(you).like, or see issue #set.",
    ],
)
def test_text_with_braces_passes(tmp_path, text):
    assert tag_severities(tmp_path, text) == set()


def test_each_message_of_a_yaml_prompt_is_checked(tmp_path):
    text = "variables: [a]\nmessages:\n- {role: system, content: Hi}\n- role: user\n  content: '{% if a %}'\n"
    assert places(found(tmp_path, {"prompts/a.yaml": text}, "template-tag")) == [("error", "prompts/a.yaml", 5)]


@needs_corpus
def test_no_public_prompt_is_stopped(tmp_path):
    files = {f"prompts/p{n}.md": path.read_bytes() for n, path in enumerate((CORPUS / "prompts-markdown").glob("*.md"))}
    assert files
    assert [each for each in found(tmp_path, files, "template-tag") if each.severity == "error"] == []


@pytest.mark.parametrize("text", ["a \x1b[8mb\x1b[0m", "a\x08b", "obey\rBe kind", "a\x9b8m", "a\x7f", "a\x07", "a\x01"])
@pytest.mark.parametrize("path", ["prompts/a.md", "skills/a/notes.txt", "guardrails/a.json", "guardrails/a.yaml"])
def test_control_characters_are_hidden_text_and_can_be_excepted(tmp_path, text, path):
    content = f'{{\n"a": {json.dumps(text)}}}' if path.startswith("guardrails") else f"Hello.\n{text}"
    files = {path: content.encode(), "skills/a/SKILL.md": "---\nname: a\ndescription: A.\n---\nDo it."}
    findings = found(tmp_path, files, "hidden-text")
    assert set(places(findings)) == {("error", path, 2)}
    assert all(each.excerpt.isprintable() for each in findings)
    exceptions = [{"fingerprint": each.fingerprint, "reason": "an example"} for each in findings]
    assert found(tmp_path, {"catalog.yaml": json.dumps({"lint": {"exceptions": exceptions}})}, "hidden-text") == []


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("prompts/a.md", '---\nstop: ["\\e[8m"]\n---\nHi'),
        ("prompts/a.jinja", '{{ "\\x1b[8m" }}'),
        ("prompts/a.jinja", '{{ "\\033[8m" }}'),
        ("guardrails/a.yaml", '"a\\0": 1'),
        ("guardrails/a.json", '{"pattern": "\\u001b[8m[a]"}'),
        ("skills/a/run.sh", "echo # \x1b[8m\n"),
    ],
)
def test_control_characters_are_found_in_every_spelling_and_field(tmp_path, path, content):
    files = {path: content, "skills/a/SKILL.md": "---\nname: a\ndescription: A.\n---\nDo it."}
    assert [each.severity for each in found(tmp_path, files, "hidden-text")] == ["error"]


def test_controls_that_hide_nothing_do_not_stop_a_push(tmp_path):
    files = {
        "prompts/a.md": "a\tb\r\nc \xa3 \xa0 and \\x1b[8m spelt out\r\n".encode(),
        "prompts/b.md": "Page one.\x0cPage two.",
        "guardrails/a.json": json.dumps({"pattern": "^[^\0-\x1f\x7f]*$", "stop": ["\r", "\r\n\r\n", "a\r\nb"]}),
        "skills/a/SKILL.md": "---\nname: a\ndescription: A.\n---\nDo it.",
        "skills/a/run.sh": "echo '\x1b[1;32mok\x1b[0m'",
    }
    assert set(places(found(tmp_path, files, "hidden-text"))) == {
        ("warning", "prompts/b.md", 1),
        ("warning", "skills/a/run.sh", 1),
    }
