"""Check 5: the record was built on the one that this reader saw last, by steps that pass checks 2 to 4."""

import pytest

from catalogctl.model.errors import BrokenHistory, Rewound, Untrusted, WrongName
from catalogctl.model.record import Change, Pointer
from catalogctl.model.tags import record_signature_tag
from catalogctl.verify.chain import ancestor_in_round, records_since
from catalogctl.verify.inputs import Objects
from tests.verify.scene import ELSEWHERE, A, B, Scene, refused


def remembering():
    """Returns a scene whose reader saw round 2, in which us and eu have A."""
    scene = Scene()
    scene.promote(A, "eu")
    scene.seen["production"] = scene.promote(A).pointer
    return scene


def entry_of(record, scope):
    return next(group for group in record["entries"] if scope in group["scopes"])


def cover(scene, behind):
    """Adds two good records, after which the reader is this many rounds behind."""
    scene.write("renew", seq=behind + 1)
    scene.write("renew")


@pytest.mark.parametrize("behind", [0, 1, 2, 16, 17, 1000])
def test_the_seen_record_and_those_built_on_it_pass(behind):
    scene = remembering()
    if behind:
        scene.promote(B, seq=2 + behind)
    assert scene.head().seq == 2 + behind


def test_a_label_that_is_gone_older_or_forked_is_rewound():
    scene = Scene()
    first = scene.promote(A)
    scene.seen["production"] = scene.promote(B).pointer
    fork = scene.promote(A, on=first)
    for record in (None, first, fork, scene.write("renew"), scene.write("renew", on=first, seq=3)):
        scene.heads["production"] = record
        with refused(Rewound, "does not descend from it" if record else "no longer has it") as caught:
            scene.head()
        assert "catalogctl forget shop:production" in caught.value.hint


def test_a_record_cannot_name_the_seen_one_as_an_ancestor_while_it_follows_another():
    scene = remembering()
    seen = scene.promote(B)
    scene.seen["production"] = seen.pointer
    # This empty record claims an earlier round than the seen one, so no walk back to that round would check it.
    pointer = {"seq": seen.seq, "digest": seen.digest}
    scene.write("renew", on=None, seq=2, key="stranger", edit=lambda record: record.update(ancestors=[pointer]))
    assert seen.pointer in scene.write("confirm", seq=4, key="on-call").ancestors
    with refused(BrokenHistory, "does not follow from record 3"):
        scene.head()


@pytest.mark.parametrize("behind", [3, 16, 17])
def test_a_drop_by_the_wrong_role_cannot_be_covered(behind):
    scene = remembering()
    drop = scene.drop("retire", key="on-call")
    cover(scene, behind)
    with refused(Untrusted, "does not have the role releaser"):
        scene.head()
    scene.sign_record(drop, "releaser")
    assert scene.head().state.live_scopes == ["eu"]


def test_each_steps_signer_is_checked_up_to_16_rounds_behind():
    scene = remembering()
    scene.write("renew", key="stranger")
    cover(scene, 16)
    with refused(Untrusted, "matches no signer"):
        scene.head()
    scene.write("renew")
    assert scene.head().seq == 19


@pytest.mark.parametrize("behind", [5, 17])
def test_an_on_call_who_has_left_keeps_no_reader_from_following(behind):
    scene = remembering()
    scene.break_glass(B, "us/acme", key="stranger")
    scene.drop("rollback", "us/acme", key="stranger")
    cover(scene, behind)
    assert scene.head().state.live_scopes == ["eu", "us"]


def test_a_covered_return_to_code_needs_its_signer():
    scene, scope = Scene(), "prompt/system"
    scene.seen["owners"] = scene.write("own", {scope: Change(A.digest)}, to="owners", key="publisher").pointer
    scene.write("return", {scope: Change()}, to="owners", key="stranger")
    scene.write("renew", to="owners", key="publisher")
    with refused(Untrusted, "matches no signer"):
        scene.head("owners")


def test_a_covered_break_glass_that_lifts_a_hold_needs_its_signer():
    scene = remembering()
    held = scene.hold(B)
    scene.seen["production"] = held.pointer
    scene.break_glass(B, lifts=held.state.holds, key="stranger")
    scene.write("renew")
    with refused(Untrusted, "matches no signer") as caught:
        scene.head()
    assert "catalogctl forget shop:production" in caught.value.hint


def test_far_behind_the_record_that_dropped_an_entry_is_this_labels():
    scene = remembering()
    scene.promote(A, "us/acme")
    scene.drop("rollback", "us/acme", product="other")
    cover(scene, 17)
    with refused(WrongName, "other"):
        scene.head()


def test_what_the_reader_has_seen_is_not_judged_again():
    scene = remembering()
    seen = scene.drop("retire", key="stranger")
    scene.seen["production"] = seen.pointer
    scene.write("renew")
    assert scene.head()
    assert not scene.asked_together(record_signature_tag(seen.digest))
    cover(scene, 30)
    assert scene.head()


def test_an_edit_by_an_operator_who_has_left_does_not_fail_the_chain():
    scene, scope = Scene(), "prompt/system"
    own = scene.write("own", {scope: Change(A.digest)}, to="owners", key="publisher")
    scene.seen["owners"] = own.pointer
    scene.write("edit", {scope: Change(B.digest, set_by=own.digest, base=A.digest)}, to="owners", key="stranger")
    scene.write("renew", to="owners", key="publisher")
    assert scene.head("owners").seq == 3


@pytest.mark.parametrize(("behind", "text"), [(16, "plus its declared changes"), (17, "has lost the entry")])
@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record["entries"].remove(entry_of(record, "us")),
        lambda record: entry_of(record, "us")["value"].update(seq=1),
        lambda record: entry_of(record, "us")["value"].update(bundle=B.digest),
    ],
)
def test_an_entry_cannot_vanish_or_go_back_under_cover(edit, behind, text):
    scene = remembering()
    scene.write("renew", edit=edit)
    cover(scene, behind)
    with refused(BrokenHistory, text):
        scene.head()


@pytest.mark.parametrize(
    ("action", "changes", "seq"),
    [("retire", {}, 3), ("rollback", {"us": Change()}, 3), ("retire", {"us": Change()}, 4)],
)
def test_far_behind_a_dropped_entry_needs_a_record_that_dropped_it(action, changes, seq):
    scene = remembering()
    scene.write(action, changes, edit=lambda record: entry_of(record, "us").update(value={"seq": seq}))
    cover(scene, 17)
    with refused(BrokenHistory, "did not drop the entry of us"):
        scene.head()


def test_far_behind_a_tenants_rollback_to_its_cell_passes():
    scene = remembering()
    scene.hold(B, "us/acme")
    cover(scene, 17)
    assert scene.head().state.live_scopes == ["eu", "us"]


def test_a_history_is_read_in_few_round_trips():
    scene = remembering()
    records = [scene.write("renew") for _ in range(16)]
    assert scene.head()
    assert len(scene.round_trips) <= 11
    assert scene.asked_together(records[8].digest, record_signature_tag(records[8].digest))
    assert scene.run(ancestor_in_round, records[-1], 8) == records[5].pointer
    assert len(scene.round_trips) <= 1


def test_a_round_with_no_record_has_no_ancestor():
    scene = Scene()
    first, record = scene.write("renew", seq=2), scene.write("renew", seq=4)
    found = [scene.run(ancestor_in_round, record, seq) for seq in range(1, 6)]
    assert found == [None, first.pointer, None, record.pointer, None]


def test_an_ancestor_that_is_not_older_is_not_followed():
    scene = Scene()
    first = scene.write("renew")
    scene.write("renew")
    record = scene.write("renew", edit=lambda record: record["ancestors"].append({"seq": 3, "digest": ELSEWHERE}))
    assert scene.run(ancestor_in_round, record, 1) == Pointer(1, first.digest)


def test_the_work_grows_only_with_the_length_of_a_history(monkeypatch):
    scene, looked_up = Scene(), []
    records, inputs = [scene.write("renew") for _ in range(16)], scene.inputs()
    scene.run(records_since, records[-1], 0, inputs=inputs)
    record = Objects.record
    monkeypatch.setattr(Objects, "record", lambda self, digest: looked_up.append(digest) or record(self, digest))
    assert [each.seq for each in records_since(inputs, records[-1], 0)] == list(range(16, 0, -1))
    assert len(looked_up) <= 2 * len(records)
