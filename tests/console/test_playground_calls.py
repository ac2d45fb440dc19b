"""The playground's routes, against a real console process and a scripted model."""

import json
import secrets

import pytest

from catalogctl.model.errors import UsageError
from catalogctl.server.console.playground.endpoint import Endpoint
from catalogctl.server.console.playground.send import MAX_ANSWER_CHARACTERS
from tests.console.playing import ORDER, SPEAKERS, VALID, VARIABLES, make_playground_shop
from tests.console.running import console, key
from tests.support.loopback_model import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    SIGNATURE,
    Calls,
    LoopbackModel,
    Raw,
    Status,
    Text,
    stream_events,
)

each_api = pytest.mark.parametrize("api", SPEAKERS)


class Playground:
    """Talks to the published bundle as the page does."""

    def __init__(self, running, digest, model):
        self.running, self.digest, self.model = running, digest, model
        self.form = {"bundle": digest, "variables": VARIABLES, "role": "agent"}

    def shown(self, **form):
        return self.running.ask("assemble", **self.form | form)["sides"]["published"]

    def post(self, **form):
        sending = {"endpoint": self.model.url, "shown": {"published": self.digest}}
        return self.running.post("send", **self.form | sending | form)

    def events(self, **form):
        return [json.loads(line) for line in self.post(**form).data.splitlines()]

    def ending(self, api="chat", **form):
        return self.events(**{"speaker": SPEAKERS[api], "message": "Hello"} | form)[-1]["end"]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("playground")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CATALOG_STATE_DIR", str(folder / "state"))
        shop = make_playground_shop(folder)
        with console(shop, *key("desk")) as running:
            yield running, shop.served


@pytest.fixture
def playground(started):
    with LoopbackModel() as model:
        yield Playground(*started, model)


@each_api
def test_a_conversation_with_tools_sends_the_requests_that_were_shown(playground, api):
    model, form, turns = playground.model, {"speaker": SPEAKERS[api], "model": "local"}, []
    model.script(Calls(("get_order", ORDER), ("get_order", {"order_id": "B-8"}), reasoning="Look."), Text(VALID))

    def step(**typed):
        typed |= form | {"turns": {"published": turns}}
        shown, events = playground.shown(**typed), playground.events(**typed)
        assert [event["sent"] for event in events if "sent" in event] == [shown["request"]] == [model.requests[-1].body]
        turns.extend([*events[0]["added"], events[-1]["end"]["turn"]])
        return "".join(event.get("text", "") for event in events), events[-1]["end"]

    _, end = step(message="Where are my orders?")
    first, second = end["turn"]["calls"]
    assert (first["name"], json.loads(first["arguments"])) == ("get_order", ORDER)
    text, end = step(results={"published": {first["id"]: "late", second["id"]: "lost"}})
    assert text == end["turn"]["text"] == VALID and not end["has_invalid_output"] and not end["unfinished"]
    assert (end["input_tokens"], end["output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    step(message="Thanks")

    assert {(request.api, request.body["model"]) for request in model.requests} == {(api, "local")}
    last = json.dumps(model.requests[-1].body)
    places = [last.index(part) for part in ("my orders", "A-7", '"late"', '"lost"', "Friday", "Thanks")]
    assert places == sorted(places) and first["id"] not in last
    assert ("Look." if api == "chat" else SIGNATURE) in last


@each_api
def test_tool_calls_are_judged_as_in_the_gateway(playground, api):
    model, large = playground.model, ("refund_order", ORDER | {"amount_usd": 80})
    model.script(Calls(("get_order", ORDER)), Calls(("drop_table", {})), Calls(large), Calls(large))
    assert playground.ending(api, role="")["error"]["code"] == "tool-denied"
    assert playground.ending(api)["error"]["code"] == "tool-denied"
    withheld = playground.ending(api)
    assert withheld["error"]["code"] == "needs-approval" and "turn" not in withheld
    assert list(playground.ending(api, approves=True)["approvals"].values()) == ["the amount is above 50 USD"]

    model.reset()
    model.script(Calls(("get_order", {"number": 7}), reasoning="Guess."), Calls(("get_order", ORDER)))
    events = playground.events(speaker=SPEAKERS[api], message="Hello")
    assert [event["sent"] for event in events if "sent" in event] == [request.body for request in model.requests]
    turns = [*events[0]["added"], events[-1]["end"]["turn"]]
    assert [json.loads(call["arguments"]) for call in turns[-1]["calls"]] == [ORDER] and len(model.requests) == 2
    assert playground.ending(api, turns={"published": turns})["turn"]["text"] == "Hello."


@pytest.mark.parametrize(
    ("api", "edits"),
    [
        ("chat", {'"stop"': '"length"'}),
        ("messages", {"end_turn": "max_tokens"}),
        ("responses", {"response.completed": "response.incomplete", 's":null': 's":{"reason":"max_output_tokens"}'}),
    ],
)
def test_each_api_says_when_an_answer_is_cut_off(playground, api, edits):
    stream = b"".join(stream_events(api, Text("It arrives on"))).decode()
    for old, new in edits.items():
        stream = stream.replace(old, new)
    playground.model.script(Raw(stream.encode()), Raw(b"".join(stream_events(api, Text("It arrives on"))[:-2][:3])))
    assert playground.ending(api)["is_out_of_tokens"]
    assert playground.ending(api)["error"]["code"] == "unreadable-reply"


@each_api
def test_the_key_goes_in_its_header_and_never_to_the_page(playground, api):
    model, api_key = playground.model, "k-" + secrets.token_hex(4)
    echo = Calls(("get_order", {"order_id": api_key}), text=f"a {api_key} k-", reasoning=api_key, piece_size=3)
    model.script(echo, Status(401, body={"error": {"message": f"wrong key {api_key}"}}))
    events = playground.events(speaker=SPEAKERS[api], message="Hello", api_key=api_key)
    refused = playground.ending(api, api_key=api_key)
    assert "".join(event.get("text", "") for event in events) == "a [redacted] k-"
    assert "".join(event.get("reasoning", "") for event in events) == "[redacted]"
    assert "HTTP 401" in refused["error"]["message"] and api_key not in json.dumps([events, refused])
    header = ("x-api-key", api_key) if api == "messages" else ("authorization", f"Bearer {api_key}")
    assert header in model.requests[0].headers.items()
    assert "holds the API key" in playground.post(message=api_key, api_key=api_key).json()["error"]["message"]
    assert len(model.requests) == 2


def test_an_endpoint_that_does_not_stream_gets_advice_that_the_page_can_follow(playground):
    playground.model.script(Raw(b"{}", headers={"Content-Type": "application/json"}))
    error = playground.ending("chat")["error"]
    assert error["code"] == "upstream-failed"
    assert error["hint"].startswith("The playground always streams.")


def test_a_secret_in_any_typed_field_is_refused_and_not_repeated(playground):
    secret = "ghp" + "_" + secrets.token_hex(18)
    called = {"role": "assistant", "text": "", "calls": [{"id": "c", "name": "get_order", "arguments": "{}"}]}
    for place, typed in {
        "the message": {"message": f"My token is {secret}"},
        "the model's name": {"model": secret},
        "the variable locale": {"variables": VARIABLES | {"locale": [secret]}},
        "the variable password": {"variables": VARIABLES | {"password": "Xk7" + secrets.token_hex(5)}},
        "a tool's result": {"turns": {"published": [called | {"items": []}]}, "results": {"published": {"c": secret}}},
        "an earlier turn": {"turns": {"published": [{"role": "user", "text": secret}]}},
    }.items():
        for answer in (playground.post(**typed).json(), playground.running.ask("assemble", **playground.form | typed)):
            assert answer["error"]["message"].startswith(f"{place} holds") and secret not in json.dumps(answer)
    assert not playground.model.requests


def test_no_redirect_or_fallback_is_followed_and_an_answer_is_bounded(playground):
    model = playground.model
    endless = Text("x" * (MAX_ANSWER_CHARACTERS + 1), piece_size=100_000)
    model.script(Status(307, {"Location": f"{model.url}/responses"}), Status(503), endless)
    causes = [playground.ending("responses")["error"]["message"] for _ in range(3)]
    assert "redirect" in causes[0] and "HTTP 503" in causes[1] and "past the limit" in causes[2]
    assert [request.body["model"] for request in model.requests] == ["gpt-5"] * 3


def test_a_provider_that_the_gateway_lacks_goes_as_chat_unless_that_would_lose_a_field(playground):
    assert playground.ending(speaker="agent/on-gemini")["turn"]["text"] == "Hello."
    shown = playground.shown(speaker="agent/on-searching")
    assert shown["request"]["labels"] == {"team": "desk"} and "does not speak" in shown["error"]["message"]
    assert playground.post(speaker="agent/on-searching", message="Hello").json()["error"] == shown["error"]
    assert [request.api for request in playground.model.requests] == ["chat"]


def test_a_definition_is_tried_with_the_prompt_or_agent_that_uses_it(playground):
    for definition, speaker in {
        "prompt/support-system": "",
        "schema/refund-order": "",
        "prompt/for-messages": "agent/on-messages",
        "agent/on-gemini": "agent/on-gemini",
        "model/messages": "agent/on-messages",
        "serving/with-options": "agent/on-searching",
    }.items():
        assert playground.running.ask("choices", bundle=playground.digest, definition=definition)["speaker"] == speaker


@pytest.mark.parametrize("url", ["file:///a", "https://user:word@model.example/v1", "http://model.example/v1"])
def test_an_endpoint_that_could_leak_the_key_is_refused_before_any_request(url):
    with pytest.raises(UsageError):
        Endpoint(url, "word")
