"""Every field of each pinned SDK's request type can be released, or is documented as someone else's."""

import re
import typing
from functools import reduce
from pathlib import Path

import pytest
import typing_extensions

from catalogctl.model import option_rules
from catalogctl.model.options import caller_may_refusal, classify_options
from catalogctl.request.providers import PROVIDERS
from tests.request.sdks import converse_shape, request_type

DOCS = (Path(__file__).parents[2] / "docs/reference/requests.md").read_text()
# The SDK acts on these itself, and sends none of them.
GEMINI_CLIENT_FIELDS = {"httpOptions", "shouldReturnHttpResponse", "automaticFunctionCalling", "automaticContinuation"}
GEMINI_TOP_FIELDS = {
    *("systemInstruction", "safetySettings", "tools", "toolConfig", "labels", "cachedContent", "modelArmorConfig"),
    *("serviceTier", "continuationToken", "store", "cacheControl"),
}


def classify(provider, path, value="x"):
    [option] = classify_options({provider: reduce(lambda inner, key: {key: inner}, reversed(path), value)})
    return option


def fields_of(shape):
    """Returns the fields of a TypedDict, a pydantic model or a botocore shape, or of each in a union, by name."""
    if isinstance(shape, dict):
        return shape
    if hasattr(shape, "type_name"):
        return dict(getattr(shape, "members", {}))
    if typing_extensions.is_typeddict(shape):
        return typing_extensions.get_type_hints(shape)
    if hasattr(shape, "model_fields"):
        return {field.alias: field.annotation for field in shape.model_fields.values()}
    return {name: each for choice in typing.get_args(shape) for name, each in fields_of(choice).items()}


def body_of(provider):
    if provider == "bedrock":
        return converse_shape()
    if provider != "gemini":
        return request_type(provider)[0]._type
    from google.genai import types

    config = fields_of(types.GenerateContentConfig)
    inner = {name: each for name, each in config.items() if name not in GEMINI_TOP_FIELDS | GEMINI_CLIENT_FIELDS}
    top = {name: config[name] for name in GEMINI_TOP_FIELDS}
    return {**top, "contents": str, "generationConfig": inner | fields_of(types.GenerationConfig)}


def paths_of(provider, shape, holder=()):
    """Yields each field. It looks inside those whose fields we tell apart, unless they are refused as a whole."""
    rules = option_rules.FIELDS[provider]
    for name, inner in fields_of(shape).items():
        path = (*holder, name)
        folded = tuple(map(option_rules.fold, path))
        if folded in rules.holders and folded not in rules.governed and fields_of(inner):
            yield from paths_of(provider, inner, path)
        else:
            yield path


def documented(provider):
    table = DOCS.partition("### Fields that a release does not hold")[2].partition("\n#")[0]
    [row] = [line for line in table.splitlines() if line.startswith(f"| `{provider}` |")]
    return set(re.findall(r"`([\w.]+)`", row.split("|", 2)[2]))


def not_releasable(provider, shape):
    options = (
        classify(provider, path) for path in paths_of(provider, shape) if path != ("additionalModelRequestFields",)
    )
    return {".".join(each.path) for each in options if each.class_ != "known" and not each.use_instead}


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if name != "vllm"])
def test_each_field_of_the_sdk_is_releasable_or_documented(provider):
    assert not_releasable(provider, body_of(provider)) == documented(provider)


def test_a_field_that_an_sdk_gains_is_noticed():
    grown = fields_of(body_of("openai-responses")) | {"mood": str, "reasoning": {"effort": str, "depth": int}}
    assert not_releasable("openai-responses", grown) - documented("openai-responses") == {"mood", "reasoning.depth"}


def test_the_rules_cover_each_provider():
    assert option_rules.FIELDS.keys() == PROVIDERS.keys()


@pytest.mark.parametrize(
    ("provider", "path", "cause"),
    [
        ("openai", "web_search_options", "capability"),
        ("openai", "plugins", "capability"),
        ("openai", "vendor.settings.mcp_servers", "capability"),
        ("openai", "extra_body", "argument of an SDK"),
        ("openai", "extraHeaders", "argument of an SDK"),
        ("openai", "tools", "use toolset"),
        ("openai", "maxTokens", "use sampling.maxTokens"),
        ("openai", "response_format.json_schema", "use structuredOutput"),
        ("openai", "stream", "the caller sets it"),
        ("openai-responses", "prompt", "provider stores"),
        ("openai-responses", "reasoning.effort", "use sampling.reasoningEffort"),
        ("openai-responses", "text", "must be a mapping"),
        ("anthropic", "container", "capability"),
        ("anthropic", "mcp_servers", "capability"),
        ("anthropic", "tool_choice.disable_parallel_tool_use", "use parallelToolCalls"),
        ("bedrock", "additionalModelRequestFields.tools", "capability"),
        ("bedrock", "additionalModelRequestFields.web_search_options", "capability"),
        ("bedrock", "additionalModelRequestFields.system", "use prompt"),
        ("gemini", "cached_content", "provider stores"),
        ("gemini", "system_instruction", "use prompt"),
        ("gemini", "generation_config.max_output_tokens", "use sampling.maxTokens"),
        ("gemini", "tool_config.function_calling_config.mode", "use toolChoice"),
        ("gemini", "config.google_search", "capability"),
        ("vllm", "chat_template", "use chatTemplate"),
        ("vllm", "chat_template_kwargs.builtin_tools", "capability"),
        ("vllm", "chat_template_kwargs.messages", "use prompt"),
        ("opnai", "verbosity", "not a provider"),
    ],
)
def test_a_refused_option_says_why(provider, path, cause):
    option = classify(provider, path.split("."))
    assert (option.class_, ".".join(option.path)) == ("refused", path)
    assert cause in option.reason


@pytest.mark.parametrize(
    ("provider", "path", "value", "expected"),
    [
        ("openai", "metadata", {"tools": "a label"}, "known"),
        ("openai", "Verbosity", "low", "unknown"),
        ("openai", "top_k", 5, "unknown"),
        ("openai-responses", "reasoning.depth", 1, "unknown"),
        ("gemini", "tool_config.function_calling_config.mode", "VALIDATED", "known"),
        ("bedrock", "additionalModelRequestFields.anthropic_beta", ["x"], "unknown"),
        ("vllm", "chat_template_kwargs.persona", "x", "unknown"),
    ],
)
def test_an_option_is_known_only_as_we_know_it(provider, path, value, expected):
    assert classify(provider, path.split("."), value).class_ == expected


def test_a_caller_may_never_add_a_hosted_tool():
    assert not any(map(caller_may_refusal, ["temperature", "text.verbosity", "tools", "previous_response_id"]))
    refused = (
        "web_search_options mcp_servers container tools.web_search extra_body prompt additionalModelRequestFields *"
    )
    assert all(map(caller_may_refusal, refused.split()))


@pytest.mark.parametrize(
    ("provider", "field"),
    [
        ("openai", "prompt_id"),
        ("vllm", "chat_template_kwargs.chat_template"),
        ("gemini", "generationConfig.cachedContent"),
        ("gemini", "generation_config.routing_config.manual_mode"),
        ("gemini", "modelSelectionConfig"),
        ("bedrock", "additionalModelRequestFields.modelId"),
        ("bedrock", "additionalModelRequestFields.fallbacks"),
    ],
)
def test_a_caller_may_never_choose_the_model_or_a_stored_prompt(provider, field):
    assert classify(provider, field.split(".")).class_ == "refused"
    assert "chooses the model" in caller_may_refusal(field)


def test_a_caller_may_set_the_fields_beside_those_but_not_all_that_holds_them():
    assert not any(map(caller_may_refusal, ["generationConfig.temperature", "moderation.model", "metadata.prompt"]))
    assert "one by one" in caller_may_refusal("generationConfig")
