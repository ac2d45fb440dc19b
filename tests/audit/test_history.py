"""`verify --history` judges each move by the policy of its day."""

from datetime import timedelta

import pytest

from catalogctl.audit.verify import VerifyOptions, verify_all
from catalogctl.model.errors import GateClosed, Untrusted
from catalogctl.model.names import OWNERS
from catalogctl.model.tags import record_tag
from catalogctl.release.policy_moves import write_revocation
from catalogctl.session.log_documents import policy_event_document, policy_event_text
from catalogctl.session.report_documents import reported_move_document
from tests.gates.operators import REWORDED, SYSTEM, serve
from tests.support.audited import APPROVED, AuditedWorld
from tests.support.world import START, A, B, C, D, bundle


@pytest.fixture
def audited():
    return AuditedWorld(labels=APPROVED)


def test_honest_moves_pass_after_the_gates_tighten_a_signer_leaves_and_a_bundle_is_revoked():
    world = AuditedWorld()
    world.release(A, B)
    world.rollback(key="on-call")
    world.change_policy(labels=APPROVED, signers={name: {"key": world.pem("new")} for name in ("releaser", "on-call")})
    world.forge(action="renew", key="new", on=world.record_at(3))
    world.ship(C, key="new")
    world.revoke(A.digest, key="new")
    assert world.audit() == (None, [])


def test_a_move_that_skipped_its_gates_fails_although_a_later_one_covers_it(audited):
    audited.push(A)
    audited.forge({"us": audited.change(A)})
    audited.ship(B)
    audited.change_policy(labels={"production": {}})
    assert audited.refusal() is None
    error, _ = audited.audit()
    assert type(error) is GateClosed
    assert "record 1 did not meet version 1 of the policy (approvals for production" in error.message


def test_a_mover_with_a_policy_of_its_own_is_flagged_and_judged_by_the_published_one(audited):
    audited.set_policy(labels={"production": {}})
    audited.release(A)
    audited.set_policy(labels=APPROVED)
    audited.ship(B)
    error, warnings = audited.audit()
    assert "record 1 did not meet version 1" in error.message
    assert ["a policy that was never published" in warning for warning in warnings] == [True]


def test_a_move_backdated_to_a_looser_version_is_judged_by_the_previous_records():
    world = AuditedWorld()
    loose = world.policy.digest
    world.wait(days=1)
    world.change_policy(labels=APPROVED)
    world.ship(A)
    world.push(B)
    world.forge({"us": world.change(B)}, time=START + timedelta(hours=1), policy=loose)
    world.ship(C)
    error, [warning] = world.audit()
    assert "record 2 did not meet version 2" in error.message
    assert "backdated" in warning and "used version 1 of the policy, when version 2 was in force" in warning


def test_a_revocation_counts_from_its_time_until_a_version_removes_it():
    world = AuditedWorld()
    world.release(A, B)
    world.revoke(A.digest)
    world.wait(minutes=1)
    world.forge({"us": world.change(A)})
    world.wait(minutes=1)
    world.publish(unrevoke=[A.digest])
    world.wait(minutes=1)
    world.release(C, A)
    error, _ = world.audit()
    assert error.message.startswith("record 3 did not meet version 1 of the policy (the bundle")
    assert error.message.count("did not meet") == 1


def test_a_revocation_does_not_count_against_a_product_that_it_spared():
    world, hotel = AuditedWorld(), bundle("A", product="hotel")
    write_revocation(world.context("on-call"), [A.spec.prompt.digest], "It leaks", anchor=world.root, spared=["hotel"])
    world.wait(minutes=1)
    world.release(A)
    world.release(hotel, ref="hotel/us:production")
    options = VerifyOptions(history=True, policies=world.past_policies())
    assert [result.ok for result in verify_all(world.reader(), ["hotel", "shop"], options)] == [True, False]
    assert policy_event_text(policy_event_document(world.published().place.events[-1])).endswith(", except in hotel")


def test_a_backdated_renewal_does_not_let_the_next_move_get_behind_a_revocation():
    world = AuditedWorld()
    world.release(A, B)
    early = world.now
    world.wait(days=40)
    world.revoke(A.digest)
    world.wait(minutes=1)
    world.forge(action="renew")
    world.forge(action="renew", time=early)
    world.forge({"us": world.change(A)}, time=early)
    world.release(C)
    error, warnings = world.audit()
    assert "record 5 did not meet version 1 of the policy (the bundle" in str(error)
    assert ["backdated" in warning for warning in warnings] == [True, True]
    assert [each.move.record.seq for each in world.report("2030-02-01").moves] == [3, 4, 5, 6]


def test_a_move_from_before_any_version_only_warns():
    world = AuditedWorld(publish=False)
    world.release(A)
    world.set_policy(signers={"releaser": {"key": world.pem("new")}})
    world.forge(action="renew", key="new", on=world.record_at(1))
    world.release(B, key="new")
    world.change_policy(labels=APPROVED)
    world.ship(C, key="new")
    error, warnings = world.audit()
    assert error is None
    assert [warning[:8] for warning in warnings] == ["Record 3", "Record 1"]
    assert all("before any published policy" in warning for warning in warnings)


def test_a_signer_who_had_left_by_then_fails(audited):
    audited.ship(A)
    audited.change_policy(signers={"releaser": {"key": audited.pem("new")}})
    audited.forge(action="renew", on=audited.record_at(1))
    audited.forge(action="renew", on=audited.record_at(2), key="new")
    audited.ship(B, key="new")
    assert type(audited.audit()[0]) is Untrusted


def test_an_expired_break_glass_met_the_policy_of_its_day(audited):
    audited.ship(A)
    audited.push(B)
    audited.promote(B, break_glass=timedelta(hours=1), key="on-call", reason="outage")
    audited.wait(days=3)
    audited.ship(C)
    assert audited.audit() == (None, [])


def test_a_label_that_the_policy_has_dropped_still_answers_for_its_moves():
    world = AuditedWorld(labels={"preview": APPROVED["production"]})
    world.release(A)
    world.forge({"us": world.change(A)}, label="preview")
    del world.document["labels"]["preview"]
    world.change_policy()
    results = verify_all(world.reader(), ["shop"], VerifyOptions(history=True, policies=world.past_policies()))
    assert [result.ref for result in results if not result.ok] == ["shop:preview"]


def test_with_only_a_policy_file_a_past_move_that_would_not_pass_today_is_a_warning():
    world = AuditedWorld(publish=False)
    world.release(*[A, B] * 4)
    world.set_policy(labels=APPROVED)
    world.ship(C)
    error, warnings = world.audit()
    assert error is None
    assert warnings[0].startswith("Record 8 of shop:production would not pass today's gates: approvals for")
    assert warnings[5:] == ["The same goes for 3 earlier records of shop:production. `catalogctl report` lists all."]


def test_a_lost_record_does_not_hide_the_moves_before_it(audited):
    for item in (A, B, C, D, A):
        audited.ship(item)
    lost = audited.repo.tag_map.pop(record_tag("production", 3))
    del audited.repo.manifests[lost]
    report = audited.report()
    assert [each.move.record.seq for each in report.moves] == [1, 2, 4, 5]
    assert [lost in error.message for error in report.errors] == [True]


def test_the_requests_grow_with_the_history_and_no_faster():
    def requests(moves):
        world = AuditedWorld()
        world.release(*[A, B] * (moves // 2))
        return len(world.requests_of(world.audit))

    assert requests(40) - requests(20) <= 2 * 20


def test_a_long_history_is_read_many_records_at_a_time():
    world = AuditedWorld()
    world.release(*[A, B] * 30)
    clock = 0

    def tick(*request):
        nonlocal clock
        clock += 1

    def gather_side_by_side(calls):
        nonlocal clock
        start, end, results = clock, clock, []
        for call in calls:
            clock = start
            results.append(call())
            end = max(end, clock)
        clock = end
        return results

    world.store.before_request, world.store.gather = tick, gather_side_by_side
    assert len(world.requests_of(world.audit)) > 120
    assert clock <= 20


def test_an_operators_edit_passes_although_a_newer_signer_has_written_to_owners():
    world = AuditedWorld()
    world.change_policy(signers={"operator": {"key": world.pem("operator")}}, roles={"operator": ["operator"]})
    assert serve(world, SYSTEM, REWORDED) is None
    world.change_policy(signers={"new": {"key": world.pem("new")}}, roles={"publisher": ["publisher", "new"]})
    world.forge(label=OWNERS, action="renew", key="new")
    assert world.audit()[0] is None
    edited = next(each for each in world.report().moves if each.ref.label == "production" and each.move.record.seq == 2)
    assert reported_move_document(edited).authors == ["operator (operator)", "publisher (pushed it)"]
