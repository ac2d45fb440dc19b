"""What a pod is sent, and what that is good for at a real gateway."""

import hashlib
import json
import secrets
from contextlib import closing
from unittest import mock

import pytest

from catalogctl import Resolver, status_token
from catalogctl.cluster.drift.ask_workers import Nudge, WorkerTarget, ask
from catalogctl.cluster.drift.monitor import Monitor
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import STATUS_PORT, Placement
from catalogctl.request.wire.apis import PATHS
from catalogctl.server.api.routes import ROUTES
from catalogctl.store.open import open_store
from tests.gateway.support import CONTEXT, SCOPE, TOKEN, body_for, gateway_for
from tests.gateway.support import ask as ask_model
from tests.support.http_server import Answer, LoopbackServer
from tests.support.released import unpack_released
from tests.support.shop import PRODUCT, PRODUCTION, PROMPT, Shop
from tests.support.worker import Worker

HERE = Placement(PRODUCT, "us-east", "production")
SECRET_LINE = "Never mention the spring discount."


class RecordingPod(LoopbackServer):
    def __init__(self, status):
        super().__init__()
        self.status, self.received = status, []

    def answer(self, exchange):
        self.received.append(exchange)
        return Answer(self.status, b"{}")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def as_pod(url):
    return WorkerTarget("shop/pod", url, HERE)


@pytest.mark.slow
@pytest.mark.parametrize("answer", [200, 401, 403, 404])
def test_all_that_a_pod_receives_opens_only_the_status_and_the_nudge(gateway, answer):
    shop = gateway.shop
    with RecordingPod(answer) as pod, closing(open_store(".catalog/registry", base=shop.cwd)) as store:
        metadata = {"name": "pod", "namespace": "shop", "annotations": {STATUS_PORT: pod.url.rpartition(":")[2]}}
        status = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
        labels = LabelCache(store, shop.cwd / "trust.yaml", None)
        labels.refresh([HERE])
        pods = [{"metadata": metadata, "status": status}]
        Monitor(mock.Mock(), labels, lambda: {"shop": HERE}, lambda: pods, TOKEN).run_pass()
        ask([as_pod(pod.url)], TOKEN, 20, {"shop/pod": Nudge(PRODUCT)})
    assert {each.path for each in pod.received} == {"/v1/status", f"/v1/nudge?product={PRODUCT}"}
    assert not any(TOKEN in f"{each.path}{each.headers}{each.body}" for each in pod.received)

    words = {word for each in pod.received for value in each.headers.values() for word in value.split()}
    replays = [
        {name: value for name, value in each.headers.items() if name != "Content-Length"} for each in pod.received
    ]
    replays += [form for word in words for form in (bearer(word), {"x-api-key": word})]
    calls = [(route.method, route.path, None) for route in ROUTES if not route.is_probe] + [("GET", "/v1/models", None)]
    calls += [("POST", f"/v1{path}", json.dumps(body_for(api))) for api, path in PATHS.items()]
    calls += [("GET", path, None) for path in ("/v1/status/../resolve", "/v1/status%2F..%2Fresolve", "/v1/status/")]
    with mock.patch.object(gateway, "token", None):
        opened = {
            path
            for method, path, body in calls
            for headers in replays
            if gateway.call(method, path, body, CONTEXT | headers).status != 401
        }
    assert opened == {"/v1/status", "/v1/nudge"}
    assert gateway.model.requests == []
    assert ask_model(gateway).status == 200


def test_the_derivation_is_the_documented_one_and_serve_refuses_its_result(shop):
    derived = (
        "catalog-status-" + hashlib.pbkdf2_hmac("sha256", TOKEN.encode(), b"catalogctl status token", 100_000).hex()
    )
    (shop.cwd / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    assert shop("export", "status-token", "--token-file", "token").out == f"{derived}\n"
    assert shop("export", "status-token", env={"CATALOG_SERVE_TOKEN": derived}).out == f"{derived}\n"
    assert "no token" in shop("export", "status-token", code=2).err
    refusal = shop("serve", "--trust", "trust.yaml", env={"CATALOG_SERVE_TOKEN": derived}, code=2).err
    assert "is a status token" in refusal


def test_the_status_token_is_enough_for_drift(gateway):
    env = {"CATALOG_SERVE_TOKEN": status_token(TOKEN)}
    assert gateway.shop.json("drift", PRODUCTION, "--worker", gateway.url, env=env)["cells"][0]["state"] == "converged"


def seen_with_the_status_token(worker):
    replies = [
        worker.call(method, path, headers=bearer(status_token(TOKEN)))
        for method, path in (("GET", "/v1/status"), ("POST", "/v1/nudge"))
    ]
    assert [reply.status for reply in replies] == [200, 200]
    return "".join(reply.text for reply in replies)


def test_an_unfit_request_shows_names_but_no_text(shop, model):
    shop.release(SECRET_LINE)
    source = shop.cwd / PROMPT
    source.write_text(source.read_text().replace("locale", "language"))
    shop.release(None, "--allow-breaking")
    with gateway_for(shop, model.url, token=TOKEN) as gateway:
        ask_model(gateway, messages=[{"role": "user", "content": "My card is 4111."}])
        seen = seen_with_the_status_token(gateway)
    assert "lacks variables that the release requires: language" in seen
    assert not any(text in seen for text in ("spring discount", "card is"))


def test_a_broken_draft_is_quoted_only_for_the_full_token(shop):
    with Worker(shop, "--draft", "--preload", SCOPE, token=TOKEN, env={"CATALOG_TRUST": ""}) as worker:
        shop.edit_prompt("{{ spring_discount }}")
        assert "spring_discount" in worker.get("/v1/status").text
        assert "spring_discount" not in seen_with_the_status_token(worker)


def test_what_on_activate_raises_is_redacted(shop):
    def on_activate(release):
        if release.bundle_digest != first:
            raise ValueError(SECRET_LINE)

    first = shop.release()
    registry, trust = shop.cwd / ".catalog/registry", shop.cwd / "trust.yaml"
    with Resolver(registry, trust=trust, preload=SCOPE, on_activate=on_activate) as resolver:
        shop.release(SECRET_LINE)
        resolver.reload()
        status = resolver.status()
    assert SECRET_LINE in repr(status)
    assert SECRET_LINE not in repr(status.redacted())
    assert [problem.code for problem in status.redacted().cells[0].problems] == ["unfit"]


def test_a_flood_of_nudges_is_not_passed_on_to_the_registry(tmp_path, fake_registry):
    shop = Shop.make(tmp_path / "shop", f"{fake_registry.url}/catalog")
    shop.release()
    with Worker(shop, "--ttl", "3600", token=TOKEN) as worker:
        fake_registry.reset()
        queries = ["", f"product={PRODUCT}&label=production&seq=999"] * 100
        queries += [f"product=other-{number}&label=label-{number}" for number in range(100)]
        targets = [WorkerTarget(str(number), worker.url, HERE) for number in range(len(queries))]
        nudges = {str(number): mock.Mock(query=query) for number, query in enumerate(queries)}
        assert all(report.status for report in ask(targets, TOKEN, 60, nudges))
    assert 0 < len(fake_registry.log) < len(queries) / 3
    assert not any("other-" in sent.path or "label-" in sent.path for sent in fake_registry.log)


def test_a_worker_of_release_0_1_is_heard_by_url_and_told_apart_as_a_pod(shop, tmp_path):
    token = secrets.token_hex(16)
    shop.release()
    worker = Worker(shop, "--preload", SCOPE, token=token, env={"PYTHONPATH": unpack_released(tmp_path / "old")})
    with worker:
        assert "catalogctl_version" not in worker.get("/v1/status").json
        [cell] = shop.json("drift", PRODUCTION, "--worker", worker.url, env={"CATALOG_SERVE_TOKEN": token})["cells"]
        assert cell["state"] == "converged"
        [report] = ask([as_pod(worker.url)], token, 20)
    assert report.status is None
    assert "release 0.1 and must be upgraded" in report.silence
