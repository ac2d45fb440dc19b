"""A conversation in OpenAI's chat form is converted or refused for each provider."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.model.definitions import Message, Prompt, ToolCall
from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers import PROVIDERS
from tests.request.bundles import assemble, tool
from tests.request.sdks import check_body
from tests.request.turns import call, calls, result, user
from tests.support.catalog_files import json_values

every_provider = pytest.mark.parametrize("provider", PROVIDERS)
CONVERTING = ["openai-responses", "anthropic", "gemini", "bedrock"]
HOSTED = [name for name in PROVIDERS if name != "vllm"]
BUILDER = assemble(tools=[tool(), tool("other")], sampling={"maxTokens": 64})
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}


def turns(provider, conversation, builder=BUILDER):
    before = copy.deepcopy(conversation)
    body = builder.request(provider, conversation)
    assert conversation == before
    check_body(provider, body)
    return body.get("messages") or body.get("input") or body["contents"]


TWO_CALLS = [
    user(),
    calls(call(), call("c2", "other", ""), content="One moment."),
    result("c2", [{"type": "text", "text": "none"}]),
    result(),
]
CONVERTED = {
    "openai-responses": [
        {"role": "assistant", "content": "One moment."},
        {"type": "function_call", "call_id": "c1", "name": "look_up", "arguments": '{"id": "京都"}'},
        {"type": "function_call", "call_id": "c2", "name": "other", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c2", "output": "none"},
        {"type": "function_call_output", "call_id": "c1", "output": "late"},
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "One moment."},
                {"type": "tool_use", "id": "c1", "name": "look_up", "input": {"id": "京都"}},
                {"type": "tool_use", "id": "c2", "name": "other", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c2", "content": [{"type": "text", "text": "none"}]},
                {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "late"}]},
            ],
        },
    ],
    "gemini": [
        {
            "role": "model",
            "parts": [
                {"text": "One moment."},
                {
                    "functionCall": {"id": "c1", "name": "look_up", "args": {"id": "京都"}},
                    "thoughtSignature": "skip_thought_signature_validator",
                },
                {"functionCall": {"id": "c2", "name": "other", "args": {}}},
            ],
        },
        {
            "role": "user",
            "parts": [
                {"functionResponse": {"id": "c1", "name": "look_up", "response": {"output": "late"}}},
                {"functionResponse": {"id": "c2", "name": "other", "response": {"output": "none"}}},
            ],
        },
    ],
    "bedrock": [
        {
            "role": "assistant",
            "content": [
                {"text": "One moment."},
                {"toolUse": {"toolUseId": "c1", "name": "look_up", "input": {"id": "京都"}}},
                {"toolUse": {"toolUseId": "c2", "name": "other", "input": {}}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"toolResult": {"toolUseId": "c2", "content": [{"text": "none"}]}},
                {"toolResult": {"toolUseId": "c1", "content": [{"text": "late"}]}},
            ],
        },
    ],
}


@every_provider
def test_tool_calls_and_results_are_converted(provider):
    expected = CONVERTED.get(provider, TWO_CALLS[1:])
    assert turns(provider, TWO_CALLS)[-len(expected) :] == expected


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("openai-responses", {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}),
        ("anthropic", {"role": "user", "content": [{"type": "text", "text": "Hi"}]}),
        ("gemini", {"role": "user", "parts": [{"text": "Hi"}]}),
        ("bedrock", {"role": "user", "content": [{"text": "Hi"}]}),
    ],
)
def test_text_parts_are_converted_in_every_role(provider, expected):
    parts = [{"type": "text", "text": "Hi"}]
    system = {"role": "system", "content": [{"type": "text", "text": "Be kind."}]}
    conversation = [system, user(parts), {"role": "assistant", "content": parts}, user(parts)]
    assert turns(provider, conversation)[-1] == expected
    assert "Be kind." in json.dumps(BUILDER.request(provider, conversation))


@pytest.mark.parametrize(
    ("provider", "part", "sent"),
    [
        ("openai-responses", PDF, '"filename": "a.pdf"'),
        ("openai-responses", {"type": "file", "file": {"file_id": "file-1"}}, '"file_id": "file-1"'),
        ("openai-responses", {"type": "image_url", "image_url": {"url": "https://a.example", "detail": "low"}}, "low"),
        ("anthropic", PDF, '"type": "document"'),
        ("gemini", PDF, "application/pdf"),
        ("gemini", AUDIO, "audio/wav"),
        ("bedrock", {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}, '"ttl": "1h"'),
        ("anthropic", {"type": "text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}, "ephemeral"),
    ],
)
def test_a_part_keeps_all_that_the_provider_can_hold(provider, part, sent):
    assert sent in json.dumps(turns(provider, [user([part])]))


@pytest.mark.parametrize(
    ("provider", "part"),
    [
        ("anthropic", AUDIO),
        ("openai-responses", AUDIO),
        ("bedrock", PDF),
        ("gemini", {"type": "file", "file": {"file_id": "file-1"}}),
    ],
)
def test_a_part_that_the_provider_cannot_hold_is_refused(provider, part):
    with pytest.raises(InvalidInput, match=provider):
        BUILDER.request(provider, [user([part])])


@pytest.mark.parametrize("provider", CONVERTING)
@pytest.mark.parametrize("dumped", [False, True])
def test_the_sdks_own_reply_can_be_appended(provider, dumped):
    from openai.types.chat import ChatCompletionMessage

    reply = ChatCompletionMessage.model_validate({**calls(call()), "annotations": []})
    conversation = [user(), reply.model_dump() if dumped else reply, result() | {"name": "look_up"}]
    assert turns(provider, conversation) == turns(provider, [user(), calls(call()), result()])
    assert BUILDER.request("openai", conversation)["messages"][2] is conversation[1]


@pytest.mark.parametrize("provider", HOSTED)
@pytest.mark.parametrize(
    ("conversation", "cause"),
    [
        ([user(), result()], "the result for 'c1'"),
        ([user(), calls(call())], "the tool call '(c1|look_up)'"),
        ([user(), calls(call(), call("c2", "other")), result(), user()], "the tool call '(c2|other)'"),
        ([user(), calls(call()), {"role": "tool", "content": "late"}], "no tool_call_id"),
        ([{"role": "human", "content": "Hello"}], "the role 'human'"),
        ([{"content": "Hello"}], "no role"),
        ([user({"text": "Hello"})], "neither text nor a list"),
        ([user(None)], "neither text nor a list"),
        (["Hello"], "a message that is a str"),
    ],
)
def test_a_broken_conversation_is_refused_with_its_cause(provider, conversation, cause):
    with pytest.raises(InvalidInput, match=cause):
        BUILDER.request(provider, conversation)


@pytest.mark.parametrize("provider", CONVERTING)
@pytest.mark.parametrize("arguments", ['{"id": ', "[1]", '{"a": NaN}'])
def test_arguments_that_are_no_object_are_refused(provider, arguments):
    with pytest.raises(InvalidInput, match="not a JSON object"):
        BUILDER.request(provider, [user(), calls(call(arguments=arguments)), result()])


@every_provider
def test_what_a_provider_would_refuse_is_mended_where_nothing_is_lost(provider):
    odd_id = "functions.look_up:0"
    conversation = [user(), calls(call(odd_id, arguments={"id": "A"}), content=""), result(odd_id, "")]
    sent = json.dumps(turns(provider, [*conversation, calls(content="Done."), user()]))
    assert '"text": ""' not in sent
    assert '"tool_calls": []' not in sent
    assert (odd_id in sent) == (provider in ("openai", "vllm", "gemini"))


@pytest.mark.parametrize("provider", CONVERTING)
def test_a_request_with_no_turn_is_an_error(provider):
    with pytest.raises(InvalidInput, match="no turn"):
        BUILDER.request(provider)


@pytest.mark.parametrize(
    ("provider", "content"),
    [(name, each) for name in ("anthropic", "bedrock") for each in (" ", "", "\n", [], [{"type": "text", "text": " "}])]
    + [("gemini", ""), ("gemini", []), ("bedrock", [{"text": " "}])],
)
def test_a_blank_turn_is_an_error(provider, content):
    with pytest.raises(InvalidInput, match=r"turn 2 \(user\).*white space"):
        BUILDER.request(provider, [user(), user(content)])


def test_the_rules_of_one_provider():
    with pytest.raises(InvalidInput, match="ends in white space"):
        BUILDER.request("anthropic", [user(), {"role": "assistant", "content": "Answer: "}])
    assert turns("anthropic", [user(), {"role": "assistant", "content": ""}])[-1]["content"] == ""
    with pytest.raises(InvalidInput, match="starts with the assistant"):
        BUILDER.request("bedrock", [{"role": "assistant", "content": "Welcome."}, user()])
    with pytest.raises(InvalidInput, match="has no tools"):
        assemble().request("bedrock", TWO_CALLS)
    continued = [{"type": "function_call_output", "call_id": "earlier", "output": "late"}]
    assert turns("openai-responses", continued) == continued


@every_provider
@pytest.mark.parametrize("syntax", ["plain", "jinja", "handlebars"])
def test_a_few_shot_example_has_tool_calls(provider, syntax):
    messages = (
        Message("user", "Where is it?"),
        Message("assistant", "", tool_calls=(ToolCall("c1", "look_up", {"id": "{{ kept }}"}),)),
        Message("tool", "In {{ city }}", tool_call_id="c1"),
    )
    prompt = Prompt(messages, {"city": {"default": "Kyoto"}}, syntax)
    builder = assemble(prompt=prompt, tools=[tool()], sampling={"maxTokens": 64})
    written = [user("Where is it?"), calls(call(arguments='{"id": "{{ kept }}"}')), result(content="In Kyoto")]
    assert builder.render() == written
    assert turns(provider, [user()], builder)[-4:] == turns(provider, [*written, user()])[-4:]


_KEYS = ["role", "content", "tool_calls", "tool_call_id", "type", "text", "id", "function", "name", "parts", "toolUse"]
_WORDS = st.sampled_from(["user", "assistant", "system", "tool", "text", "image_url", "tool_use", "message", "c1", ""])
_nested = st.recursive(
    _WORDS | json_values,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=3),
    max_leaves=6,
)
_messages = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(_KEYS[1:5], _nested) | {"role": _WORDS | _nested, "parts": _nested}
)


@settings(max_examples=150)
@given(st.lists(_messages | _nested, max_size=3))
def test_a_conversation_of_any_shape_gives_a_body_or_our_error(conversation):
    for provider in PROVIDERS:
        try:
            assert BUILDER.request(provider, conversation)
        except InvalidInput as error:
            assert provider in error.message
