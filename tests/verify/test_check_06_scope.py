"""Check 6: the record that set the entry passes checks 2 and 3, gives this scope this bundle, and is not revoked."""

import pytest

from catalogctl.model.errors import Malformed, Revoked, Untrusted, WrongName
from catalogctl.model.record import Change, Entry
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import record_signature_tag
from catalogctl.verify.entries import judge_entry, manifests_behind
from tests.verify.scene import PRODUCT, A, B, C, Scene, failed, names_of, passed


def judged(scene, seq, item, changed_in, set_by=None, scope="us"):
    entry = Entry(seq, item.digest, changed_in.digest, set_by and set_by.digest)
    verdict = scene.run(judge_entry, LabelRef(PRODUCT, "production", scope), entry)
    assert verdict.entry == entry
    return verdict


def test_a_promotion_gives_its_scopes_their_bundle():
    scene = Scene()
    record = scene.promote(A, "us", "eu")
    scene.write("renew")
    for scope, view in scene.view().scopes.items():
        verdict = view.served
        assert passed(verdict, "scope") == "set by promote 1 by releaser"
        assert names_of(verdict) == ["scope", "content", "signature", "revoked"]
        assert (verdict.ref.scope, verdict.change, verdict.rollback) == (scope, record.changes[scope], None)
        assert verdict.promotion.record.digest == record.digest


def test_a_rollback_restores_a_promotion():
    scene = Scene()
    promotion = scene.promote(A)
    undo = scene.hold(B)
    verdict = scene.verdict()
    assert passed(verdict, "scope") == "set by promote 1 by releaser, restored by rollback 3"
    assert (verdict.promotion.record.digest, verdict.rollback.record.digest) == (promotion.digest, undo.digest)
    assert scene.asked_together(A.digest, promotion.digest, undo.digest, record_signature_tag(promotion.digest))
    assert manifests_behind(Entry(1, None, undo.digest)) == []


def test_a_bad_record_under_a_good_one_fails_only_its_own_scope():
    scene = Scene()
    scene.promote(A, key="on-call")
    scene.promote(B, "eu")
    scopes = scene.view().scopes
    failed(scopes["us"].served, "scope", Untrusted, "does not have the role releaser")
    assert (scopes["us"].bundle, scopes["us"].digest, scopes["us"].error.place) == (
        None,
        A.digest,
        "shop/us:production",
    )
    assert (scopes["eu"].bundle, scopes["eu"].error) == (B, None)


@pytest.mark.parametrize("bad", [0, 1])
def test_both_the_promotion_and_its_rollback_are_signed_and_not_revoked(bad):
    scene = Scene()
    record = [scene.promote(A), scene.hold(B)][bad]
    scene.revoke(record.digest)
    failed(scene.verdict(), "scope", Revoked, f"{record}, which set us, is revoked")
    scene.unsign(record)
    failed(scene.verdict(), "scope", Untrusted, f"{record} has no signature")


def test_a_promotion_in_another_label_does_not_count():
    scene = Scene()
    failed(judged(scene, 1, A, scene.promote(A, to="staging")), "scope", WrongName, "is for the label 'staging'")


def test_the_entry_is_the_one_that_the_record_made():
    scene = Scene()
    first, second = scene.promote(A), scene.promote(B)
    renewal, undo = scene.write("renew"), scene.rollback(first)
    assert judged(scene, 1, A, first).ok and judged(scene, 4, A, undo, first).ok
    failed(judged(scene, 1, A, first, scope="eu"), "scope", WrongName, "does not give eu the bundle")
    failed(judged(scene, 1, B, first), "scope", WrongName, "does not give us the bundle")
    other_bundle = scene.write("rollback", {"us": Change(C.digest, set_by=first.digest)})
    for entry in (
        (2, A, first),
        (3, A, renewal, first),
        (4, B, undo, second),
        (4, A, undo),
        (5, A, other_bundle, first),
    ):
        failed(judged(scene, *entry), "scope", WrongName, "did not make the entry that us has")


def test_a_rollback_cannot_bring_a_bundle_that_its_promotion_did_not():
    scene = Scene()
    promotion = scene.promote(A)
    scene.write("rollback", {"us": scene.change(B, set_by=promotion.digest)}, key="on-call")
    failed(scene.verdict(), "scope", WrongName, "does not give us the bundle")


def test_each_records_action_allows_its_change():
    scene = Scene()
    scene.promote(A, action="confirm", key="on-call")
    failed(scene.verdict(), "scope", Malformed, "makes a change that a confirm cannot make")
    promotion = scene.promote(A)
    scene.write("confirm", {"us": Change(A.digest, set_by=promotion.digest)})
    failed(scene.verdict(), "scope", Malformed, "makes a change that a confirm cannot make")


def test_a_rollback_restores_no_break_glass_and_no_other_rollback():
    scene = Scene()
    scene.rollback(scene.break_glass(A))
    failed(scene.verdict(), "scope", WrongName, "is a break-glass, and a rollback restores only a promotion")
    scene.rollback(scene.heads["production"])
    failed(scene.verdict(), "scope", WrongName, "is a rollback, and a rollback restores only a promotion")


def test_scopes_of_one_record_share_a_verdict_only_if_they_have_the_same_change():
    scene = Scene()
    signed = scene.change(A)
    scene.write("promote", {"ap": signed, "eu": Change(A.digest), "us": signed})
    ap, eu, us = (view.served for view in scene.view().scopes.values())
    failed(eu, "signature", Untrusted)
    assert ap.ok and ap.checks is us.checks


@pytest.mark.parametrize(("promoted", "restored"), [(["us"], ["us", "eu"]), (["us", "eu"], ["us"])])
def test_a_scope_does_not_pass_because_another_with_the_same_entry_did(promoted, restored):
    scene = Scene()
    promotion = scene.promote(A, *promoted)
    undo = scene.write("rollback", dict.fromkeys(restored, Change(A.digest, set_by=promotion.digest)))
    entry = Entry(undo.seq, A.digest, undo.digest, promotion.digest)

    def judge_both(inputs):
        return [judge_entry(inputs, LabelRef(PRODUCT, "production", scope), entry).ok for scope in ("us", "eu")]

    assert scene.run(judge_both) == [True, False]
