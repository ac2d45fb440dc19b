"""`copy --watch` as a process, between two real registries, with a real worker on the mirror."""

import json
import shutil
import signal
import subprocess
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from catalogctl.publish.mirror.follower import WatchConfig
from catalogctl.publish.mirror.watch import MirrorWatch
from catalogctl.store.open import open_store
from tests.gates.admins import Admins
from tests.notify.watching import LiveWorld, bundles, kinds
from tests.support.mirrors import CopyWatch, Region, forced
from tests.support.products import Products
from tests.support.proxy import Proxy
from tests.support.registry import RealRegistry
from tests.support.shop import NO_GATES, PRODUCT, PRODUCTION, Shop
from tests.support.tools import tool
from tests.support.worker import Worker, wait_until
from tests.support.world import A, B, C, World

pytestmark = pytest.mark.slow

LABEL = f"{PRODUCT}:production"


@pytest.fixture
def registries(tmp_path):
    with RealRegistry(tmp_path / "source") as source, RealRegistry(tmp_path / "mirror") as mirror:
        yield SimpleNamespace(source=source, mirror=mirror, far=f"{source.url}/catalog", near=f"{mirror.url}/catalog")


def served_in(shop, location, ref=PRODUCTION):
    return json.loads(shop("resolve", ref, "--registry", location, "--json", code=None).out).get("bundle_digest")


def worker_on(shop, location, tmp_path, **env):
    env |= {"CATALOG_REGISTRY": location, "CATALOG_STATE_DIR": tmp_path / "worker"}
    return Worker(shop, "--ttl", "0.2", "--preload", f"{PRODUCT}/us-east", env=env)


def follows(worker, digest):
    """Whether the worker serves this bundle, and has nothing to complain of."""
    status = worker.get("/v1/status").json
    [cell] = status["cells"]
    return cell["bundle_digest"] == digest and not (cell["problems"] or status["policy_problems"])


def test_moves_the_policy_and_revocations_reach_a_worker_through_outages(tmp_path, registries):
    team = Admins.found(tmp_path / "shop", registries.far, labels=NO_GATES)
    first, _ = team.release(), team.release("Second.")
    team.publish()
    registries.source.stop()
    with CopyWatch(team, registries.near, "--trust", "root.yaml", env={"CATALOG_STATE_DIR": tmp_path / "new"}) as watch:
        watch.wait(lambda: "Not copied" in watch.log)
        registries.source.start()
        watch.wait(lambda: served_in(team, registries.near))
        with worker_on(team, registries.near, tmp_path, CATALOG_TRUST="root.yaml") as worker:
            team("rollback", PRODUCTION)
            watch.wait(lambda: follows(worker, first))

            registries.mirror.stop()
            team.set_signer("later", team.plain_key("later"))
            team.update("trust.yaml", roles=team.read("trust.yaml")["roles"] | {"releaser": ["release", "later"]})
            team.publish()
            third = team.release("Third.", "--key", "keys/later.key", "--lift-hold", "--reason", "Mended")
            watch.wait(lambda: watch.by_label("lag_seconds")[LABEL] > 2)
            registries.mirror.start()
            watch.wait(lambda: follows(worker, third) and watch.by_label("lag_seconds")[LABEL] < 2)

            team("revoke", third, "--reason", "It leaks", "--key", "keys/pager.key")
            watch.wait(lambda: follows(worker, first))
            watch.wait(
                lambda: "revoked" in team("verify", f"{PRODUCT}@{third}", "--registry", registries.near, code=None).out
            )
        watch.process.send_signal(signal.SIGTERM)
        assert watch.process.wait(20) == 0
        assert "Stopped." in watch.log and "Traceback" not in watch.log


@pytest.mark.parametrize("source_moves", [False, True])
def test_a_worker_follows_again_after_an_undo_was_forced_in_its_mirror(tmp_path, registries, source_moves):
    team = Admins.found(tmp_path / "shop", registries.far, labels=NO_GATES)
    first, bad = team.release(), team.release("Second.")
    team.publish()
    near = ("--registry", registries.near)
    with CopyWatch(team, registries.near) as watch:
        watch.wait(lambda: served_in(team, registries.near))
        with worker_on(team, registries.near, tmp_path, CATALOG_TRUST="root.yaml") as worker:
            registries.source.stop()
            team("revoke", bad, "--reason", "It leaks", "--key", "keys/pager.key", *near, "--force-mirror")
            watch.wait(lambda: follows(worker, first))
            registries.source.start()
            if source_moves:
                team("renew", LABEL)
                team("renew", "catalog-policy")
            watch.wait(lambda: sorted(watch.forked()) == ["catalog-policy:policy", LABEL])
            team("promote", f"{PRODUCT}@{first}", "--to", "staging", "--cell", "us-east")
            watch.wait(lambda: served_in(team, registries.near, f"{PRODUCT}/us-east:staging") == first)
            assert follows(worker, first) and "mirror rejoin" in watch.log

            rejoined = team.json("mirror", "rejoin", registries.near, "--key", "keys/pager.key")
            assert [each["source_moved"] for each in rejoined["labels"]] == [source_moves] * 2
            assert team.serves() == first
            later = team.release("Third.")
            watch.wait(lambda: follows(worker, later) and not watch.forked())
        for where in ((), near):
            team("verify", "--all", "--history", *where)
            team("verify", f"{PRODUCT}@{bad}", *where, code=1)


def test_it_finds_new_products_and_copies_what_no_move_names(tmp_path, registries):
    shop = Products.with_names(tmp_path / "shop", ["billing"], registry=registries.far)
    shop.release_all()
    with CopyWatch(shop, registries.near) as watch:
        watch.wait(lambda: served_in(shop, registries.near, "billing/us-east:production"))
        shop.add_bundle("search", "search")
        digest = shop.push_all()["search"]
        watch.wait(lambda: served_in(shop, registries.near, f"search@{digest}"))
        shop.release_all("Second.")

        def lacking():
            outcome = shop("copy", "--to", registries.near, "--dry-run", "--json", code=None)
            return sum(each["artifacts_copied"] for each in json.loads(outcome.out)["products"]) or outcome.code

        watch.wait(lambda: not lacking())


def test_an_idle_poll_is_cheap_and_an_undo_waits_for_no_survey(tmp_path, registries):
    with Proxy(registries.source.url) as proxy:
        shop = Shop.make(tmp_path / "shop", registries.far)
        first, second = shop.release(), shop.release("Second.")
        release = threading.Event()
        proxy.inject(lambda exchange: release.wait() and None, when=lambda each: "/tags/list" in each.path, times=None)
        options = ("--registry", proxy.in_front_of(registries.far), "--product", PRODUCT)
        try:
            with CopyWatch(shop, registries.near, *options, interval=0.05) as watch:
                watch.wait(lambda: any("/tags/list" in each.path for each in proxy.log))
                assert served_in(shop, registries.near) == second
                start = len(proxy.log)
                watch.wait(lambda: len(proxy.log) > start + 200)
                idle = proxy.log[start : start + 200]
                # There are four chains. Now and then a poll cross-checks one of them.
                assert len(idle) / sum(each.path.endswith("production.3.door") for each in idle) < 5
                shop("rollback", PRODUCTION)
                watch.wait(lambda: served_in(shop, registries.near) == first)
                assert not any(each.end for each in proxy.log if "/tags/list" in each.path)
        finally:
            release.set()


def test_a_watch_of_many_products_rests_unused_labels_and_copies_them_with_any_move(tmp_path):
    region = Region(World())
    source, mirror = region.source, region.mirror
    source.release(A)
    (tmp_path / "trust.json").write_text(json.dumps(source.document))
    config = WatchConfig(
        source=source.store,
        mirror=mirror.store,
        reopen=lambda store: store,
        trust=tmp_path / "trust.json",
        memory=None,
        interval=5,
    )
    watch = MirrorWatch(config, ["shop", *(f"other-{number}" for number in range(39))])

    def poll():
        start = len(source.store.requests)
        assert all(refresh.done.wait(30) for refresh in watch.poll())
        return [each.reference for each in source.store.requests[start:] if each.product == "shop"]

    poll()
    idle = Counter(reference for _ in range(8) for reference in poll())
    assert [idle[f"{name}.door"] for name in ("production.2", "staging.1", "canary.1", "owners.1")] == [8, 2, 8, 2]
    wait_until(lambda: "staging.1.door" in poll())
    source.release(B, ref="shop/us:staging")
    source.release(B)
    poll()
    assert {"staging.1", "production.2"} <= mirror.store.repository("shop").tag_map.keys()


def test_it_fills_a_directory_and_stops_at_one_that_was_detached(shop):
    first = shop.release()
    with CopyWatch(shop, "./mirror") as watch:
        watch.wait(lambda: served_in(shop, "./mirror") == first)
        shop("mirror", "detach", "./mirror")
        second = shop.release("Second.")
        watch.wait(lambda: "was detached" in watch.log)
        assert served_in(shop, "./mirror") == first
        shutil.rmtree(shop.cwd / "mirror")
        watch.wait(lambda: served_in(shop, "./mirror") == second)


def test_the_alerts_fire_on_its_real_metrics_and_only_for_those_who_have_a_mirror(shop, tmp_path):
    shop.release()
    shop.release("Second.")
    with CopyWatch(shop, "./mirror") as watch:
        watch.wait(lambda: served_in(shop, "./mirror") and watch.by_label("lag_seconds").get(LABEL, 9) < 1)
        healthy = watch.samples()
        shop("rollback", PRODUCTION, "--registry", "./mirror", "--force-mirror")
        watch.wait(watch.forked)
        forked = watch.samples()

    def series(samples, *, stops=False):
        """Goes on from one scrape for ten minutes, or for one. The time starts at 0, and a lag grows while it forks."""
        waiting = [each.labels for each in samples if each.name == "catalog_mirror_forked" and each.value]
        for each in samples:
            is_time = each.name.endswith("timestamp_seconds")
            grows = is_time or (each.name.endswith("lag_seconds") and each.labels in waiting)
            values = f"{0 if is_time else each.value:f}+{15 * grows}x{4 if stops else 40}{' stale' if stops else ''}"
            labels = ",".join(f"{name}={json.dumps(value)}" for name, value in each.labels.items())
            yield {"series": f"{each.name}{{{labels}}}", "values": values}

    def case(inputs, time, *alerts):
        expected = [{"labels": f'{{alertname="CatalogMirror{name}"}}', "value": 1} for name in alerts]
        firing = 'count by (alertname) (ALERTS{alertname=~"CatalogMirror.*",alertstate="firing"})'
        check = {"expr": firing, "eval_time": time, "exp_samples": expected}
        return {"interval": "15s", "input_series": list(inputs), "promql_expr_test": [check]}

    tests = [
        case([], "10m"),
        case(series(healthy), "10m"),
        case(series(forked), "1m", "Forked"),
        case(series(forked), "3m", "Forked", "Lagging"),
        case(series(healthy, stops=True), "2m"),
        case(series(healthy, stops=True), "3m30s", "Stopped"),
        case(series(healthy, stops=True), "2h", "Stopped"),
    ]
    (tmp_path / "rules.yaml").write_text(shop("export", "alerts").out)
    (tmp_path / "test.yaml").write_text(
        json.dumps({"rule_files": ["rules.yaml"], "evaluation_interval": "15s", "tests": tests})
    )
    command = [tool("promtool"), "test", "rules", "test.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_watcher_of_the_mirror_is_told_the_sources_moves_after_a_rejoin_and_no_rewind(tmp_path):
    region = Region(LiveWorld(tmp_path / "source", tmp_path))
    region.mirror.store = open_store(str(tmp_path / "mirror"))
    near = ("--registry", region.mirror.store.location)
    region.source.release(B)
    region.copy()
    region.source.printed(*near)
    region.source.release(C, ref="shop/eu:production")
    region.mirror.rollback(**forced())
    assert bundles(region.source.printed(*near)) == [A.digest]
    region.rejoin()
    region.copy()
    events = region.source.printed(*near)
    assert "history.rewound" not in kinds(events) and bundles(events)[:2] == [C.digest, A.digest]
