"""The command `revoke`, with workers running."""

import threading
from contextlib import contextmanager

import pytest

from catalogctl import CatalogError, Resolver
from catalogctl.cluster.drift.ask_workers import WorkerReport, WorkerTarget
from catalogctl.cluster.drift.rollback_only import rollback_only_workers
from catalogctl.model.errors import Revoked, Unreachable
from catalogctl.model.value import replace
from catalogctl.runtime.status import Problem
from catalogctl.store.open import open_store
from tests.support.memory_store import MemoryStore
from tests.support.shared_prompt import CELL, ON_CALL, PRODUCTS, SharedPrompt
from tests.support.shop import PRODUCT, PRODUCTION
from tests.support.stage import NEVER
from tests.support.worker import Worker, wait_until

PRELOAD = [f"{product}/{CELL}" for product in PRODUCTS]
REASON = ("--reason", "It leaks order numbers")


def served(resolver):
    return {product: resolver.resolve(product, CELL).bundle_digest for product in PRODUCTS}


def served_over_http(worker):
    replies = {product: worker.get("/v1/resolve", product=product, cell=CELL) for product in PRODUCTS}
    assert [reply.text for reply in replies.values() if reply.status != 200] == []
    return {product: reply.json["bundle_digest"] for product, reply in replies.items()}


def serve(shop, trust, state, ttl):
    preload = [word for place in PRELOAD for word in ("--preload", place)]
    return Worker(shop, "--ttl", ttl, *preload, env={"CATALOG_TRUST": trust, "CATALOG_STATE_DIR": state})


def poll_once(resolver):
    """Does what the timer does once in each TTL."""
    for refresh in resolver._feed.pool._refresh_all():
        assert refresh.done.wait(30)


@contextmanager
def no_request_fails(*requests):
    stop, failures = threading.Event(), []

    def ask():
        while not stop.wait(0.02):
            for request in requests:
                try:
                    request()
                except (CatalogError, AssertionError) as error:
                    failures.append(str(error))

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert failures == []


@pytest.mark.slow
@pytest.mark.parametrize("store", ["directory", "registry"])
def test_a_shared_prompt_leaves_every_product_in_one_poll_and_stays_out(store, tmp_path, request, monkeypatch):
    location = request.getfixturevalue("registry_location") if store == "registry" else str(tmp_path / "store")
    shop = SharedPrompt.published(tmp_path / "shop", location)
    good, bad = shop.release_all("Good."), shop.release_all("Bad.")

    def resolver(state, ttl=NEVER, preload=PRELOAD):
        return Resolver(location, trust=shop.cwd / "root.yaml", ttl=ttl, state_dir=tmp_path / state, preload=preload)

    with resolver("stopped") as stopped:
        [prompt] = {stopped.resolve(product, CELL).prompt_digest for product in PRODUCTS}
    with (
        resolver("counted") as counted,
        resolver("busy", 1) as busy,
        serve(shop, "root.yaml", tmp_path / "serve", 1) as worker,
    ):
        assert served(counted) == served(busy) == served_over_http(worker) == bad
        with no_request_fails(lambda: served(counted), lambda: served(busy), lambda: served_over_http(worker)):
            result = shop.json("revoke", prompt, *REASON, *ON_CALL)
            poll_once(counted)
            assert served(counted) == good
            wait_until(lambda: served(busy) == served_over_http(worker) == good)
            wait_until(lambda: busy.status().revocations_digest and worker.get("/v1/status").json["revocations_digest"])
        assert (result["revoked"], result["products"]) == (True, list(PRODUCTS))
        for product, digest in bad.items():
            with pytest.raises(Revoked):
                counted.pin(product, digest)
            with pytest.raises(CatalogError, match=r"revoked|held|rolled back"):
                counted.resume(product, CELL, digest)
        assert worker.post("/v1/request", bundle_digest=bad[PRODUCT]).status in (404, 410)

    assert shop("rollback", PRODUCTION, "--to", bad[PRODUCT], *ON_CALL, code=None).code != 0
    for past_the_hold in ((), ("--break-glass", "1h", *ON_CALL)):
        again = ("promote", f"{PRODUCT}@{bad[PRODUCT]}", "--to", "production", "--cell", CELL, "--lift-hold", *REASON)
        assert "is revoked" in shop(*again, *past_the_hold, code=1).err
    assert shop.serves() == good[PRODUCT]

    # The stopped worker's folder learns of the revocation through one product, and has old snapshots of the others.
    resolver("stopped", preload=PRELOAD[:1]).close()
    down = MemoryStore(location=open_store(location).location)
    down.before_request = _refuse
    monkeypatch.setattr("catalogctl.runtime.registry_feed.open_store", lambda location, base: down)
    with resolver("counted") as restarted:
        assert served(restarted) == good
    with resolver("stopped", preload=()) as restarted, pytest.raises(CatalogError, match="is revoked"):
        restarted.resolve(PRODUCT, CELL)


def test_a_bundle_that_was_replaced_and_is_not_held_can_no_longer_be_resumed_or_restored(tmp_path):
    shop = SharedPrompt.published(tmp_path / "shop", str(tmp_path / "store"))
    good, bad = shop.release("Good."), shop.release("Bad.")
    shop.release("Newer.")
    with Resolver(tmp_path / "store", trust=shop.cwd / "root.yaml", ttl=NEVER, preload=PRELOAD[-1:]) as resolver:
        prompt = resolver.resume(PRODUCT, CELL, bad).prompt_digest
        assert shop.json("revoke", prompt, *REASON, *ON_CALL)["moves"] == []
        poll_once(resolver)
        with pytest.raises(Revoked):
            resolver.resume(PRODUCT, CELL, bad)
    assert "is revoked" in shop("rollback", PRODUCTION, "--to", bad, *ON_CALL, code=1).err
    shop("rollback", PRODUCTION, *ON_CALL)
    assert shop.serves() == good


def _refuse(operation, reference):
    raise Unreachable("the registry answered 503")


def test_wait_covers_every_product_and_names_the_workers_on_a_policy_file(tmp_path):
    shop = SharedPrompt.published(tmp_path / "shop", str(tmp_path / "store"))
    good, bad = shop.release_all("Good."), shop.release_all("Bad.")
    with (
        serve(shop, "root.yaml", tmp_path / "one", NEVER) as on_root,
        serve(shop, "policy.yaml", tmp_path / "two", NEVER) as on_file,
    ):
        prompt = on_root.get("/v1/resolve", product=PRODUCT, cell=CELL).json["prompt_digest"]
        command = ("revoke", prompt, *REASON, *ON_CALL, "--worker", on_root.url, "--worker", on_file.url, "--wait")
        planned = shop(*command, "--dry-run").out
        assert "would be revoked in billing, concierge, support-agent" in " ".join(planned.split())
        assert shop.serves() == bad[PRODUCT]
        result = shop.json(*command)
        assert [worker["state"] for worker in result["wait"]["workers"]] == ["confirmed", "confirmed"]
        assert result["rollback_only"] == [{"name": on_file.url, "detail": "it has a policy file, and no trust root"}]
        assert served_over_http(on_root) == served_over_http(on_file) == good
        assert on_root.get("/v1/status").json["revocations_digest"]
        again = " ".join(shop(*command).out.split())
        assert "was already revoked" in again and "2 of 2 workers confirmed" in again
        assert f"Only the rollback reaches 1 worker: {on_file.url}" in again


def test_with_nothing_to_go_back_to_it_exits_4_and_says_what_was_written(tmp_path):
    shop = SharedPrompt.published(tmp_path / "shop")
    only = shop.release()
    outcome = shop("revoke", only, *REASON, *ON_CALL, code=4)
    assert "is not revoked" in " ".join(outcome.out.split()) and PRODUCTION in outcome.err
    assert shop.serves() == only
    assert shop("revoke", only, "--reason", " ", *ON_CALL, code=2).err.count("needs a reason") == 1


def test_an_operators_edit_of_a_revoked_bundle_goes_back_too(desk):
    base = desk.release("The base of the edit.", "--all-cells")
    desk("own", PRODUCT, "prompt/support-system", "--by", "operator")
    desk.edit_prompt("An operator's line.")
    [edited] = desk.json("push", "--key", "keys/eval-lead.key")["bundles"]
    desk("promote", f"{PRODUCT}@{edited['digest']}", "--to", "production", "--cell", CELL)
    desk.update("trust.yaml", admins={"signers": ["ci"], "threshold": 1})
    desk("policy", "publish", "--key", "keys/ci.key")
    desk("revoke", base, *REASON, "--key", "keys/pager.key")
    assert desk.serves(f"{PRODUCT}:production") == desk.first


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"follows_policy": True}, None),
        ({"catalogctl_version": None}, "release 0.1"),
        ({"follows_policy": True, "policy_problems": [Problem("unreachable", "denied")]}, "may not be reading"),
        (None, "did not say"),
    ],
)
def test_which_workers_only_the_rollback_reaches(stage, fields, why):
    status = fields and replace(stage.resolver().status(), **fields)
    found = rollback_only_workers([WorkerReport(WorkerTarget("w", None), status, "no answer")], PRODUCTS)
    assert why in found["w"] if why else found == {}


def test_with_no_published_policy_it_writes_nothing_and_says_what_to_do(shop):
    shop.release()
    bad, before = shop.release("Bad."), shop.stored()
    error = shop.json("revoke", bad, *REASON, "--key", "keys/pager.key", code=3)["error"]
    assert "rollback PRODUCT --from DIGEST" in error["hint"] and "policy publish" in error["hint"]
    assert shop.stored() == before
