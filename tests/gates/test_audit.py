"""What `resolve --at` and `verify --history` tell an auditor."""

import re
from datetime import timedelta

import pytest

from catalogctl.model.errors import BrokenHistory, Revoked, Untrusted
from catalogctl.model.record import Change
from tests.gates.team import CANARY, INSIDE, OUTSIDE, key
from tests.support.shop import PRODUCT, PRODUCTION
from tests.support.world import START, A, B, C

ACME = f"{PRODUCT}/us-east/acme:production"


def test_a_time_that_log_shows_gives_the_bundle_of_that_move(team, clock):
    team.ship()
    clock.wait(seconds=2.5)
    new = team.ship("Be brief.")
    shown = re.search(r"\d{4}-\S+Z", team("log", PRODUCTION).out)[0]
    assert "." not in shown and team.json("resolve", PRODUCTION, "--at", shown)["bundle_digest"] == new


def test_what_a_tenant_was_given_and_on_whose_word(team, clock):
    def at(time, *options, code=0):
        return team.outsider().json("resolve", ACME, "--at", time, *options, code=code)

    empty = clock.mark()
    old, new = team.ship(), team.ship("Be brief.", to="canary")
    split = clock.mark()
    team.promote(new, "--reason", "Shorter")
    promoted = clock.mark()
    team("rollback", PRODUCTION, "--reason", "Too short", *key("pager"))
    back = clock.mark()
    own = team.ship("For acme.", "--tenant", "acme")

    at(empty, code=3)
    at("2999-01-01", code=2)
    assert [at(split, "--sticky", sticky)["bundle_digest"] for sticky in (INSIDE, OUTSIDE)] == [new, old]
    assert (at(split)["canary"]["bundle_digest"], at(split)["canary"]["percent"]) == (new, 5)
    answer = at(promoted)
    assert (answer["bundle_digest"], answer["canary"], answer["rollback"]) == (new, None, None)
    approvers = {item["signer"] for item in answer["evidence"] if item["kind"] == "approval"}
    assert (answer["promotion"]["reason"], approvers) == ("Shorter", {"eval-lead", "security-lead"})
    answer = at(back, "--sticky", INSIDE)
    assert (answer["bundle_digest"], answer["rollback"]["signer"]) == (old, "pager")
    assert "Too short" in team("resolve", ACME, "--at", back).out
    assert at(clock.mark())["bundle_digest"] == own
    team.update("trust.yaml", revoked=[new])
    answer = at(promoted, code=1)
    assert (answer["bundle_digest"], answer["error"]["code"], at(back)["bundle_digest"]) == (new, "revoked", old)


def test_a_canary_that_was_revoked_since_is_still_in_the_answer(team, clock):
    old, new = team.ship(), team.ship("Leak.", to="canary")
    then = clock.mark()
    team.update("trust.yaml", revoked=[new])
    assert team.gets(PRODUCTION, "--sticky", INSIDE) == old
    team("abort", CANARY)
    for sticky, digest in ((INSIDE, new), (OUTSIDE, old)):
        answer = team.json("resolve", PRODUCTION, "--at", then, "--sticky", sticky, code=1)
        assert (answer["bundle_digest"], answer["canary"]["bundle_digest"]) == (digest, new)


def test_an_approval_that_does_not_count_says_so(team):
    digest = team.ready()
    (team.cwd / "loose.yaml").write_text((team.cwd / "trust.yaml").read_text())
    team.update("loose.yaml", roles=team.read("trust.yaml")["roles"] | {"security": ["release"]})
    team.approve(digest, "security", "--trust", "loose.yaml", by="release")
    team.promote(digest)
    evidence = team.json("resolve", PRODUCTION)["evidence"]
    why = "its signer, release, does not have the role security"
    assert {item["signer"]: item["not_counted"] for item in evidence if item["not_counted"]} == {"release": why}
    assert "not counted" in team("resolve", PRODUCTION).out


def test_what_stood_in_for_a_break_glass_is_not_changed_by_a_later_revocation(world):
    world.release(A, B)
    world.push(C)
    world.promote(C, break_glass=timedelta(hours=1), key="on-call", reason="outage")
    world.wait(hours=3)
    world.set_policy(revoked=[B.digest])
    then = world.resolve(at=START + timedelta(hours=2))
    assert (then.bundle, type(then.error), world.served()) == (B, Revoked, A)


def test_a_canary_label_that_fails_is_not_taken_for_no_canary(world):
    world.release(A)
    world.release(B, ref="shop/us:canary", percent=5)
    world.forge(label="canary", action="renew", key="stranger")
    assert world.served() == A
    with pytest.raises(Untrusted):
        world.resolve(at=START)


@pytest.mark.parametrize("covering", [0, 40])
def test_a_backdated_move_does_not_rewrite_the_past(world, covering):
    world.release(A)
    world.wait(days=2)
    world.release(B)
    world.push(C)
    world.wait(days=1)
    backdated = START + timedelta(hours=1)
    world.forge({"us": world.change(C)}, time=backdated)
    for _ in range(covering):
        world.forge(action="renew", time=backdated)
    answers = [world.resolve(at=time) for time in (START, START + timedelta(days=1), world.now)]
    assert [(item.bundle, type(item.error)) for item in answers] == [
        (A, type(None)),
        (A, BrokenHistory),
        (C, type(None)),
    ]


def test_a_move_that_lost_a_race_counts_from_the_winners_time(world):
    world.release(A)
    world.push(B, C)
    world.forge({"us": world.change(B)}, time=START + timedelta(seconds=20))
    world.forge({"eu": world.change(C)}, time=START + timedelta(seconds=10))
    world.wait(minutes=1)
    answer = world.resolve(at=START + timedelta(seconds=15))
    assert (answer.bundle, answer.error) == (A, None)


def test_history_shows_a_rollback_to_a_promotion_that_never_landed(world):
    world.release(A)
    world.push(B)
    lost = world.forge({"us": world.change(B)}, at=("elsewhere", 2))
    world.forge({"us": Change(B.digest, set_by=lost.digest)}, action="rollback", key="on-call")
    error = world.refusal(history=True)
    assert type(error) is BrokenHistory and error.message.endswith("which is not in this history")


def test_a_revoked_rollback_is_not_served(world):
    world.release(A, B)
    world.rollback()
    world.set_policy(revoked=[world.head().digest])
    assert type(world.refusal()) is Revoked
