"""A project's export from Langfuse gives the requests that its application sent."""

import json

import pytest

from catalogctl.request.builder import RequestBuilder
from catalogctl.source.catalog import Catalog
from tests.request.bundles import closed
from tests.request.sdks import check_body

ORDER = closed(order={"type": "string"})
VERDICT = closed(topic={"type": "string", "enum": ["billing", "other"]})
FIND = {"name": "find_order", "description": "Finds an order.", "parameters": ORDER}
RETRIEVAL = {"index": "help-center", "top_k": 8, "reranker": {"enabled": True, "min_score": 0.35}}
CACHED = {"type": "ephemeral"}
ASK = {"role": "user", "content": "Where is it?"}
CALL = {"id": "call_1", "type": "function", "function": {"name": "find_order", "arguments": '{"order": "A1"}'}}


def exported(name, prompt, config):
    """One prompt as GET /api/public/v2/prompts/NAME returns it."""
    if isinstance(prompt, list):
        prompt = [{"type": "chatmessage"} | message for message in prompt]
    return {
        "id": f"id-of-{name}",
        "createdAt": "2026-11-02T09:14:07.512Z",
        "updatedAt": "2026-11-02T09:14:07.512Z",
        "projectId": "shop",
        "createdBy": "API",
        "name": name,
        "version": 7,
        "type": "text" if isinstance(prompt, str) else "chat",
        "prompt": prompt,
        "isActive": None,
        "config": config,
        "tags": [],
        "labels": ["production", "latest"],
        "commitMessage": None,
        "resolutionGraph": None,
    }


EXPORT = [
    exported(
        "orders",
        [
            {"role": "system", "content": "You work for {{shop}}."},
            {"role": "user", "content": "Find A1."},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Shipped."},
            {"role": "assistant", "content": "It has shipped."},
            {"type": "placeholder", "name": "history"},
        ],
        {
            "model": "gpt-5.1",
            "reasoning_effort": "low",
            "verbosity": "low",
            "max_completion_tokens": 2000,
            "parallel_tool_calls": False,
            "tool_choice": "required",
            "service_tier": "flex",
            "tools": [{"type": "function", "function": FIND | {"strict": True}}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "v", "strict": True, "schema": VERDICT}},
            "retrieval": RETRIEVAL,
        },
    ),
    exported(
        "research",
        "Research for {{shop}}.",
        {
            "model": "gpt-5.1",
            "reasoning": {"effort": "high", "summary": "auto"},
            "text": {"verbosity": "high"},
            "tools": [{"type": "web_search", "search_context_size": "high"}],
        },
    ),
    exported(
        "policy",
        [{"role": "system", "content": [{"type": "text", "text": "The rules of {{shop}}.", "cache_control": CACHED}]}],
        {
            "model": "claude-sonnet-4-5",
            "temperature": 1,
            "thinking": {"type": "enabled", "budget_tokens": 8000},
            "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}],
        },
    ),
    exported(
        "summary",
        "Summarise for {{shop}}.",
        {
            "model": "gemini-2.5-pro",
            "generation_config": {"temperature": 0.3, "thinking_config": {"thinking_budget": 512}},
            "tools": [{"google_search": {}}],
        },
    ),
]
BODIES = {
    "orders": {
        "model": "gpt-5.1",
        "messages": [
            {"role": "system", "content": "You work for Acme."},
            {"role": "user", "content": "Find A1."},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Shipped."},
            {"role": "assistant", "content": "It has shipped."},
            ASK,
        ],
        "reasoning_effort": "low",
        "verbosity": "low",
        "max_completion_tokens": 2000,
        "parallel_tool_calls": False,
        "tool_choice": "required",
        "service_tier": "flex",
        "tools": [{"type": "function", "function": FIND | {"strict": True}}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "v", "strict": True, "schema": VERDICT},
        },
    },
    "research": {
        "model": "gpt-5.1",
        "instructions": "Research for Acme.",
        "input": [ASK],
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"verbosity": "high"},
        "tools": [{"type": "web_search", "search_context_size": "high"}],
    },
    "policy": {
        "model": "claude-sonnet-4-5",
        "system": [{"type": "text", "text": "The rules of Acme.", "cache_control": CACHED}],
        "messages": [ASK],
        "max_tokens": 12096,
        "thinking": {"type": "enabled", "budget_tokens": 8000},
        "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}],
    },
    "summary": {
        "systemInstruction": {"parts": [{"text": "Summarise for Acme."}]},
        "contents": [{"role": "user", "parts": [{"text": "Where is it?"}]}],
        "generationConfig": {"temperature": 0.3, "thinkingConfig": {"thinkingBudget": 512}},
        "tools": [{"googleSearch": {}}],
    },
}


def body_of(desk, name):
    bundle = Catalog(desk.root).loader.by_id("bundle", name).draft().bundle
    body = RequestBuilder(bundle).request(None, [ASK], variables={"shop": "Acme"})
    check_body(bundle.model.provider, body)
    return body


def test_an_export_lints_clean_and_nothing_is_left_out(desk):
    desk.report = desk.take(EXPORT, "--bundle", "--side-effect", "read")
    assert desk.cli.json("lint")["findings"] == []
    assert {name: body_of(desk, name) for name in BODIES} == BODIES
    assert desk.read("configs/orders.yaml") == {"retrieval": RETRIEVAL}
    assert desk.read("bundles/orders.yaml")["spec"]["config"] == "orders"
    assert desk.read("configs/policy.yaml") == {"temperature": 1}
    assert "temperature is not sent" in desk.notes()
    assert "maxTokens is now 12096" in desk.notes()
    left_out = {note["message"] for note in desk.report["notes"] if note["action"] == "left-out"}
    assert left_out == {"what Langfuse keeps about it: labels"}
    assert desk.take(EXPORT, "--bundle", "--side-effect", "read")["unchanged"] == desk.report["files"]


GPT, CLAUDE = {"model": "gpt-4.1"}, {"model": "claude-opus-4-5", "max_tokens": 2000}
THINKING = {"type": "enabled", "budget_tokens": 1024}
TOOLS = {"tools": [FIND]}


@pytest.mark.parametrize(
    ("config", "sent", "kept"),
    [
        (GPT | {"top_k": 5, "store": "pinecone"}, {}, {"top_k": 5, "store": "pinecone"}),
        (
            GPT | {"metadata": {"team": {"id": 1}}, "tools": ["a"]},
            {},
            {"metadata": {"team": {"id": 1}}, "tools": ["a"]},
        ),
        (GPT | {"response_format": {"type": "json_object"}}, {"response_format": {"type": "json_object"}}, None),
        (GPT | {"modelParameters": {"maxTokens": 9, "serviceTier": "flex"}}, {"service_tier": "flex"}, None),
        ({"model": "amazon.nova-pro-v1:0", "model_kwargs": {"thinking": "on"}}, {}, {"thinking": "on"}),
        (GPT | {"thinking": THINKING}, {}, {"thinking": THINKING}),
        (GPT | {"extra_body": {"plugins": [{"id": "web"}]}}, {}, {"plugins": [{"id": "web"}]}),
        (GPT | {"web_search_options": {}}, {"web_search_options": {}}, None),
        (TOOLS | {"model": "gpt-5.6", "reasoningEffort": "high"}, {"reasoning": {"effort": "high"}}, None),
        (
            {"model": "gemini-3-pro", "reasoning_effort": "low", "thinking_budget": 5, "candidate_count": 1},
            {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}, "candidateCount": 1}},
            {"thinkingConfig": {"thinkingBudget": 5}},
        ),
        (GPT | {"stop": ["END"], "truncation": "auto"}, {"truncation": "auto"}, {"stop": ["END"]}),
        (GPT | {"tool_choice": "required"}, {}, {"tool_choice": "required"}),
        (CLAUDE | {"output_config": {"effort": "low"}}, {"output_config": {"effort": "low"}}, None),
        (CLAUDE | {"max_tokens": 500, "thinking": THINKING}, {"max_tokens": 1524}, None),
        (
            CLAUDE | {"providerOptions": {"anthropic": {"thinking": {"type": "enabled", "budgetTokens": 1024}}}},
            {"thinking": THINKING},
            None,
        ),
        (CLAUDE | {"tools": [{"type": "web_search"}]}, {}, {"tools": [{"type": "web_search"}]}),
        (
            CLAUDE | TOOLS | {"tool_choice": {"type": "tool", "name": "find_order", "disable_parallel_tool_use": True}},
            {"tool_choice": {"type": "tool", "name": "find_order", "disable_parallel_tool_use": True}},
            None,
        ),
        (
            {"model": "us.anthropic.claude-sonnet-4-5-v1:0", "thinking": THINKING},
            {"additionalModelRequestFields": {"thinking": THINKING}, "inferenceConfig": {"maxTokens": 5120}},
            None,
        ),
    ],
    ids=json.dumps,
)
def test_each_setting_is_sent_or_kept(desk, config, sent, kept):
    files = desk.take(exported("p", "Reply in JSON.", config), "--bundle", "--side-effect", "read")["files"]
    assert desk.errors() == []
    body = body_of(desk, "p")
    assert {key: body.get(key) for key in sent} == sent
    assert (desk.read("configs/p.yaml") if "configs/p.yaml" in files else None) == kept
    assert body.keys().isdisjoint(kept or ())


def test_mlflows_extra_parameters_become_options(desk):
    config = {"provider": "anthropic", "model_name": "claude-opus-4-5", "extra_params": {"thinking": THINKING, "k": 3}}
    desk.take({"name": "p", "version": 1, "template": "Hi.", "model_config": config}, "--bundle")
    assert body_of(desk, "p")["thinking"] == THINKING
    assert desk.read("configs/p.yaml") == {"k": 3}


def test_a_cache_marker_between_parts_splits_the_message(desk):
    parts = [{"type": "text", "text": "Rules.", "cache_control": CACHED}, {"type": "text", "text": "For {{shop}}."}]
    desk.take(exported("p", [{"role": "system", "content": parts}], CLAUDE), "--bundle")
    assert body_of(desk, "p")["system"] == [parts[0], {"type": "text", "text": "For Acme."}]


HOUR = CACHED | {"ttl": "1h"}
BEDROCK = {"model": "us.anthropic.claude-sonnet-4-5-v1:0"}


def cached_for_an_hour(config, tool_marker):
    system = [{"role": "system", "content": [{"type": "text", "text": "Rules.", "cache_control": HOUR}]}]
    return exported("p", system, config | {"tools": [FIND | {"cache_control": tool_marker}]})


def test_a_cache_marker_keeps_its_ttl(desk):
    desk.take(cached_for_an_hour(CLAUDE, HOUR), "--bundle", "--side-effect", "read")
    body = body_of(desk, "p")
    assert body["system"][0]["cache_control"] == body["tools"][0]["cache_control"] == HOUR
    assert desk.cli.json("lint")["findings"] == []
    desk.take(cached_for_an_hour(BEDROCK, HOUR), "--bundle", "--side-effect", "read")
    body = body_of(desk, "p")
    assert body["system"][1] == body["toolConfig"]["tools"][1] == {"cachePoint": {"type": "default", "ttl": "1h"}}


@pytest.mark.parametrize("config", [CLAUDE, BEDROCK])
def test_a_marker_of_an_hour_cannot_follow_a_shorter_one(desk, config):
    desk.take(cached_for_an_hour(config, CACHED), "--bundle", "--side-effect", "read")
    (error,) = desk.errors()
    assert "a cache marker of 1h after a shorter one" in error["message"]


def answering_with(schema, config):
    response_format = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}}
    return exported("p", "Judge.", config | {"response_format": response_format})


def test_a_response_schema_keeps_its_name(desk):
    named = {"name": "verdict", "schema": VERDICT, "strict": True}
    desk.take(answering_with(VERDICT, GPT), "--bundle")
    assert body_of(desk, "p")["response_format"] == {"type": "json_schema", "json_schema": named}
    desk.take(answering_with(VERDICT, GPT | {"truncation": "auto", "verbosity": "low"}), "--bundle")
    assert body_of(desk, "p")["text"] == {"format": {"type": "json_schema", **named}, "verbosity": "low"}
    assert desk.cli.json("lint")["findings"] == []
    (desk.root / "prompts/p.md").write_text("Judge.")
    (error,) = desk.errors()
    assert "no output schema to name" in error["message"]


SCORE = {"type": "object", "properties": {"maximum": {"type": "integer", "description": "Stars.", "maximum": 5}}}


@pytest.mark.parametrize("config", [CLAUDE, BEDROCK])
def test_an_output_schema_is_rewritten_for_claude(desk, config):
    desk.report = desk.take(answering_with(SCORE, config), "--bundle")
    assert desk.errors() == []
    assert desk.prompt("p").output_schema == {
        "type": "object",
        "properties": {"maximum": {"type": "integer", "description": 'Stars.\n\n{"maximum": 5}'}},
        "additionalProperties": False,
    }
    assert "would refuse the output schema as it was" in desk.notes()


@pytest.mark.parametrize("inner", [{"$ref": "#"}, {"type": "object"}])
def test_an_output_schema_that_cannot_be_rewritten_is_kept_aside(desk, inner):
    desk.report = desk.take(answering_with(closed(inner=inner), CLAUDE), "--bundle")
    assert desk.errors() == []
    assert "output_config" not in body_of(desk, "p")
    assert desk.read("configs/p.yaml") == {"output_schema": closed(inner=inner)}
    assert "output_schema is not sent" in desk.notes()


def test_gemini_gets_an_output_schema_that_it_cannot_enforce_as_it_is(desk):
    schema = closed(code={"type": "string", "pattern": "^[A-Z]+$"})
    desk.take(answering_with(schema, {"model": "gemini-2.5-pro"}), "--bundle")
    assert desk.errors() == []
    assert desk.prompt("p").output_schema == schema


def test_a_schemas_name_is_not_sent_without_its_schema(desk):
    desk.take(answering_with({"type": "array", "items": {"type": "string"}}, GPT), "--bundle")
    assert desk.errors() == []
    body = body_of(desk, "p")
    assert "response_format" not in body


def test_a_builtin_tool_of_anthropics_needs_its_name(desk):
    desk.take(exported("p", "Search.", CLAUDE | {"tools": [{"type": "web_search_20250305"}]}), "--bundle")
    (error,) = desk.errors()
    assert "its entry has no name" in error["message"]
