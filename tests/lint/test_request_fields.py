"""Lint's checks reach every key by which a release holds the whole request."""

import random
import string

import pytest

from catalogctl.lint.run import lint
from catalogctl.source.catalog import Catalog
from tests.support.catalog_files import edit, write
from tests.support.whole_request import FILES

TOKEN = "gh" + "p_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))
ESCAPED = "".join(f"\\u{ord(character):04x}" for character in TOKEN)
WHEN = "{properties: {id: {minimum: 100}}}"


def findings(root, path, old, new):
    edit(write(root, FILES), path, old, new)
    return [each for each in lint(Catalog(root)) if each.path == path and each.rule != "provider"]


@pytest.mark.parametrize(
    ("path", "old", "new", "rule", "message"),
    [
        ("bundles/b.yaml", "[find]", "[fnd]", "missing-reference", "no tool 'fnd'"),
        ("prompts/sort.yaml", "name: find", "name: fnd", "missing-reference", "no tool 'fnd'"),
        ("prompts/sort.yaml", '{"id": 7}', '{"id": "7"}', "schema", "do not fit the schema of the tool 'find'"),
        ("tools/t.yaml", "name: search", "name: find", "schema", "already defined"),
        ("tools/t.yaml", "minimum: 100", "minimum: high", "schema", "minimum must be a number"),
        ("tools/t.yaml", WHEN, "{$ref: other.json}", "schema", "points outside"),
        ("tools/t.yaml", WHEN, "{id: {minimum: 100}}", "schema", "'id' is no keyword"),
        ("tools/t.yaml", WHEN, "{properties: {ids: {}}}", "schema", "no argument 'ids'"),
        ("tools/t.yaml", WHEN, "{anyOf: [{required: [ids]}]}", "schema", "no argument 'ids'"),
        ("serving/s.yaml", "model: small", "model: smal", "missing-reference", "no model 'smal'"),
        ("serving/s.yaml", "model: small", f"model: {{id: small, digest: 'sha256:{'0' * 64}'}}", "pin-mismatch", "pin"),
        ("serving/s.yaml", "spec:", "spec:\n  router: {fallbackModel: gpt}", "mutable-reference", "'gpt'"),
        ("agents/desk.yaml", "short", "shrt", "missing-reference", "no serving 'shrt'"),
    ],
)
def test_a_mistake_is_one_finding(tmp_path, path, old, new, rule, message):
    (finding,) = findings(tmp_path, path, old, new)
    assert finding.rule == rule
    assert message in finding.message


def test_a_header_is_compared_with_its_prompts_own_model_and_serving_config(tmp_path):
    own = "sampling: {reasoningEffort: high, maxTokens: 9}\nmessages:"
    (finding,) = findings(tmp_path, "prompts/sort.yaml", "messages:", own)
    assert finding.message.startswith("sampling.maxTokens has no effect")


def test_the_id_of_a_hosted_model_is_no_mutable_reference(tmp_path):
    assert findings(tmp_path, "serving/s.yaml", "spec:", "spec:\n  router: {fallbackModel: small}") == []


@pytest.mark.parametrize(
    ("value", "rule"),
    [(TOKEN, "secret"), (ESCAPED, "secret"), ("${env:API_KEY}", "secret-ref"), ("a\\u202eb", "hidden-text")],
    ids=["secret", "escaped secret", "reference", "hidden text"],
)
@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("configs/app.yaml", "4", '"%s"'),
        ("serving/s.yaml", "verbosity: low", 'verbosity: "%s"'),
        ("serving/s.yaml", "64", '"%s"'),
        ("tools/t.yaml", "web_search", '"%s"'),
        ("tools/t.yaml", "minimum: 100", 'const: "%s"'),
        ("prompts/sort.yaml", '{"id": 7}', '{"note": "%s"}'),
    ],
)
def test_the_scans_reach_every_field(tmp_path, path, old, new, value, rule):
    assert (rule, "error") in [(each.rule, each.severity) for each in findings(tmp_path, path, old, new % value)]
