import json
import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.lint.run import lint, lint_drafts
from catalogctl.model.document import children, parse_document
from catalogctl.model.errors import UsageError
from catalogctl.source.catalog import Catalog
from tests.support.catalog_files import (
    BUNDLE,
    BUNDLE_FILE,
    PROMPT_FILE,
    SERVING_FILE,
    SHOP,
    TOOLS_FILE,
    copy_shop,
    edit,
    json_values,
    write,
)

SCHEMA_FILE = "schemas/refund-order.json"
GUARDRAIL_FILE = "guardrails/support-pii.yaml"
TOKEN = "gh" + "p_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))
ESCAPED = "".join(f"\\u{ord(character):04x}" for character in TOKEN)


def places(findings):
    return [(each.rule, each.path, each.line) for each in findings]


def test_the_example_lacks_only_its_keys(shop_folder):
    assert lint(Catalog(shop_folder)) == []
    write(shop_folder, {"trust.yaml": (SHOP / "trust.yaml").read_bytes()})
    findings = lint(Catalog(shop_folder))
    assert {(each.rule, each.severity, each.path) for each in findings} == {
        ("missing-reference", "warning", "trust.yaml")
    }
    assert len(findings) == (shop_folder / "trust.yaml").read_text().count(".pub") > 1


@pytest.mark.parametrize(
    ("path", "old", "new", "rule", "line", "cause"),
    [
        (PROMPT_FILE, "Offer a", "{{user-name}}", "undeclared-variable", 8, "'user-name' is not declared"),
        (PROMPT_FILE, "type: string", "type: strng", "schema", 3, "Did you mean 'string'?"),
        (TOOLS_FILE, '"refund_order"', '"get_order"', "schema", 17, "already defined on line 5"),
        (TOOLS_FILE, '"side_effect": "read",', "", "schema", 4, "'get_order' is unclassified"),
        (TOOLS_FILE, '"amount_usd"', '"amount"', "schema", 22, "Did you mean 'amount_usd'?"),
        (TOOLS_FILE, '"amount_usd"', '"order_id"', "schema", 22, "is not a number"),
        (TOOLS_FILE, '"amount_argument": "amount_usd",', "", "schema", 21, "every call will need approval"),
        (TOOLS_FILE, '"schema": "refund-order",', "", "schema", 16, "needs 'parameters' or 'schema'"),
        (TOOLS_FILE, '"refund-order",', '"refund-order", "parameters": {"$ref": "#"},', "schema", 16, "not both"),
        (TOOLS_FILE, '["order_id"]', '"order_id"', "schema", 10, "required must be a list"),
        (TOOLS_FILE, '"refund-order"', '"refund"', "missing-reference", 19, "Did you mean 'refund-order'?"),
        (SCHEMA_FILE, '"type": "string"', '"$ref": "other.json"', "schema", 4, "points outside"),
        (SCHEMA_FILE, '"type": "string"', '"$ref": "#/$defs/id"', "schema", 4, "which is not there"),
        (SCHEMA_FILE, '"type": "string"', '"pattern": "("', "schema", 4, "pattern is not valid"),
        (SCHEMA_FILE, '"object",', '"object", "$schema": "urn:mine",', "schema", 2, "no known draft"),
        (SCHEMA_FILE, '"object",', '"object"', "syntax", 3, "not valid JSON"),
        (SERVING_FILE, '"sha256:' + "fb01" * 16, '"small:latest', "mutable-reference", 10, "can change"),
        (SERVING_FILE, "  stop:", "  chatTemplate: a\n  stop:", "missing-reference", 6, "no prompt 'a', needed by"),
        (BUNDLE_FILE, "@sha256:" + "77aa" * 16, ":latest", "mutable-reference", 15, "can change"),
        (BUNDLE_FILE, "spec:", "spec:\n  weightUri: example.com/w:1", "mutable-reference", 10, "can change"),
        (BUNDLE_FILE, "spec:", f"spec:\n  weightUri: w@sha256:{'0' * 64}", "pin-mismatch", 10, "not the weightDigest"),
        (BUNDLE_FILE, "v4}", f"v4, schemaDigest: 'sha256:{'0' * 64}'}}", "pin-mismatch", 12, "the pin is"),
        (BUNDLE_FILE, "product: support-agent", "product: other", "schema", 12, "allowlist.product"),
        ("catalog.yaml", "[us-east], ", "[useast], ", "missing-reference", 4, "Did you mean 'us-east'?"),
    ],
)
def test_one_mistake_gives_one_finding(shop_folder, path, old, new, rule, line, cause):
    (shop_folder / "releases.yaml").unlink()  # It names the product, so it would rightly get a finding too.
    edit(shop_folder, path, old, new)
    findings = lint(Catalog(shop_folder))
    assert places(findings) == [(rule, path, line)]
    assert cause in f"{findings[0].message} {findings[0].hint}"
    assert lint_drafts(Catalog(shop_folder), [BUNDLE]) == findings


@pytest.mark.parametrize(
    "draft", ["https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-04/schema#"]
)
def test_every_keyword_that_breaks_its_draft_is_listed(shop_folder, draft):
    write(shop_folder, {"schemas/a.yaml": f"$schema: '{draft}'\ntype: strng\nrequired: a\nminLength: -1\n"})
    assert [each.line for each in lint(Catalog(shop_folder)) if each.path == "schemas/a.yaml"] == [2, 3, 4]


def test_literal_prompts_and_data_in_schemas_pass(shop_folder):
    write(shop_folder, {"prompts/a.md": "---\nsyntax: literal\n---\n{{ a }}"})
    write(shop_folder, {"schemas/a.yaml": "properties: {$ref: {$ref: '#'}}\nconst: {$ref: elsewhere}"})
    assert lint(Catalog(shop_folder)) == []


def test_all_findings_come_in_one_run_and_once(shop_folder):
    write(
        shop_folder,
        {"bundles/twin.yaml": (shop_folder / BUNDLE_FILE).read_bytes(), GUARDRAIL_FILE: "a: [", "tools/notes.md": ""},
    )
    edit(shop_folder, BUNDLE_FILE, "catalogVer", "catalogVersion")
    edit(shop_folder, BUNDLE_FILE, "id: support-system", "id: absent")
    edit(shop_folder, BUNDLE_FILE, "@sha256:" + "77aa" * 16, ":1")
    in_bundle = [
        ("schema", BUNDLE_FILE, 10),
        ("missing-reference", BUNDLE_FILE, 11),
        ("mutable-reference", BUNDLE_FILE, 15),
    ]
    shared = [("syntax", GUARDRAIL_FILE, 1)]
    assert places(lint(Catalog(shop_folder))) == [*in_bundle, *shared, ("stray-file", "tools/notes.md", 1)]
    assert places(lint_drafts(Catalog(shop_folder), ["twin"])) == shared
    assert places(lint(Catalog(shop_folder), [shop_folder / "serving"])) == shared
    with pytest.raises(UsageError, match="outside the catalog"):
        lint(Catalog(shop_folder), [shop_folder.parent])


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("domain:", "domian:", 4), ("publisher: [ci]", "publisher: [cj]", 17), ("keys/ci.pub", "'-----BEGIN x'", 6)],
)
def test_mistakes_in_the_policy(shop_folder, old, new, line):
    write(shop_folder, {"trust.yaml": (SHOP / "trust.yaml").read_bytes()})
    edit(shop_folder, "trust.yaml", old, new)
    assert places(each for each in lint(Catalog(shop_folder)) if each.severity == "error") == [
        ("schema", "trust.yaml", line)
    ]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("prompts/a.md", f"Hello.\nUse {TOKEN} to log in."),
        ("guardrails/a.yaml", f"a: 1\n# {TOKEN}"),
        ("guardrails/a.yaml", f'a: 1\nb: "say \\"{TOKEN}\\""'),
        ("guardrails/a.yaml", f'a: 1\nb: "{TOKEN[:14]}\\\n  {TOKEN[14:28]}\\\n  {TOKEN[28:]}"'),
        ("guardrails/a.json", f'{{\n"{ESCAPED}": 1}}'),
    ],
    ids=["prose", "comment", "beside escapes", "folded", "escaped key"],
)
def test_a_secret_is_found_once_never_shown_and_can_be_excepted(shop_folder, path, text):
    (finding,) = lint(Catalog(write(shop_folder, {path: text})))
    assert (finding.rule, finding.severity, finding.path, finding.line) == ("secret", "error", path, 2)
    assert TOKEN[4:12] not in repr(finding)
    write(
        shop_folder,
        {"catalog.yaml": f"lint: {{exceptions: [{{fingerprint: '{finding.fingerprint}', reason: made up}}]}}"},
    )
    assert lint(Catalog(shop_folder)) == []


def test_other_findings_do_not_show_a_secret(shop_folder):
    edit(shop_folder, BUNDLE_FILE, "{id: support-system}", f"{TOKEN}\n  {TOKEN}: 1")
    findings = lint(Catalog(shop_folder))
    assert {each.rule for each in findings} == {"secret", "schema", "missing-reference"}
    assert TOKEN[4:12] not in repr(findings)


def test_a_flood_of_findings_is_cut_and_says_so(shop_folder):
    findings = lint(Catalog(write(shop_folder, {"prompts/a.md": "{{ a }}\n" * 5000})))
    assert len(findings) == 101
    assert "more findings follow" in findings[-1].message


def slots(value):
    for key, item in children(value):
        yield value, key
        yield from slots(item)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([BUNDLE_FILE, TOOLS_FILE, SERVING_FILE, SCHEMA_FILE, "catalog.yaml"]), json_values, st.data())
def test_whatever_lint_lets_pass_has_a_draft(tmp_path_factory, path, value, data):
    shop_folder = copy_shop(tmp_path_factory.mktemp("lint") / "shop")
    document = parse_document((shop_folder / path).read_bytes(), path).value
    holder, key = data.draw(st.sampled_from(list(slots(document))))
    holder[key] = value
    catalog = Catalog(write(shop_folder, {path: json.dumps(document)}))
    errors = [each for each in lint(catalog) if each.severity == "error"]
    assert all(each.hint for each in errors)
    assert errors or (catalog.settings.cells and catalog.draft(BUNDLE).bundle.members)
