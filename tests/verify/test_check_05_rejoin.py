"""Check 5: a record takes the place of those that were forced in a mirror only if it keeps their undos."""

import json

import pytest

from catalogctl.model.digests import hex_of
from catalogctl.model.errors import BrokenHistory, Rewound, Untrusted
from catalogctl.model.record import Canary, Change, Hold
from catalogctl.model.tags import rejoin_tag
from catalogctl.verify.chain import abandoned_records
from catalogctl.verify.forced_moves import rejoin_move
from catalogctl.verify.holds import hold_note
from tests.verify.scene import A, B, Scene, bundle, refused

C = bundle("C")


class Fork(Scene):
    """us has had A and then B. The reader has seen a mirror's rollback in round 3, and the source has a renewal."""

    def __init__(self, scope="us"):
        super().__init__()
        self.scope, self.first = scope, self.promote(A, scope)
        self.shared = self.promote(B, scope)
        self.forced = self.see(self.undo())
        self.write("renew", on=self.shared)

    def see(self, record):
        self.seen["production"] = record.pointer
        return record

    def undo(self, **options):
        return self.rollback(self.first, self.scope, **options)

    def rejoin(self, last=None, **options):
        record = self.write("confirm", **{"move": rejoin_move((last or self.forced).digest), **options})
        self.put(record.artifact, rejoin_tag(self.seen["production"].digest))
        return record

    def is_rewound(self):
        with refused(Rewound, "does not descend"):
            self.head()


@pytest.mark.parametrize("later", [0, 1, 40])
def test_a_rejoin_with_the_hold_passes(later):
    scene = Fork()
    scene.undo()
    scene.rejoin(key="on-call")
    if later:
        scene.write("renew", seq=5 + later)
    assert scene.head().seq == 5 + later


def test_a_source_that_lacks_the_hold_is_refused():
    for move in (lambda scene: None, lambda scene: scene.promote(C), lambda scene: scene.drop("retire")):
        scene = Fork()
        move(scene)
        scene.rejoin()
        scene.is_rewound()


def test_a_tenant_without_an_entry_must_not_get_the_bundle_from_its_cell():
    scene = Fork("us/acme")
    scene.drop("retire", "us/acme")
    scene.promote(B)
    scene.rejoin()
    scene.is_rewound()


def test_only_the_holds_of_the_forced_records_are_asked_for():
    scene = Scene()
    scene.promote(A)
    shared = scene.hold(B)
    scene.seen["production"] = (forced := scene.write("renew")).pointer
    lifts = shared.state.holds
    scene.promote(B, on=shared, lifts=lifts, reason="safe now")
    record = scene.write("confirm", move=rejoin_move(forced.digest))
    scene.put(record.artifact, rejoin_tag(forced.digest))
    assert scene.head().digest == record.digest


@pytest.mark.parametrize(
    "options", [{"move": "ordinary"}, {"move": "rejoin-junk-"}, {"move": rejoin_move(C.digest)}, {"key": "stranger"}]
)
def test_a_record_that_is_unsigned_or_names_another_is_no_rejoin(options):
    scene = Fork()
    scene.undo()
    scene.rejoin(**options)
    scene.write("renew")
    scene.is_rewound()


def test_the_named_record_must_be_built_on_the_seen_one_and_be_signed():
    for on_seen, key, passes in ((True, "releaser", True), (False, "releaser", False), (True, "stranger", False)):
        scene = Fork()
        source = scene.undo()
        last = scene.write("renew", on=scene.forced if on_seen else scene.shared, key=key, seq=4)
        record = scene.rejoin(last, on=source)
        if passes:
            assert scene.head().digest == record.digest
        else:
            scene.is_rewound()


def test_the_head_must_be_built_on_the_rejoin():
    scene = Fork()
    before = scene.heads["production"]
    scene.undo()
    rejoin, other = scene.rejoin(), scene.write("renew", on=before, seq=6)
    scene.is_rewound()
    for head, given_up in ((rejoin, [scene.forced.digest]), (other, [])):
        assert [
            each.digest for each in scene.run(abandoned_records, "production", head, scene.forced.digest)
        ] == given_up


def test_the_rejoin_must_be_in_a_higher_round():
    scene = Fork()
    source = scene.undo()
    scene.rejoin(scene.write("renew", on=scene.forced, seq=5), on=source)
    scene.is_rewound()


@pytest.mark.parametrize("move", ["ordinary", "any-forced"])
def test_a_promotion_is_given_up_only_if_it_was_forced(move):
    scene = Fork()
    source = scene.undo()
    record = scene.rejoin(scene.see(scene.promote(C, on=scene.forced, move=move)), on=source)
    if move == "ordinary":
        scene.is_rewound()
    else:
        assert scene.head().digest == record.digest


def test_the_sources_own_steps_are_checked_as_for_any_reader():
    scene = Fork()
    scene.write("retire", {"eu": Change()}, key="stranger")
    scene.undo()
    scene.rejoin()
    with refused(Untrusted, "retire"):
        scene.head()


@pytest.mark.parametrize("later", [1, 40])
def test_the_undone_bundle_cannot_be_slipped_back_in_after_the_rejoin(later):
    scene = Fork()
    scene.undo()
    rejoin, old = scene.rejoin(key="on-call"), json.loads(scene.shared.artifact.blobs[2])
    scene.write("confirm", key="on-call", seq=rejoin.seq + later, edit=lambda value: put_back(value, old, scene.shared))
    scene.write("confirm", key="on-call")
    with refused(BrokenHistory, "has lost the entry" if later > 16 else "not the previous record's"):
        scene.head()


def put_back(value, old_map, old_record):
    """Gives a record the map of an older one."""
    del value["holds"]
    value["entries"] = old_map["entries"]
    value["entries"][0]["value"]["changedIn"] = old_record.digest


@pytest.mark.parametrize("stands", [True, False])
def test_a_break_glass_that_is_given_up_cannot_take_a_hold_with_it(stands):
    scene = Fork()
    [(_, hold)] = scene.forced.state.holds
    lifts = [("us", each) for each in (hold, hold_note("stands", hold, B.digest))[: 1 + stands]]
    last = scene.break_glass(B, "us", "eu", on=scene.forced, lifts=lifts, move="glass-forced")
    scene.rejoin(last, on=scene.shared, seq=5, key="on-call")
    scene.is_rewound()
    if stands:
        scene.undo(on=scene.shared)
        assert scene.rejoin(last, seq=5).digest == scene.head().digest


def test_a_releaser_may_have_lifted_the_hold_in_the_mirror():
    scene = Fork()
    last = scene.promote(B, on=scene.forced, lifts=scene.forced.state.holds, reason="safe", move="lift-forced")
    assert scene.rejoin(last, on=scene.shared, seq=5).digest == scene.head().digest


def test_a_digest_in_an_id_is_no_rejoin_without_the_prefix():
    scene = Fork()
    scene.undo()
    scene.rejoin(move=f"{hex_of(scene.forced.digest)}-")
    scene.is_rewound()


def forced_from_the_start():
    """The mirror has the label's first records, so the two histories share none."""
    scene = Scene()
    first = scene.promote(A, move="first-forced")
    scene.promote(B, move="second-forced")
    scene.seen["production"] = (forced := scene.rollback(first)).pointer
    scene.promote(A, on=None)
    return scene, forced


@pytest.mark.parametrize("keeps_hold", [True, False])
def test_histories_that_share_no_record_are_rejoined_by_the_same_rules(keeps_hold):
    scene, forced = forced_from_the_start()
    scene.hold(B if keeps_hold else C)
    record = Fork.rejoin(scene, forced)
    if keeps_hold:
        assert scene.head().digest == record.digest
        scene.write("retire", {"us": Change()}, key="stranger")
        scene.write("renew")
        with refused(Untrusted, "retire"):
            scene.head()
    else:
        Fork.is_rewound(scene)


def test_a_hold_of_the_very_first_round_must_be_kept():
    scene = Scene()
    note = ("us", hold_note("stands", Hold("production", 1, B.digest), A.digest))
    forced = scene.promote(A, lifts=[note], reason="held", move="first-forced")
    scene.seen["production"] = forced.pointer
    scene.promote(A, on=None)
    Fork.rejoin(scene, forced)
    Fork.is_rewound(scene)


def test_a_note_on_another_labels_hold_is_not_asked_for():
    scene = Scene()
    shared = scene.promote(A)
    note = ("us", hold_note("stands", Hold("staging", 9, B.digest), B.digest))
    forced = scene.break_glass(B, lifts=[note], move="glass-forced")
    scene.seen["production"] = forced.pointer
    scene.write("renew", on=shared)
    assert Fork.rejoin(scene, forced).digest == scene.head().digest


def test_a_source_that_holds_the_bundle_and_still_serves_it_is_refused():
    scene = Fork()
    note = ("us", hold_note("stands", Hold("production", 2, B.digest), B.digest))
    scene.promote(B, lifts=[note], reason="held")
    scene.rejoin()
    scene.is_rewound()


@pytest.mark.parametrize("action", ["abort", "confirm"])
def test_an_abort_or_a_confirmation_need_not_say_that_it_was_forced(action):
    scene = Scene()
    shared = scene.promote(B, to="canary", canary=Canary(10, 1))
    forced = scene.write(action, {"us": Change()} if action == "abort" else {}, to="canary")
    scene.seen["canary"] = forced.pointer
    scene.drop("abort", to="canary", on=shared)
    record = scene.write("confirm", to="canary", move=f"rejoin-{hex_of(forced.digest)}-an-id-forced")
    scene.put(record.artifact, rejoin_tag(forced.digest))
    assert scene.head("canary").digest == record.digest


def test_a_rejoin_is_no_excuse_for_a_label_that_is_gone():
    scene = Fork()
    scene.undo()
    scene.rejoin()
    del scene.heads["production"]
    with refused(Rewound, "no longer has it"):
        scene.head()


@pytest.mark.parametrize("move", ["ordinary", "rejoin-junk-"])
def test_the_store_is_asked_for_no_name_that_is_not_a_digest(move):
    scene = Fork()
    scene.undo()
    scene.rejoin(move=move)
    scene.is_rewound()
    assert not any(scene.asked_together(name) for name in (None, "sha256:junk"))
