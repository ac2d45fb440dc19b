"""Check 17: a break-glass lasts at most 24 hours, and has not expired."""

from datetime import timedelta

import pytest

from catalogctl.model.errors import Expired, GateClosed
from catalogctl.model.record import Change
from catalogctl.verify.gates import PromotionFacts, gate_checks
from catalogctl.verify.policy import SignerIdentity
from tests.verify.scene import HOUR, SECOND, START, F, Scene, failed, names_of, passed

DAY, SKEW = timedelta(hours=24), timedelta(minutes=5)
GATES = {
    "toolReview": "security",
    "eval": True,
    "approvals": {"security": 1},
    "signedWeights": True,
    "after": {"label": "staging"},
    "freeze": [{"from": "2030-01-01", "to": "2030-01-02"}],
}


def test_it_skips_checks_12_to_16():
    scene = Scene(production=GATES)
    scene.promote(F)
    assert names_of(scene.verdict())[4:] == ["egress", *GATES]
    scene.break_glass(F)
    verdict = scene.verdict()
    assert names_of(verdict)[4:] == ["egress", "toolReview", "break-glass"]
    assert passed(verdict, "break-glass") == "gates are skipped until 2030-01-01T01:00:00Z"
    assert verdict.expires == START + HOUR


def test_a_move_that_is_only_planned_skips_nothing():
    facts = PromotionFacts(label="production", bundle=F, change=Change(F.digest), mover=SignerIdentity(), time=START)
    checks = gate_checks(Scene(production=GATES).policy, facts, START)
    assert [check.name for check in checks if not check.ok] == ["eval", "approvals", "after", "freeze"]
    assert facts.mover.names == facts.mover.aliases == set()


def test_it_ends_at_its_time():
    scene = Scene()
    scene.break_glass(F)
    scene.now += HOUR - SECOND
    passed(scene.verdict(), "break-glass")
    scene.now += SECOND
    error = failed(scene.verdict(), "break-glass", Expired, "expired at 2030-01-01T01:00:00Z")
    assert f"catalogctl rollback shop/CELL:production --from {F.digest[:19]}" in error.hint


def test_it_lasts_at_most_a_day_from_its_record():
    scene = Scene()
    scene.break_glass(F, lasts=DAY)
    passed(scene.verdict(), "break-glass")
    scene.break_glass(F, lasts=DAY + SECOND)
    scene.now += HOUR
    failed(scene.verdict(), "break-glass", GateClosed, "more than 24h ahead")


@pytest.mark.parametrize(("ahead", "is_ok"), [(SKEW, True), (SKEW + SECOND, False)])
def test_dating_the_record_ahead_gains_at_most_five_minutes(ahead, is_ok):
    scene = Scene()
    scene.break_glass(F, lasts=DAY + ahead, time=START + ahead)
    if is_ok:
        passed(scene.verdict(), "break-glass")
    else:
        failed(scene.verdict(), "break-glass", Expired, "more than 24h ahead of this clock")
