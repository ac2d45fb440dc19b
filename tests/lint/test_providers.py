import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from catalogctl.lint.run import lint
from catalogctl.request.providers.base import Provider
from catalogctl.source.catalog import Catalog
from tests.support.catalog_files import json_values, write

OBJECT = "{type: object, properties: {}}"
NO_ITEMS = "\n      type: object\n      properties:\n        tags: {type: array}"


def toolset(name="look_up", parameters=OBJECT, key="parameters"):
    head = f"  - description: Looks.\n    name: {name}\n    side_effect: read\n    sandbox: {{egress: none}}\n"
    return f"tools:\n{head}    {key}: {parameters}\n"


def bundle(*lines):
    return "apiVersion: catalog.corp/v1\nkind: CatalogBundle\nspec:\n" + "".join(f"  {line}\n" for line in lines)


def findings(root, files, provider="openai", paths=()):
    base = {
        "catalog.yaml": "{}",
        "prompts/p.md": "Be brief.",
        "models/m.yaml": f"name: the-model\nprovider: {provider}\n",
        "tools/t.yaml": toolset(),
        "serving/s.yaml": "spec:\n  sampling: {maxTokens: 64}\n",
        "bundles/b.yaml": bundle("prompt: p", "model: m", "toolset: t", "servingConfig: s"),
    }
    found = lint(Catalog(write(root, base | files)), [root / path for path in paths])
    return [(each.severity, f"{each.path}:{each.line}", each.message) for each in found if each.rule == "provider"]


@pytest.mark.parametrize(
    ("tools", "line", "providers", "cause"),
    [
        (toolset(parameters=NO_ITEMS), 9, "openai, openai-responses and gemini", "tags is an array without items"),
        (toolset("get weather"), 3, "openai, openai-responses, anthropic, gemini and bedrock", "' ' at position 4"),
        (
            toolset(parameters="{type: string}"),
            6,
            "openai, openai-responses, anthropic, vllm, gemini and bedrock",
            "type is not 'object'",
        ),
    ],
)
def test_a_tool_is_named_with_its_place_and_who_would_refuse_it(tmp_path, tools, line, providers, cause):
    found = findings(tmp_path, {"tools/t.yaml": tools, "tools/unused.yaml": tools})
    assert [each[:2] for each in found] == [("error", f"tools/t.yaml:{line}"), ("warning", f"tools/unused.yaml:{line}")]
    assert found[0][2].startswith("openai would refuse the tool '")
    assert found[1][2].startswith(f"{providers} would refuse the tool '")
    assert all(message.endswith(cause) for _, _, message in found)
    assert findings(tmp_path, {"tools/t.yaml": tools}, paths=["tools/t.yaml"]) == found[:1]


def test_a_tool_that_its_provider_takes_is_no_finding(tmp_path):
    assert findings(tmp_path, {"tools/t.yaml": toolset("maps.search")}, "gemini") == []


@pytest.mark.parametrize(
    ("provider", "files", "place", "cause"),
    [
        ("opnai", {}, "models/m.yaml:2", "'opnai' is not a provider"),
        ("openai", {"serving/s.yaml": "spec:\n  sampling:\n    seed: 1\n    topK: 4"}, "serving/s.yaml:4", "topK 4"),
        ("openai", {"serving/s.yaml": "spec:\n  sampling:\n    temperature: 3"}, "serving/s.yaml:3", "no provider"),
        ("bedrock", {"serving/s.yaml": "spec:\n  sampling:\n    temperature: 2"}, "serving/s.yaml:3", "at most 1"),
        ("openai-responses", {"serving/s.yaml": "spec:\n  stop: END"}, "serving/s.yaml:2", "refuse stop"),
        ("openai", {"serving/s.yaml": "spec:\n  engine: {dtype: half}"}, "serving/s.yaml:2", "self-hosted"),
        ("openai", {"serving/s.yaml": "spec: {strict: true}"}, "tools/t.yaml:6", "allows other properties"),
        ("anthropic", {"bundles/b.yaml": bundle("prompt: p", "model: m")}, "bundles/b.yaml:5", "needs maxTokens"),
        (
            "openai",
            {"tools/t.yaml": toolset(key="schema", parameters="a"), "schemas/a.yaml": NO_ITEMS},
            "schemas/a.yaml:4",
            "the tool 'look_up'",
        ),
        (
            "gemini",
            {"serving/s.yaml": "spec: {structuredOutput: a}", "schemas/a.yaml": "type: string\npattern: x"},
            "schemas/a.yaml:2",
            "the output schema: pattern",
        ),
        (
            "openai",
            {"tools/t.yaml": toolset("a.b").replace("    side_effect: read\n", "")},
            "tools/t.yaml:3",
            "the tool 'a.b'",
        ),
    ],
)
def test_a_finding_is_at_the_line_to_change(tmp_path, provider, files, place, cause):
    [(severity, where, message)] = findings(tmp_path, files, provider)
    assert (severity, where) == ("error", place)
    assert cause in message


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("q.prompt", "---\nconfig:\n  temperature: 1\n  topK: 0\n---\nHi", 4, "topK 0"),
        ("q.yaml", "\nmessages: [{role: user, content: Hi}, {role: system, content: Late}]", 2, "system message"),
    ],
)
def test_a_prompts_own_settings_and_roles_are_judged_in_its_file(tmp_path, name, text, line, cause):
    files = {f"prompts/{name}": text, "bundles/b.yaml": bundle("prompt: q", "model: m")}
    [(_, where, message)] = findings(tmp_path, files, "gemini")
    assert where == f"prompts/{name}:{line}"
    assert cause in message


def test_an_agents_provider_judges_only_the_agents_tools(tmp_path):
    files = {
        "tools/t.yaml": toolset("a.mine") + toolset("a.other").removeprefix("tools:\n"),
        "models/o.yaml": "{provider: openai, name: other}",
        "agents/a.yaml": "{prompt: p, model: o, tools: [a.mine]}",
        "bundles/b.yaml": bundle("prompt: p", "model: m", "toolset: t", "agents: [a]"),
    }
    assert findings(tmp_path, files, "gemini") == [
        ("error", "tools/t.yaml:3", "openai would refuse the tool 'a.mine': its name has '.' at position 2")
    ]


def test_a_shared_toolset_is_judged_once_for_each_provider(tmp_path, monkeypatch):
    judged, judge = [], Provider.tool_objections
    monkeypatch.setattr(Provider, "tool_objections", lambda self, *rest: judged.append(self) or judge(self, *rest))
    findings(tmp_path, {f"bundles/b{n}.yaml": bundle("prompt: p", "model: m", "toolset: t") for n in range(20)})
    assert len(judged) == len(set(judged)) == 6


KEYWORDS = ["type", "properties", "required", "items", "enum", "$ref", "$defs", "anyOf", "format", "minItems"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(KEYWORDS), json_values, max_size=4), st.sampled_from(["openai", "anthropic"]))
def test_a_schema_of_any_shape_gets_findings_and_no_exception(tmp_path, schema, provider):
    files = {
        "schemas/a.json": json.dumps(schema),
        "tools/t.yaml": toolset(key="schema", parameters="a"),
        "serving/s.yaml": "spec: {strict: true, structuredOutput: a}",
    }
    assert findings(tmp_path, files, provider)


@pytest.mark.parametrize(("provider", "expected"), [("anthropic", []), ("gemini", ["warning"]), ("bedrock", ["error"])])
def test_an_image_is_judged_by_its_provider(tmp_path, provider, expected):
    files = {
        "catalog.yaml": "{}",
        "prompts/look.prompt": "Describe {{media url=photo}}",
        "models/m.yaml": f"{{provider: {provider}, name: m}}",
        "serving/s.yaml": "spec: {sampling: {maxTokens: 64}}",
        "bundles/b.yaml": "spec: {prompt: look, model: m, servingConfig: s}",
    }
    write(tmp_path, files)
    assert [each.severity for each in lint(Catalog(tmp_path))] == expected
