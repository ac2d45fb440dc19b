"""Commands over two real API servers, with real controllers and real workers behind pod objects."""

import json
import shlex
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import count

import pytest

from catalogctl.cluster.drift import fleet
from catalogctl.cluster.drift.controller_nudge import NudgeWatch, send_nudge
from catalogctl.cluster.drift.report_format import REPORT_NAME, REPORTED_BY, read_report
from tests.support.released import unpack_released
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION
from tests.support.two_clusters import HOMES, Regions, merged_kubeconfig, ports_contacted
from tests.support.worker import wait_until

pytestmark = pytest.mark.slow

BOTH = ("--context", "us", "--context", "eu")
QUICK = ("--ttl", "0.2")
TOOLS = "tools/support-tools-v4.json"


@pytest.fixture
def regions(shop, clusters):
    shop.old = shop.release(None, "--all-cells")
    with ExitStack() as stack:
        yield Regions(shop, clusters, stack)


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def drift(shop, *options, code):
    """Returns each cell's state, and each worker's detail by its name."""
    cells = shop.json("drift", PRODUCT, *options, code=code)["cells"]
    details = {worker["name"]: worker["detail"] for cell in cells for worker in cell["workers"]}
    return {cell["ref"].partition("/")[2].partition(":")[0]: cell["state"] for cell in cells}, details


def states(document):
    return [wave["state"] for wave in document["waves"]]


def test_a_rollout_over_two_clusters_converges_and_no_command_contacts_a_pod(shop, regions):
    # With this --ttl, a worker moves only when its controller nudges it, and that only when the rollout nudges it.
    regions.start_workers("--ttl", "3600", "--handler=get_order", "--handler=refund_order")
    regions.start_controllers("--ttl=3600")
    shop.update("catalog.yaml", contexts=HOMES)
    new = shop.push("Be brief.")
    with regions.contacting_no_pod():
        assert states(shop.json("rollout", BUNDLE, "--soak", "0s", "--cluster")) == ["done", "done"]
        found = drift(shop, "--cluster", code=0)
        assert shop.json("status", "--cluster")["products"][0]["converged"]
    assert found == (dict.fromkeys(HOMES, "converged"), dict.fromkeys(map(regions.pod_name, HOMES)))

    def running():
        return [worker.get("/v1/status").json["cells"][0]["bundle_digest"] for worker in regions.workers.values()]

    assert running() == regions.served() == [new] * 3
    with regions.contacting_no_pod():
        wait = shop.json("rollback", PRODUCT, "--from", new, "--wait", "--cluster")["wait"]
    assert running() == [shop.old] * 3
    assert {each["name"]: each["state"] for each in wait["workers"]} == dict.fromkeys(found[1], "confirmed")

    tools = shop.read(TOOLS)["tools"]
    shop.update(TOOLS, tools=[*tools, tools[0] | {"name": "track_parcel"}])
    shop.push("Track parcels.")
    with regions.contacting_no_pod():
        refusal = shop("promote", BUNDLE, "--to", "production", "--cell", "eu-west", "--cluster", code=1).err
    assert f"{regions.pod_name('eu-west')}: track_parcel" in refusal

    with ports_contacted() as ports:
        shop("drift", "--ask-pods", env={"CATALOG_SERVE_TOKEN": regions.token})
    assert ports >= {worker.port for worker in regions.workers.values()}


def laptop(regions, context, *roles):
    """The kubeconfig of an account that has only these cluster roles."""
    cluster = regions.clusters[context]
    home = cluster.namespace()
    for role in roles:
        binding = (f"{home}-{role}", f"--clusterrole=catalogctl:{role}", f"--serviceaccount={home}:default")
        cluster.kubectl("create", "clusterrolebinding", *binding)
    return cluster.kubeconfig_of(home, "default")


def test_an_undo_that_waits_has_the_controller_read_the_labels_at_once(shop, regions):
    new = shop.release("Be brief.", "--all-cells")
    # With these TTLs, neither the workers nor the controller would ever see the undo by themselves.
    regions.start_workers("--ttl", "3600")
    regions.start_controller("us", "--ttl=3600").wait(lambda: regions.report("us-east") and regions.report("us-west"))
    viewer, on_call = laptop(regions, "us", "read-reports"), laptop(regions, "us", "read-reports", "nudge")
    wait_until(lambda: shop("drift", "--kubeconfig", viewer, code=None).code == 0)

    def running():
        return regions.workers["us-east"].get("/v1/status").json["cells"][0]["bundle_digest"]

    slow = shop("rollback", PRODUCTION, "--wait", "--timeout=2s", "--kubeconfig", viewer, code=6)
    assert "was not nudged" in slow.err and "the role catalogctl:nudge" in slow.err
    assert (shop.serves(), running()) == (shop.old, new)
    with regions.contacting_no_pod():
        fast = shop("rollback", PRODUCTION, "--wait", "--kubeconfig", on_call)
    assert "was not nudged" not in fast.err
    assert running() == shop.old
    # The second nudge changes the object that the first has made.
    shop("rollback", f"{PRODUCT}/us-west:production", "--wait", "--kubeconfig", on_call)
    for verb in ("create", "update", "patch"):
        asked = ("auth", "can-i", verb, "catalogreports")
        assert regions.kubectl("us-east", *asked, kubeconfig=on_call, check=False).stdout == "no\n"


def test_nudges_count_once_a_second_and_only_in_a_product_s_namespace(clusters):
    cluster = clusters["us"]
    own, other = cluster.namespace(), cluster.namespace()
    watch = NudgeWatch(cluster.client, lambda: None)
    try:
        send_nudge(cluster.client, other)
        wait_until(lambda: watch.informer.get(other, "controller"))
        assert not watch.take([own])
        started = time.monotonic()
        for _ in range(3):
            send_nudge(cluster.client, own)
            wait_until(lambda: watch.take([own]))
        assert time.monotonic() - started >= 2
        assert not watch.take([own])
    finally:
        watch.informer.stop()


def test_a_cluster_that_is_out_of_reach_is_never_passed_over(shop, regions):
    regions.start_workers(*QUICK)
    regions.start_controllers()
    new, began, gone = shop.push("Be brief."), shop.cwd / "began", shop.cwd / "gone"
    check = ("--soak", "0s", "--check", "touch began; until test -e gone; do sleep 0.05; done")
    with shop.spawn("rollout", BUNDLE, *check, *BOTH, "--json") as rollout, ExitStack() as outage:
        outage.callback(gone.touch)
        wait_until(began.exists, 60)
        outage.enter_context(regions.out_of_reach("eu"))
        gone.touch()
        stopped = json.loads(rollout.communicate(timeout=60)[0])
        assert (rollout.returncode, states(stopped)) == (5, ["stopped", "not-started"])
        assert stopped["error"]["place"] == "cluster eu"
        assert (regions.served(), shop.serves(f"{PRODUCT}/us-east:canary")) == ([shop.old] * 3, new)

        before = shop.stored()
        assert "cluster eu" in shop("rollout", BUNDLE, *check, *BOTH, code=5).err
        assert "cluster eu" in shop("promote", BUNDLE, "--to", "production", *BOTH, code=5).err
        assert shop.stored() == before
        for first, second in (("eu", "us"), ("us", "eu")):
            found = shop.json("drift", "--context", first, "--context", second, code=5)
            assert {cell["state"] for cell in found["cells"]} == {"unknown"}
            assert [each["name"] for each in found["silent"]] == ["cluster eu"]
        assert "no worker that answered" in shop("drift", *BOTH, code=5).out
        files = [f"--kubeconfig={regions.clusters[name].kubeconfig}" for name in ("eu", "us")]
        assert str(regions.clusters["eu"].kubeconfig) in shop.json("drift", *files, code=5)["error"]["place"]
        assert shop.json("status", *BOTH)["products"][0]["converged"] is False

    assert states(shop.json("rollout", BUNDLE, *check, *BOTH)) == ["done", "done"]
    with regions.out_of_reach("eu"):
        undo = shop.json("rollback", PRODUCT, "--from", new, "--wait", *BOTH, code=6)
    assert regions.served() == [shop.old] * 3
    assert {each["name"]: each["state"] for each in undo["wait"]["workers"]} == {
        regions.pod_name("us-east"): "confirmed",
        regions.pod_name("us-west"): "confirmed",
        "cluster eu": "silent",
    }
    assert "cluster eu" in undo["error"]["message"]


@contextmanager
def scoring(regions, scores):
    """Scores each request for both bundles, in the canary's cell."""
    stop = threading.Event()

    def run():
        for request in count():
            for digest, score in scores.items():
                regions.workers["us-east"].post("/v1/score", bundle_digest=digest, request_id=str(request), score=score)
            if stop.wait(0.01):
                return

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_a_canary_is_judged_through_the_reports(shop, regions):
    regions.start_workers(*QUICK)
    regions.start_controllers()
    floor = ("--min-delta", "-0.2", *BOTH, "--json")
    worse = shop.push("Be rude.")
    with scoring(regions, {shop.old: 1, worse: 0}), shop.spawn("rollout", BUNDLE, "--soak", "2m", *floor) as rollout:
        failed = json.loads(rollout.communicate(timeout=100)[0])
    assert (failed["error"]["code"], states(failed)) == ("below-floor", ["failed", "not-started"])
    assert [move["action"] for move in failed["moves"]] == ["promote", "abort"]

    # These scores come during the check, so a report from before its end would leave the canary undecided.
    better = shop.push("Be kind.")
    script = f"""if 1:
        import json, urllib.request
        for request in range(150):
            for digest, score in ("{shop.old}", 0), ("{better}", 1):
                body = json.dumps(dict(bundle_digest=digest, request_id=f"late{{request}}", score=score)).encode()
                headers = {{"Authorization": "Bearer " + open("token").read(), "Content-Type": "application/json"}}
                call = urllib.request.Request("{regions.workers["us-east"].url}/v1/score", body, headers)
                urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(call)
    """
    check = f'test "$CATALOG_WAVE" = 2 || {shlex.join([sys.executable, "-c", script])}'
    with regions.contacting_no_pod():
        passed = shop.json("rollout", BUNDLE, "--soak", "0s", "--check", check, *floor[:-1])
    [verdict] = passed["waves"][0]["canaries"]
    assert (verdict["outcome"], [each["candidate_count"] for each in verdict["signals"]]) == ("passed", [150])
    assert regions.served() == [better] * 3


def test_a_report_that_does_not_count_is_unknown_and_no_pod_is_asked_instead(shop, regions, monkeypatch):
    monkeypatch.setattr(fleet, "_PASS_SECONDS", 0)
    regions.start_workers(*QUICK)
    controllers = regions.start_controllers()
    wait_until(lambda: shop("drift", *BOTH, code=None).code == 0)
    for controller in controllers.values():
        controller.stop()

    def detail(cell, pod="a"):
        with regions.contacting_no_pod():
            found, details = drift(shop, *BOTH, code=1)
        assert found[cell] == "unknown"
        return details[regions.pod_name(cell, pod)]

    regions.kubectl("us-west", "delete", "catalogreport", REPORT_NAME)
    assert detail("us-west") == "the controller has written no report there"
    regions.add_pod("us-east", "later", regions.workers["us-east"].port)
    assert detail("us-east", "later") == "the controller has not asked it yet"
    restarted = {"name": "app", "image": "app", "imageID": "", "ready": True, "restartCount": 1}
    patch = json.dumps({"status": {"containerStatuses": [restarted]}})
    regions.kubectl("us-east", "patch", "pod", "a", "--subresource=status", "--type=merge", "-p", patch)
    assert detail("us-east") == "the controller has not asked it yet"

    # The reports say what the label says again, but the workers may be anywhere between.
    shop.release("Be brief.", "--cell", "eu-west")
    shop("rollback", f"{PRODUCT}/eu-west:production")
    assert detail("eu-west") == "the controller's report may be from before the newest move"
    undo = shop.json("rollback", f"{PRODUCT}/eu-west:production", "--wait", "--timeout=1s", *BOTH, code=6)
    assert [each["state"] for each in undo["wait"]["workers"]] == ["behind"]

    regions.age_report("eu-west", timedelta(minutes=1))
    assert detail("eu-west") == "the controller's report is over 31 s old"
    shop.push("Be kind.")
    refusal = shop.json("rollout", BUNDLE, *BOTH, code=1)["error"]
    assert (refusal["code"], "is over 31 s old" in refusal["message"]) == ("unobserved", True)
    regions.age_report("eu-west", timedelta(minutes=-10))
    assert "in the future" in detail("eu-west")
    regions.kubectl("eu-west", "patch", "catalogreport", REPORT_NAME, "--type=merge", "-p", '{"data": "AAAA"}')
    assert detail("eu-west") == "the controller's report cannot be read"


def test_a_controller_that_dies_stops_a_rollout_and_gets_no_bundle_held(shop, regions, monkeypatch):
    monkeypatch.setattr(fleet, "_PASS_SECONDS", 2)
    regions.start_workers(*QUICK)
    controller = regions.start_controllers()["us"]
    new = shop.push("Be brief.")
    check = f"kill -9 {controller.process.pid}"
    stopped = shop.json("rollout", BUNDLE, "--soak=0s", "--check", check, "--timeout=8s", *BOTH, code=5)
    assert states(stopped) == ["stopped", "not-started"]
    assert "could not be observed" in stopped["error"]["message"]
    assert (regions.served(), shop.serves(f"{PRODUCT}/us-east:canary")) == ([shop.old] * 3, new)


def test_one_replica_writes_once_a_second_until_another_takes_over(regions):
    regions.start_workers(*QUICK)
    first = regions.start_controller("eu")
    writer = wait_until(lambda: regions.report("eu-west"))["metadata"]["annotations"][REPORTED_BY]
    second = regions.start_controller("eu")
    second.wait_for_passes()
    started, before, writers = time.monotonic(), regions.report("eu-west")["metadata"]["generation"], set()
    versions = set()
    while len(versions) < 4:
        metadata = regions.report("eu-west")["metadata"]
        versions.add(metadata["resourceVersion"])
        writers.add(metadata["annotations"][REPORTED_BY])
    assert writers == {writer}
    assert metadata["generation"] - before <= time.monotonic() - started + 2

    with frozen(first.process):
        regions.age_report("eu-west", timedelta(seconds=15))
        wait_until(lambda: regions.report("eu-west")["metadata"]["annotations"][REPORTED_BY] != writer)
    first.wait_for_passes()
    report = regions.report("eu-west")
    assert report["metadata"]["annotations"][REPORTED_BY] != writer
    assert [answer.status.ready for answer in read_report(report).pods.values()] == [True]


def test_a_team_reads_its_own_report_and_only_the_controller_writes_one(shop, regions):
    regions.start_workers(*QUICK)
    regions.start_controllers()
    cluster, own = regions.clusters["eu"], regions.namespaces["eu-west"]
    other = regions.add_namespace("eu", "eu-west", product="billing")
    account = f"--serviceaccount={own}:default"
    cluster.kubectl("create", "clusterrole", own, "--verb=list", "--resource=namespaces")
    cluster.kubectl("create", "clusterrolebinding", own, f"--clusterrole={own}", account)
    regions.kubectl("eu-west", "create", "role", "pods", "--verb=list", "--resource=pods")
    regions.kubectl("eu-west", "create", "rolebinding", "pods", "--role=pods", account)
    team = (f"{PRODUCT}/eu-west:production", "--kubeconfig", cluster.kubeconfig_of(own, "default"))

    # These rights were enough for release 0.1, with a route to the pods.
    with ports_contacted() as ports:
        wait_until(lambda: shop("drift", *team, env={"CATALOG_SERVE_TOKEN": regions.token}, code=None).code == 0)
    assert regions.workers["eu-west"].port in ports
    regions.kubectl("eu-west", "create", "rolebinding", "reports", "--clusterrole=catalogctl:read-reports", account)
    wait_until(lambda: shop("drift", *team, code=None).code == 0)
    with regions.contacting_no_pod():
        [cell] = shop.json("drift", *team)["cells"]
    assert [worker["name"] for worker in cell["workers"]] == [f"{own}/a"]

    def may(verb, namespace, *who):
        return cluster.kubectl("auth", "can-i", verb, "catalogreports", "-n", namespace, *who, check=False).stdout

    member, releaser = [f"--as=system:serviceaccount:{own}:default"], ["--as=ci", "--as-group=catalog-release"]
    assert (may("get", other, *member), may("get", other, *releaser)) == ("no\n", "yes\n")
    assert {may(verb, own, *who) for verb in ("create", "update", "patch") for who in (member, releaser)} == {"no\n"}


def test_with_no_controller_the_pods_are_asked_and_every_part_of_a_cell_must_have_workers(shop, regions):
    regions.start_workers(*QUICK)
    assert "That needs a route to them" in shop("drift", *BOTH, code=1).err
    shop.env["CATALOG_SERVE_TOKEN"] = regions.token
    assert drift(shop, *BOTH, code=0)[0] == dict.fromkeys(HOMES, "converged")
    new, before = shop.push("Be brief."), shop.stored()

    def refusal(*options):
        error = shop.json("rollout", BUNDLE, "--soak=0s", *options, code=1)["error"]
        assert (error["code"], shop.stored()) == ("unobserved", before)
        return error["message"].partition(f"{PRODUCT} in ")[2]

    assert refusal("--context=us") == refusal("--context=us", "--dry-run") == "eu-west (no named worker serves it)"
    shop.update("catalog.yaml", contexts=HOMES | {"us-west": ["us", "eu"]})
    assert refusal("--cluster").startswith("us-west (catalog.yaml gives it the context eu")
    empty = regions.add_namespace("eu", "us-west")
    assert refusal("--cluster") == f"us-west (eu/{empty} has no ready worker)"
    assert states(shop.json("rollout", BUNDLE, "--soak=0s", "--cluster", "--no-workers-in=us-west")) == ["done"] * 2
    assert regions.served() == [new] * 3


def test_beside_a_controller_of_release_0_1_the_pods_are_asked(shop, regions, tmp_path, monkeypatch):
    regions.start_workers(*QUICK)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(unpack_released(tmp_path)))
        old = regions.start_controller("eu")
    old.wait(lambda: shop.old in regions.kubectl("eu-west", "get", "pod", "a", "-o", "json").stdout)
    regions.start_controller("us").wait(lambda: regions.report("us-east") and regions.report("us-west"))
    shop.env["CATALOG_SERVE_TOKEN"] = regions.token
    with ports_contacted() as ports:
        assert drift(shop, *BOTH, code=0)[0] == dict.fromkeys(HOMES, "converged")
    assert [worker.port in ports for worker in regions.workers.values()] == [False, False, True]


def test_clusters_that_are_named_wrongly_are_refused(shop, clusters, tmp_path):
    shop.release()
    us, eu = (merged_kubeconfig(tmp_path / name, {name: each.kubeconfig}) for name, each in clusters.items())
    shop.env["KUBECONFIG"] = f"{us}:{eu}"
    assert "no worker serves" in shop("drift", *BOTH, code=1).err
    assert "KUBECONFIG lists several files" in shop("drift", "--cluster", code=2).err
    assert "has no context asia" in shop("drift", "--context=asia", "--context=us", code=1).err
    assert "--context is empty" in shop("drift", "--context=", "--context=us", code=2).err
    assert str(eu) in shop("drift", "--kubeconfig", eu, "--kubeconfig", us, "--context=us", code=2).err
    for twice in (BOTH, ("--kubeconfig", us, "--kubeconfig", eu)):
        assert "serves one cluster" in shop("controller", "--trust=trust.yaml", *twice, code=2).err
    shop.update("catalog.yaml", contexts={"us-eats": "us"})
    assert "us-east" in shop("drift", "--cluster", code=1).err
    shop.release("Be brief.")
    assert "us-eats" in shop("rollback", PRODUCTION, "--wait", "--cluster", code=6).err
    shop.update("catalog.yaml", contexts={"us-east": []})
    assert "contexts" in shop("drift", "--cluster", code=1).err
