"""The options of a gateway and of a draft, and the ways to reach an upstream."""

import socket
from contextlib import ExitStack

import openai
import pytest

from catalogctl.model.errors import UsageError
from catalogctl.server.gateway.options import gateway_options
from catalogctl.server.gateway.upstreams import GatewayUpstreams
from catalogctl.util.address import Address
from tests.gateway.support import HELLO, KEYS, SCOPE, TOKEN, ask, body_for, gateway_for, sdk_for
from tests.support.cli import Cli
from tests.support.loopback_model import LoopbackModel, Raw, Text, stream_events
from tests.support.private_ca import server_context
from tests.support.shop import PRODUCT, PROMPT
from tests.support.worker import Worker

URL = "http://127.0.0.1:1"
PRELOAD = ("--preload", SCOPE)


def parsed(*upstreams, products=(SCOPE,)):
    return gateway_options(upstreams, products, only_observes=False, listen=Address("127.0.0.1", 8470))


@pytest.mark.parametrize(
    ("given", "provider", "url"),
    [
        ("http://engine:8000", None, "http://engine:8000/v1"),
        ("http://engine:8000/v1/", None, "http://engine:8000/v1"),
        ("http://[::1]:8000/team=a", None, "http://[::1]:8000/team=a/v1"),
        ("openai-responses=https://a.example/v1beta/openai/", "openai", "https://a.example/v1beta/openai"),
        ("anthropic=https://a.example/anthropic", "anthropic", "https://a.example/anthropic/v1"),
        ("https://api.openai.com", "openai", "https://api.openai.com/v1"),
    ],
)
def test_an_upstream_is_read(given, provider, url):
    assert {name: str(each) for name, each in parsed(given).urls.items()} == {provider: url}


def test_a_providers_own_host_needs_https():
    with pytest.raises(UsageError, match="in clear"):
        parsed("http://api.openai.com")


def test_a_product_with_no_cell_is_in_the_default_one():
    assert list(parsed(URL, products=["a", "a/default", "b/eu:staging"]).cells) == [
        ("a", "default", "production"),
        ("b", "eu", "staging"),
    ]


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (("--upstream", URL), {}, "Add --preload"),
        ((*PRELOAD, "--observe"), {}, "Add --upstream"),
        ((*PRELOAD, "--preload", f"{PRODUCT}/us-west", "--upstream", URL), {}, "name each product once"),
        ((*PRELOAD, "--preload", f"{SCOPE}:staging", "--upstream", URL), {}, "name each product once"),
        ((*PRELOAD, "--upstream", "127.0.0.1:1"), {}, "not an http or https URL"),
        ((*PRELOAD, "--upstream", "http://127.0.0.1:99999"), {}, "not an http or https URL"),
        ((*PRELOAD, "--upstream", "vllm="), {}, "not an http or https URL"),
        ((*PRELOAD, "--upstream", f"gemini={URL}"), {}, "openai, anthropic, vllm"),
        ((*PRELOAD, "--upstream", "http://me:made-up@127.0.0.1:1"), {}, "has a login"),
        ((*PRELOAD, "--upstream", f"{URL}?key=made-up"), {}, "has a login, a query"),
        ((*PRELOAD, "--upstream", f"{URL}/v1/messages"), {}, "one route"),
        ((*PRELOAD, "--upstream", URL, "--upstream", f"{URL}/b"), {}, "name no provider"),
        ((*PRELOAD, "--upstream", f"openai={URL}", "--upstream", f"openai-responses={URL}/b"), {}, "two URLs"),
        ((*PRELOAD, "--upstream", "http://localhost:8470"), {}, "this server itself"),
        ((*PRELOAD, "--upstream", f"vllm={URL}"), {"VLLM_API_KEY": "made-up\nkey"}, "VLLM_API_KEY is not one word"),
        (("--grace", "-1"), {}, "--grace"),
        ((".",), {}, "only with --draft"),
        (("--draft", "--fallback", "."), {}, "--fallback"),
        (("--draft", "--listen", "0.0.0.0:0"), {}, "needs a token"),
    ],
)
def test_wrong_usage_is_refused_before_anything_listens(shop, monkeypatch, options, env, cause):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it tried to listen"))
    error = shop("serve", *options, code=2, env={"CATALOG_TRUST": "trust.yaml"} | env).err
    assert cause in " ".join(error.split()) and "made-up" not in error


def test_another_providers_key_is_not_sent_and_a_closed_port_is_a_502(shop):
    shop.release()
    with ExitStack() as stack:
        with LoopbackModel() as model:
            gateway = stack.enter_context(
                gateway_for(shop, f"{model.origin}/key-in-path", env=KEYS | {"VLLM_API_KEY": ""})
            )
            assert ask(gateway, model="any-name").status == 200
        assert not any("made-up" in value for value in model.requests[0].headers.values())
        # The first call may still find the connection that the model has just closed.
        first, second = ask(gateway), ask(gateway)
        assert (first.status, second.status, second.json["error"]["code"]) == (502, 502, "upstream-unreachable")
        assert gateway.log.count(f"WARNING {model.origin}") == 1
        assert "key-in-path" not in gateway.log + second.text


@pytest.mark.parametrize(("first", "second"), [("openai", "vllm"), ("vllm", "openai")])
def test_a_promotion_to_another_provider_on_the_same_routes_brings_no_second_key(monkeypatch, first, second):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    upstreams = GatewayUpstreams(parsed(URL).urls)
    assert upstreams.find(first, is_main=True).keys == (KEYS[f"{first.upper()}_API_KEY"],)
    assert upstreams.find(second, is_main=True).keys == ()
    assert upstreams.find("anthropic", is_main=True).keys == (KEYS["ANTHROPIC_API_KEY"],)
    assert upstreams.find(first, is_main=False) is None


@pytest.mark.parametrize(
    ("given", "has_keys", "gets_keys"),
    [
        (["http://engine.invalid"], "openai", ""),
        (["http://engine.invalid"], "openai anthropic vllm", "vllm"),
        (["openai=http://proxy.invalid"], "openai anthropic vllm", "openai"),
        (["https://proxy.invalid"], "openai", "openai"),
        (["https://proxy.invalid"], "openai vllm", ""),
        (["https://proxy.invalid"], "openai anthropic", ""),
        (["https://proxy.invalid", "anthropic=https://other.invalid"], "openai anthropic", "openai anthropic"),
        (["https://EU.api.openai.com./v1"], "anthropic vllm", ""),
        (["http://[::1]:8000"], "openai anthropic vllm", "openai anthropic vllm"),
    ],
)
def test_a_restart_on_another_providers_release_brings_no_key_to_a_stranger(monkeypatch, given, has_keys, gets_keys):
    providers = ("openai", "anthropic", "vllm")
    for name in providers:
        monkeypatch.setenv(f"{name.upper()}_API_KEY", name if name in has_keys else "")
    found = [GatewayUpstreams(parsed(*given).urls).find(name, is_main=True) for name in providers]
    assert [key for upstream in found if upstream for key in upstream.keys] == gets_keys.split()


def test_a_key_is_not_for_another_providers_own_host(monkeypatch):
    urls = parsed("openai=https://api.anthropic.com").urls
    monkeypatch.setenv("OPENAI_API_KEY", "of-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-anthropic")
    with pytest.raises(UsageError, match="OPENAI_API_KEY would be sent to a host of anthropic"):
        GatewayUpstreams(urls)
    monkeypatch.setenv("OPENAI_API_KEY", "of-anthropic")
    assert GatewayUpstreams(urls).find("openai", is_main=True).keys == ("of-anthropic",)


@pytest.mark.parametrize(
    ("given", "api", "provider", "expected"),
    [
        (["openai", "anthropic"], "messages", "openai", "anthropic"),
        (["openai", "anthropic"], "chat", None, "openai"),
        (["openai", "vllm"], "chat", "vllm", "vllm"),
        (["openai", "vllm"], "chat", None, None),
        (["openai", "unnamed"], "chat", None, "unnamed"),
        (["vllm"], "messages", "vllm", "vllm"),
    ],
)
def test_an_observed_call_goes_to_an_upstream_that_has_its_api(given, api, provider, expected):
    urls = parsed(*(f"{name}=http://{name}.invalid".removeprefix("unnamed=") for name in given)).urls
    found = GatewayUpstreams(urls).find_for_observed(api, provider)
    assert (found and found.origin) == (expected and f"http://{expected}.invalid")


def test_a_private_authority_is_trusted_once_it_is_named(shop, tmp_path):
    shop.release()
    with LoopbackModel(tls=server_context(tmp_path)) as model:
        with gateway_for(shop, model.url) as gateway:
            refused = ask(gateway)
            assert refused.status == 502 and "SSL_CERT_FILE" in refused.text
        with gateway_for(shop, model.url, env={"SSL_CERT_FILE": tmp_path / "ca.pem"}) as gateway:
            assert ask(gateway).status == 200


def test_an_upstream_is_reached_through_the_proxy_of_the_environment(shop, model):
    shop.release()
    # The model plays the proxy, so the upstream's name is never looked up.
    env = {"http_proxy": f"http://me:made-up@{model.host}", "no_proxy": "", "NO_PROXY": ""}
    with gateway_for(shop, "http://engine.invalid", env=env) as gateway:
        assert ask(gateway).status == 200
    (request,) = model.requests
    assert request.path == "http://engine.invalid/v1/chat/completions"
    assert request.headers["proxy-authorization"].startswith("Basic ")


def broken_stream():
    yield stream_events("chat", Text("Hello."))[0]
    raise ConnectionError


def test_observing_forwards_the_request_but_not_the_token(shop, model):
    shop.release()
    messages = [{"role": "system", "content": "Mine."}, *HELLO]
    with gateway_for(shop, f"vllm={model.url}", options=["--observe"], env=KEYS, token=TOKEN) as gateway:
        assert ask(gateway, headers={"x-api-key": TOKEN}, messages=messages, temperature=1).status == 200
        assert "nothing is enforced" in gateway.log
        model.script(Raw(broken_stream()))
        with pytest.raises(openai.APIError):
            list(sdk_for("chat", gateway).chat.completions.create(**body_for("chat", stream=True)))
    request = model.requests[0]
    assert request.body == {"model": PRODUCT, "messages": messages, "temperature": 1}
    assert [value for value in request.headers.values() if "made-up" in value] == [f"Bearer {KEYS['VLLM_API_KEY']}"]


def test_a_draft_needs_no_key_and_answers_with_each_saved_edit(shop_folder, model):
    prompt = shop_folder / PROMPT
    with Worker(Cli(shop_folder.parent), "--draft", shop_folder.name, "--upstream", model.url) as gateway:
        assert "This is a draft" in gateway.log
        assert gateway.get("/v1/resolve", product=PRODUCT, cell="us-east").json["source"] == "draft"
        assert ask(gateway).status == 200
        prompt.write_text(prompt.read_text() + "Be kind.\n")
        assert ask(gateway).status == 200
        prompt.write_text("---\nvariables: [\n---\nHello")
        assert PROMPT in ask(gateway).json["error"]["message"]
    assert ["Be kind." in request.body["messages"][0]["content"] for request in model.requests] == [False, True]
    assert not (shop_folder / ".catalog").exists()


def test_a_draft_needs_a_catalog(tmp_path):
    assert "no catalog.yaml" in Cli(tmp_path)("serve", "--draft", code=3).err
