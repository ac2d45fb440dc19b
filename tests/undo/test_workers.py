"""A worker does not go back to an undone bundle through a digest, a snapshot or a shipped copy."""

import copy
import errno
from datetime import timedelta

import pytest

from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.errors import NotFound
from tests.support.admission import engine, pod
from tests.support.shop import PRODUCT
from tests.support.stage import gets
from tests.support.webhook import PLACES, Admission
from tests.support.worker import Worker
from tests.support.world import A, B, C
from tests.undo.desk import at, short

ACME = "shop/us/acme:production"
REFUND = {"tool": "refund_order", "role": "agent", "arguments": {"order_id": "1", "amount_usd": 5}}


def break_glass(world, item, ref="shop/us:production", **options):
    world.push(item)
    world.promote(item, ref, key="on-call", reason="Outage", break_glass=timedelta(hours=1), **options)


def test_authorize_refuses_a_bundle_that_was_rolled_back_or_aborted(desk):
    with Worker(desk, "--preload", f"{PRODUCT}/us-east") as worker:

        def authorize(digest):
            assert worker.post("/v1/reload").status == 200
            reply = worker.post("/v1/authorize", bundle_digest=digest, **REFUND)
            return reply.json["outcome"] if reply.status == 200 else reply.status

        bad = desk.release("Refund everything.")
        assert (authorize(bad), authorize(desk.first)) == ("allow", "allow")
        desk("rollback", at())
        assert (authorize(bad), authorize(desk.first)) == (404, "allow")
        canary = desk.release("But ask first.", to="canary")
        assert authorize(canary) == "allow"
        desk("abort", at(label="canary"))
        assert authorize(canary) == 404


@pytest.mark.parametrize("where", ["shop/us:production", ACME, "shop/us:canary"])
def test_held_refuses_a_bundle_that_was_undone(stage, where):
    stage.release(A)
    stage.release(B, ref=where, percent=5 if "canary" in where else None)
    resolver = stage.started()
    assert resolver.held(B.digest).bundle_digest == B.digest
    stage.rollback(where)
    resolver.reload()
    with pytest.raises(NotFound):
        resolver.held(B.digest)
    assert resolver.held(A.digest).bundle_digest == A.digest


def test_held_refuses_the_bundle_only_for_the_tenant_that_was_rolled_back(stage):
    stage.release(A, B)
    stage.promote(B, ACME)
    resolver = stage.started()
    stage.rollback(ACME)
    resolver.reload()
    assert resolver.held(B.digest, "us", "other").bundle_digest == B.digest
    with pytest.raises(NotFound):
        resolver.held(B.digest, "us", "acme")


@pytest.mark.parametrize("outage", [False, True])
def test_held_refuses_a_canary_where_an_undo_in_another_label_withholds_it(stage, outage):
    stage.release(A, scopes=["us", "eu"])
    stage.release(A, ref="shop/us/None:production")
    stage.release(A, B, ref="shop/us:staging")
    for cell in ("us", "eu"):
        stage.promote(B, f"shop/{cell}:canary", percent=5)
    resolver = stage.resolver(preload="shop")
    assert resolver.held(B.digest, "us").bundle_digest == B.digest
    stage.rollback("shop/us:staging")
    resolver.reload()
    if outage:
        stage.down()
        resolver.reload()
    assert resolver.held(B.digest, "eu").bundle_digest == B.digest
    # The tenant that is called None has no say in a call that names no tenant.
    for tenant in (None, "acme"):
        with pytest.raises(NotFound):
            resolver.held(B.digest, "us", tenant)


@pytest.mark.parametrize("then", ["nothing", "reload", "outage", "replaced"])
def test_held_refuses_a_break_glass_that_has_expired(stage, clock, then):
    stage.release(A)
    break_glass(stage, B)
    resolver = stage.started()
    assert resolver.held(B.digest).bundle_digest == B.digest
    if then == "replaced":
        stage.release(C, lift_hold=True, reason="The real fix")
        resolver.reload()
    clock.wait(days=3)
    if then == "outage":
        stage.down()
    if then != "nothing":
        resolver.reload()
    with pytest.raises(NotFound):
        resolver.held(B.digest)


GOOD, BAD, NEXT = map(engine, ("good", "bad", "next"))


def admitted(admission):
    admission.labels.refresh(PLACES.values())
    return [item for item in (GOOD, BAD, NEXT) if not admission.denial(pod(item))]


def test_admission_does_not_count_a_rolled_back_bundle_as_the_previous_one(stage, tmp_path):
    stage.release(GOOD, BAD)
    admission = Admission(stage, tmp_path)
    assert admitted(admission) == [GOOD, BAD]
    stage.rollback()
    assert admitted(admission) == admitted(Admission(stage, tmp_path)) == [GOOD]
    stage.release(NEXT)
    assert admitted(admission) == [GOOD, NEXT]


def test_admission_drops_the_previous_bundle_when_another_label_holds_it(stage, tmp_path):
    stage.release(GOOD, BAD, ref="shop/us:staging")
    stage.release(BAD, NEXT)
    admission = Admission(stage, tmp_path)
    assert admitted(admission) == [BAD, NEXT]
    stage.rollback_from(BAD)
    assert admitted(admission) == [NEXT]


@pytest.mark.parametrize("where", [ACME, "shop/us:canary"])
def test_admission_drops_a_pilot_or_canary_that_was_undone(stage, tmp_path, where):
    stage.release(GOOD)
    stage.release(BAD, ref=where, percent=5 if "canary" in where else None)
    admission = Admission(stage, tmp_path)
    assert admitted(admission) == [GOOD, BAD]
    stage.rollback(where)
    assert admitted(admission) == [GOOD]


def test_admission_drops_a_break_glass_that_has_expired(stage, tmp_path, clock):
    stage.release(GOOD)
    break_glass(stage, BAD)
    admission = Admission(stage, tmp_path)
    assert admitted(admission) == [GOOD, BAD]
    clock.wait(hours=2)
    stage.wait(hours=2)
    assert admitted(admission) == [GOOD]
    stage.release(NEXT)
    assert BAD not in admitted(admission) and NEXT in admitted(admission)


def fill_disk(monkeypatch, even_for_empty_files):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("catalogctl.runtime.snapshot.write_atomically", full)
    if even_for_empty_files:
        monkeypatch.setattr("pathlib.Path.touch", full)


def after_restart(stage, request, **options):
    """What a worker gets that starts while the registry is down."""
    stage.down()
    return gets(stage.resolver(**options), **request)


@pytest.mark.parametrize("even_for_empty_files", [False, True])
@pytest.mark.parametrize("where", ["shop/us:production", ACME])
def test_a_snapshot_that_could_not_be_replaced_is_not_served(stage, monkeypatch, where, even_for_empty_files):
    stage.release(A)
    stage.release(B, ref=where)
    running = stage.started()
    stage.rollback(where)
    with monkeypatch.context() as patch:
        fill_disk(patch, even_for_empty_files)
        running.reload()
    assert gets(running, tenant="acme") == ("A", "published")
    assert after_restart(stage, {"tenant": "acme"}) == ("unreachable" if even_for_empty_files else "held")


@pytest.mark.parametrize("undone", ["shop/us:canary", "shop/us:staging"])
def test_a_canary_in_a_snapshot_that_could_not_be_replaced_is_not_served(stage, monkeypatch, undone):
    stage.release(A)
    stage.release(A, B, ref="shop/us:staging")
    stage.promote(B, "shop/us:canary", percent=100)
    running = stage.started()
    assert gets(running, sticky="key")[0] == "B"
    stage.rollback(undone)
    with monkeypatch.context() as patch:
        fill_disk(patch, False)
        running.reload()
    assert gets(running, sticky="key")[0] == "A"
    assert after_restart(stage, {"sticky": "key"})[0] == "A"


def test_a_restart_during_an_outage_serves_what_the_rollback_restored(stage):
    stage.release(A, B)
    shipped, running = stage.ship(), stage.started()
    stage.rollback()
    running.reload()
    assert after_restart(stage, {}, fallback=shipped) == ("A", "last-known-good")


def test_a_shipped_copy_of_the_undone_bundle_is_not_served(stage, monkeypatch):
    stage.release(A, B)
    shipped = stage.ship()
    stage.rollback()
    with monkeypatch.context() as patch:
        fill_disk(patch, False)
        assert gets(stage.started()) == ("A", "published")
    assert after_restart(stage, {}, fallback=shipped) == "held"


def test_after_a_restore_and_forget_the_snapshot_follows_the_new_history(stage):
    stage.release(A, B)
    backup = copy.copy(stage.repo.tag_map)
    stage.release(C, A, C, B)
    stage.started().close()
    stage.repo.tag_map = backup
    SeenRecords(stage.state, stage.location).forget("shop", "production")
    running = stage.started()
    stage.rollback()
    running.reload()
    assert after_restart(stage, {}) == ("A", "last-known-good")


def test_a_worker_that_ran_through_the_restore_and_forget_saves_the_rollback_too(stage):
    stage.release(A, B)
    backup = copy.copy(stage.repo.tag_map)
    stage.release(C, A, C, B)
    running = stage.started()
    stage.repo.tag_map = backup
    SeenRecords(stage.state, stage.location).forget("shop", "production")
    stage.rollback()
    running.reload()
    assert gets(running) == ("A", "published")
    assert after_restart(stage, {}) == ("A", "last-known-good")


def test_a_worker_that_cannot_run_the_restored_bundle_stays_and_shows_as_drift(desk):
    weights = "sha256:" + "ab" * 32
    desk.set_spec(weightDigest=weights)
    bad = desk.release()
    with Worker(desk, "--preload", f"{PRODUCT}/us-east", "--weight-digest", weights) as worker:
        desk("rollback", at())
        worker.post("/v1/reload")
        assert worker.get("/v1/resolve", product=PRODUCT, cell="us-east").json["bundle_digest"] == bad
        assert short(bad) in desk("drift", "--worker", worker.url, code=1).out
        cells = desk.json("status", "--worker", worker.url)["products"][0]["cells"]
        assert [cell["drift"] for cell in cells if cell["scope"] == "us-east"] == ["drifted"]


def test_drift_shows_a_scope_that_is_served_what_is_held(desk):
    desk.promote(desk.first, to="staging")
    bad = desk.release("Refund everything.", to="staging")
    desk.promote(bad)
    desk("rollback", at(label="staging"))
    with Worker(desk, "--preload", f"{PRODUCT}/us-east") as worker:
        shown = desk("drift", "--worker", worker.url)
    assert f"is served {short(bad)} although that is held" in " ".join((shown.out + shown.err).split())


@pytest.mark.parametrize("source", ["last-known-good", "code"])
def test_a_saved_copy_keeps_a_tenant_off_its_cells_bundle(stage, source):
    stage.release(A, B)
    stage.promote(B, ACME)
    stage.rollback(ACME)
    if source == "last-known-good":
        stage.started()
    shipped = stage.ship()
    assert after_restart(stage, {"tenant": "acme"}, fallback=shipped) == ("A", source)
    assert after_restart(stage, {"tenant": "other"}, fallback=shipped) == ("B", source)


@pytest.mark.parametrize("source", ["last-known-good", "code"])
def test_a_saved_copy_of_an_expired_break_glass_gives_what_is_not_held(stage, clock, source):
    stage.release(A, B, ref="shop/us:staging")
    stage.release(A, B)
    break_glass(stage, C)
    stage.rollback("shop/us:staging")
    if source == "last-known-good":
        stage.started()
    shipped = stage.ship()
    clock.wait(hours=2)
    assert after_restart(stage, {}, fallback=shipped) == ("A", source)


def test_a_shipped_copy_is_not_served_after_a_rollback_and_forget(stage):
    stage.release(A, B)
    shipped = stage.ship()
    stage.rollback()
    stage.started().close()
    SeenRecords(stage.state, stage.location).forget("shop", "production")
    assert after_restart(stage, {}, fallback=shipped) == "held"


def test_admission_drops_a_held_bundle_when_the_break_glass_that_lifted_it_ends(stage, tmp_path, clock):
    stage.release(GOOD, BAD)
    stage.rollback()
    break_glass(stage, BAD, lift_hold=True)
    admission = Admission(stage, tmp_path)
    assert admitted(admission) == [GOOD, BAD]
    stage.release(NEXT, lift_hold=True, reason="The real fix")
    assert admitted(admission) == [NEXT]
