"""Each format's header, what lint says about it, and the way back to a file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.lint.run import lint
from catalogctl.model.definitions import Message, Prompt, Sampling
from catalogctl.model.member import Member
from catalogctl.source.catalog import Catalog
from tests.prompts.support import read, rewritten

SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}}, "required": ["z"], "additionalProperties": False}
JSON = '{"type": "object", "properties": {"z": {"type": "string"}}, "required": ["z"], "additionalProperties": false}'
HEADERS = {
    "a.md": f"---\nsampling: {{maxTokens: 9}}\nstop: NO\noutputSchema: {JSON}\n---\nHi\n",
    "a.jinja": f"---\nsampling: {{maxTokens: 9}}\nstop: [NO]\noutputSchema: {JSON}\n---\nHi\n",
    "a.yaml": f"sampling: {{maxTokens: 9}}\nstop: NO\noutputSchema: {JSON}\n"
    "messages:\n- role: user\n  content: |\n    Hi\n",
    "a.prompt": "# Licence\n\n---\nconfig: {maxOutputTokens: 9, stopSequences: [NO]}\n"
    "output: {schema: {z: string}}\n---\nHi\n",
    "new.prompty": "---\nmodel: {options: {maxOutputTokens: 9, stopSequences: [NO]}}\n"
    "outputs: [{name: z, kind: string, required: true}]\n---\nHi\n",
    "old.prompty": "---\nmodel:\n  parameters:\n    max_tokens: 9\n    stop: [NO]\n"
    f"    response_format: {{type: json_schema, json_schema: {{schema: {JSON}}}}}\n---\nHi\n",
    "a.prompt.yml": "modelParameters: {maxCompletionTokens: 9, stop: NO}\nresponseFormat: json_schema\n"
    f"jsonSchema: '{{\"schema\": {JSON}}}'\nmessages:\n- role: user\n  content: |\n    Hi\n",
}


def findings(tmp_path, files):
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    return [each for each in lint(Catalog(tmp_path)) if each.path.startswith("prompts/")]


@pytest.mark.parametrize("name", HEADERS)
def test_a_header_takes_effect_however_the_file_is_saved(name):
    text = HEADERS[name]
    source = read(name, text)
    prompt = source.member().definition
    assert (prompt.sampling, prompt.stop, prompt.output_schema) == (Sampling(max_tokens=9), ("NO",), SCHEMA)
    assert source.warnings == []
    for saved in ("\ufeff" + text.replace("\n", "\r\n"), text + "\n\n", text.rstrip("\n")):
        assert read(name, saved).digest == source.digest


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("a.prompt", "", "no text"), ("a.prompty", "\n", "no text"), ("a.prompt", "# L\r---\ra: b\r---\rHi", "lone CR")],
)
def test_a_failed_save_is_refused(name, text, cause):
    assert cause in read(name, text).problems[0].error.message


def test_prompty_stores_no_connection_and_reads_no_environment(monkeypatch):
    monkeypatch.setenv("HEAT", "1")
    text = "---\nmodel:\n  connection: ${file:c.json}\n  options: {temperature: '${env:HEAT}'}\n"
    text += "inputs: ${file:i.json}\n---\n{{q}}"
    source = read("a.prompty", text, {"c.json": '{"endpoint": "inner"}', "i.json": '[{"name": "q", "default": "x"}]'})
    assert source.member().definition == Prompt(
        (Message("system", "{{q}}"),), {"q": {"default": "x"}}, "jinja", dialect="prompty"
    )
    assert [note.error.line for note in source.warnings] == [4]


@pytest.mark.parametrize(
    ("text", "syntax"),
    [
        ("{% for m in messages %}{% generation %}{{ m|odd_filter }}{% endgeneration %}{% endfor %}", "chat-template"),
        ("{% set messages = messages[1:] %}{{ messages }}", "chat-template"),
        ("{% set messages = ['a'] %}{{ messages[0] }} messages {{ a.messages }}", "jinja"),
        ("---\nsyntax: jinja\n---\n{{ messages }}", "jinja"),
        ("---\nsyntax: chat-template\n---\n{{ turns }}", "chat-template"),
    ],
)
def test_a_chat_template_is_told_by_its_content(text, syntax):
    assert read("a.jinja", text).member().definition.syntax == syntax


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.yaml", "messages:\n- role: user\n  content: |\n    a\n    {{ b }}", [("error", 5)]),
        (
            "a.md",
            "---\nsyntax: jinja\nvariables: [l]\n---\n{% for x in l %}{{ x }}{% endfor %}\n{{ b }}",
            [("error", 6)],
        ),
        ("a.md", "---\nsyntax: handlebars\nvariables: [l]\n---\n{{#each l}}{{x}}\n{{../b}}{{/each}}", [("error", 6)]),
        ("a.prompt", "---\ninput: {schema: {a: string}}\n---\n\n{{b}}", [("warning", 5)]),
        ("a.prompt", "{{b}}", []),
        ("a.jinja", "{{ b }}", []),
        ("a.prompty", "{{ b }}", []),
    ],
)
def test_undeclared_variables_follow_the_format(tmp_path, name, text, expected):
    found = findings(tmp_path, {f"prompts/{name}": text})
    assert [(each.rule, each.severity, each.line) for each in found] == [("undeclared-variable", *e) for e in expected]


def test_what_a_header_cannot_do_is_reported_until_the_bundle_does_it(tmp_path):
    def lines(files):
        return [each.line for each in findings(tmp_path, files) if each.rule == "header-setting"]

    prompt = "---\nmodel: openai/gpt-4o\ntools: [look]\nconfig: {temperature: 1}\nmaxTurns: 2\n---\nHi"
    bundle = "{apiVersion: catalog.corp/v1, kind: CatalogBundle, metadata: {name: b}, spec: {prompt: a, model: m%s}}"
    assert lines({"prompts/a.prompt": prompt}) == [2, 3, 5]
    assert lines({"bundles/b.yaml": bundle % "", "models/m.yaml": "{provider: openai, name: gpt-4o}"}) == [3, 5]
    granting = {
        "bundles/b.yaml": bundle % ", toolset: t, servingConfig: s",
        "tools/t.yaml": "tools: [{name: look, description: d, parameters: {type: object}, "
        "side_effect: read, sandbox: {egress: none}}]",
        "serving/s.yaml": "{apiVersion: catalog.corp/v1, kind: ServingConfig, spec: {sampling: {temperature: 0}}}",
    }
    assert lines(granting) == [4, 5]


def test_lint_refuses_a_long_line_and_a_wrong_default(tmp_path):
    files = {"prompts/a.md": "a " * 2**19, "prompts/b.md": "---\nvariables: {n: {type: integer, default: x}}\n---\nHi"}
    messages = [each.message for each in findings(tmp_path, files) if each.severity == "error"]
    assert any("characters a line" in each for each in messages)
    assert "the default of 'n' does not fit its schema" in messages


TEXTS = st.lists(
    st.sampled_from(["---", "\n", "\r", "\ufeff", " ", "a: b", "{{ a }}", "\x85"]) | st.text(max_size=3), max_size=6
).map("".join)
SCHEMAS = st.sampled_from([{}, {"default": None}, {"default": "no"}, {"properties": {"z": {}, "a": {"const": 1.5}}}])


@st.composite
def prompts(draw):
    syntax = draw(st.sampled_from(["plain", "literal", "jinja", "handlebars", "chat-template"]))
    engine, pinned = syntax in ("jinja", "handlebars"), syntax == "chat-template"
    texts = TEXTS.filter(lambda text: not engine or not {*"{}\\"} & {*text.replace("{{ a }}", "")})
    message = st.builds(Message, st.sampled_from(["system", "system", "user", "assistant"]), texts)
    messages = draw(st.lists(message, min_size=1, max_size=1 if pinned else 3))
    variables = draw(st.dictionaries(st.sampled_from(["a", "no", "é"]), SCHEMAS))
    return Prompt(
        tuple(messages),
        variables,
        syntax,
        conversation_at=draw(st.none() | st.integers(0, len(messages))),
        sampling=draw(
            st.none()
            | st.builds(Sampling, temperature=st.none() | st.floats(0, 2), seed=st.none() | st.integers(-9, 9))
        ),
        stop=tuple(draw(st.lists(TEXTS, max_size=2))),
        output_schema=draw(st.none() | SCHEMAS),
        optional=tuple(name for name in variables if draw(st.booleans())),
        partials=draw(st.dictionaries(st.sampled_from(["p", "a/b"]), texts)),
        dialect=draw(st.sampled_from([None, "prompty"])),
        thread=draw(st.sampled_from([None, "turns"])),
    )


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None)
@given(prompts())
def test_any_prompt_is_written_as_a_file_with_the_same_digest(prompt):
    member = Member.of("a", prompt)
    assert rewritten(member).content == member.content
