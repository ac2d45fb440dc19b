"""`rollback --wait` and `abort --wait`, with real `serve` processes that would not poll for an hour."""

import asyncio
import secrets
import shutil
import threading
import time
from contextlib import suppress

import msgspec
import pytest

from catalogctl import CatalogError, Resolver
from catalogctl.cluster.drift.ask_workers import TIMEOUT_SECONDS
from catalogctl.server.api.preload import Preloader
from catalogctl.server.api.schemas import NudgeQuery
from catalogctl.server.api.server import ApiHandlers
from tests.support.http_server import Answer, LoopbackServer
from tests.support.registry import free_port
from tests.support.shop import PRODUCT, PRODUCTION
from tests.support.worker import Worker

SERVE = ("--ttl", "3600", "--preload", f"{PRODUCT}/us-east")
CANARY = f"{PRODUCT}/us-east:canary"
TOOLS = "tools/support-tools-v4.json"


def states(document):
    return [worker["state"] for worker in document["wait"]["workers"]]


class OwnApplication(LoopbackServer):
    """It exposes `status()` itself, and takes no nudges."""

    def __init__(self, resolver):
        super().__init__()
        self.resolver = resolver

    def answer(self, exchange):
        if (exchange.method, exchange.path) != ("GET", "/v1/status"):
            return Answer(404)
        return Answer(200, msgspec.json.encode(self.resolver.status()))


class BusyApplication(OwnApplication):
    """It takes longer over each status than the command waits at first."""

    def answer(self, exchange):
        if exchange.method == "GET":
            time.sleep(TIMEOUT_SECONDS + 0.2)
        return super().answer(exchange)


def resolver_of(shop, **options):
    return Resolver(shop.cwd / ".catalog/registry", trust=shop.cwd / "trust.yaml", **options)


def test_an_abort_and_rollbacks_are_confirmed(shop):
    token = shop.env["CATALOG_SERVE_TOKEN"] = secrets.token_hex(16)
    good = shop.release()
    bad = shop.release("Bad.")
    shop.release("For one tenant.", "--tenant", "acme")
    shop.release("Worse.", to="canary")
    with Worker(shop, *SERVE, token=token) as worker:

        def cell():
            return worker.get("/v1/status").json["cells"][0]

        wait = ("--wait", "--worker", worker.url)
        assert worker.call("POST", "/v1/nudge", headers={"Authorization": "Bearer wrong"}).status == 401
        assert worker.call("POST", "/v1/nudge?bundle_digest=x").status == 400
        assert shop.json("abort", CANARY, *wait, "--dry-run")["wait"] is None
        assert cell()["canary_digest"]
        assert states(shop.json("abort", CANARY, *wait)) == ["confirmed"]
        assert cell()["canary_digest"] is None
        assert shop.json("rollback", f"{PRODUCT}/us-east/acme:production", *wait)["wait"]["confirmed"]
        assert (cell()["tenants"], cell()["bundle_digest"]) == ({}, bad)
        assert "1 of 1 worker confirmed it" in shop("rollback", PRODUCT, "--from", bad, *wait).out
        assert cell()["bundle_digest"] == good
        assert states(shop.json("rollback", PRODUCTION, *wait)) == ["confirmed"]


def test_a_nudge_is_answered_when_its_read_ends_or_after_a_second(shop):
    good = shop.release()
    bad = shop.release("Bad.")
    may_activate = threading.Event()

    def activate(release):
        if release.bundle_digest == good:
            may_activate.wait(30)

    async def served_after_a_nudge(resolver):
        handlers = ApiHandlers(resolver, Preloader(resolver, (), (), list))
        return msgspec.json.decode(await handlers.nudge(NudgeQuery()))["cells"][0]["bundle_digest"]

    with resolver_of(shop, ttl=3600, preload=f"{PRODUCT}/us-east", on_activate=activate) as resolver:
        shop("rollback", PRODUCTION)
        assert asyncio.run(served_after_a_nudge(resolver)) == bad
        # The read goes on, and ends although the loop that waited for it has closed.
        may_activate.set()
        assert asyncio.run(served_after_a_nudge(resolver)) == good


def test_a_worker_that_takes_no_nudges_confirms_at_its_next_poll_or_is_behind(shop):
    shop.release(None, "--cell", "us-east", "--cell", "us-west")
    shop.release("Bad.")
    with (
        resolver_of(shop, ttl=0.3, preload=f"{PRODUCT}/us-east") as quick,
        resolver_of(shop, ttl=3600, preload=f"{PRODUCT}/us-east") as slow,
        resolver_of(shop, ttl=3600, preload=f"{PRODUCT}/us-west") as elsewhere,
        OwnApplication(quick) as first,
        OwnApplication(slow) as second,
        OwnApplication(elsewhere) as third,
    ):
        document = shop.json("rollback", PRODUCTION, "--wait", "--worker", first.url, "--worker", third.url)
        assert states(document) == ["confirmed", "unaffected"]
        urls = f"{first.url} {second.url} http://127.0.0.1:{free_port()}"
        document = shop.json("rollback", PRODUCTION, "--wait", "--timeout", "1s", code=6, env={"CATALOG_WORKERS": urls})
        assert states(document) == ["confirmed", "behind", "silent"]
        assert (document["error"]["code"], document["wait"]["confirmed"]) == ("unconfirmed", False)
        assert "serves its cells" in shop("rollback", PRODUCTION, "--wait", "--worker", third.url, code=6).err


@pytest.mark.slow
def test_a_worker_that_is_slow_to_answer_is_heard(shop):
    shop.release()
    shop.release("Bad.")
    with resolver_of(shop, ttl=0.3, preload=f"{PRODUCT}/us-east") as resolver, BusyApplication(resolver) as worker:
        assert states(shop.json("rollback", PRODUCTION, "--wait", "--worker", worker.url)) == ["confirmed"]


def test_a_worker_that_cannot_run_the_target_ends_the_wait_at_once(shop):
    tools = shop.read(TOOLS)["tools"]
    shop.update(TOOLS, tools=[*tools, tools[0] | {"name": "track_parcel"}])
    shop.release()
    shop.update(TOOLS, tools=tools)
    shop.release()
    with Worker(shop, *SERVE, "--handler", "get_order", "--handler", "refund_order") as worker:
        document = shop.json("rollback", PRODUCTION, "--wait", "--timeout", "1h", "--worker", worker.url, code=6)
    assert states(document) == ["unfit"]
    assert "track_parcel" in document["wait"]["workers"][0]["detail"]
    assert f"`catalogctl revoke {PRODUCT}@{document['moves'][0]['previous_digest'][:19]} " in document["error"]["hint"]


@pytest.mark.parametrize("workers", [(), ("--worker", "not a url"), ("--kubeconfig", "missing.yaml")])
def test_workers_that_cannot_be_found_do_not_stop_the_undo(shop, workers):
    good = shop.release()
    shop.release("Bad.")
    document = shop.json("rollback", PRODUCTION, "--wait", *workers, code=6)
    assert document["moves"][0]["changed"]
    assert "the undo is written, but no worker was asked" in document["error"]["message"]
    assert shop.serves() == good


@pytest.mark.parametrize("lost_moves", [1, 2])
@pytest.mark.parametrize("has_noticed", [False, True])
def test_a_worker_on_records_that_a_restored_backup_lacks_has_not_confirmed(shop, tmp_path, lost_moves, has_noticed):
    store = shop.cwd / ".catalog/registry"
    shop.release()
    shop.release("Bad.")
    shutil.copytree(store, tmp_path / "backup")
    for number in range(lost_moves):
        worse = shop.release(f"Worse {number}.")
    with (
        resolver_of(shop, ttl=3600, preload=f"{PRODUCT}/us-east", state_dir=tmp_path / "worker") as resolver,
        OwnApplication(resolver) as worker,
    ):
        shutil.rmtree(store)
        shutil.copytree(tmp_path / "backup", store)
        shop("forget", f"{PRODUCT}:production")
        if has_noticed:
            with suppress(CatalogError):
                resolver.reload()
        document = shop.json("rollback", PRODUCTION, "--wait", "--timeout", "0s", "--worker", worker.url, code=6)
        assert resolver.resolve(PRODUCT, "us-east").bundle_digest == worse
    assert states(document) == ["behind"]
    assert "catalogctl forget" in document["error"]["hint"]


def test_a_lost_record_with_the_number_of_a_tenants_rollback_confirms_nothing(shop, tmp_path):
    store, tenant = shop.cwd / ".catalog/registry", f"{PRODUCT}/us-east/acme:production"
    shop.release()
    bad = shop.release("Bad.", "--tenant", "acme")
    shutil.copytree(store, tmp_path / "backup")
    shop("renew", f"{PRODUCT}:production")
    with (
        resolver_of(shop, ttl=3600, preload=f"{PRODUCT}/us-east", state_dir=tmp_path / "worker") as resolver,
        OwnApplication(resolver) as worker,
    ):
        shutil.rmtree(store)
        shutil.copytree(tmp_path / "backup", store)
        shop("forget", f"{PRODUCT}:production")
        document = shop.json("rollback", tenant, "--wait", "--timeout", "0s", "--worker", worker.url, code=6)
        assert resolver.resolve(PRODUCT, "us-east", tenant="acme").bundle_digest == bad
    assert states(document) == ["behind"]


def test_a_worker_that_has_read_later_moves_confirms(shop):
    shop.release()
    shop.release("Bad.")
    shop("rollback", PRODUCTION)
    shop("renew", f"{PRODUCT}:production")
    with resolver_of(shop, ttl=3600, preload=f"{PRODUCT}/us-east") as resolver, OwnApplication(resolver) as worker:
        assert states(shop.json("rollback", PRODUCTION, "--wait", "--worker", worker.url)) == ["confirmed"]


def test_a_refused_token_ends_the_wait_at_once_and_the_hint_says_so(shop):
    shop.release()
    shop.release("Bad.")
    with Worker(shop, *SERVE, token=secrets.token_hex(16)) as worker:
        wait = ("--wait", "--timeout", "1h", "--worker", worker.url)
        document = shop.json("rollback", PRODUCTION, *wait, code=6, env={"CATALOG_SERVE_TOKEN": "another"})
    assert states(document) == ["silent"]
    assert "Set CATALOG_SERVE_TOKEN" in document["error"]["hint"]
    assert "wait longer" not in document["error"]["hint"]


def test_a_worker_that_serves_drafts_confirms_no_undo(shop):
    shop.release()
    shop.release("Worse.", to="canary")
    with OwnApplication(Resolver.from_source(shop.cwd, preload=f"{PRODUCT}/us-east")) as worker:
        document = shop.json("abort", CANARY, "--wait", "--worker", worker.url, code=6)
    assert states(document) == ["unfit"]
    assert "serve drafts" in document["error"]["hint"]
