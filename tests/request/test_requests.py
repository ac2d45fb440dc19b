import copy
import json

import pytest
from botocore.exceptions import ParamValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import children
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.providers import PROVIDERS
from catalogctl.source.catalog import Catalog
from tests.request.bundles import assemble, closed, tool
from tests.request.sdks import check_body
from tests.support.catalog_files import BUNDLE, SHOP
from tests.support.corpus import CORPUS, needs_corpus

TEXT = {"type": "string"}
LIMIT = {"maxTokens": 64}
HELLO = [{"role": "user", "content": "Hello"}]
ANSWER = closed(reasoning=TEXT, answer=TEXT)
every_provider = pytest.mark.parametrize("provider", PROVIDERS)


def values_at(key, value):
    for name, item in children(value):
        yield from [item] if name == key else values_at(key, item)


@pytest.mark.parametrize("provider", ["openai", "vllm", "gemini", "bedrock"])
def test_the_example_passes_the_sdks(provider):
    builder = RequestBuilder(Catalog(SHOP).draft(BUNDLE).bundle)
    body = builder.request(provider, HELLO, variables={"locale": "de", "product_tier": "pro"})
    check_body(provider, body)
    assert all(part in json.dumps(body) for part in ("Answer in de", "amount_usd", "</answer>", "0.95", "2048"))


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if name != "anthropic"])
@pytest.mark.parametrize("agent", [None, "front-desk"])
def test_the_examples_concierge_passes_the_sdks(provider, agent):
    builder = RequestBuilder(Catalog(SHOP.with_name("hotel")).draft("concierge").bundle)
    check_body(provider, body := builder.request(provider, HELLO, variables={"hotel": "Seaside"}, agent=agent))
    assert ("Ask for the room number" in json.dumps(body)) == bool(agent)


@every_provider
def test_properties_keep_their_order_and_the_sandbox_stays_home(provider):
    builder = assemble(tools=[tool(parameters=closed(zebra=TEXT, ant=TEXT))], output=ANSWER, sampling=LIMIT)
    body = builder.request(provider, HELLO)
    check_body(provider, body)
    text = json.dumps(body).replace("\\", "")
    assert text.index('"reasoning":') < text.index('"answer":')
    assert text.index('"zebra":') < text.index('"ant":')
    assert "secret" not in text
    assert "money" not in text


@every_provider
@pytest.mark.parametrize("spoil", ["unknown key", "tool", "message"])
def test_the_sdks_refuse_a_wrong_body(provider, spoil):
    body = assemble(tools=[tool()], sampling=LIMIT).request(provider, copy.deepcopy(HELLO))
    check_body(provider, body)
    messages = body.get("messages") or body.get("input") or body["contents"]
    {"unknown key": body, "tool": next(values_at("tools", body))[0], "message": messages[0]}[spoil]["topPee"] = 1
    with pytest.raises((ValueError, TypeError, AssertionError, ParamValidationError)):
        check_body(provider, body)


SAMPLING = {
    "temperature": 0.5,
    "topP": 0.25,
    "topK": 41,
    "seed": 77,
    "presencePenalty": 0.125,
    "frequencyPenalty": -0.375,
    "repetitionPenalty": 1.0625,
}
LACKS = {
    "openai": {"topK", "repetitionPenalty"},
    "openai-responses": {*SAMPLING, "stop"} - {"temperature", "topP"},
    "anthropic": set(SAMPLING),
    "vllm": set(),
    "gemini": {"repetitionPenalty"},
    "bedrock": {*SAMPLING, "toolChoice"} - {"temperature", "topP"},
}
_values = st.recursive(
    st.sampled_from([TEXT, {"type": "integer"}, {"type": "string", "enum": ["a", "b"]}]),
    lambda inner: (
        inner.map(lambda items: {"type": "array", "items": items})
        | st.dictionaries(st.sampled_from(["type", "properties", "b", "a"]), inner).map(lambda each: closed(**each))
    ),
    max_leaves=4,
)
_schemas = st.builds(closed, value=_values)
_said = st.text(min_size=1, max_size=8).filter(str.strip)


@every_provider
@settings(max_examples=40)
@given(
    keys=st.sets(st.sampled_from([*SAMPLING, "stop"]), max_size=2),
    schemas=st.lists(_schemas, min_size=1, max_size=3),
    output=st.none() | _schemas,
    choice=st.sampled_from(["auto", "none", "required", {"name": "tool_0"}]),
    turns=st.lists(st.tuples(st.sampled_from(["user", "assistant"]), _said), max_size=3),
)
def test_a_setting_is_sent_or_refused_by_name(provider, keys, schemas, output, choice, turns):
    sampling = {key: SAMPLING[key] for key in keys - {"stop"}}
    builder = assemble(
        tools=[tool(f"tool_{number}", schema) for number, schema in enumerate(schemas)],
        output=output,
        sampling=sampling | LIMIT,
        stop=["HALT"] * ("stop" in keys),
        toolChoice=choice,
    )
    conversation = [*HELLO, *({"role": role, "content": text} for role, text in turns), *HELLO]
    if refused := LACKS[provider] & (keys | ({"toolChoice"} if choice == "none" else set())):
        with pytest.raises(InvalidInput) as error:
            builder.request(provider, conversation)
        assert all(f"{provider} would refuse {key}" in error.value.message for key in refused)
        return
    body = builder.request(provider, conversation)
    check_body(provider, body)
    text = json.dumps(body)
    assert all(f": {value}" in text for value in sampling.values())
    assert ("HALT" in text) == ("stop" in keys)
    assert any(key in text for key in ("tool_choice", "toolChoice", "functionCallingConfig")) == (choice != "auto")
    assert all(json.dumps(said) in text for _, said in turns)


@pytest.mark.parametrize(
    ("provider", "given", "cause"),
    [
        ("openai", {"sampling": {"temperature": 2.5}}, "temperature 2.5: it takes at most 2"),
        ("bedrock", {"sampling": {"temperature": 1.5}}, "it takes at most 1"),
        ("vllm", {"sampling": {"topP": 0}}, "above 0"),
        ("vllm", {"sampling": {"temperature": 0.001}}, "at least 0.01"),
        ("openai-responses", {"sampling": {"maxTokens": 8}}, "at least 16"),
        ("anthropic", {"sampling": {}}, "needs maxTokens"),
        ("openai", {"stop": list("abcde")}, "at most 4 sequences"),
        ("anthropic", {"stop": ["END", "\n\n"]}, "only white space"),
        ("bedrock", {"stop": [" "]}, "only white space"),
        ("openai", {"tools": [tool(parameters=closed(a=TEXT | {"pattern": "(?!x)"}))], "strict": True}, "lookaround"),
        ("openai", {"engine": {"dtype": "half"}}, "engine: only a self-hosted"),
        ("openai", {"toolChoice": "required"}, "has no tools"),
        ("openai", {"tools": [tool()], "toolChoice": {"name": "other"}}, "no tool 'other'"),
        ("openai", {"tools": [tool(f"t{n}") for n in range(129)]}, "129 tools"),
        ("openai", {"tools": [tool("a.b")]}, "'.' at position 2"),
        ("gemini", {"tools": [tool("1a")]}, "'1' at position 1"),
        ("bedrock", {"tools": [tool("a" * 65)]}, "longer than 64"),
        ("openai", {"tools": [tool(parameters={"type": "object"})], "strict": True}, "allows other properties"),
        ("gemini", {"tools": [tool()], "strict": True}, "no strict tools"),
        ("gemini", {"output": closed(a=TEXT | {"pattern": "x"})}, "properties.a.pattern cannot be enforced"),
        ("anthropic", {"output": closed(a={"type": "number", "minimum": 1}), "strict": False}, "a.minimum cannot"),
        ("anthropic", {"tools": [tool(f"t{n}") for n in range(21)], "strict": True}, "at most 20 strict tools"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(provider, given, cause):
    with pytest.raises(InvalidInput, match=cause):
        assemble(**{"sampling": LIMIT} | given).request(provider)


def nested(levels):
    return closed(inner=nested(levels - 1)) if levels else TEXT


@pytest.mark.parametrize(
    ("schema", "openai", "anthropic"),
    [
        (closed(a=TEXT), True, True),
        (closed(allOf=TEXT, minimum=TEXT), True, True),
        (closed(a=TEXT) | {"x-form": {"type": "array"}}, True, True),
        (closed(a=TEXT) | {"required": []}, False, True),
        (closed(a={"type": "number", "minimum": 0}), True, False),
        (closed(a={"type": "array", "items": TEXT, "minItems": 2}), True, False),
        (closed(a={"type": "object"}), False, False),
        (closed(a={}), False, False),
        (closed(a={"allOf": [TEXT]}), False, True),
        (closed(a={"oneOf": [TEXT]}), False, False),
        (closed(a=TEXT | {"format": "uri"}), False, True),
        (closed(a={"$ref": "#"}), True, False),
        (closed(a={"$ref": "#/$defs/b"}) | {"$defs": {"b": TEXT}}, True, True),
        (closed(a={"$ref": "#/$defs/b"}) | {"$defs": {"b": closed(c={"$ref": "#/$defs/b"})}}, True, False),
        (closed(a={"enum": list(range(1001))}), False, True),
        (closed(a=TEXT | {"pattern": r"^(?!\.)[a-z.]+$"}), False, False),
        (closed(a=TEXT | {"pattern": r"(?<=a)b"}), False, False),
        (closed(a=TEXT | {"pattern": r"(a)\1"}), False, False),
        (closed(a=TEXT | {"pattern": r"^[a\p{L}]+$"}), False, True),
        (closed(a=TEXT | {"pattern": r"\bcat"}), True, False),
        (closed(a=TEXT | {"pattern": r"^\(?![(?=\b]\\1(?:a)(?<name>b)$"}), True, True),
        (closed(a={"enum": [{"b": 1}]}), False, False),
        (closed(a={"enum": []}), False, False),
        (closed(a={"enum": ['5"']}), False, True),
        (closed(a={"enum": [f"{n:060}" for n in range(251)]}), False, True),
        (closed(a={"$ref": "#/$defs/gone"}), False, False),
        (closed(a=TEXT) | {"required": ["a", "b"]}, False, True),
        (nested(10), True, True),
        (nested(11), False, True),
    ],
)
def test_strict_is_true_exactly_where_the_schema_allows(schema, openai, anthropic):
    builder = assemble(tools=[tool(parameters=schema)], sampling=LIMIT)
    wanted = {"openai": openai, "openai-responses": openai, "anthropic": anthropic, "vllm": True}
    assert {name: next(values_at("strict", builder.request(name, HELLO))) for name in wanted} == wanted


def test_strict_follows_the_serving_config_and_anthropics_budget():
    assert list(values_at("strict", assemble(tools=[tool()], output=ANSWER, strict=False).request())) == [False] * 2
    many = assemble(tools=[tool(f"t{n}") for n in range(22)], sampling=LIMIT)
    assert list(values_at("strict", many.request("anthropic", HELLO))) == [True] * 20 + [False] * 2


CALL = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
CHAT_TURNS = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "late"}]
OWN_TURNS = {
    "openai": CHAT_TURNS,
    "vllm": CHAT_TURNS,
    "openai-responses": [
        {"type": "function_call", "call_id": "c1", "name": "look_up", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "late"},
    ],
    "anthropic": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "look_up", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "late"}]},
    ],
    "gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "look_up", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look_up", "response": {"status": "late"}}}]},
    ],
    "bedrock": [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "look_up", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "late"}]}}]},
    ],
}


@every_provider
def test_a_providers_own_messages_pass_through(provider):
    conversation = [{"role": "system", "content": "Be kind."}, *HELLO, *OWN_TURNS[provider]]
    before = copy.deepcopy(conversation)
    body = assemble(tools=[tool()], sampling=LIMIT).request(provider, conversation)
    check_body(provider, body)
    assert (body.get("messages") or body.get("input") or body["contents"])[-2:] == OWN_TURNS[provider]
    assert json.dumps(body).index("Be brief.") < json.dumps(body).index("Be kind.")
    assert conversation == before


@every_provider
@pytest.mark.parametrize("other", ["openai-responses", "anthropic", "gemini", "bedrock"])
def test_another_providers_messages_are_refused(provider, other):
    builder, conversation = assemble(tools=[tool()], sampling=LIMIT), [*HELLO, *OWN_TURNS[other]]
    if provider == other:
        check_body(provider, builder.request(provider, conversation))
        return
    with pytest.raises(InvalidInput, match=f"{provider} would refuse a message"):
        builder.request(provider, conversation)


@pytest.mark.parametrize(("strict", "sent"), [(None, []), (False, []), (True, [True])])
def test_bedrock_gets_strict_only_when_the_config_asks(strict, sent):
    assert list(values_at("strict", assemble(tools=[tool()], strict=strict).request("bedrock", HELLO))) == sent


@every_provider
def test_a_late_system_message_keeps_its_place_or_is_refused(provider):
    prompt = Prompt((Message("system", "First."), Message("system", "Last.")), conversation_at=1)
    builder = assemble(prompt=prompt, sampling=LIMIT)
    if provider == "gemini":
        with pytest.raises(InvalidInput, match="system message"):
            builder.request(provider, HELLO)
    else:
        check_body(provider, body := builder.request(provider, HELLO))
        assert json.dumps(body).index("Hello") < json.dumps(body).index("Last.")


def corpus_tools():
    def found(value):
        keys = [
            key for key in ("inputSchema", "input_schema", "parameters") if isinstance(value, dict) and key in value
        ]
        if keys and "name" in value and isinstance(value[keys[0]], dict):
            yield tool(value["name"], value[keys[0]], value.get("description", ""))
        else:
            yield from (each for _, item in children(value) for each in found(item))

    for path in sorted([*CORPUS.glob("tools-mcp/*.json"), *CORPUS.glob("tools-openai/*.json")]):
        yield from found(json.loads(path.read_bytes()))


@needs_corpus
@every_provider
def test_real_tools_pass_the_sdks_or_are_refused_by_name(provider):
    sent = 0
    for each in corpus_tools():
        try:
            body = assemble(tools=[each], sampling=LIMIT).request(provider, HELLO)
        except InvalidInput as error:
            assert f"{provider} would refuse the tool" in error.message
            continue
        check_body(provider, body)
        keys = ("parameters", "input_schema", "parametersJsonSchema", "json")
        assert any(each.parameters in values_at(key, body) for key in keys)
        sent += 1
    assert sent >= 50
