"""Check 4: the record follows from the one before it by its declared changes alone."""

from datetime import timedelta
from itertools import product
from typing import get_args

import pytest

from catalogctl.model.errors import BrokenHistory, Malformed
from catalogctl.model.record import Canary, Change, Header, Hold, RecordAction
from catalogctl.model.tags import record_signature_tag
from catalogctl.verify.chain import action_allows, entries_of
from catalogctl.verify.holds import hold_note
from tests.verify.scene import DOMAIN, ELSEWHERE, PRODUCT, START, A, B, C, Scene, refused

FIELDS = {
    "bundle": A.digest,
    "evidence": (ELSEWHERE,),
    "set_by": ELSEWHERE,
    "canary": Canary(10, 1),
    "expires": START + timedelta(hours=1),
    "after": ELSEWHERE,
    "base": ELSEWHERE,
}
# The fields that a change must have, and those that it may have. An action that is not here changes nothing.
SHAPES = {
    ("production", "promote"): ("bundle", "evidence after"),
    ("production", "break-glass"): ("bundle expires", "evidence after"),
    ("production", "rollback"): ("bundle set_by", "evidence"),
    ("production", "retire"): ("", ""),
    ("canary", "promote"): ("bundle canary", "evidence after"),
    ("canary", "break-glass"): ("bundle canary expires", "evidence after"),
    ("canary", "abort"): ("", ""),
    ("canary", "retire"): ("", ""),
    ("owners", "own"): ("bundle", ""),
    ("owners", "edit"): ("bundle base", "evidence set_by"),
    ("owners", "return"): ("", ""),
}


def subsets(names):
    return {frozenset(filter(None, chosen)) for chosen in product(*((name, None) for name in names))}


CHANGES = {names: Change(**{name: FIELDS[name] for name in names}) for names in subsets(FIELDS)}


@pytest.mark.parametrize("label", ["production", "canary", "owners"])
def test_each_action_allows_exactly_its_changes(label):
    for action, scope in product(get_args(RecordAction), ["us", "us/acme"]):
        header = Header(DOMAIN, PRODUCT, label, 1, "move", action, START, ELSEWHERE)
        expected = set()
        if shape := SHAPES.get((label, action)):
            expected = {more.union(shape[0].split()) for more in subsets(shape[1].split())}
        if (label, action, scope) == ("production", "rollback", "us/acme"):
            expected.add(frozenset())
        assert {names for names, change in CHANGES.items() if action_allows(header, scope, change)} == expected


def test_a_step_may_skip_rounds_and_is_read_in_one_round_trip():
    scene = Scene()
    first = scene.promote(A)
    previous, record = scene.promote(B, "eu", seq=4), scene.promote(C, "us/acme", seq=5)
    assert scene.head().state.live_scopes == ["eu", "us", "us/acme"]
    assert scene.asked_together(previous.digest, record_signature_tag(record.digest))
    assert not scene.asked_together(first.digest)


@pytest.mark.parametrize("seq", [1, 2])
def test_rounds_only_go_up(seq):
    scene = Scene()
    scene.promote(A, seq=2)
    scene.write("renew", seq=seq)
    with refused(BrokenHistory, "names ancestors"):
        scene.head()


def test_the_older_ancestors_are_those_of_the_record_before():
    scene = Scene()
    scene.promote(A)
    scene.promote(B)
    scene.write("renew", edit=lambda record: record["ancestors"][1].update(digest=ELSEWHERE))
    with refused(BrokenHistory, "names ancestors"):
        scene.head()


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record["entries"][0]["value"].update(bundle=C.digest),
        lambda record: record["entries"][0]["scopes"].append("eu"),
        lambda record: record.pop("entries"),
        lambda record: record.pop("holds"),
        lambda record: record.update(lifted=record["holds"]),
    ],
)
def test_nothing_changes_that_the_record_does_not_declare(edit):
    scene = Scene()
    scene.promote(A)
    scene.hold(B)
    scene.write("renew", edit=edit)
    with refused(BrokenHistory, "not the previous record's plus its declared changes"):
        scene.head()


def test_a_change_that_the_action_does_not_allow_fails_the_label():
    scene = Scene()
    scene.promote(A, action="confirm", key="on-call")
    with refused(Malformed, "makes a change that a confirm of production cannot make"):
        scene.head()


@pytest.mark.parametrize("reason", [None, "", " \n"])
def test_breaking_glass_or_lifting_a_hold_needs_a_reason(reason):
    scene = Scene()
    scene.promote(A)
    undo = scene.hold(B)
    scene.break_glass(C, reason=reason)
    with refused(Malformed, "without a reason"):
        scene.head()
    scene.promote(B, on=undo, lifts=undo.state.holds, reason=reason)
    with refused(Malformed, "without a reason"):
        scene.head()


@pytest.mark.parametrize("move", [Scene.promote, Scene.break_glass])
def test_a_held_bundle_comes_back_only_with_its_hold_lifted(move):
    scene = Scene()
    scene.promote(A)
    undo = scene.hold(B)
    move(scene, B)
    with refused(BrokenHistory, "into us, where it is held"):
        scene.head()
    move(scene, B, "eu", on=undo)
    assert scene.head().state.holds == undo.state.holds
    move(scene, B, on=undo, lifts=undo.state.holds, reason="fixed")
    assert scene.head().state.holds == set()


def test_a_hold_is_lifted_only_by_promoting_its_bundle_to_its_scope():
    scene = Scene()
    scene.promote(A)
    promotion = scene.promote(B)
    lift = {"lifts": {("us", Hold("canary", 2, B.digest))}, "reason": "fixed", "on": scene.promote(A)}
    for write in (
        lambda: scene.promote(C, **lift),
        lambda: scene.promote(B, "eu", **lift),
        lambda: scene.rollback(promotion, **lift),
    ):
        write()
        with refused(Malformed, "lifts a hold on a bundle that it does not promote"):
            scene.head()


def test_only_a_promotion_ends_a_hold_for_good():
    scene, hold = Scene(), Hold("canary", 2, B.digest)
    stands, ended = ({("us", hold), ("us", hold_note(kind, hold, B.digest))} for kind in ("stands", "ended"))
    scene.break_glass(B, lifts=stands)
    assert scene.head()
    scene.promote(B, lifts=ended, reason="fixed")
    assert scene.head()
    scene.break_glass(B, lifts=ended)
    with refused(Malformed, "which a break-glass cannot do"):
        scene.head()


def test_an_edit_names_the_hand_over_of_a_definition_that_is_still_owned():
    scene, scope = Scene(), "prompt/system"

    def edit(hand_over, **options):
        change = Change(B.digest, set_by=hand_over, base=A.digest)
        scene.write("edit", {scope: change}, to="owners", key="operator", **options)
        return scene.head("owners")

    own = scene.write("own", {scope: Change(A.digest)}, to="owners", key="publisher")
    assert edit(own.digest) and edit(own.digest)
    returned = scene.drop("return", scope, to="owners", key="publisher")
    for hand_over, base in ((ELSEWHERE, own), (None, own), (returned.digest, returned), (own.digest, None)):
        with refused(BrokenHistory, "which no operator owned then"):
            edit(hand_over, on=base)


def test_a_scopes_past_entries_are_found_without_the_moves_of_others():
    scene = Scene()
    scene.promote(A)
    other = scene.promote(C, "eu")
    for item, scope in ((B, "eu"), (B, "us"), (A, "eu")):
        record = scene.promote(item, scope)
    entries = scene.run(lambda inputs: list(entries_of(inputs, record, "us")))
    assert [(entry.seq, entry.bundle) for entry in entries] == [(4, B.digest), (1, A.digest)]
    assert not scene.asked_together(other.digest)


def test_past_entries_must_go_back_in_time():
    scene = Scene()
    scene.promote(A, edit=lambda record: record["entries"][0]["value"].update(seq=2))
    record = scene.promote(B)
    with refused(BrokenHistory, "do not go back in time"):
        scene.run(lambda inputs: list(entries_of(inputs, record, "us")))
