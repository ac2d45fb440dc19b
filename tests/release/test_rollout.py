import copy
import itertools
from datetime import timedelta
from types import SimpleNamespace

import pytest

from catalogctl.cluster.drift.ask_workers import WorkerReport, WorkerTarget
from catalogctl.cluster.drift.found_workers import FleetReports
from catalogctl.cluster.drift.release_checks import WatchedFleet
from catalogctl.model.errors import Conflict, GateClosed, Held, Unreachable, UsageError
from catalogctl.release.rollout.conditions import WaveConditions
from catalogctl.release.rollout.monitor import NotConverged, RolloutMonitor
from catalogctl.release.rollout.observed_cells import Unobserved
from catalogctl.release.rollout.plan import RolloutPlan
from catalogctl.release.rollout.resume import Unmeasured
from catalogctl.release.rollout.run import roll_out
from catalogctl.runtime.canary.verdict import QualityFloor
from tests.release.estate import CANARIES, CELLS, DIRECT, FIRST, SECOND, THIRD, Estate, kill, states, wave
from tests.support.world import START, A, B, C, Killed


def test_waves_go_in_order_and_a_rerun_does_nothing():
    estate = Estate()
    assert states(estate.roll_out()) == ["done"] * 3
    assert estate.checked == [(1, "canary"), (2, "canary"), (3, "production")]
    assert (estate.having(B), estate.now - START) == (CELLS, timedelta(minutes=1))
    head = estate.head().digest
    again = estate.roll_out()
    assert states(again) == ["already-done"] * 3
    assert (len(estate.checked), estate.head().digest) == (3, head)
    assert not any(move.changed for move in again.moves)
    assert estate.refusal("shop:production", history=True) is None


@pytest.mark.parametrize("waves", [CANARIES, DIRECT])
def test_a_failed_second_wave_is_taken_back_and_held(waves):
    estate = Estate()
    estate.promote(B, "shop/c02/acme:production")
    estate.failing = 2
    done = estate.roll_out(waves)
    assert (states(done), done.error.exit_code) == (["done", "failed", "not-started"], 1)
    assert estate.having(B) == [*FIRST, "c02/acme"]
    assert [(each.digest, each.canary, bool(each.holds)) for each in done.scopes] == (
        [(B.digest, None, False)] * 2 + [(A.digest, None, True)] * 10 + [(A.digest, None, False)] * 28
    )
    assert not any(move.ref.scope in THIRD for move in done.moves)
    with pytest.raises(Held):
        estate.roll_out(waves)


@pytest.mark.slow
@pytest.mark.parametrize("failing", [None, 2])
def test_killed_at_any_request_it_resumes(failing):
    estate = Estate()
    estate.failing, repo = failing, estate.repo
    pristine = {name: dict(getattr(repo, name)) for name in ("blobs", "manifests", "tag_map")}
    # Kills at requests with no write, check or wait between them leave the same behind, so one stands for them all.
    steps, numbers = {}, itertools.count()

    def note(*_):
        left = (len(repo.blobs), len(repo.manifests), tuple(repo.tag_map.items()), len(estate.checked), estate.now)
        steps.setdefault(left, next(numbers))

    estate.store.before_request = note
    estate.roll_out(DIRECT)
    assert len(steps) > 30
    for step in steps.values():
        vars(repo).update(copy.deepcopy(pristine))
        estate.now, estate.checked = START, []
        assert estate.killed_at(step, lambda: estate.roll_out(DIRECT))
        had = estate.having(B)
        before, estate.checked = estate.checked, []
        try:
            error = estate.roll_out(DIRECT).error
        except Held as held:
            error = held
        waves = [number for number, _ in estate.checked]
        assert (estate.having(B), bool(error)) == (FIRST if failing else CELLS, bool(failing)), step
        assert {number for number, _ in before}.union(waves) == ({1} if failing else {1, 2, 3}), step
        assert not (had and 1 in waves), step
        assert not (had == CELLS and 2 in waves), step


def test_the_soak_counts_from_the_record():
    estate = Estate()
    estate.once_at(20, kill)
    with pytest.raises(Killed):
        estate.roll_out(CANARIES[:1])
    assert estate.roll_out(CANARIES[:1]).error is None
    assert (estate.now - START, estate.head("canary").seq) == (timedelta(seconds=30), 1)


def test_a_promotion_by_hand_is_no_pass():
    estate = Estate()
    estate.promote(B, "shop:canary", scopes=FIRST, percent=5)
    estate.promote(B, scopes=FIRST + THIRD)
    assert estate.roll_out().error is None
    assert estate.checked == [(1, "production"), (2, "canary"), (3, "production")]


@pytest.mark.parametrize(
    "meddle",
    [
        lambda estate: estate.rollback("shop/c00:production"),
        lambda estate: estate.abort("shop/c03:canary"),
        lambda estate: estate.promote(C, "shop/c03:production"),
        lambda estate: estate.promote(C, "shop/c39:production"),
    ],
)
def test_someone_elses_move_stops_the_soak(meddle):
    estate = Estate()
    estate.once_at(40, lambda: meddle(estate))
    done = estate.roll_out()
    assert isinstance(done.error, Conflict)
    assert (states(done), estate.now - START) == (["done", "stopped", "not-started"], timedelta(seconds=40))
    assert set(estate.having(B)) <= set(FIRST)
    assert not any(each.canary for each in done.scopes)


def test_an_outage_takes_nothing_back():
    def down(*_):
        raise Unreachable("down")

    estate = Estate()
    estate.once_at(10, lambda: setattr(estate.store, "before_request", down))
    assert estate.roll_out().error.exit_code == 5
    estate.store.before_request = None
    assert states(estate.roll_out()) == ["done"] * 3


def test_a_gate_that_its_own_canary_opens_lengthens_the_soak():
    estate = Estate(labels={"production": {"after": {"label": "canary", "soak": "2m"}}})
    with pytest.raises(GateClosed):
        estate.roll_out([wave(1, FIRST), wave(2, SECOND, 5)])
    assert (states(estate.roll_out(dry_run=True)), estate.head("canary")) == (["planned"] * 3, None)
    assert estate.roll_out().error is None
    assert estate.now - START == timedelta(seconds=150)


def test_a_later_waves_gate_or_hold_stops_it_before_any_move():
    window = {"from": "2030-01-01T00:00:50Z", "to": "2030-01-02T00:00:00Z"}
    estate = Estate(labels={"production": {"freeze": [window]}})
    with pytest.raises(GateClosed, match="freeze"):
        estate.roll_out()
    estate.promote(B, "shop/c39:production")
    estate.rollback("shop/c39:production")
    with pytest.raises(Held):
        estate.roll_out()
    assert estate.head("canary") is None


def test_a_new_cell_follows_the_canary_and_alone_cannot_go_back():
    estate = Estate(cells=["c00"])
    estate.failing = 2
    done = estate.roll_out()
    assert [move.ref.scope for move in done.moves if move.ref.label == "canary"] == ["c00"]
    assert "not all of the wave was taken out of production" in done.error.message
    assert states(estate.roll_out()) == ["already-done", "failed", "not-started"]


def fleet_of(*reports):
    def ask(products):
        return FleetReports(reports, has_urls=bool(reports))

    return WatchedFleet(SimpleNamespace(ask=ask, ask_with_new_pods=ask, sources=()))


SILENT = fleet_of(WorkerReport(WorkerTarget("w", None), None, "no answer"))


def test_a_silent_worker_fails_the_wave():
    estate = Estate()
    estate.promote(B, "shop:canary", scopes=FIRST, percent=5)
    done = estate.roll_out(fleet=SILENT, timeout=timedelta(seconds=5))
    assert (done.error.code, estate.checked, estate.having(B, "canary")) == ("not-converged", [], [])


def test_a_floor_that_cannot_be_measured_is_refused():
    estate = Estate()
    with pytest.raises(Unmeasured, match="none are named"):
        estate.roll_out(floor=QualityFloor(0))
    with pytest.raises(Unmeasured, match="no canary"):
        estate.roll_out([wave(1, FIRST, 5), wave(2, SECOND, item=C)], floor=QualityFloor(0), fleet=SILENT)


@pytest.mark.parametrize(("fleet", "error"), [(SILENT, NotConverged), (fleet_of(), Unobserved)])
def test_the_wrong_workers_move_nothing(fleet, error):
    estate = Estate()
    with pytest.raises(error):
        estate.roll_out(fleet=fleet)
    assert estate.head("canary") is None


def test_a_reason_copied_from_a_pass_is_no_pass():
    estate = Estate()
    estate.roll_out(CANARIES[:1])
    estate.promote(B, scopes=SECOND, reason=estate.head().header.reason)
    estate.roll_out(DIRECT[:2])
    renewal = estate.head().header.reason
    estate.wait(seconds=1)
    estate.promote(C, scopes=SECOND)
    estate.promote(B, scopes=SECOND)
    estate.renew(reason=renewal)
    estate.roll_out(DIRECT[:2])
    assert estate.checked == [(1, "canary"), (2, "production"), (2, "production")]


def test_a_pass_with_no_checks_does_not_stand_for_them():
    estate = Estate()
    estate.roll_out(CANARIES[:1], checks=[])
    assert states(estate.roll_out()) == ["done"] * 3
    assert estate.checked[0] == (1, "production")
    assert states(estate.roll_out(checks=[])) == ["already-done"] * 3


def test_a_pass_with_no_floor_does_not_stand_for_one():
    estate = Estate()
    estate.roll_out(DIRECT[:1])
    with pytest.raises(Unmeasured, match="no canary"):
        estate.roll_out(DIRECT, floor=QualityFloor(0), fleet=SILENT)


def test_a_rerun_cannot_drop_the_checks_that_failed():
    estate = Estate(cells=THIRD)
    estate.failing = 1
    assert states(estate.roll_out())[0] == "failed"
    with pytest.raises(UsageError, match="began with checks"):
        estate.roll_out(checks=[])
    assert estate.having(B) == FIRST


def test_a_rerun_cannot_drop_the_floor(monkeypatch):
    monkeypatch.setattr(RolloutMonitor, "require_workers", lambda self: None)
    monkeypatch.setattr(RolloutMonitor, "wait_until_observed", lambda self, scopes: None)
    estate = Estate()
    estate.once_at(1, kill)
    with pytest.raises(Killed):
        estate.roll_out(floor=QualityFloor(0), fleet=SILENT)
    with pytest.raises(UsageError, match="began with a quality floor"):
        estate.roll_out()


def test_a_policy_that_asks_for_longer_during_the_soak_is_waited_for():
    estate = Estate()
    estate.once_at(10, lambda: estate.set_policy(labels={"production": {"after": {"label": "canary", "soak": "2m"}}}))
    context = estate.context(reader=estate.reader(sleep=estate.sleep))
    done = roll_out(
        context, RolloutPlan("shop", CANARIES[:1], listed_cells=tuple(CELLS)), WaveConditions(), fresh=estate.reader
    )
    assert (done.error, estate.now - START) == (None, timedelta(minutes=2))


def test_the_soak_begins_once_workers_serve_the_bundle(monkeypatch):
    estate, ready = Estate(), START + timedelta(seconds=40)
    monkeypatch.setattr(RolloutMonitor, "require_workers", lambda self: None)
    monkeypatch.setattr(RolloutMonitor, "wait_until_observed", lambda self, scopes: None)
    monkeypatch.setattr(RolloutMonitor, "_obstacles", lambda *_: ["behind"] * (estate.now < ready))
    assert estate.roll_out(CANARIES[:1], fleet=SILENT).error is None
    assert estate.now >= ready + timedelta(seconds=30)
