"""Threads, processes and fork."""

import gc
import multiprocessing
import select
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from catalogctl.runtime.release import PreparedBundle
from catalogctl.runtime.release_cache import MAX_REPLACED
from catalogctl.verify.what_is_served import ScopeView
from tests.support.stage import QUICK, gets
from tests.support.worker import wait_until
from tests.support.world import A, B, bundle, tool

WORKER = """
import sys, time
from catalogctl import Resolver

with Resolver(sys.argv[1], trust=sys.argv[2], ttl=float(sys.argv[3])) as resolver:
    last = None
    while True:
        if (digest := resolver.resolve("shop", "us").bundle_digest) != last:
            print(last := digest, flush=True)
        time.sleep(0.005)
"""


@pytest.mark.slow
def test_200_moves_under_load(stage):
    bundles = [bundle(f"t{number}", tools=[tool(f"t{number}")]) for number in range(101)]
    by_digest = {item.digest: (f"t{number}", item) for number, item in enumerate(bundles)}
    stage.release(bundles[0])
    resolver, stop = stage.started(ttl=QUICK), threading.Event()

    def serve():
        seen = set()
        while not stop.wait(0.002):
            release = resolver.resolve("shop", "us", tenant="acme", sticky="key")
            name, item = by_digest[release.bundle_digest]
            body = release.request()
            assert (body["messages"][0]["content"], body["tools"][0]["function"]["name"]) == (name, name)
            assert (release.prompt_digest, release.toolset_digest) == (
                item.spec.prompt.digest,
                item.spec.toolset.digest,
            )
            assert release.authorize(name, {})
            # Any other bundle may be rolled back at this moment, and is then rightly refused.
            if item is bundles[0]:
                assert resolver.held(release.bundle_digest).bundle_digest == release.bundle_digest
            seen.add(name)
        return seen

    def alive():
        gc.collect()
        ours = [type(item) for item in gc.get_objects() if str(type(item).__module__).startswith("catalogctl.runtime")]
        return len(ours), ours.count(PreparedBundle)

    counts, elsewhere = {}, alive()[1]
    with ThreadPoolExecutor(8) as pool:
        threads = [pool.submit(serve) for _ in range(8)]
        try:
            for number, item in enumerate(bundles[1:], 1):
                stage.release(item)
                assert resolver.reload().cells[0].bundle_digest == item.digest
                if number == 1:
                    held = resolver.resolve("shop", "us")
                stage.rollback()
                assert resolver.reload().cells[0].bundle_digest == bundles[0].digest
                if number in (70, 100):
                    counts[number] = alive()
        finally:
            stop.set()
    assert len(set().union(*(thread.result() for thread in threads))) > 20
    assert counts[100][0] < counts[70][0] + 60
    assert counts[100][1] - elsewhere < MAX_REPLACED + 12
    assert held.render()[0]["content"] == "t1"
    assert held.authorize("t1", {})
    assert len(list(stage.state.rglob("*.snapshot"))) == 1


def test_a_rollback_reaches_every_process(stage_at, registry_location):
    def served(worker):
        assert select.select([worker.stdout], [], [], 30)[0]
        return worker.stdout.readline().decode().strip()

    stage = stage_at(registry_location)
    stage.release(A, B)
    command = [sys.executable, "-c", WORKER, registry_location, stage.trust, "0.5"]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) for _ in range(3)]
    try:
        assert [served(worker) for worker in workers] == [B.digest] * 3
        stage.rollback()
        assert [served(worker) for worker in workers] == [A.digest] * 3
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_see_the_next_rollback_whatever_was_locked_at_the_fork(stage_at, registry_location):
    stage = stage_at(registry_location)
    stage.release(A, B)
    resolver = stage.started(ttl=0.2)
    watch = resolver._feed.pool.refreshers["shop", "production"]

    def child():
        wait_until(lambda: gets(resolver) == ("A", "published"))
        assert resolver.reload().ready

    children = [multiprocessing.get_context("fork").Process(target=child, daemon=True) for _ in range(3)]
    policy_lock, cache_lock = resolver._feed.config.policy_lock.get(), resolver._feed.cache._lock.get()
    with policy_lock, watch._building.get().lock, watch._lock, cache_lock, resolver._feed.pool._lock:
        for process in children:
            process.start()
    stage.rollback()
    for process in children:
        process.join(30)
    assert [process.exitcode for process in children] == [0] * 3


def test_threads_share_a_first_load(stage):
    cells = [f"cell-{number}" for number in range(16)]
    stage.release(A, scopes=cells)
    activated = []
    resolver = stage.resolver(on_activate=activated.append)
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda cell: gets(resolver, cell), [*cells, *cells, "typo"]))
    assert answers == [("A", "published")] * 32 + ["not-found"]
    assert len(activated) == 1


def test_an_idle_poll_is_one_request_a_label(stage):
    stage.release(A, scopes=["us", "eu", "us/acme"])
    resolver = stage.resolver(preload="shop")
    requests = stage.requests_of(lambda: resolver._feed.pool.refreshers["shop", "production"].refresh().done.wait())
    assert sorted(request.reference for request in requests) == ["canary.1.door", "production.2.door"]


def test_no_tenant_causes_io_after_the_first_load(stage):
    stage.release(A)
    stage.release(B, ref="shop/us/acme:production")
    resolver = stage.started()
    tenants = ["acme", *map(str, range(1000))]
    answers = []
    assert stage.requests_of(lambda: answers.extend(gets(resolver, tenant=name)[0] for name in tenants)) == []
    assert answers == ["B"] + ["A"] * 1000


def test_no_view_is_kept_for_a_tenant(stage):
    def views():
        gc.collect()
        return sum(type(item) is ScopeView for item in gc.get_objects())

    stage.release(A, scopes=["us", *(f"us/tenant-{number}" for number in range(200))])
    before = views()
    resolver = stage.started()
    assert resolver.reload().cells[0].tenants == {A.digest: 200}
    wait_until(lambda: views() <= before)


def test_labels_that_hold_nothing_cost_no_memory(stage):
    resolver = stage.resolver()
    for number in range(20):
        with pytest.raises(Exception, match="nothing has been promoted"):
            resolver.resolve(f"typo-{number}")
    wait_until(lambda: gc.collect() >= 0 and not resolver._feed.pool._loading)
    assert (resolver._feed.pool.refreshers, resolver._feed.cache._posted, resolver._feed.cache._problems) == (
        {},
        {},
        {},
    )


def test_the_timer_ends_with_its_resolver(stage):
    stage.release(A)
    closed, dropped = stage.started(ttl=QUICK)._feed.pool._ticker, stage.started(ttl=QUICK)._feed.pool._ticker
    stage.resolvers.pop()
    stage.resolvers[0].close()
    wait_until(lambda: gc.collect() >= 0 and not (closed.is_alive() or dropped.is_alive()))
