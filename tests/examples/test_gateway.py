"""examples/gateway under gunicorn, with a stand-in for the model."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from types import SimpleNamespace

import psutil
import pytest
import urllib3

from tests.support.cli import ROOT
from tests.support.http_server import Answer, LoopbackServer
from tests.support.shop import PRODUCTION, Shop

NEW_RULE = "Offer a voucher first."


class Model(LoopbackServer):
    """Answers with the system prompt. Told `call NAME ARGUMENTS`, it makes that call and answers with the result."""

    before_answer = None

    def answer(self, exchange):
        assert exchange.path == "/v1/chat/completions"
        if self.before_answer:
            self.before_answer()
        first, *_, last = json.loads(exchange.body)["messages"]
        message = {"role": "assistant", "content": (last if last["role"] == "tool" else first)["content"]}
        if last["content"].startswith("call "):
            _, name, arguments = last["content"].split(" ", 2)
            call = {"id": "call-1", "type": "function", "function": {"name": name, "arguments": arguments}}
            message |= {"content": None, "tool_calls": [call]}
        return Answer(200, json.dumps({"choices": [{"message": message}]}).encode())


@contextmanager
def running(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CATALOG_STATE_DIR", str(folder / "mover"))
        shop = Shop.make(folder / "shop")
        old, new = shop.release(), shop.release(NEW_RULE)
    with Model() as model, socket.create_server(("127.0.0.1", 0)) as listener:
        environment = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "CATALOG_REGISTRY": str(shop.cwd / ".catalog" / "registry"),
            "CATALOG_TRUST": str(shop.cwd / "trust.yaml"),
            "MODEL_URL": f"{model.url}/v1",
            "TTL": "0.25",
        }
        options = ["--preload", "--workers", "2", "--bind", f"fd://{listener.fileno()}"]
        process = subprocess.Popen(
            [sys.executable, "-B", "-m", "gunicorn", *options, "gateway:app"],
            cwd=ROOT / "examples" / "gateway",
            env=environment,
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
        listener.close()

        def chat(message="Hello", **more):
            return urllib3.request("POST", url, json={"message": message, **more}, timeout=30, retries=False)

        try:
            assert chat().status == 200
            yield SimpleNamespace(shop=shop, old=old, new=new, model=model, pid=process.pid, chat=chat)
        finally:
            process.terminate()
            process.wait(40)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running(tmp_path_factory.mktemp("gateway")) as started:
        yield started


def test_a_rollback_reaches_both_workers_with_no_restart(tmp_path):
    with running(tmp_path) as gateway, ThreadPoolExecutor(2) as pool:
        # A worker takes one request at a time, and the model answers only when it has two: one from each.
        gateway.model.before_answer = Barrier(2, timeout=20).wait

        def served():
            responses = list(pool.map(gateway.chat, ["Hello", "Hello"]))
            for response in responses:
                assert response.status == 200
                assert (NEW_RULE in response.json()["answer"]) == (response.headers["X-Bundle-Digest"] == gateway.new)
            return {(each.headers["X-Bundle-Digest"], each.headers["X-Bundle-Source"]) for each in responses}

        assert {digest for digest, _ in served()} == {gateway.new}
        workers = set(psutil.Process(gateway.pid).children())
        assert len(workers) == 2

        gateway.shop("rollback", PRODUCTION)
        deadline = time.monotonic() + 20
        while served() != {(gateway.old, "published")}:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert set(psutil.Process(gateway.pid).children()) == workers


def test_the_model_gets_the_release(gateway):
    response = gateway.chat(locale="de")
    body = json.loads(gateway.model.log[-1].body)
    assert response.headers["X-Bundle-Digest"] == gateway.new
    assert "Answer in de." in body["messages"][0]["content"]
    assert body["temperature"] == 0.2
    assert [tool["function"]["name"] for tool in body["tools"]] == ["get_order", "refund_order"]


@pytest.mark.parametrize(
    ("call", "key", "value"),
    [
        ('get_order {"order_id": "7"}', "state", "late"),
        ('refund_order {"order_id": "7", "amount_usd": 50}', "refunded_usd", 50),
        ('refund_order {"order_id": "7", "amount_usd": 51}', "not_run", "needs_approval"),
        ('refund_order {"order_id": "7"}', "not_run", "deny"),
        ('get_order {"order_id"', "not_run", "deny"),
        ("close_account {}", "not_run", "deny"),
    ],
)
def test_tool_calls_pass_the_guard(gateway, call, key, value):
    assert json.loads(gateway.chat(f"call {call}").json()["answer"])[key] == value


@pytest.mark.parametrize(("asked", "word"), [({"message": None}, "message"), ({"locale": "x" * 17}, "locale")])
def test_bad_input_never_reaches_the_model(gateway, asked, word):
    before = len(gateway.model.log)
    response = gateway.chat(**asked)
    assert (response.status, len(gateway.model.log)) == (400, before)
    assert word in response.json()["error"]


def test_a_failing_model_is_a_bad_gateway_that_still_names_the_bundle(gateway):
    gateway.model.inject(500)
    response = gateway.chat()
    assert (response.status, response.headers["X-Bundle-Digest"]) == (502, gateway.new)
