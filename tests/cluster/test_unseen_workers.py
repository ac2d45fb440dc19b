"""A cell has not converged on the word of a dead controller, of one of its clusters, or of one cluster heard twice."""

from contextlib import ExitStack

import pytest

from catalogctl.cluster.drift import fleet
from catalogctl.cluster.drift.found_workers import BEFORE_THE_MOVE
from catalogctl.cluster.drift.release_checks import WatchedFleet
from catalogctl.runtime.canary.reports import QUALITY, CanaryPool
from catalogctl.session.workers import Workers
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION
from tests.support.two_clusters import HOMES, Regions, merged_kubeconfig
from tests.support.worker import wait_until

pytestmark = pytest.mark.slow

BOTH = ("--context", "us", "--context", "eu")


@pytest.fixture
def regions(shop, clusters):
    shop.old = shop.release(None, "--all-cells")
    with ExitStack() as stack:
        regions = Regions(shop, clusters, stack)
        regions.start_workers("--ttl", "0.2")
        regions.controllers = regions.start_controllers()
        yield regions


def has_converged(shop):
    return shop.json("status", *BOTH)["products"][0]["converged"]


@pytest.mark.parametrize("label, undo", [("production", "rollback"), ("canary", "abort")])
def test_a_dead_controller_s_report_confirms_no_later_move(shop, regions, monkeypatch, label, undo):
    """The move is taken back, so the last report has the very digests that the label wants."""
    monkeypatch.setattr(fleet, "_PASS_SECONDS", 0)
    shop.push("Be brief.")
    wait_until(lambda: has_converged(shop))
    regions.controllers["us"].process.kill()
    shop("promote", BUNDLE, "--to", label, *(["--percent=5"] if label == "canary" else []))
    failed = shop.json(undo, f"{PRODUCT}/us-east:{label}", "--wait", "--timeout=1s", *BOTH, code=6)
    assert [(each["state"], each["detail"]) for each in failed["wait"]["workers"]] == [("behind", BEFORE_THE_MOVE)]
    found = shop.json("drift", PRODUCTION, *BOTH, code=1)
    assert [each["detail"] for each in found["cells"][0]["workers"]] == [BEFORE_THE_MOVE]
    assert "--ask-pods" in failed["error"]["hint"] and "--ask-pods" in found["error"]["hint"]
    assert not has_converged(shop)


def test_a_cell_s_workers_in_one_cluster_do_not_speak_for_another_that_has_none(shop, regions):
    wait_until(lambda: has_converged(shop))
    empty = regions.add_namespace("eu", "us-east")
    found = shop.json("drift", PRODUCTION, *BOTH, code=1)
    [cell] = found["cells"]
    assert cell["state"] == "unknown"
    assert [each["name"] for each in cell["workers"] if each["why"]] == [f"eu/{empty}"]
    assert "--context" in found["error"]["hint"]
    assert not has_converged(shop)
    shop("drift", PRODUCTION, "--context=us")
    shop("drift", f"{PRODUCT}/us-west:production", *BOTH)


def test_two_contexts_of_one_cluster_count_as_one(shop, regions):
    us, eu = (regions.clusters[name].kubeconfig for name in ("us", "eu"))
    kubeconfig = merged_kubeconfig(shop.cwd / "kubeconfig", {"us": us, "us-2": us, "eu": eu})
    new, worker = shop.release("Be brief.", "--percent=5", to="canary"), regions.workers["us-east"]
    wait_until(lambda: has_converged(shop))
    for digest in (shop.old, new):
        assert worker.post("/v1/score", bundle_digest=digest, request_id="only", score=1).status < 300
    watched = WatchedFleet(Workers(kubeconfigs=(kubeconfig,), contexts=("us", "us-2")).fleet)

    def pairs():
        pool = CanaryPool()
        pool.add(report for each in watched.counts(PRODUCT) for report in each.reports)
        return pool.samples().pairs[QUALITY].candidate.count

    wait_until(pairs)
    assert pairs() == 1

    # The cluster that us-2 was meant to name is not seen at all.
    shop.update("catalog.yaml", contexts=HOMES | {"us-west": ["us", "us-2"]})
    refusal = shop.json("rollout", BUNDLE, "--dry-run", "--cluster", code=1)["error"]
    assert "us-west (catalog.yaml gives it the contexts us and us-2, which are one cluster)" in refusal["message"]
