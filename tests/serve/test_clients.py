"""The official clients, against a stand-in for the provider on loopback; and the TypeScript example."""

import json
import subprocess

import pytest

from catalogctl import Resolver
from tests.support.cli import ROOT
from tests.support.http_server import Answer, LoopbackServer
from tests.support.shop import PRODUCT
from tests.support.tools import tool

CONVERSATION = [{"role": "user", "content": "Wo ist Bestellung Nº 7?"}]
VARIABLES = {"locale": "de", "product_tier": "pro"}


class Provider(LoopbackServer):
    def answer(self, exchange):
        return Answer(200, b'{"id": "1", "output": []}', {"Content-Type": "application/json"})


def create(provider, url):
    settings = {"base_url": url, "api_key": "made-up", "max_retries": 0}
    if provider == "anthropic":
        import anthropic

        return anthropic.Anthropic(
            **settings, http_client=anthropic.DefaultHttpxClient(trust_env=False)
        ).messages.create
    import openai

    client = openai.OpenAI(**settings, http_client=openai.DefaultHttpxClient(trust_env=False))
    return client.chat.completions.create if provider == "openai" else client.responses.create


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_the_official_client_sends_the_request_unchanged(shop, provider):
    name = "serving/support-serve-default.yaml"
    if provider != "openai":
        shop.update(name, spec={"sampling": {"maxTokens": 2048}, "structuredOutput": {"id": "support-answer"}})
    shop.release()
    with Resolver(shop.cwd / ".catalog" / "registry", trust=shop.cwd / "trust.yaml") as resolver:
        body = resolver.resolve(PRODUCT, "us-east").request(provider, CONVERSATION, variables=VARIABLES, model="m-1")
    with Provider() as server:
        create(provider, server.url)(**body)
    (sent,) = (json.loads(exchange.body) for exchange in server.log)
    assert sent == body and len(sent["tools"]) == 2
    # The order of a schema's properties is part of the release.
    assert '"properties": {"order_id": {"type": "string"}, "amount_usd"' in json.dumps(sent)


def test_the_typescript_example(worker):
    command = [tool("node"), ROOT / "examples" / "typescript" / "attempt.mts", worker.url]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stderr
    printed = json.loads(run.stdout)
    assert (printed["bundle_digest"], printed["outcome"]) == (worker.baseline, "needs_approval")
    assert "Answer in de." in printed["request"]["messages"][0]["content"]
