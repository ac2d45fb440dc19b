"""Check 21: every earlier record passes checks 2 to 4, and each rollback restores a promotion among them."""

from catalogctl.model.errors import BrokenHistory, Untrusted
from catalogctl.verify.chain import check_history, head, records_since, signed_record
from tests.verify.scene import A, B, C, Scene, refused


def history(inputs):
    records = records_since(inputs, head(inputs, "production"), 0)
    return check_history(signed_record(inputs, "production", record) for record in records)


def test_a_whole_chain_passes():
    scene = Scene()
    scene.promote(A)
    scene.hold(B)
    check = scene.run(history)
    assert (check.name, check.ok) == ("history", True)
    assert check.detail.startswith("all 3 records")


def test_a_bad_step_or_signer_far_back_fails_only_here():
    for options, error_class, text in (
        ({"key": "stranger"}, Untrusted, "matches no signer"),
        ({"edit": lambda record: record.pop("changes")}, BrokenHistory, "declared changes"),
    ):
        scene = Scene()
        scene.promote(A, **options)
        scene.promote(B)
        scene.promote(C)
        assert scene.scope().bundle == C
        with refused(error_class, text):
            scene.run(history)


def test_a_rollback_to_a_promotion_outside_the_chain_fails():
    scene = Scene()
    outside = scene.promote(B)
    scene.promote(A, on=None)
    scene.rollback(outside)
    with refused(BrokenHistory, "rollback 2 restores the record"):
        scene.run(history)
