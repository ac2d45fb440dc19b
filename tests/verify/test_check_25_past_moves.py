"""Check 25: each past move met the policy of its day."""

from datetime import timedelta

import pytest

from catalogctl.model.errors import GateClosed, Untrusted
from catalogctl.model.record import Change
from catalogctl.model.value import replace
from catalogctl.verify.past_moves import MoveDay, MoveVerdict, check_past_moves, day_of, judge_move
from catalogctl.verify.published_policy import PolicyVersion
from tests.verify.scene import ELSEWHERE, HOUR, SECOND, START, A, B, Scene, approval

SKEW = timedelta(minutes=5)
NOW = START + 100 * HOUR
BACKDATED = "it is backdated, or an earlier record is dated too late (2030-01-01T09:00:00Z)"
POLICIES = {name: Scene(production={"approvals": {name: 1}}).policy for name in "abc"}
# Version N comes into force N hours after the start. The fourth puts the first one's policy back.
VERSIONS = [
    PolicyVersion(number, ELSEWHERE, POLICIES[name], (), START + number * HOUR, (), None)
    for number, name in enumerate("abca", 1)
]


def day(time, names, before=None):
    record = Scene().write("renew", time=time, policy=POLICIES[names].digest if names else ELSEWHERE)
    found = day_of(VERSIONS, record, before, NOW)
    assert found.record is record
    return found


def at(hours):
    return START + hours * HOUR


@pytest.mark.parametrize(
    ("hours", "names", "previous", "version", "flag"),
    [
        (0, None, None, None, None),
        (1, None, None, None, None),
        (0, "a", None, 1, None),
        (1.5, "a", None, 1, None),
        (2, "a", None, 1, None),
        (2, "b", None, 2, None),
        (2.5, "b", "a", 2, None),
        (4, "a", None, 4, None),
        (4.5, "a", None, 4, None),
        (1.5, "a", "b", 2, "its mover used version 1 of the policy, when version 2 was in force"),
        (3.5, "a", None, 3, "its mover used version 1 of the policy, when version 3 was in force"),
        (1.5, None, None, 1, f"its mover used a policy that was never published ({ELSEWHERE[:19]})"),
        (0, None, "b", 2, f"its mover used a policy that was never published ({ELSEWHERE[:19]})"),
        (1.5, "b", None, 2, "version 2 of the policy, which came into force only at 2030-01-01T02:00:00Z"),
    ],
)
def test_the_newest_of_three_versions_judges(hours, names, previous, version, flag):
    found = day(at(hours), names, day(at(hours), previous) if previous else None)
    assert (found.version and found.version.number) == version
    assert [text.endswith(flag) for text in found.disagreements] == ([True] if flag else [])
    assert not found.is_misdated


def test_a_backdated_move_that_names_a_policy_which_was_put_back_gets_the_later_version():
    found = day(at(1.5), "a", day(at(5), "a"))
    assert found.version.number == 4
    assert found.disagreements[1].endswith("came into force only at 2030-01-01T04:00:00Z")


def test_a_date_may_be_wrong_by_the_skew_of_a_clock():
    before = day(at(9), "a")
    assert (before.time, day(at(10), "a", before).time) == (at(9), at(10))
    assert day(at(9) - SKEW, "a", before).disagreements == day(NOW + SKEW, "a").disagreements == ()
    backdated, early = day(at(9) - SKEW - SECOND, None, before), day(NOW + SKEW + SECOND, "a")
    assert (backdated.time, backdated.is_misdated, early.is_misdated) == (at(9), True, True)
    assert len(backdated.disagreements) == 2
    assert backdated.disagreements[0] == BACKDATED
    assert early.disagreements == ("it is dated in the future",)


def test_a_record_is_backdated_by_the_latest_date_before_it():
    after_a_backdated = day(at(6), "a", day(at(5), "a", day(at(9), "a")))
    assert after_a_backdated.time == at(9)
    assert after_a_backdated.disagreements == (BACKDATED,)


def test_records_from_the_future_neither_flag_nor_shield_the_moves_after_them():
    before = day(at(2.5), "b")
    future = day(at(201), "b", day(at(200), "b", before))
    honest, backdated = day(at(2.6), "b", future), day(at(1.5), "a", future)
    assert (honest.time, honest.version.number, honest.disagreements, honest.last_believed) == (at(2.6), 2, (), None)
    assert (backdated.time, backdated.version.number, backdated.is_misdated) == (at(2.5), 2, True)


@pytest.mark.parametrize("is_first", [False, True])
def test_the_version_that_a_record_from_the_future_names_binds_the_next_move(is_first):
    future = day(at(200), "c", None if is_first else day(at(1.5), "a"))
    under_an_older_policy = day(at(1.6), "a", future)
    assert under_an_older_policy.version.number >= 3 and under_an_older_policy.disagreements
    assert day(at(2.5), "b", future).version.number == 3


@pytest.mark.parametrize(
    ("hours", "named_before", "named", "binding"), [(2.5, "b", None, 2), (2.5, "b", "a", 4), (1.5, "a", "a", 1)]
)
def test_a_record_from_the_future_never_takes_the_policy_back(hours, named_before, named, binding):
    future = day(at(200), named, day(at(hours), named_before))
    assert future.last_believed.version.number == binding


def test_each_distinct_change_is_judged_by_the_gates():
    scene = Scene(production={"approvals": {"security": 1}})
    good, bad = scene.change(A, evidence=[scene.sign("security", A.digest, approval(A))]), scene.change(B)
    verdict = scene.run(judge_move, scene.write("promote", {"us": good, "eu": good, "ap": bad}))
    assert (str(verdict.signed.signer), verdict.untrusted) == ("releaser", None)
    assert verdict.doubts == ()
    assert {change: each.ok for change, each in verdict.entries.items()} == {good: True, bad: False}
    assert verdict.failures == ("approvals for production are missing: 1 from security",)
    assert str(verdict.entries[bad].ref) == "shop/ap:production"
    assert scene.asked_together(A.digest, B.digest)


def test_a_rollback_is_judged_as_one_and_a_drop_has_no_gates():
    scene = Scene(production={"freeze": [{"from": "2029-01-01", "to": "2031-01-01"}]})
    first = scene.promote(A)
    assert len(scene.run(judge_move, first).failures) == 1
    scene.promote(B)
    assert scene.run(judge_move, scene.rollback(first)).failures == ()
    assert scene.run(judge_move, scene.drop("retire")).entries == {}


def test_a_record_needs_a_trusted_signer_and_a_label_of_the_policy():
    scene = Scene()
    verdict = scene.run(judge_move, scene.promote(A, key="stranger"))
    assert (verdict.signed, type(verdict.untrusted), verdict.entries) == (None, Untrusted, {})
    assert verdict.failures == (verdict.untrusted.message,)
    for record, failures in (
        (scene.promote(A, to="preview"), ("the policy has no label preview",)),
        (scene.write("own", {"prompt/system": Change(A.digest)}, to="owners", key="publisher"), ()),
    ):
        verdict = scene.run(judge_move, record)
        assert (verdict.signed.record, verdict.untrusted, verdict.entries) == (record, None, {})
        assert verdict.failures == failures


def test_only_a_move_with_a_published_policy_can_fail():
    record = Scene().write("renew")
    published = MoveDay(record, VERSIONS[1], START, (), is_misdated=False)
    passing, failing = MoveVerdict(None, None, {}, ()), MoveVerdict(None, None, {}, ("one", "two"))
    check = check_past_moves([(published, passing)])
    assert (check.name, check.ok, check.detail) == ("pastMoves", True, "1 record met the policy of the day")
    check = check_past_moves([(replace(published, version=None), failing), *[(published, passing)] * 2])
    assert (check.ok, check.detail) == (
        True,
        "2 records met the policy of the day, and 1 came before any published version",
    )
    check = check_past_moves([(published, passing), *[(published, failing)] * 5])
    assert (check.name, type(check.error)) == ("pastMoves", GateClosed)
    assert check.detail.startswith("record 1 did not meet version 2 of the policy (one; two), ")
    assert check.detail.endswith(" and 2 more") and "catalogctl report" in check.error.hint
