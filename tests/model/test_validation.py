import json
import sys
from pathlib import Path

import jsonschema
import jsonschema_rs
import pytest

from catalogctl.model.parse_yaml_json import parse_document
from catalogctl.model.schema_validation import explain, schema_problems, violation_of

SCHEMAS = sorted((Path(__file__).parents[2] / "schemas").glob("*.schema.json"))


def problems(name, text):
    return [str(each) for each in schema_problems(name, parse_document(text.encode(), "f.yaml"))]


@pytest.mark.parametrize("path", SCHEMAS, ids=lambda path: path.name)
def test_shipped_schemas_are_valid(path):
    jsonschema.Draft202012Validator.check_schema(json.loads(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "serving",
            "spec:\n  sampling:\n    top_p: 1",
            ":3: unknown key 'top_p' in spec.sampling. Did you mean 'topP'?",
        ),
        ("bundle", "spec:\n  promt: a", ":2: unknown key 'promt' in spec. Did you mean 'prompt'?"),
        (
            "bundle",
            "spec:\n  prompt: a\n  catalogVer: 2026.10",
            ":3: spec.catalogVer must be text, but is a number. Put it in quotes.",
        ),
        ("bundle", "spec:\n  prompt: {}", ":2: spec.prompt needs 'id' or 'digest'"),
        ("bundle", "kind: Bundle\nspec: {prompt: a}", ":1: kind must be 'CatalogBundle', not 'Bundle'"),
        ("bundle", "metadata: {labels: {catalog.corp/prodcut: a}}\nspec: {prompt: a}", "mean 'catalog.corp/product'?"),
        ("catalog", 'cells: ["a\\n"]', ":1: cells[0] cannot be 'a\\n'. Use up to 63"),
        ("catalog", "lint:\n  exceptions:\n  - {fingerprint: a}", ":3: lint.exceptions[0] lacks the key 'reason'"),
        ("model", f"provider: a\nname: b\nweightDigest: sha256:{'a' * 64}", ":3: the file has 'weightDigest' without"),
        ("prompt", "variables:\n  a: {}\n  '7': []", ":3: variables.7 must be a mapping"),
        ("prompt", "variables:\n  a: {}\n  '007': []", ":3: variables.007 must be a mapping"),
        ("guardrail", "", ":1: the file must be a mapping or a list, but is empty"),
    ],
)
def test_one_mistake_gives_one_message(name, text, expected):
    (problem,) = problems(name, text)
    assert expected in problem


def test_messages_do_not_echo_what_may_be_a_secret():
    value = "tok_" + "Zx81" * 8
    found = problems("catalog", f"cells: [{value}]\n{value}: 1\nsettle: {value}")
    assert len(found) == 3
    assert "Zx81" not in "".join(found)


@pytest.mark.parametrize(
    ("schema", "value", "step"),
    [
        ({"type": "array"}, "a", "Write a list, such as [a, b], even for one item."),
        ({"type": ["null", "object"]}, "[a]", "Write KEY: VALUE pairs, indented below it."),
        ({"type": "integer"}, "1.5", "Write a whole number, such as 100."),
        ({"enum": ["read", "write"]}, "x", "Write 'read' or 'write'."),
        ({"minimum": 1}, "0", "Raise it to 1 or more."),
        ({"uniqueItems": True}, "[a, a]", "Remove the repeat."),
    ],
)
def test_a_schema_without_advice_still_gives_a_next_step(schema, value, step):
    document = parse_document(value.encode(), "f.yaml")
    errors = jsonschema_rs.validator_for(schema).iter_errors(document.value)
    assert [each.hint for each in explain((violation_of(error, schema, document) for error in errors), document)] == [
        step
    ]


def test_the_library_that_rejects_a_file_also_explains_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    assert len(problems("bundle", "spec:\n  promt: a\n  catalogVer: 1")) == 2


@pytest.mark.parametrize(("tools", "reported"), [(50, 50), (500, 100), (20_000, 1)])
def test_the_problems_of_one_file_are_limited(tools, reported):
    assert len(problems("toolset", json.dumps({"tools": [1] * tools}))) == reported
