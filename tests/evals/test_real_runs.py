"""Results that promptfoo and pytest themselves wrote. The model is promptfoo's echo, or a loopback stand-in."""

import json
import secrets
import subprocess
import sys

import pytest

from tests.evals.results import STAMP, attest, counts, means
from tests.support.http_server import Answer, LoopbackServer
from tests.support.promptfoo import evaluate
from tests.support.shop import BUNDLE, PRODUCT

pytestmark = pytest.mark.slow

MET, UNMET = {"type": "contains", "value": "hello"}, {"type": "contains", "value": "goodbye"}
VARIABLES = {"locale": "de", "product_tier": "pro"}
REPLIES = {
    "/chat/completions": {"choices": [{"message": {"content": "hello"}}]},
    "/responses": {"output": [{"type": "message", "content": [{"type": "output_text", "text": "hello"}]}]},
    "/v1/messages": {"content": [{"type": "text", "text": "hello"}]},
    "/v1beta/models/m:generateContent": {"candidates": [{"content": {"parts": [{"text": "hello"}]}}]},
    "/model/m/converse": {"output": {"message": {"content": [{"text": "hello"}]}}},
}


class Model(LoopbackServer):
    def answer(self, exchange):
        if b"refuse me" in exchange.body:
            return Answer(401, f"wrong key: {exchange.headers['authorization']}".encode())
        return Answer(200, json.dumps(REPLIES[exchange.path]).encode())


@pytest.fixture
def model():
    with Model() as server:
        yield server


def echo(digest, tests):
    return {"prompts": ["hello"], "providers": ["echo"], "tags": {STAMP: digest}, "tests": tests}


def asking(providers, *questions):
    tests = [{"vars": VARIABLES | {"question": question}, "assert": [MET]} for question in questions]
    return {"prompts": ["{{question}}"], "providers": providers, "tests": tests}


def rendered(shop, message, *options):
    variables = [f"--var={name}={value}" for name, value in VARIABLES.items()]
    return json.dumps(shop.json("render", BUNDLE, *variables, "--message", message, *options)["request"])


def test_promptfoo_successes_that_show_nothing(shop):
    key = secrets.token_hex(6)
    tests = [
        {"assert": [MET]},
        {"assert": [MET, UNMET], "threshold": 0.5},
        {"assert": [{"type": "assert-set", "assert": [MET]}]},
        {"assert": [UNMET]},
        {"assert": [UNMET], "threshold": 0},
        {"description": "no assertion"},
        {"assert": [UNMET | {"weight": 0}]},
        {"assert": [{"type": "assert-set", "assert": []}]},
        {"assert": [{"type": "assert-set", "weight": 0, "assert": [MET]}]},
        {"assert": [MET], "options": {"transform": "output.no.such"}},
    ]
    config = echo(shop.push(), tests) | {"env": {"GATEWAY_PASS": key}}
    document = attest(shop, evaluate(shop.cwd, config, "-o", "results.junit.xml"))
    assert counts(document) == {"total": 10, "passed": 3, "failed": 2, "unasserted": 4, "errors": 1}
    assert key.encode() not in b"".join(shop.stored().values())
    assert "without assertions" in attest(shop, "results.junit.xml", "--unstamped", code=1)["error"]["message"]


def test_promptfoo_filters_raise_no_score(shop):
    config = echo(shop.push(), [{"description": "easy", "assert": [MET]}, {"description": "hard", "assert": [UNMET]}])
    document = attest(shop, evaluate(shop.cwd, config, "--filter-pattern", "easy"))
    assert counts(document) == {"total": 2, "passed": 1, "missing": 1}


def test_promptfoo_named_scores_are_metrics_and_repeats_add_no_case(shop):
    def scored(name, value):
        return {"type": "javascript", "value": f"({{pass: true, score: {value}, reason: ''}})", "metric": name}

    tests = [
        {"vars": {"question": "a"}, "assert": [scored("tone", 1), scored("wait", 1)]},
        {"vars": {"question": "b"}, "assert": [scored("tone", 0.25), scored("tone", 0.75)]},
        {"description": "twin", "assert": [MET | {"metric": "greets"}]},
        {"description": "twin", "assert": [UNMET | {"metric": "greets"}]},
    ]
    document = attest(shop, evaluate(shop.cwd, echo(shop.push(), tests), "--repeat", "2"))
    assert counts(document) == {"total": 4, "passed": 3, "failed": 1, "repeated": 4}
    assert means(document) == {"tone": (0.75, 2), "wait": (1, 1), "greets": (0.5, 2)}


def test_a_draft_is_evaluated_with_its_own_request_and_then_promoted(shop, model):
    question, key = 'Wo ist "es"? `${x}` \\ \u2028 é\n</script>', secrets.token_hex(16)
    shop("export", "promptfoo", BUNDLE, "--url", model.url, "-o", "evals/bundle.cjs")
    config = asking(["file://bundle.cjs", "echo"], question, '[{"role":"system","content":"x"}]', "refuse me")
    config["tests"].append({"vars": {"question": "no locale"}, "assert": [MET]})
    config["tests"].append({"vars": {"question": "not sent"}, "providerOutput": "hello", "assert": [MET]})
    config["tests"].append(config["tests"][0] | {"description": "asked again"})
    result = evaluate(shop.cwd / "evals", config, env={"VLLM_API_KEY": key})
    expected = {rendered(shop, test["vars"]["question"]) for test in config["tests"][:3]}
    assert {exchange.body.decode() for exchange in model.log} == expected
    assert {exchange.headers["authorization"] for exchange in model.log} == {f"Bearer {key}"}
    assert key not in result.read_text()
    assert str(shop.cwd) not in (shop.cwd / "evals/bundle.cjs").read_text()

    digest = shop.push()
    shop("promote", BUNDLE, "--to", "production", code=1)
    assert counts(attest(shop, result)) == {"total": 6, "passed": 3, "errors": 2, "unstamped": 1, "ignored": 6}
    shop("promote", BUNDLE, "--to", "production")
    assert shop.serves() == digest


def test_a_changed_draft_is_not_evaluated_and_a_published_bundle_still_is(shop, model):
    published, expected = f"{PRODUCT}@{shop.push()}", rendered(shop, "hi")
    shop("export", "promptfoo", BUNDLE, "--url", model.url, "-o", "draft.cjs")
    shop("export", "promptfoo", published, "--url", model.url, "-o", "published.cjs")
    shop.edit_prompt("Be brief.")
    providers = [{"id": f"file://{name}.cjs", "label": name} for name in ("draft", "published")]
    result = evaluate(shop.cwd, asking(providers, "hi"))
    rows = {row["provider"]["label"]: row for row in json.loads(result.read_text())["results"]["results"]}
    assert "has changed since" in rows["draft"]["error"]
    assert rows["published"]["success"]
    assert [exchange.body.decode() for exchange in model.log] == [expected]
    shop.push()
    assert "names the bundle" in attest(shop, result, code=1)["error"]["message"]


def test_each_api_gets_the_request_that_render_shows(shop, model):
    source = f"bundles/{BUNDLE}.yaml"
    spec = {key: value for key, value in shop.read(source)["spec"].items() if key != "servingConfig"}
    (shop.cwd / "serving/short.yaml").write_text(
        json.dumps(
            {
                "apiVersion": "catalog.corp/v1",
                "kind": "ServingConfig",
                "metadata": {"name": "short"},
                "spec": {"sampling": {"maxTokens": 64}},
            }
        )
    )
    shop.update(source, spec=spec | {"servingConfig": "short"})
    names = ["openai", "openai-responses", "anthropic", "gemini", "bedrock"]
    for name in names:
        shop("export", "promptfoo", BUNDLE, "--provider", name, "--model=m", "--url", model.url, "-o", f"{name}.cjs")
    result = evaluate(shop.cwd, asking([f"file://{name}.cjs" for name in names], "hi"))
    expected = [rendered(shop, "hi", "--provider", name, "--model=m") for name in names]
    assert {each.path: each.body.decode() for each in model.log} == dict(zip(REPLIES, expected, strict=True))
    shop.push()
    assert counts(attest(shop, result)) == {"total": 1, "passed": 1, "repeated": 4}


@pytest.mark.parametrize("url", [None, "localhost:8000", "http://me:word@localhost", "http://localhost/?key=word"])
def test_an_address_must_be_plain(shop, url):
    outcome = shop("export", "promptfoo", BUNDLE, *(["--url", url] if url else []), code=2)
    assert "--url" in outcome.err
    assert ":word" not in outcome.err and "=word" not in outcome.err


SUITE = """
import pytest

@pytest.fixture(scope="session", autouse=True)
def stamp(record_testsuite_property):
    record_testsuite_property("catalog_bundle_digest", "DIGEST")

@pytest.mark.parametrize("n", [1, 2])
def test_passes(n, record_property): record_property("recall", n / 4)
def test_fails(): assert False
def test_errs(absent): pass
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_expected_to_fail(): assert False
"""


def test_pytest_results(shop):
    (shop.cwd / "test_eval.py").write_text(SUITE.replace("DIGEST", shop.push()))

    def run(selection):
        command = [sys.executable, "-m", "pytest", "test_eval.py", "--junitxml=out.xml", "-k", selection]
        subprocess.run(command, cwd=shop.cwd, capture_output=True, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
        return "out.xml"

    document = attest(shop, run("test"))
    assert means(document) == {"recall": (0.375, 2)}
    assert counts(document) == {"total": 6, "passed": 2, "failed": 1, "errors": 1, "skipped": 2}
    assert attest(shop, run("skipped"), "--unstamped")["score"] == 0
    assert "no cases" in attest(shop, run("nothing"), "--unstamped", code=1)["error"]["message"]
