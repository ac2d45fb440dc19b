"""From files to lint, `render` and a release: own settings, fallbacks and the application's config."""

import json
from collections import Counter

import pytest

from catalogctl.lint.run import lint
from catalogctl.model.errors import NotFound
from catalogctl.runtime.release import PreparedBundle
from catalogctl.source.catalog import Catalog
from tests.request.catalog import FILES, ONE_SYSTEM
from tests.request.sdks import check_body
from tests.support.catalog_files import write

HELLO = [{"role": "user", "content": "Hello"}]
DIGEST = "sha256:" + "a" * 64


@pytest.fixture
def release(tmp_path):
    catalog = Catalog(write(tmp_path, FILES))
    assert lint(catalog) == []
    return PreparedBundle(catalog.draft("b").bundle, Counter()).release("production", 1, "published", None)


def test_a_further_prompt_and_an_agent_have_their_own_settings(release):
    assert release.request(None, HELLO, prompt="classify") == {
        "model": "gpt-4.1-nano",
        "messages": [{"role": "system", "content": "Name the topic."}, *HELLO],
        "max_completion_tokens": 20,
    }
    check_body("anthropic", body := release.request(None, HELLO, agent="desk"))
    assert (body["max_tokens"], [each["name"] for each in body["tools"]]) == (8000, ["web_search"])
    check_body("openai-responses", body := release.request(None, HELLO))
    assert (body["reasoning"], list(body["text"]), len(body["tools"])) == (
        {"effort": "high"},
        ["format", "verbosity"],
        2,
    )
    outcomes = [release.authorize("look_up", {}, prompt=id).outcome for id in (None, "main", "classify", "gone")]
    assert outcomes == ["allow", "allow", "deny", "deny"]


def test_each_fallback_builds_its_own_request(release):
    claude, spare = release.fallbacks
    assert (claude.provider, claude.model, claude.fallback) == ("anthropic", "claude-opus-5-5", 1)
    check_body("anthropic", body := claude.request(HELLO))
    assert (body["thinking"], body["max_tokens"], "output_config" in body) == ({"type": "adaptive"}, 8000, False)
    assert spare.request(HELLO) == release.request(None, HELLO) | {"model": "gpt-5.5"}
    assert [each.model for each in claude.fallbacks] == ["gpt-5.5"]
    assert release.target(prompt="classify").fallbacks == []
    for number in (3, -1):
        with pytest.raises(NotFound, match=f"no fallback {number}"):
            release.request(None, HELLO, fallback=number)


def test_span_attributes_name_what_the_call_used(release):
    assert release.target().span_attributes == release.span_attributes
    named = ("gen_ai.prompt.name", "gen_ai.request.model", "gen_ai.agent.name", "catalog.fallback")
    for target, expected in (
        (release.target(prompt="classify"), ("classify", "gpt-4.1-nano", None, None)),
        (release.target(agent="desk"), ("classify", "claude-opus-5-5", "desk", None)),
        (release.fallbacks[0], ("main", "claude-opus-5-5", None, 1)),
    ):
        attributes = target.span_attributes
        assert tuple(map(attributes.get, named)) == expected
        assert attributes["catalog.bundle_digest"] == release.bundle_digest
        assert attributes["catalog.serving_config_digest"] != release.serving_config_digest


def test_a_target_gives_the_guardrails_of_its_own_serving_config(tmp_path):
    files = FILES | {"guardrails/pii.yaml": "{block: [email]}", "serving/short.yaml": "spec: {guardrails: pii}"}
    release = PreparedBundle(Catalog(write(tmp_path, files)).draft("b").bundle, Counter())
    release = release.release("production", 1, "published", None)
    release.target(prompt="classify").guardrails["block"].clear()
    assert release.target(prompt="classify").guardrails == {"block": ["email"]}
    assert release.guardrails is release.target().guardrails is None


def test_the_application_reads_its_own_copy_of_the_config(release):
    release.config["indexes"].clear()
    assert release.config == {"top_k": 8, "indexes": ["help"]}
    assert "indexes" not in json.dumps(release.request(None, HELLO))


def short(line):
    return {"serving/short.yaml": f"spec:\n  {line}"}


def local(template, prompt):
    return {
        "prompts/chat.jinja": template,
        "prompts/own.yaml": prompt,
        "models/local.yaml": f"provider: vllm\nname: local\nweightDigest: {DIGEST}\nservingImage: vllm@{DIGEST}",
        "serving/local.yaml": "spec: {chatTemplate: chat}",
        "skills/fault/SKILL.md": "---\nname: fault\ndescription: Use for faults.\n---\nApologise.",
        "agents/desk.yaml": "{prompt: own, model: local, servingConfig: local, skills: [fault]}",
    }


SYSTEM_ALONE = "messages: [{role: system, content: 'At {{ hotel }}.'}]\nvariables: {hotel: {type: string}}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
CHAT_TOOLS = {"bundles/b.yaml": FILES["bundles/b.yaml"].replace("tools: []", "tools: [look_up]")}


def chat_model(name):
    return CHAT_TOOLS | {"models/small.yaml": f"{{provider: openai, name: {name}}}"}


def findings(root, files):
    return [
        (each.severity, f"{each.path}:{each.line}", each.message) for each in lint(Catalog(write(root, FILES | files)))
    ]


@pytest.mark.parametrize(
    ("files", "severity", "place", "cause"),
    [
        (short("options: {gemini: {cached_content: x}}"), "error", "serving/short.yaml:2", "provider stores"),
        (short("options: {openai: {top_p: 1}}"), "error", "serving/short.yaml:2", "use sampling.topP"),
        (short("options: {openai: {verbosty: low}}"), "warning", "serving/short.yaml:2", "not a field that we know"),
        (short("callerMay: [web_search_options]"), "error", "serving/short.yaml:2", "callerMay cannot list"),
        (short("sampling: {topK: 4}"), "error", "serving/short.yaml:2", "openai would refuse topK"),
        (short("fallbacks: [{model: claude}]"), "error", "serving/short.yaml:1", "it needs maxTokens"),
        (
            {"serving/thinking.yaml": 'spec:\n  sampling: {maxTokens: 9}\n  stop: ["\\n\\n"]'},
            "error",
            "serving/thinking.yaml:3",
            "only white space",
        ),
        (
            {"models/spare.yaml": "{provider: gemini, name: gemini-3-pro}"},
            "error",
            "tools/t.yaml:11",
            "no entry for gemini",
        ),
        (chat_model("gpt-5.6-luna"), "error", "serving/short.yaml:2", "only with reasoningEffort: none"),
        (chat_model("gpt-6-sol"), "warning", "serving/short.yaml:2", "only with reasoningEffort: none"),
        (
            chat_model("gpt-5.4") | short("sampling: {reasoningEffort: low}"),
            "error",
            "serving/short.yaml:2",
            "only with reasoningEffort: none",
        ),
        (local(NO_SYSTEM, SYSTEM_ALONE), "error", "prompts/own.yaml:1", "System role not supported"),
        (
            local(ONE_SYSTEM, "messages: [{role: user, content: Hi}, {role: system, content: Late}]"),
            "error",
            "prompts/own.yaml:1",
            "must be at the beginning",
        ),
    ],
)
def test_lint_judges_each_request_for_its_own_provider(tmp_path, files, severity, place, cause):
    found, *others = findings(tmp_path, files)
    assert not others
    assert found[:2] == (severity, place)
    assert cause in found[2]


@pytest.mark.parametrize(
    "files",
    [
        chat_model("gpt-5.6-luna") | short("sampling: {reasoningEffort: none}"),
        chat_model("gpt-5.4"),
        short("options: {openai: {logit_bias: {50256: -100}}}"),
        {"prompts/classify.md": "---\nsampling: {reasoningEffort: low}\n---\nName the topic."},
        local(ONE_SYSTEM, SYSTEM_ALONE),
    ],
)
def test_lint_passes_what_is_taken_or_mended(tmp_path, files):
    assert findings(tmp_path, files) == []


def on_the_bundles_engine(template):
    """The agent has a serving config of its own, and the engine has the bundle's chat template."""
    return local(template, "messages: [{role: system, content: Help.}]") | {
        "agents/desk.yaml": "{prompt: own, servingConfig: short, skills: [fault]}",
        "prompts/first.yaml": "messages: [{role: user, content: Hi}]",
        "bundles/b.yaml": "spec: {prompt: first, model: local, servingConfig: local, agents: [desk]}",
    }


def test_an_own_serving_config_does_not_leave_the_engines_chat_template_behind(tmp_path):
    files = FILES | on_the_bundles_engine(ONE_SYSTEM)
    builder = PreparedBundle(Catalog(write(tmp_path, files)).draft("b").bundle, Counter()).builder
    assert [each["role"] for each in builder.request(None, HELLO, agent="desk")["messages"]] == ["system", "user"]


def test_lint_runs_the_engines_chat_template_for_an_own_serving_config(tmp_path):
    (error,) = (each for each in findings(tmp_path, on_the_bundles_engine(NO_SYSTEM)) if each[0] == "error")
    assert error[1] == "prompts/own.yaml:1" and "System role not supported" in error[2]
