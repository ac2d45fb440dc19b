"""A changed source file gives findings, or a bundle that can be compared, written out and rendered."""

import json
import shutil

import pytest
import yaml

from catalogctl.diff.bundles import diff_bundles
from catalogctl.lint.run import lint
from catalogctl.model.parse_yaml_json import parse_document
from catalogctl.source.catalog import Catalog
from catalogctl.source.write_bundle import bundle_files
from catalogctl.templates.renderer import Renderer
from tests.fuzz.mutation import as_bytes, changed_text, changed_value, fuzz, refusing
from tests.prompts.support import read, rewritten
from tests.support.cli import ROOT

SCHEMA_WORDS = (
    *("type", "properties", "required", "items", "prefixItems", "enum", "const", "default", "pattern", "format"),
    *("anyOf", "oneOf", "allOf", "not", "if", "$ref", "$defs", "$id", "$schema", "$anchor", "$dynamicRef", "minimum"),
    *("multipleOf", "maxLength", "additionalProperties", "patternProperties", "dependentRequired", "id", "digest"),
)
SCHEMA = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"anyOf": [{"enum": [1, "x"]}, {"type": "null"}]}},
    "required": ["a"],
    "$defs": {"a": {"type": "array", "items": {"type": "string", "pattern": "^a+$"}}},
}
VALUES = {"name": "x", "n": 3, "flag": True, "list": [{"a": 1}, {"a": "b"}], "map": {"a": ["b"], "c": None}}
CONVERSATION = [{"role": "user", "content": "Hello"}]
BESIDE = {"_part.prompt": "Part {{name}}", "_part.jinja": "{% macro m(a) %}{{ a }}{% endmacro %}", "i.json": "[]"}

HANDLEBARS = """{{role "system"}}{{! note }}{{!-- }} --}}Hi {{~name~}} {{{name}}} \\{{name}} {{> part name="y"}}
{{#each list as |item at|}}{{@index}}{{item.a}}{{../name}}{{this.[a]}}{{else}}none{{/each}}
{{#if (not flag)}}a{{else if n}}{{json map indent=2}}{{else}}{{lookup list 0}}{{/if}}{{len list}}
{{#with map}}{{a.length}}{{@root.n}}{{/with}}{{#ifEquals n 3}}{{list.[0].a}}{{/ifEquals}}{{^flag}}no{{/flag}}
{{history}}{{role "user"}}{{media url="https://example.com/a.png" contentType="image/png"}}"""
HANDLEBARS_WORDS = (
    *("{{", "}}", "{{#", "{{/", "{{>", "{{else}}", "{{{{raw}}}}", "{{#*inline 'a'}}", "{{#if n}}" * 400, "../", "@"),
    *(
        "this",
        "null",
        "true",
        "-1",
        "1.5",
        "(len n)",
        "(gt n map)",
        "(lookup map list)",
        "(json n indent=map)",
        *VALUES,
    ),
)
JINJA = """{% import "_part.jinja" as p %}{% set x = n + 1 %}{# note #}Hi {{ name|upper }} {{ p.m(x) }}
{% for item in list if item.a %}{{ loop.index }}{{ item["a"] }}{% else %}none{% endfor -%}
{% if flag and n > 2 %}{{ map|tojson(indent=2) }}{% elif name is defined %}{{ name[1:] ~ "a" * n }}{% endif %}
{% raw %}{{ a }}{% endraw %}{{ list|map(attribute="a")|join(", ") }}{% include "_part.jinja" %}{{ "%s" % name }}"""
JINJA_WORDS = (
    *("{{", "}}", "{%", "%}", "{% endfor %}", "{% break %}", "{% block a %}{% endblock %}", "{% if n %}" * 200, "none"),
    *(
        "**",
        "//0",
        "|int",
        "|round(n)",
        "|center(n)",
        "|batch(0)",
        "|sort",
        "|first",
        "range(n)",
        "(a=1, a=2)",
        *VALUES,
    ),
    *(
        "{% for a in list %}" * 25 + "{% endfor %}" * 25,
        "+n" * 400,
        "|upper" * 400,
        "{% extends name %}",
        "loop",
        "self",
    ),
)
MUSTACHE = "system:\nHi {{name}} {{&name}}\n{{#list}}{{a}}{{.}}{{/list}}{{^flag}}no{{/flag}}\nuser:\n{{map.a}}"
PICOSCHEMA = {
    "name": "string, a name",
    "n?": "integer",
    "flag?(enum, yes or no)": [True, False],
    "list(array, some)": {"a": "any"},
    "map?(object)": {"a(array)": "string", "(*)": "any"},
}
PICOSCHEMA_WORDS = ("(array)", "(enum)", "(object)", "(*)", "?", "null", "a?(enum)", *SCHEMA_WORDS)
OWN = {"variables": {name: {} for name in VALUES}, "sampling": {"topP": 0.5}, "stop": ["a"], "outputSchema": SCHEMA}
MESSAGES = [{"role": "system", "content": "Hi {{ name }}"}, {"role": "user", "content": "{{n}} ${{ a.b }}"}]
# Each file's header, its body if it has one, and the words of its language.
PROMPTS = {
    "plain.md": (OWN | {"variables": {"name": {"type": "string", "default": "y"}}}, "Hi {{ name }}", SCHEMA_WORDS),
    "handlebars.md": (OWN | {"syntax": "handlebars"}, HANDLEBARS, HANDLEBARS_WORDS),
    "a.jinja": (OWN, JINJA, JINJA_WORDS),
    "a.yaml": (OWN | {"messages": MESSAGES}, None, SCHEMA_WORDS),
    "a.prompt": (
        {
            "model": "openai/gpt-4o",
            "config": {"temperature": 0.5, "maxOutputTokens": 9, "stopSequences": ["a"]},
            "input": {"schema": PICOSCHEMA, "default": {"name": "y"}},
            "output": {"format": "json", "schema": PICOSCHEMA},
            "tools": ["look"],
        },
        HANDLEBARS,
        HANDLEBARS_WORDS,
    ),
    "picoschema.prompt": ({"input": {"schema": PICOSCHEMA}, "output": {"schema": SCHEMA}}, "Hi", PICOSCHEMA_WORDS),
    "new.prompty": (
        {
            "model": {"id": "gpt-4o", "connection": "${file:i.json}", "options": {"temperature": "${env:HEAT:1}"}},
            "inputs": [{"name": "name", "kind": "string", "default": "y"}, {"name": "turns", "kind": "thread"}],
            "outputs": [
                {"name": "a", "kind": "array", "items": {"kind": "string", "enumValues": ["a"]}, "required": True},
                {"name": "b", "kind": "object", "properties": [{"name": "c", "kind": "float"}]},
            ],
            "template": {"format": {"kind": "mustache"}},
        },
        MUSTACHE,
        HANDLEBARS_WORDS,
    ),
    "old.prompty": (
        {
            "model": {
                "api": "chat",
                "parameters": {
                    "stop": ["a"],
                    "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
                },
            },
            "inputs": {"name": {"type": "string"}, "n": 3},
            "sample": {"name": "y"},
            "template": "jinja2",
        },
        "system:\nHi {{ name }}\n{% for a in list %}\n# user[name=a]:\n{{ a.a }} ![i](https://a.example/b)\n"
        "{% endfor %}",
        JINJA_WORDS,
    ),
    "a.prompt.yml": (
        {
            "modelParameters": {"maxCompletionTokens": 9},
            "responseFormat": "json_schema",
            "jsonSchema": json.dumps({"schema": SCHEMA}),
            "messages": MESSAGES,
        },
        None,
        SCHEMA_WORDS,
    ),
}
YAML = """%YAML 1.2
---
a: &x [1, -2.5e3, 0x1f, ~, "b\\u00e9", 'c']
? d
: *x
e: |+
  f

g: >-
  h
i: {j: !!str 1}
"""


def file_text(header, body):
    return json.dumps(header, indent=1) if body is None else f"---\n{json.dumps(header, indent=1)}\n---\n{body}\n"


@pytest.mark.parametrize("name", PROMPTS)
def test_the_unchanged_prompts_render(name):
    prompt = read(name, file_text(*PROMPTS[name][:2]), BESIDE).member().definition
    assert "Hi" in str(Renderer(prompt).render(VALUES, CONVERSATION))


@pytest.mark.parametrize("name", PROMPTS)
@fuzz(25)
def test_a_prompt_is_refused_or_renders_and_is_written_back(name, chance):
    header, body, words = PROMPTS[name]
    if chance.random() < 0.15:
        text = changed_text(chance, file_text(header, body), words)
    elif body and len(body) > 20 and chance.random() < 0.6:
        text = file_text(header, changed_text(chance, body, words))
    else:
        text = file_text(changed_value(chance, header, words), body)
    with refusing():
        member = read(name, as_bytes(text), BESIDE).member()
        assert rewritten(member).digest == member.digest
        values = changed_value(chance, VALUES) if chance.random() < 0.3 else VALUES
        Renderer(member.definition).render(values if isinstance(values, dict) else {}, CONVERSATION)


@fuzz(200)
def test_yaml_is_refused_or_gives_what_json_can_hold(chance):
    with refusing():
        value = parse_document(as_bytes(changed_text(chance, YAML)), "a.yaml").value
        assert json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) == value


@pytest.fixture(scope="module", params=["shop", "hotel"])
def example(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("fuzz") / request.param
    shutil.copytree(ROOT / "examples" / request.param, root, ignore=shutil.ignore_patterns("keys", ".catalog"))
    if request.param == "shop":
        (root / "schemas/refund-order.json").write_text(json.dumps(SCHEMA))
    catalog = Catalog(root)
    [bundle_id] = catalog.bundle_ids()
    return root, sorted(path for path in root.rglob("*") if path.is_file()), catalog.draft(bundle_id)


@fuzz(20)
def test_any_file_of_a_catalog_gives_findings_or_a_bundle(example, chance):
    root, paths, draft = example
    path = chance.choice(paths)
    before = path.read_text()
    if path.suffix != ".md" and chance.random() < 0.8:
        path.write_text(json.dumps(changed_value(chance, yaml.safe_load(before), SCHEMA_WORDS)))
    else:
        path.write_bytes(as_bytes(changed_text(chance, before)))
    try:
        catalog, linted = Catalog(root), False
        with refusing():
            lint(catalog)
            linted = True
            bundle = catalog.draft(draft.id).bundle
            assert bool(diff_bundles(draft.bundle, bundle).changes) == (bundle.digest != draft.bundle.digest)
            bundle_files(bundle)
        assert linted
    finally:
        path.write_text(before)
