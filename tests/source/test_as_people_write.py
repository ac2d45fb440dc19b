"""Files as people and other tools write them are read, passed over, or refused with their cause."""

import pytest

from catalogctl.lint.run import lint
from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import parse_text
from catalogctl.source.catalog import Catalog
from catalogctl.source.file_tree import MemoryTree
from catalogctl.source.loader import Loader
from catalogctl.source.write_bundle import member_files
from catalogctl.templates.renderer import Renderer
from tests.support.catalog_files import write

SMALL = {
    "catalog.yaml": "",
    "prompts/p.md": "Be kind.",
    "models/m.yaml": "{provider: openai, name: gpt}",
    "bundles/b.yaml": "spec: {prompt: p, model: m}",
}


def load(kind, files, id="x"):
    return Loader(MemoryTree({path: text.encode() for path, text in files.items()})).by_id(kind, id)


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ("a: Find an order, such as #1042. Never guess.", True),
        ("a: Post to the channel #general", True),
        ("a: Use #1042", True),
        ("a: Look up by order # or email", True),
        ("a: Numbers start with a # sign", True),
        ("a: Give the ticket # when asked.", True),
        ("a: Find an order. #1042 is an example.", True),
        ("a: #general", True),
        ("- Colours such as  #ff0000", True),
        ("a: Find an order, such as\n  #1042.", True),
        ("a: read # safe to retry.", False),
        ("a: read #safe", False),
        ("a: Find an order. # Legal wrote this.", False),
        ("a: Find an order  # shown to the model.", False),
        ("a: Find an order # shown to the model", False),
        ("a: Find an order #TODO reword", False),
        ("a: 0.2 #low", False),
        ("a: #tools\n  b: 1", False),
        ("a: 'such as' #1042", False),
        ("a: C# and issue#1", False),
        ("a: |\n  such as #1042", False),
    ],
)
def test_a_comment_that_cuts_a_sentence_is_a_warning(text, cut):
    source = load("config", {"configs/x.yaml": f"# A comment.\n{text}"})
    assert source.value
    assert [warning.error.line for warning in source.warnings] == ([2] if cut else [])


def test_a_cut_sentence_in_front_matter_is_a_warning():
    skill = load("skill", {"skills/x/SKILL.md": "---\nname: x\ndescription: For tickets like #12.\n---\nHelp."})
    assert [warning.error.line for warning in skill.warnings] == [3]


@pytest.mark.parametrize("folder", ["tools", "bundles", "prompts", "prompts/billing", "skills", "schemas"])
def test_a_repositorys_own_files_are_passed_over(tmp_path, folder):
    names = ("README.md", "readme.txt", "README.de.md", "README", "CODEOWNERS", "OWNERS", "LICENSE", "CHANGELOG.md")
    catalog = Catalog(write(tmp_path, SMALL | {f"{folder}/{name}": "Write {{ name }}." for name in names}))
    assert lint(catalog) == lint(catalog, [tmp_path / folder / "README.md"]) == []
    assert catalog.bundle_ids() == ["b"]


@pytest.mark.parametrize("by_digest", [True, False])
def test_a_readme_that_a_bundle_references_is_a_prompt(tmp_path, by_digest):
    digest = load("prompt", {"prompts/x.md": "Hi {{ name }}"}).digest
    bundle = f"spec: {{prompt: '{digest if by_digest else 'README'}', model: m}}"
    catalog = Catalog(write(tmp_path, SMALL | {"prompts/README.md": "Hi {{ name }}", "bundles/b.yaml": bundle}))
    assert catalog.draft("b").bundle.spec.prompt.digest == digest
    assert [each.rule for each in lint(catalog, [tmp_path / "prompts"])] == ["undeclared-variable"]


def test_a_prompt_whose_name_is_only_like_a_repositorys_file_is_listed(tmp_path):
    catalog = Catalog(write(tmp_path, {"prompts/security.md": "Hi", "prompts/readme-writer.md": "Hi"}))
    assert sorted(catalog.loader.ids("prompt")) == ["readme-writer", "security"]


def test_configs_is_another_tools_folder_until_a_bundle_names_a_config(tmp_path):
    write(tmp_path, SMALL | {"configs/nginx.conf": "listen 80;", "configs/app.yaml": "k: 4"})
    assert lint(Catalog(tmp_path)) == []
    write(tmp_path, {"bundles/b.yaml": "spec: {prompt: p, model: m, config: app}"})
    assert [(each.rule, each.path) for each in lint(Catalog(tmp_path))] == [("stray-file", "configs/nginx.conf")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{<<: {a: 1, b: 1}, b: 2}", [("a", 1), ("b", 2)]),
        ("{b: 2, <<: {a: 1, b: 1}, c: 3}", [("b", 2), ("a", 1), ("c", 3)]),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", [("a", 1), ("b", 2)]),
        ("{!!merge <<: {<<: {a: 1}, b: 2}}", [("a", 1), ("b", 2)]),
        ("{'<<': {a: 1}}", [("<<", {"a": 1})]),
    ],
)
def test_a_merge_key_puts_its_keys_in_its_place(text, expected):
    assert list(parse_text(text, "a.yaml").value.items()) == expected


@pytest.mark.parametrize("holder", ["base: &base %s", "x-shared: {reads: &base %s}"])
def test_a_merged_toolset_has_the_digest_of_one_written_out(holder):
    base = "description: Finds., parameters: {type: object}, side_effect: read, sandbox: {egress: none}"
    merged = holder % f"{{{base}}}" + "\ntools: [{<<: *base, name: a}]"
    written_out = f"tools: [{{name: a, {base}}}]"
    assert load("toolset", {"tools/x.yaml": merged}).digest == load("toolset", {"tools/x.yaml": written_out}).digest
    wrong = load("toolset", {"tools/x.yaml": merged.replace("side_effect: read", "side_effect: red") + "\nbse: {}"})
    assert [problem.error.line for problem in wrong.problems] == [1, 3]


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ('{\n"a": 1,\n}', "a trailing comma", 2),
        ("[\n1,\n\n]", "a trailing comma", 2),
        ("// note\n{}", "a comment", 1),
        ('{"a": 1, /* note */\n"b": 2}', "a comment", 1),
        ("{}\n# note", "a comment", 2),
        ("```json\n{}\n```", "a Markdown fence", 1),
        ("Here it is:\n\n```json\n{}\n```", "a Markdown fence", 3),
        ("{'a': 1}", "a single quote", 1),
        ("{\u201ca\u201d: 1}", "a curly quote", 1),
        ("{a: 1}", "a key without quotes", 1),
        ('{"a": True}', "Python's True", 1),
    ],
)
def test_a_mistake_in_json_is_named(text, cause, line):
    with pytest.raises(InvalidInput, match=cause) as caught:
        parse_text(text, "a.json")
    assert caught.value.line == line


@pytest.mark.parametrize(
    "description",
    [
        "Use when: the user asks",
        "Use it. Examples:\\n\\n<example>\\nContext: a test\\n</example>",
        'Examples:\n\n<example>\nuser: "Hi"\n</example>\n<example>\nuser: "Ho"\n</example>',
        "Use when\n  it is this: a test",
        '"Quoted" at first',
        "`code` at first\nargument-hint: [file] [line]",
    ],
)
def test_an_agents_description_need_not_be_valid_yaml(description):
    header = f"---\nname: a\ndescription: {description}\nvariables: [name]\nstop: 1\n---\nHi {{{{ name }}}}"
    assert load("prompt", {"prompts/x.md": header}).first_error().line == header.count("\n") - 1
    source = load("prompt", {"prompts/x.md": header.replace("stop: 1\n", "")})
    assert source.digest == load("prompt", {"prompts/x.md": "---\nvariables: [name]\n---\nHi {{ name }}"}).digest


def test_a_skill_keeps_a_description_that_is_not_valid_yaml():
    text = "---\nname: x\ndescription: Use when: the user\n  asks\nlicense: MIT\n---\nHelp."
    skill = load("skill", {"skills/x/SKILL.md": text}).member().definition
    assert (skill.description, skill.header) == ("Use when: the user asks", {"license": "MIT"})


def test_a_colon_in_other_yaml_gets_a_hint_with_the_line_in_quotes():
    error = load("agent", {"agents/x.yaml": "prompt: p\ndescription: Use when: the user asks"}).first_error()
    assert (error.line, error.hint) == (2, 'Put the text in quotes: description: "Use when: the user asks"')


ROW = {"z": "京都", "a": "B&B <2 km"}
READABLE = '{"z": "京都", "a": "B&B <2 km"}'
ESCAPED = '{"a": "B\\u0026B \\u003c2 km", "z": "\\u4eac\\u90fd"}'


def rendered(member):
    return Renderer(member.definition).render({"row": ROW})[0]["content"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("x.jinja", "{{ row | tojson }}", READABLE),
        ("x.jinja", "{{ row | tojson(ensure_ascii=False) }}", READABLE),
        ("x.jinja", "{{ [row] | map('tojson') | first }}", READABLE),
        ("x.jinja", "{% include '_row.jinja' %}", READABLE),
        ("x.jinja", "{{ row | tojson(1, sort_keys=true) }}", '{\n "a": "B&B <2 km",\n "z": "京都"\n}'),
        ("x.jinja", "---\nreadableJson: false\n---\n{{ row | tojson }}", ESCAPED),
        ("x.prompty", "{{ row | tojson }}", ESCAPED),
    ],
)
def test_tojson_is_readable_except_in_prompty(name, text, expected):
    source = load("prompt", {f"prompts/{name}": text, "prompts/_row.jinja": "{{ row | tojson }}"})
    assert (rendered(source.member()), source.warnings) == (expected, [])
    assert Loader(MemoryTree(member_files(source.member()))).by_id("prompt", "x").digest == source.digest


def test_a_stored_prompt_keeps_its_tojson_and_is_written_back_with_its_digest():
    stored = Member.of("x", Prompt((Message("system", "{{ row | tojson }}"),), {"row": {}}, "jinja"))
    assert rendered(stored) == ESCAPED
    assert Loader(MemoryTree(member_files(stored))).by_id("prompt", "x").digest == stored.digest
    assert not load("prompt", {"prompts/x.jinja": "Use tojson on {{ row }}"}).member().definition.readable_json


@pytest.mark.parametrize(
    ("name", "text"), [("x.prompty", "{{ a | tojson(ensure_ascii=False) }}"), ("x.jinja", "{{ a | join(sep=',') }}")]
)
def test_an_argument_that_a_filter_does_not_take_is_a_warning(name, text):
    (warning,) = load("prompt", {f"prompts/{name}": text}).warnings
    assert "takes no argument" in warning.error.message


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("spec: {reasoning_effort: low}", "Write it as 'reasoningEffort', indented below 'sampling'."),
        ("spec: {engine.args: [--x]}", "Write it as 'args', indented below 'engine'."),
        ("spec: {}\nparallelToolCalls: false", "Write it as 'parallelToolCalls', indented below 'spec'."),
    ],
)
def test_a_key_that_is_one_level_too_high_is_given_its_place(text, hint):
    assert [problem.error.hint for problem in load("serving", {"serving/x.yaml": text}).problems] == [hint]


def test_approval_true_is_told_to_write_always():
    tool = "{name: t, description: d, parameters: {}, side_effect: read, sandbox: {egress: none}, approval: true}"
    (problem,) = load("toolset", {"tools/x.yaml": f"tools: [{tool}]"}).problems
    assert "Write `always`" in problem.error.hint
