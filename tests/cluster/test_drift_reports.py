"""What workers may say, and what it is taken to mean."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import msgspec
import pytest

from catalogctl import Resolver
from catalogctl.cluster.drift import fleet
from catalogctl.cluster.drift.ask_workers import MAX_STATUS_BYTES, WorkerReport, WorkerTarget, ask, pod_target
from catalogctl.cluster.drift.compare import compare
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import ROLE_LABEL, STATUS_PORT, Placement
from catalogctl.model.errors import Unreachable
from catalogctl.model.value import replace
from catalogctl.runtime.status import Problem
from catalogctl.store.open import open_store
from tests.support.shop import BUNDLE, PRODUCT

HERE = Placement(PRODUCT, "us-east", "production")
OTHER = "sha256:" + "0" * 64
OK = b"HTTP/1.1 200 OK\r\n\r\n"


def look(shop, **worker):
    """What the label wants, and the status of a real resolver."""
    trust = shop.cwd / "trust.yaml"
    with closing(open_store(".catalog/registry", base=shop.cwd)) as store:
        labels = LabelCache(store, trust, None)
        labels.refresh([HERE])
        with Resolver(store.location, trust=trust, **worker) as resolver:
            resolver.resolve(PRODUCT, "us-east")
            return labels.get(HERE), resolver.status()


@pytest.fixture
def released(shop):
    shop.release()
    return shop


def report(status, **changes):
    cells = [replace(cell, **changes) for cell in status.cells]
    return WorkerReport(WorkerTarget("w", None, HERE), replace(status, cells=cells))


def test_each_report_has_its_verdict(released):
    wanted, status = look(released)
    for own, cell, expected in [
        ({}, {}, ("converged", None)),
        ({}, {"seq": 0}, ("converged", None)),
        ({}, {"bundle_digest": OTHER}, ("drifted", "behind")),
        ({}, {"bundle_digest": None, "source": None}, ("drifted", "behind")),
        ({}, {"canary_digest": OTHER, "canary_percent": 5}, ("drifted", "behind")),
        ({}, {"tenants": {OTHER: 1}}, ("drifted", "behind")),
        ({}, {"behind": 1}, ("drifted", "behind")),
        ({}, {"source": "last-known-good"}, ("drifted", "last-known-good")),
        ({}, {"source": "code"}, ("drifted", "last-known-good")),
        ({"handlers": []}, {"bundle_digest": OTHER}, ("drifted", "missing-handler")),
        ({}, {"bundle_digest": OTHER, "problems": [Problem("missing-handler", "")]}, ("drifted", "missing-handler")),
        ({}, {"unfit_requests": ["requests do not fit it"]}, ("drifted", "does-not-fit")),
        ({"weight_digest": OTHER}, {"bundle_digest": OTHER}, ("drifted", "other-engine")),
        ({}, {"seconds_since_confirmed": 31}, ("unknown", "stale")),
        ({}, {"seconds_since_confirmed": None}, ("unknown", "stale")),
        ({}, {"bundle_digest": OTHER, "seq": 99}, ("unknown", "stale")),
        ({}, {"cell": "eu-west"}, ("unknown", "silent")),
    ]:
        found = compare(HERE, wanted, [report(replace(status, **own), **cell)])
        assert (found.state, found.workers[0].why) == expected, (own, cell)
    assert compare(HERE, wanted, []).state == "unknown"
    assert compare(HERE, None, [report(status)]).state == "drifted"
    for known in (wanted, None):
        assert compare(HERE, known, [report(status)], error=Unreachable("down")).state == "unknown"


def test_a_canary_for_other_engines_is_neither_drift_nor_a_mismatch(released):
    name = f"bundles/{BUNDLE}.yaml"
    spec = released.read(name)["spec"]
    released.update(name, spec=spec | {"weightDigest": OTHER})
    released.release(to="canary")
    wanted, status = look(released, weight_digest=spec["weightDigest"])
    found = compare(HERE, wanted, [report(status)])
    assert wanted.canary
    assert (found.state, found.mismatched) == ("converged", [])


def test_a_worker_on_other_weights_is_not_told_to_wait(released, monkeypatch):
    name = f"bundles/{BUNDLE}.yaml"
    spec = released.read(name)["spec"]
    place, trust = released.cwd / ".catalog/registry", released.cwd / "trust.yaml"
    with Resolver(place, trust=trust, weight_digest=spec["weightDigest"], preload=f"{PRODUCT}/us-east") as resolver:
        released.update(name, spec=spec | {"weightDigest": OTHER})
        released.release()
        status = resolver.reload()
    monkeypatch.setattr(fleet, "ask", lambda targets, *_, **__: [WorkerReport(each, status) for each in targets])
    document = released.json("drift", f"{PRODUCT}/us-east:production", "--worker", "http://127.0.0.1:1", code=1)
    assert document["cells"][0]["workers"][0]["why"] == "other-engine"
    assert document["error"]["hint"].startswith("Replace the old engine")


def test_a_swap_of_tenants_is_drift_and_a_move_of_another_cell_is_not(released):
    def promote(digest, *scope):
        released("promote", f"{PRODUCT}@{digest}", "--to", "production", "--cell", *scope)

    first, second = released.push(), released.push("Two.")
    promote(first, "us-east", "--tenant", "acme")
    promote(second, "us-east", "--tenant", "bolt")
    _, earlier = look(released)
    promote(second, "eu-west")
    assert compare(HERE, look(released)[0], [report(earlier)]).state == "converged"
    promote(second, "us-east", "--tenant", "acme")
    promote(first, "us-east", "--tenant", "bolt")
    wanted, status = look(released)
    assert status.cells[0].tenants == earlier.cells[0].tenants
    assert [compare(HERE, wanted, [report(each)]).state for each in (earlier, status)] == ["drifted", "converged"]


def test_a_worker_must_have_each_tenants_canary(released):
    for tenant in ("acme", "bolt"):
        released.release(None, "--tenant", tenant)
    _, earlier = look(released)
    for line, tenant, percent in [("Two.", "acme", "5"), (None, "acme", "7.5"), (None, "bolt", "5")]:
        released.release(line, "--tenant", tenant, "--percent", percent, to="canary")
        wanted, status = look(released)
        assert [compare(HERE, wanted, [report(each)]).state for each in (earlier, status)] == ["drifted", "converged"]
        earlier = status
    released("abort", f"{PRODUCT}/us-east/acme:canary")
    assert compare(HERE, look(released)[0], [report(earlier)]).state == "drifted"


@pytest.mark.parametrize(
    ("labels", "annotations", "asked"),
    [
        ({ROLE_LABEL: "tool-runner"}, {}, False),
        ({"tool.corp/class": "none"}, {}, False),
        ({"tool.corp/shadow": "true"}, {}, False),
        ({"tool.corp/class": "none"}, {STATUS_PORT: "9000"}, True),
        ({"tool.corp/class": "none", ROLE_LABEL: "inference"}, {}, True),
    ],
)
def test_a_tool_runner_is_no_worker_unless_it_says_so(labels, annotations, asked):
    metadata = {"namespace": "n", "name": "p", "labels": labels, "annotations": annotations}
    pod = {"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    assert bool(pod_target(pod, {"n": HERE})) == asked


@contextmanager
def answering(*pieces, pause=0):
    requests = []

    def answer():
        with suppress(OSError), server.accept()[0] as connection:
            requests.append(connection.recv(65536))
            for piece in pieces:
                connection.sendall(piece)
                time.sleep(pause)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}", requests


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        pytest.param(b"", "not a worker's status", id="nothing"),
        pytest.param(b"SSH-2.0\r\n", "not a worker's status", id="not HTTP"),
        pytest.param(OK + b'{"ready": true}', "not a worker's status", id="other JSON"),
        pytest.param(OK + b'{"x":' + b"[" * 500_000, "not a worker's status", id="deep"),
        pytest.param(OK + b" " * MAX_STATUS_BYTES, "past the limit", id="large"),
        pytest.param(b"HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n{", "not a worker's", id="cut short"),
        pytest.param(b"HTTP/1.1 401 No\r\n\r\n", "token", id="unauthorized"),
    ],
)
def test_a_bad_answer_is_silence(reply, cause):
    with answering(reply) as (url, _):
        [found] = ask([WorkerTarget(url, url)], None, timeout=20)
    assert found.status is None
    assert cause in found.silence


def test_a_redirect_is_not_followed():
    with (
        answering(OK) as (elsewhere, asked),
        answering(f"HTTP/1.1 302 F\r\nLocation: {elsewhere}\r\n\r\n".encode()) as (url, _),
    ):
        [found] = ask([WorkerTarget(url, url)], None, timeout=20)
    assert (found.silence, asked) == ("it answered HTTP 302", [])


@pytest.mark.parametrize("start", [OK, b"HTTP/1.1 200 OK\r\nX-Slow:"], ids=["body", "headers"])
def test_a_trickle_ends_at_the_deadline(start):
    with answering(start, *[b" "] * 1000, pause=0.02) as (url, _):
        assert ask([WorkerTarget(url, url)], None, timeout=0.2)[0].silence == "no answer in 0.2 s"


def test_a_workers_text_stays_text(released):
    _, status = look(released)
    said = report(status, bundle_digest="\x1b[2J", problems=[Problem("x", "\x1b[2J\n::error::" + "x" * 5000)])
    with answering(OK + msgspec.json.encode(said.status)) as (url, _):
        text = released("drift", "--worker", url, code=1).out
    assert "behind" in text
    assert "\x1b" not in text
    assert "\n::error" not in text
    assert len(text) < 1000


@pytest.mark.parametrize(
    ("address", "port", "url"),
    [
        ("127.0.0.1", None, "http://127.0.0.1:8470"),
        ("::1", "9000", "http://[::1]:9000"),
        ("127.0.0.1", "80@localhost", None),
        ("127.0.0.1", "80/other", None),
        ("127.0.0.1", "65536", None),
        ("localhost", None, None),
        ("0.0.0.0", None, None),
        (None, None, None),
    ],
)
def test_a_pod_chooses_only_its_port(address, port, url):
    pod = {
        "metadata": {"namespace": "n", "name": "p", "annotations": {STATUS_PORT: port} if port else None},
        "status": {"podIP": address, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    assert pod_target(pod, {"n": HERE}).url == url
    assert pod_target(pod, {"other": HERE}) is None


def test_a_worker_that_serves_drafts_has_drifted_even_with_the_right_digest(released):
    wanted, published = look(released)
    drafts = Resolver.from_source(released.cwd)
    before_a_request = drafts.status()
    assert drafts.resolve(PRODUCT, "us-east").bundle_digest == published.cells[0].bundle_digest
    served = drafts.status()
    released.edit_prompt("{{ broken }}")
    for status in (before_a_request, served, drafts.status()):
        for label_gives in (wanted, None):
            drift = compare(HERE, label_gives, [report(status)])
            assert (drift.state, drift.workers[0].why) == ("drifted", "draft")
