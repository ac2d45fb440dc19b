import re
import secrets
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from catalogctl.server.api.routes import ROUTES
from tests.support.cli import ROOT
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop
from tests.support.worker import Worker, wait_until

SCOPE = {"product": PRODUCT, "cell": "us-east"}
LOOK_UP = {"tool": "get_order", "arguments": {"order_id": "1"}, "role": "agent"}
METRICS = (
    "catalog_resolve_latency_seconds",
    "catalog_digest_drift",
    "catalog_unsigned_reject_total",
    "prompt_canary_quality_delta",
    "tool_side_effect_denied_total",
    "serving_config_mismatch",
)


def served(worker):
    answer = worker.get("/v1/resolve", **SCOPE).json
    return answer["bundle_digest"], answer["source"]


@pytest.fixture
def remote(tmp_path, fake_registry):
    return Shop.make(tmp_path / "shop", f"{fake_registry.url}/catalog")


def test_moves_arrive_and_only_what_was_served_is_held(shop):
    first = shop.release()
    with Worker(shop, "--ttl", "0.2") as worker:
        assert served(worker) == (first, "published")
        second = shop.push("Be kind.")
        assert worker.post("/v1/authorize", bundle_digest=second, **SCOPE, **LOOK_UP).status == 404
        shop("promote", BUNDLE, "--to", "production")
        assert worker.post("/v1/reload").json["cells"][0]["bundle_digest"] == second == served(worker)[0]
        assert worker.post("/v1/authorize", bundle_digest=first, **LOOK_UP).json["outcome"] == "allow"
        shop("rollback", PRODUCTION)
        wait_until(lambda: served(worker)[0] == first)
        assert worker.post("/v1/authorize", bundle_digest=second, **LOOK_UP).status == 404
        third = shop.release("Be quick.", "--lift-hold", "--reason", "a test")
        assert worker.post("/v1/reload").json["cells"][0]["bundle_digest"] == third
        assert worker.post("/v1/authorize", bundle_digest=first, **LOOK_UP).json["outcome"] == "allow"
        shop.update("trust.yaml", revoked=[first])
        worker.post("/v1/reload")
        assert worker.post("/v1/authorize", bundle_digest=first, **LOOK_UP).status == 404
        assert worker.stop() == 0


@pytest.mark.slow
def test_it_waits_for_a_registry_that_is_down_and_later_starts_without_it(remote, fake_registry, tmp_path):
    digest, env = remote.release(), {"CATALOG_STATE_DIR": tmp_path / "fresh"}
    fake_registry.inject(503, times=None)
    with Worker(remote, "--ttl", "0.2", env=env, ready=False) as worker:
        assert [worker.get(path).status for path in ("/healthz", "/readyz")] == [200, 503]
        assert all(f"# TYPE {name} " in worker.get("/metrics").text for name in METRICS)
        reply = worker.get("/v1/resolve", **SCOPE)
        assert (reply.status, reply.json["error"]["code"]) == (503, "unreachable")
        fake_registry.reset()
        worker.wait_until_ready()
        assert served(worker) == (digest, "published")
    fake_registry.inject(503, times=None)
    with Worker(remote, env=env) as worker:
        assert served(worker) == (digest, "last-known-good")


@pytest.mark.slow
def test_the_shipped_copy_serves_a_first_start(remote, fake_registry, tmp_path):
    digest = remote.release()
    remote("copy", "--to", tmp_path / "shipped")
    fake_registry.inject(503, times=None)
    with Worker(remote, "--fallback", tmp_path / "shipped", env={"CATALOG_STATE_DIR": tmp_path / "fresh"}) as worker:
        assert served(worker) == (digest, "code")


@pytest.mark.slow
def test_a_silent_registry_holds_up_neither_answers_nor_the_exit(remote, fake_registry):
    digest = remote.release()
    with Worker(remote) as worker, ThreadPoolExecutor() as threads:
        fake_registry.reset()
        fake_registry.inject("stall", times=None)
        waiting = [
            threads.submit(worker.get, "/v1/resolve", product="other"),
            threads.submit(worker.post, "/v1/reload"),
        ]
        wait_until(lambda: all(any(name in sent.path for sent in fake_registry.log) for name in ("other", PRODUCT)))
        assert served(worker)[0] == digest and not any(call.done() for call in waiting)
        assert worker.stop() == 0 and "Traceback" not in worker.log
        assert [call.result().status for call in waiting] == [503, 503]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--handler", "get_order"), "refund_order"),
        (("--weight-digest", f"sha256:{'1' * 64}"), "needs the weights"),
        (("--preload", PRODUCT, "--preload", "other"), "other is not loaded"),
    ],
)
def test_it_is_not_ready_without_what_it_was_asked_to_load(shop, options, cause):
    shop.release()
    with Worker(shop, *options, ready=False) as worker:
        wait_until(lambda: cause in worker.log, explain=lambda: worker.log)
        assert worker.get("/readyz").status == 503 and not worker.get("/v1/status").json["ready"]


def test_a_product_that_is_only_in_staging_does_not_hold_readiness_back(shop):
    shop.release()
    text = (shop.cwd / "bundles" / f"{BUNDLE}.yaml").read_text()
    (shop.cwd / "bundles" / "other.yaml").write_text(
        "".join(line for line in text.splitlines(True) if "toolset" not in line)
        .replace(BUNDLE, "other")
        .replace(PRODUCT, "other")
    )
    shop("push", "other", "--key", "keys/ci.key")
    shop("promote", "other", "--to", "staging")
    with Worker(shop) as worker:
        assert [cell["product"] for cell in worker.get("/v1/status").json["cells"]] == [PRODUCT]
        assert worker.get("/v1/resolve", product="other", cell="us-east", label="staging").status == 200


def test_an_engine_setting_is_compared_by_its_json_value(shop):
    name = "serving/support-serve-default.yaml"
    shop.update(name, spec=shop.read(name)["spec"] | {"engine": {"maxModelLen": 8192}})
    shop.release()
    for value, mismatch in ((8192, []), (4096, ["maxModelLen"])):
        with Worker(shop, "--engine", f"maxModelLen={value}") as worker:
            assert worker.get("/v1/status").json["cells"][0]["engine_mismatch"] == mismatch


def test_a_token_guards_every_route_but_the_probes(shop):
    shop.release()
    token = secrets.token_hex(16)
    (shop.cwd / "token").write_bytes(f"\ufeff{token}\r\n".encode())
    with Worker(shop, "--token-file", "token") as worker:
        for headers in ({}, {"Authorization": f"Bearer {token[:-1]}"}, {"Authorization": f"Basic {token}"}):
            opened = [r.path for r in ROUTES if worker.call(r.method, r.path, headers=headers).status != 401]
            assert opened == ["/healthz", "/readyz"]
        headers = {"Authorization": f"Bearer {token}", "Host": "catalog.example"}
        assert worker.call("GET", "/v1/status", headers=headers).status == 200
        assert token not in worker.log


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        (("--listen", "0.0.0.0:0"), {}, "needs a token"),
        (("--listen", "[::]:0"), {}, "needs a token"),
        (("--listen", "worker.example:0"), {}, "needs a token"),
        (("--listen", "0.0.0.0:0"), {"CATALOG_SERVE_TOKEN": " "}, "token is empty"),
        (("--listen", ":80"), {}, "HOST:PORT"),
        (("--listen", "127.0.0.1:65536"), {}, "HOST:PORT"),
        (("--ttl", "nan"), {}, "--ttl"),
        (("--engine", "x"), {}, "KEY=VALUE"),
        (("--preload", "Not A Ref"), {}, "Not A Ref"),
        ((), {"CATALOG_TRUST": ""}, "no trust policy"),
    ],
)
def test_wrong_usage_is_refused_before_anything_listens(shop, monkeypatch, options, env, cause):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it tried to listen"))
    assert cause in shop("serve", *options, code=2, env={"CATALOG_TRUST": "trust.yaml"} | env).err


def test_it_collects_garbage_while_it_serves(shop, tmp_path):
    # Python runs this at its start. On the signal it makes cycles, far fewer than a short command would let pile up.
    probe = """
import signal, weakref

class Cycle:
    def __init__(self):
        self.me = self

def make_garbage(*_):
    first = weakref.ref(Cycle())
    for _ in range(5000):
        Cycle()
    print("garbage is", "kept" if first() else "freed", flush=True)

signal.signal(signal.SIGUSR1, make_garbage)
"""
    (tmp_path / "sitecustomize.py").write_text(probe)
    shop.release()
    with Worker(shop, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"}) as worker:
        worker.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: re.search("garbage is .*\n", worker.log))
        assert "garbage is freed" in worker.log


def test_a_port_in_use_is_named(shop):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        error = shop.json("serve", "--trust", "trust.yaml", "--listen", address, code=1)["error"]
    assert (error["place"], error["message"]) == (address, "address already in use")


def test_the_missing_extra_is_named(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    for name in ("api.server", "listener"):
        monkeypatch.delitem(sys.modules, f"catalogctl.server.{name}", raising=False)
    assert "the extra `serve`" in shop("serve", code=2).err
