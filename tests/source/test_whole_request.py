"""The keys by which source files give all of a request: what they store, and how they are written back."""

import pytest

from catalogctl.lint.checks.toolsets import check_builtin_roles
from catalogctl.model.definitions import ApprovalCondition, Config, Fallback, Message, ToolCall
from catalogctl.model.errors import InvalidInput
from catalogctl.source.file_tree import MemoryTree
from catalogctl.source.loader import Loader
from catalogctl.source.write_bundle import bundle_files
from tests.support.whole_request import FILES, SERVING


def load(kind, id, changes=None):
    files = {path: text.encode() for path, text in (FILES | (changes or {})).items()}
    return Loader(MemoryTree(files)).by_id(kind, id)


def test_every_key_is_stored():
    bundle = load("bundle", "b").draft().bundle
    short, small, claude = (
        bundle.member(*name).link for name in (("serving", "short"), ("model", "small"), ("model", "claude"))
    )
    serving, (search, find) = bundle.serving, bundle.toolset.tools
    assert (serving.sampling.reasoning_effort, serving.parallel_tool_calls) == ("low", False)
    assert serving.options == {"openai-responses": {"text": {"verbosity": "low"}}}
    assert (serving.engine.args, serving.caller_may) == (("--max-num-seqs", "64"), ("metadata", "user"))
    assert serving.fallbacks == (Fallback(claude, short), Fallback(small))
    assert bundle.toolset.cache
    assert search.builtin == {"openai-responses": {"type": "web_search"}}
    assert find.approval == ApprovalCondition({"properties": {"id": {"minimum": 100}}})
    assert find.description == "Finds an order."
    sort, title = bundle.spec.prompt_settings["sort"], bundle.spec.prompt_settings["title"]
    assert (sort.serving_config, sort.model, sort.tools, title.tools) == (short, small, ("find",), ())
    assert bundle.member("agent", "desk").definition.serving_config == short
    assert bundle.follow(Config, bundle.spec.config).value == {"retrieval": {"top_k": 4}}
    assert bundle.member("prompt", "p").definition.messages == (Message("system", "Be kind.", cache=True),)
    assert bundle.member("prompt", "sort").definition.messages[2:4] == (
        Message("assistant", "", tool_calls=(ToolCall("c1", "find", {"id": 7}),)),
        Message("tool", "In Oslo.", tool_call_id="c1"),
    )


def test_a_bundle_is_written_back_with_the_same_digest():
    bundle = load("bundle", "b").draft().bundle
    assert Loader(MemoryTree(bundle_files(bundle))).by_id("bundle", "b").digest == bundle.digest


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("prompts/sort.yaml", "'{\"id\": 7}'", "{id: 7.0}"),
        ("prompts/sort.yaml", "type: function, ", ""),
        ("prompts/sort.yaml", "- role: assistant\n", "- role: assistant\n    content: null\n    cache: false\n"),
        ("prompts/title.md", "Give", "---\ncache: false\n---\nGive"),
        ("serving/s.yaml", "[user, metadata]", "[metadata, user, user]"),
        ("serving/s.yaml", "64", "'64'"),
        ("serving/short.yaml", "}}", "}, options: {openai: {}}, engine: {args: []}, callerMay: [], fallbacks: []}"),
        ("tools/t.yaml", "name: search,", "name: search, side_effect: read, sandbox: {egress: none},"),
        ("tools/t.yaml", "schema: order", "schema: order\n    description: Finds an order."),
        ("bundles/b.yaml", "prompts: [", "prompts: [{id: p}, {id: title, tools: []}, "),
    ],
)
def test_spelling_changes_no_digest(path, old, new):
    assert old in FILES[path]
    assert load("bundle", "b", {path: FILES[path].replace(old, new)}).digest == load("bundle", "b").digest


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("prompts/sort.yaml", "tool_call_id: c1", "tool_call_id: c2", "'c2' is not in the message before"),
        ("prompts/sort.yaml", "role: tool, tool_call_id: c1", "role: user", "'c1' has no answer"),
        ("prompts/sort.yaml", "  - {role: tool", "  - placeholder: conversation\n  - {role: tool", "has no answer"),
        ("prompts/sort.yaml", "role: assistant, c", "role: tool, tool_call_id: c1, c", "'c1' is already answered"),
        ("prompts/sort.yaml", "tool_call_id: c1, ", "", "does not say which call"),
        ("prompts/sort.yaml", "- role: assistant", "- role: user", "role user cannot have tool_calls"),
        ("prompts/sort.yaml", "[{id: c1,", "[{id: c1, function: {name: find}}, {id: c1,", "two calls have the id"),
        ("prompts/sort.yaml", '{"id": 7}', "[7]", "arguments must be a mapping"),
        ("prompts/sort.yaml", '{"id": 7}', "{id", "arguments: not valid JSON"),
        ("prompts/sort.yaml", ", content: In Oslo.", "", "lacks the key 'content'"),
        ("tools/t.yaml", "name: search,", "name: search, approval: always,", "'search' cannot have 'approval'"),
        ("tools/t.yaml", "name: search,", "name: search, roles: [a],", "cannot have 'roles'"),
        ("tools/t.yaml", "name: search,", "name: search, parameters: {},", "cannot have 'parameters'"),
        ("tools/t.yaml", "name: search,", "name: search, handler: h,", "cannot have 'handler'"),
        ("tools/t.yaml", "{openai-responses: {type: web_search}}", "{type: web_search}", "must be a mapping"),
        ("schemas/order.json", '"description"', '"title"', "has no description, and schemas/order.json has none"),
        ("serving/s.yaml", "reasoningEffort: low", "reasoningEffort: lo", "must be 'none' or"),
        ("serving/s.yaml", "servingConfig: short", "servingConfig: s", "has fallbacks of its own"),
        ("serving/s.yaml", "{model: small}", "{model: small}, {model: small}", "already in the list"),
        ("serving/short.yaml", "}}", "}, fallbacks: [{model: m, servingConfig: s}]}", "has fallbacks of its own"),
        ("serving/short.yaml", "}}", "}, router: {fallbackModel: m}}", "has fallbacks of its own"),
        ("bundles/b.yaml", "id: title", "id: p", "is the bundle's main prompt"),
        ("bundles/b.yaml", "id: title", "id: sort", "listed twice"),
        ("bundles/b.yaml", "config: app", "config: ap", "no config 'ap'"),
    ],
)
def test_a_mistake_is_named(path, old, new, message):
    assert old in FILES[path]
    with pytest.raises(InvalidInput, match=message) as caught:
        load("bundle", "b", {path: FILES[path].replace(old, new)}).check()
    assert caught.value.hint


def test_a_long_chain_of_fallbacks_is_refused_at_its_first_step():
    chain = {f"serving/{n}.yaml": f"spec: {{fallbacks: [{{model: m, servingConfig: '{n + 1}'}}]}}" for n in range(2000)}
    assert "serving/1.yaml has fallbacks of its own" in load("serving", "0", chain).first_error().message


def test_a_fallbacks_config_can_be_named_by_its_digest():
    by_digest = SERVING.replace("servingConfig: short", f"servingConfig: '{load('serving', 'short').digest}'")
    assert load("serving", "s", {"serving/s.yaml": by_digest}).digest == load("serving", "s").digest


@pytest.mark.parametrize(
    ("kind", "id", "path", "text"),
    [
        ("serving", "s", "serving/s.yaml", "spec: {options: {vllm: {guided: {properties: {%s}}}}}"),
        ("toolset", "t", "tools/t.yaml", "tools: [{name: n, builtin: {gemini: {schema: {properties: {%s}}}}}]"),
    ],
)
def test_a_schema_that_is_sent_as_written_keeps_the_order_of_its_properties(kind, id, path, text):
    assert b'{"z":{},"a":{}}' in load(kind, id, {path: text % "z: {}, a: {}"}).member().content


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.md", "---\nsampling: {reasoningEffort: high}\n---\nHi"),
        ("x.prompt", "---\nconfig: {reasoning: {effort: high}}\n---\nHi"),
        ("x.prompt", "---\nconfig: {thinkingConfig: {thinkingLevel: HIGH}}\n---\nHi"),
        ("x.prompty", "---\nmodel: {parameters: {reasoning_effort: high}}\n---\nHi"),
        ("x.prompt.yml", "modelParameters: {reasoningEffort: high}\nmessages: [{role: user, content: Hi}]"),
    ],
)
def test_a_header_gives_the_reasoning_effort(name, text):
    source = load("prompt", "x", {f"prompts/{name}": text})
    assert (source.member().definition.sampling.reasoning_effort, source.warnings) == ("high", [])


def test_the_hint_for_a_loose_reasoning_effort_gives_its_place_and_spelling():
    (warning,) = load("prompt", "x", {"prompts/x.md": "---\nreasoning_effort: high\n---\nHi"}).warnings
    assert warning.error.hint == "Move it under `sampling`, as `reasoningEffort`."


@pytest.mark.parametrize("by_digest", [True, False])
def test_the_routers_hosted_model_becomes_a_fallback(by_digest):
    claude = load("model", "claude").member()
    name = claude.digest if by_digest else "claude"
    bundle = load("bundle", "b", {"serving/s.yaml": f"spec: {{router: {{fallbackModel: '{name}'}}}}"}).draft().bundle
    assert bundle.serving.fallbacks == (Fallback(claude.link),)
    assert bundle.serving.router.fallback_model == name
    assert bundle.member("model", "claude") == claude
    assert Loader(MemoryTree(bundle_files(bundle))).by_id("bundle", "b").digest == bundle.digest


def test_any_other_fallback_model_stays_a_digest():
    own = {"models/own.yaml": f"{{provider: vllm, name: n, weightDigest: 'sha256:{'a' * 64}', servingImage: i}}"}
    for digest in (f"sha256:{'b' * 64}", load("model", "own", own).digest):
        changes = own | {"serving/s.yaml": f"spec: {{router: {{fallbackModel: '{digest}'}}}}"}
        assert load("serving", "s", changes).member().content == b'{"router":{"fallbackModel":"%s"}}' % digest.encode()


def test_a_stored_router_that_names_a_member_is_written_back_without_gaining_a_fallback():
    text = f"spec: {{router: {{fallbackModel: '{load('model', 'small').digest}'}}, fallbacks: []}}"
    bundle = load("bundle", "b", {"serving/s.yaml": text}).draft().bundle
    assert bundle.serving.fallbacks == ()
    assert Loader(MemoryTree(bundle_files(bundle))).by_id("bundle", "b").digest == bundle.digest


@pytest.mark.parametrize(
    ("kind", "id", "path", "pin"),
    [
        ("toolset", "t", "tools/t.yaml", "digest: %s\n"),
        ("serving", "s", "serving/s.yaml", "digest: %s\n"),
        ("serving", "s", "serving/s.yaml", "  digest: %s\n"),
        ("serving", "s", "serving/s.yaml", "metadata: {digest: '%s'}\n"),
    ],
)
def test_a_file_may_pin_its_own_digest(kind, id, path, pin):
    digest = load(kind, id).digest
    assert load(kind, id, {path: FILES[path] + pin % digest}).digest == digest
    stale = load(kind, id, {path: FILES[path] + pin % f"sha256:{'0' * 64}"})
    assert stale.value is None
    assert [problem.rule for problem in stale.problems] == ["pin-mismatch"]
    assert digest in stale.first_error().message


@pytest.mark.parametrize(("allowlist", "warnings"), [("{product: b}", 0), ("{product: b, roles: [agent]}", 1)])
def test_roles_that_cannot_limit_a_built_in_tool_are_pointed_out(allowlist, warnings):
    source = load("toolset", "t", {"tools/t.yaml": f"{FILES['tools/t.yaml']}allowlist: {allowlist}\n"})
    assert [finding.severity for finding in check_builtin_roles(source)] == ["warning"] * warnings
