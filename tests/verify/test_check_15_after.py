"""Check 15: the bundle held the earlier label for long enough."""

import pytest

from catalogctl.model.errors import GateClosed, Untrusted, WrongName
from catalogctl.model.tags import record_signature_tag
from tests.verify.scene import HOUR, PRODUCT, SECOND, A, B, Scene, failed, names_of, passed

NOT_HELD = "after: the bundle has not held staging for 1h"


def gated():
    return Scene(production={"after": {"label": "staging", "soak": "1h"}})


def promoted_after(scene, earlier, waited=HOUR):
    scene.now += waited
    scene.promote(A, after=earlier and earlier.digest)
    return scene.verdict()


def test_the_soak_is_counted_between_the_two_records():
    scene = gated()
    earlier = scene.write("promote", {"ap": scene.change(B), "eu": scene.change(A)}, to="staging")
    promoted_after(scene, earlier, HOUR - SECOND)
    scene.now += SECOND
    error = failed(scene.verdict(), "after", GateClosed, "has held staging for 59m59s, and must for 1h")
    assert error.hint == "Try again in 1s."
    assert passed(promoted_after(scene, earlier, 0 * HOUR), "after") == "it went to staging 1h before"
    assert scene.asked_together(earlier.digest, record_signature_tag(earlier.digest))


def test_with_no_soak_it_is_enough_to_have_gone_there_first():
    scene = Scene()
    scene.document["products"] = {PRODUCT: {"labels": {"production": {"after": {"label": "staging"}}}}}
    error = failed(promoted_after(scene, None), "after", GateClosed)
    assert error.message == "after: the bundle has not held staging"
    assert error.hint == f"Run `catalogctl promote shop@{A.digest} --to staging` first."
    earlier = scene.promote(A, to="staging")
    passed(promoted_after(scene, earlier, 0 * HOUR), "after")
    failed(promoted_after(scene, earlier, -SECOND), "after", GateClosed)


def test_another_bundles_promotion_does_not_count():
    scene = gated()
    assert failed(promoted_after(scene, scene.promote(B, to="staging")), "after", GateClosed).message == NOT_HELD


def test_a_break_glass_or_a_rollback_does_not_count():
    scene = gated()
    for earlier in (scene.break_glass(A, to="staging"), scene.rollback(scene.promote(A, to="staging"), to="staging")):
        assert failed(promoted_after(scene, earlier), "after", GateClosed).message == NOT_HELD


@pytest.mark.parametrize("label", ["production", "unlisted"])
def test_a_promotion_to_another_label_does_not_count(label):
    scene = gated()
    assert failed(promoted_after(scene, scene.promote(A, to=label)), "after", GateClosed).message == NOT_HELD


def test_the_earlier_record_must_be_signed_by_a_releaser():
    scene = gated()
    earlier = scene.promote(A, to="staging", key="on-call")
    failed(promoted_after(scene, earlier), "content", Untrusted, "does not have the role releaser")
    scene.unsign(earlier)
    failed(scene.verdict(), "content", Untrusted, "has no signature")


def test_the_earlier_record_must_be_of_this_product():
    scene = gated()
    failed(promoted_after(scene, scene.promote(A, to="staging", product="other")), "content", WrongName)


def test_the_earlier_record_is_not_read_where_the_gate_does_not_apply():
    scene = gated()
    earlier = scene.promote(A, to="staging", key="stranger")
    promotion = scene.promote(A, after=earlier.digest)
    assert scene.verdict(restoring=True).ok
    scene.rollback(promotion)
    assert scene.verdict().ok and "after" not in names_of(scene.verdict())
    scene.document["labels"]["production"] = {}
    assert promoted_after(scene, earlier).ok


def test_a_large_canary_meets_both_labels_gates_through_the_records_that_name_each_other():
    scene = Scene(dev={}, canary={"after": {"label": "staging"}}, production={"after": {"label": "dev"}})
    scene.promote(B)
    never_read = scene.promote(A, to="dev", key="stranger")
    dev = scene.promote(A, to="dev", after=never_read.digest)
    for named, is_ok in ((dev.digest, True), (None, False)):
        changes = {"ap": scene.change(B, after=never_read.digest), "us": scene.change(A, after=named)}
        scene.canary(A, percent=50, after=scene.write("promote", changes, to="staging").digest)
        assert scene.verdict(label="canary").ok == is_ok


@pytest.mark.parametrize(("between", "is_ok"), [(15, True), (16, False)])
def test_the_search_follows_at_most_16_records(between, is_ok):
    scene = gated()
    earlier = scene.promote(A, to="staging")
    for _ in range(between):
        earlier = scene.promote(A, after=earlier.digest)
    assert promoted_after(scene, earlier).ok == is_ok
