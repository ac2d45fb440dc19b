"""Reasoning, parallel calls, options, cache markers and built-in tools, in each provider's form."""

import json

import pytest

from catalogctl.model.definitions import Message, Prompt, Sampling
from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers import PROVIDERS
from catalogctl.request.providers.base import value_at
from tests.request.bundles import assemble, builtin, closed, tool
from tests.request.sdks import check_body

HELLO = [{"role": "user", "content": "Hello"}]
ANSWER = closed(answer={"type": "string"})
THINKING = {"type": "enabled", "budget_tokens": 1024}


def request(provider, sampling=None, **parts):
    body = assemble(sampling={"maxTokens": 2048, **(sampling or {})}, **parts).request(provider, HELLO)
    check_body(provider, body)
    return body


@pytest.mark.parametrize(
    ("provider", "path", "value"),
    [
        ("openai", "reasoning_effort", "low"),
        ("vllm", "reasoning_effort", "low"),
        ("openai-responses", "reasoning.effort", "low"),
        ("anthropic", "output_config.effort", "low"),
        ("gemini", "generationConfig.thinkingConfig.thinkingLevel", "LOW"),
        ("bedrock", "outputConfig.effort", "low"),
    ],
)
def test_reasoning_effort_goes_beside_the_output_schema(provider, path, value):
    body = request(provider, {"reasoningEffort": "low"}, output=ANSWER)
    assert value_at(body, path) == value
    assert "answer" in json.dumps(body)
    own = Prompt((Message("system", "Be brief."),), sampling=Sampling(reasoning_effort="low"))
    assert value_at(request(provider, prompt=own), path) == value


@pytest.mark.parametrize(
    ("provider", "path", "value"),
    [
        ("openai", "parallel_tool_calls", False),
        ("vllm", "parallel_tool_calls", False),
        ("openai-responses", "parallel_tool_calls", False),
        ("anthropic", "tool_choice", {"type": "auto", "disable_parallel_tool_use": True}),
    ],
)
def test_parallel_tool_calls_is_sent_only_with_tools(provider, path, value):
    assert request(provider, tools=[tool()], parallelToolCalls=False)[path] == value
    assert path not in request(provider, parallelToolCalls=False)


@pytest.mark.parametrize(
    ("provider", "options", "path", "value"),
    [
        ("openai", {"verbosity": "low"}, "verbosity", "low"),
        ("openai", {"response_format": {"type": "json_object"}}, "response_format", {"type": "json_object"}),
        ("vllm", {"chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs.enable_thinking", False),
        ("openai-responses", {"reasoning": {"summary": "auto"}}, "reasoning", {"effort": "low", "summary": "auto"}),
        ("anthropic", {"thinking": THINKING}, "thinking", THINKING),
        (
            "gemini",
            {"generation_config": {"thinking_config": {"include_thoughts": True}}},
            "generationConfig",
            {"maxOutputTokens": 2048, "thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True}},
        ),
        ("bedrock", {"additionalModelRequestFields": {"top_k": 5}}, "additionalModelRequestFields.top_k", 5),
    ],
)
def test_options_are_merged_into_their_providers_body_alone(provider, options, path, value):
    low = {"reasoningEffort": "low"}
    assert value_at(request(provider, low, options={provider: options}), path) == value
    for other in PROVIDERS.keys() - {provider}:
        assert request(other, low, options={provider: options}) == request(other, low)


def test_gemini_gets_the_fields_of_both_spellings_of_an_option():
    options = {
        "generationConfig": {"thinkingConfig": {"includeThoughts": True}},
        "generation_config": {"thinking_config": {"thinking_budget": 128}},
    }
    config = request("gemini", options={"gemini": options})["generationConfig"]
    assert config["thinkingConfig"] == {"includeThoughts": True, "thinkingBudget": 128}


SEARCH = builtin(
    openai={"web_search_options": {}},
    openai_responses={"type": "web_search"},
    anthropic={"type": "web_search_20250305", "name": "web_search"},
    gemini={"googleSearch": {}},
    bedrock={"systemTool": {"name": "nova_grounding"}},
)


@pytest.mark.parametrize(
    ("provider", "given", "cause"),
    [
        ("anthropic", {"sampling": {"reasoningEffort": "minimal"}}, "reasoningEffort 'minimal': it takes low"),
        ("gemini", {"sampling": {"reasoningEffort": "none"}}, "reasoningEffort 'none'"),
        ("gemini", {"tools": [tool()], "parallelToolCalls": False}, "parallelToolCalls: it has no such"),
        ("bedrock", {"tools": [tool()], "parallelToolCalls": False}, "parallelToolCalls: it has no such"),
        ("openai", {"options": {"openai": {"web_search_options": {}}}}, "not allowed: it gives the model a capab"),
        ("openai", {"options": {"openai": {"reasoning_effort": "low"}}}, "use sampling.reasoningEffort"),
        ("openai", {"options": {"openai": {"response_format": {"type": "text"}}}, "output": ANSWER}, "output schema"),
        ("anthropic", {"options": {"anthropic": {"thinking": {"type": "enabled"}}}}, "at least 1024"),
        ("anthropic", {"options": {"anthropic": {"thinking": THINKING}}, "sampling": {"maxTokens": 1024}}, "less than"),
        (
            "anthropic",
            {"options": {"anthropic": {"thinking": THINKING}}, "tools": [tool()], "toolChoice": "required"},
            "forces a tool",
        ),
        (
            "gemini",
            {
                "options": {"gemini": {"generation_config": {"thinking_config": {"thinking_budget": 0}}}},
                "sampling": {"reasoningEffort": "low"},
            },
            "either a budget or reasoningEffort",
        ),
        ("vllm", {"tools": [SEARCH]}, "the tool 'search': its `builtin` has no entry for vllm"),
        ("openai", {"tools": [builtin()]}, "no entry for openai"),
        ("openai", {"tools": [SEARCH, builtin("news", openai={"web_search_options": {}})]}, "'news': it takes one web"),
        ("openai", {"tools": [builtin(openai={"web_search_options": {}, "model": "other"})]}, "only built-in tool"),
        ("openai-responses", {"tools": [builtin(openai_responses={"type": "function"})]}, "the application runs"),
        ("anthropic", {"tools": [builtin(anthropic={"name": "pay", "input_schema": {}})]}, "the application runs"),
        ("gemini", {"tools": [builtin(gemini={"function_declarations": []})]}, "the application runs"),
        ("bedrock", {"tools": [builtin(bedrock={"toolSpec": {}})]}, "systemTool"),
        ("gemini", {"tools": [SEARCH], "toolChoice": {"name": "search"}}, "does not apply to a built-in tool"),
        ("openai", {"tools": [SEARCH, tool()], "toolChoice": "none"}, "does not apply to a built-in tool"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(provider, given, cause):
    with pytest.raises(InvalidInput, match=cause):
        request(provider, **given)


@pytest.mark.parametrize("provider", SEARCH.builtin)
@pytest.mark.parametrize("functions", [[], [tool()]])
def test_a_builtin_tool_is_sent_as_its_providers_entry(provider, functions):
    body, entry = request(provider, tools=[SEARCH, *functions]), SEARCH.builtin[provider]
    if provider == "openai":
        assert entry.items() <= body.items()
    else:
        assert body.get("toolConfig", body)["tools"][-1] == entry
    assert ("look_up" in json.dumps(body)) == bool(functions)
    assert "Searches the web" not in json.dumps(body)


@pytest.mark.parametrize(
    ("provider", "path", "value"),
    [
        ("openai-responses", "tool_choice.tools", [{"type": "web_search"}]),
        ("anthropic", "tool_choice.name", "web_search"),
        ("bedrock", "toolConfig.toolChoice.tool.name", "nova_grounding"),
    ],
)
def test_tool_choice_can_name_a_builtin_tool(provider, path, value):
    assert value_at(request(provider, tools=[SEARCH], toolChoice={"name": "search"}), path) == value


def cached(syntax="plain", count=1):
    return Prompt((Message("system", "Be brief.", cache=True),) * count, syntax=syntax)


EPHEMERAL, POINT = {"cache_control": {"type": "ephemeral"}}, {"cachePoint": {"type": "default"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


@pytest.mark.parametrize("syntax", ["plain", "jinja", "handlebars"])
def test_a_cache_marker_follows_the_message_and_the_tools(syntax):
    parts = {"prompt": cached(syntax), "tools": [tool()], "cache_tools": True, "model": "gpt-5.6-sol"}
    body = request("anthropic", **parts)
    assert body["system"] == [{"type": "text", "text": "Be brief.", **EPHEMERAL}]
    assert EPHEMERAL.items() <= body["tools"][-1].items()
    body = request("bedrock", **parts)
    assert (body["system"], body["toolConfig"]["tools"][-1]) == ([{"text": "Be brief."}, POINT], POINT)
    assert request("openai", **parts)["messages"][0]["content"] == [{"type": "text", "text": "Be brief.", **BREAKPOINT}]
    first = request("openai-responses", **parts)["input"][0]
    assert first == {"role": "system", "content": [{"type": "input_text", "text": "Be brief.", **BREAKPOINT}]}
    assert [type(message) for message in assemble(**parts).render()] == [dict]


@pytest.mark.parametrize(
    ("provider", "model"), [("vllm", "m"), ("gemini", "m"), ("openai", "gpt-4o"), ("openai-responses", "o3")]
)
def test_a_model_that_caches_by_itself_gets_no_marker(provider, model):
    assert request(provider, prompt=cached(), model=model) == request(provider, model=model)


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_a_fifth_cache_marker_is_refused(provider):
    request(provider, prompt=cached(count=4), tools=[tool()])
    with pytest.raises(InvalidInput, match="5 cache markers"):
        request(provider, prompt=cached(count=4), tools=[tool()], cache_tools=True)
