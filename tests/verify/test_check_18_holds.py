"""Check 18: a bundle that is held for a scope does not reach it by way of its cell, a canary or a break-glass."""

import pytest

from catalogctl.model.digests import short
from catalogctl.model.errors import Expired, GateClosed, Revoked, Tampered
from catalogctl.model.record import Hold, ScopeMap
from catalogctl.verify.earlier_bundles import earlier_entries, held_in_own_chain, holds_for
from catalogctl.verify.holds import Holds, hold_note, lifted_by
from catalogctl.verify.inputs import TipOf
from tests.verify.scene import HOUR, SECOND, START, A, B, C, D, F, Scene, failed

ACME = "us/acme"
HOLD = Hold("staging", 3, B.digest)


def promoted(*items, **gates):
    scene = Scene(**gates)
    scene.records = {item.digest: scene.promote(item) for item in items}
    return scene


def hold_in(scene, label, item, scope="us"):
    if label == "staging":
        scene.promote(D, scope, to=label)
    return scene.hold(item, scope, to=label)


def expire(scene, scope="us", **options):
    record = scene.break_glass(F, scope, **options)
    scene.now += HOUR
    return record


def in_force(*lifted, held=(HOLD,)):
    maps = [ScopeMap(holds=frozenset(("us", each) for each in held))]
    return Holds.of([*maps, *(ScopeMap(lifted=frozenset({("us", each)})) for each in lifted), ScopeMap()])


@pytest.mark.parametrize(
    ("lifted", "is_active", "is_change_lifted"),
    [
        ([], True, False),
        ([HOLD], False, False),
        ([Hold("staging", 2, B.digest)], True, False),
        ([HOLD, hold_note("stands", HOLD, B.digest)], True, False),
        ([hold_note("stands", HOLD, B.digest), hold_note("ended", HOLD, B.digest)], False, False),
        ([hold_note("ended", HOLD, C.digest)], True, True),
    ],
)
def test_lifts_and_notes_decide_whether_a_hold_is_in_force(lifted, is_active, is_change_lifted):
    holds = in_force(*lifted)
    assert holds.active == ({("us", HOLD)} if is_active else set())
    assert holds.change_lifted == ({("us", HOLD)} if is_change_lifted else set())
    assert (holds.bundles("us"), holds.on("eu")) == ({B.digest} if is_active else set(), [])


def test_a_records_lifts_are_listed_by_scope_without_its_notes():
    lifts = {("us", HOLD), ("us", hold_note("ended", HOLD, B.digest)), ("eu", Hold("staging", 9, B.digest))}
    assert lifted_by(Scene().promote(B, "us", "eu", lifts=lifts), "us") == [HOLD]
    assert Holds().active == Holds().change_lifted == set()


def test_any_labels_holds_count_in_canary_and_production_and_only_its_own_in_another():
    scene = promoted(A)
    for label, item in (("staging", B), ("production", C), ("canary", F)):
        hold_in(scene, label, item)
    inputs = scene.inputs()
    assert scene.run(holds_for, "staging", inputs=inputs).bundles("us") == {B.digest}
    for label in ("canary", "production"):
        assert scene.run(holds_for, label, inputs=inputs).bundles("us") == {B.digest, C.digest, F.digest}
    assert [hold.label for hold in scene.scope().holds] == ["canary", "production"]
    assert [hold.label for hold in scene.scope(all_holds=True).holds] == ["canary", "production", "staging"]
    scene.unsign(scene.heads["staging"])
    assert scene.run(holds_for, "production").bundles("us") == {C.digest, F.digest}
    scene.saved_holds = frozenset({("us", HOLD)})
    assert scene.run(holds_for, "production").bundles("us") == {B.digest, C.digest, F.digest}


def test_a_tenant_follows_its_cell_unless_it_has_an_entry():
    scene = promoted(A)
    scene.promote(B, "us/own")
    scene.hold(C, ACME)
    tenant, own = scene.scope(ACME), scene.scope("us/own")
    assert (tenant.bundle, tenant.has_own_entry, tenant.cause, tenant.notes) == (A, False, None, ())
    assert (str(tenant.ref), str(tenant.declared.ref)) == ("shop/us/acme:production", "shop/us:production")
    assert [hold.bundle for hold in tenant.holds] == [C.digest]
    assert (own.bundle, own.has_own_entry) == (B, True)
    assert list(scene.view().scopes) == ["us", "us/own"]
    assert not scene.asked_together(TipOf("staging"))
    assert scene.view("canary").scopes == {} and not scene.asked_together(TipOf("staging"))


@pytest.mark.parametrize("label", ["production", "canary"])
def test_a_tenant_that_is_held_from_its_cells_bundle_gets_the_one_before(label):
    scene = promoted(A, C, B)
    scene.hold(B, ACME, to=label)
    scopes = scene.view().scopes
    tenant = scopes[ACME]
    assert (scopes["us"].bundle, tenant.bundle, tenant.declared.bundle, tenant.cause) == (B, C, B, "held")
    assert str(tenant.served.ref) == "shop/us:production" and not tenant.is_served_despite_hold
    assert tenant.notes == (
        f"{short(B.digest)} is held out of {tenant.ref}, so it gets its cell's earlier bundle {short(C.digest)}.",
    )


def test_a_rollback_in_staging_moves_no_tenant_of_production():
    scene = promoted(A, B)
    scene.hold(B, ACME, to="staging")
    assert list(scene.view().scopes) == ["us"]
    tenant = scene.view(all_holds=True).scopes[ACME]
    assert (tenant.bundle, tenant.is_served_despite_hold) == (B, True)


def test_the_earlier_bundle_passes_and_is_held_for_neither_else_only_for_the_cell():
    scene = promoted(A, D)
    scene.hold(C)
    scene.promote(B)
    scene.hold(B, ACME)
    scene.hold(D, ACME)
    assert scene.scope(ACME).bundle == A
    scene.revoke(A.digest)
    assert scene.scope(ACME).bundle == C
    scene.revoke(A.digest, C.digest)
    tenant = scene.view().scopes[ACME]
    assert (tenant.bundle, tenant.cause, tenant.is_served_despite_hold) == (B, None, True)
    assert tenant.notes == (
        f"{tenant.ref} is served {short(B.digest)} although that is held, since there is nothing else that it can get.",
    )
    assert scene.scope(ACME, past=True).digest == A.digest


def test_the_earlier_bundle_is_judged_like_a_rollback():
    scene = promoted(A, production={"freeze": [{"from": "2030-01-01", "to": "2030-01-02"}]})
    scene.now += 24 * HOUR
    scene.promote(B)
    scene.hold(B, ACME)
    assert scene.scope(ACME).bundle == A
    expire(scene)
    scene.revoke(B.digest)
    assert scene.scope().bundle == A


def test_a_held_tenant_fails_if_its_cells_history_is_damaged():
    scene = promoted(A, B)
    scene.hold(B, ACME)
    del scene.stored[scene.records[A.digest].digest]
    scopes = scene.view(scopes=["us", ACME]).scopes
    assert (scopes["us"].bundle, scopes[ACME].cause, scopes[ACME].digest) == (B, "held", B.digest)
    assert failed(scopes[ACME].served, "scope", Tampered) and scopes[ACME].error.place == "shop/us/acme:production"


def test_a_hold_removes_no_entry_of_the_scopes_own():
    scene = promoted(A)
    scene.hold(A, to="canary")
    view = scene.scope()
    assert (view.bundle, view.is_served_despite_hold) == (A, True)
    assert view.notes == (
        f"{view.ref} is served {short(A.digest)} although that is held, since a hold removes no entry.",
    )
    scene.revoke(A.digest)
    assert scene.scope().notes == ()
    scene.revoke()
    scene.break_glass(A)
    assert (scene.scope().bundle, scene.scope().notes) == (A, ())


@pytest.mark.parametrize(("held_for", "withheld_from"), [("us", ["us", ACME]), (ACME, [ACME])])
def test_a_canary_is_withheld_where_any_label_holds_it(held_for, withheld_from):
    scene = promoted(A)
    scene.canary(B)
    hold_in(scene, "staging", B, held_for)
    for scope, view in scene.view(scopes=["us", ACME]).scopes.items():
        if scope in withheld_from:
            assert (view.bundle, view.canary, view.canary_error) == (A, None, None)
            assert view.withheld == B.digest
            assert view.notes == (f"The canary {short(B.digest)} is held out of {view.ref}.",)
        else:
            assert view.canary.bundle == B
    assert list(scene.view().scopes) == sorted({"us", held_for})
    tenant = scene.view("canary").scopes.get(ACME) or scene.scope(ACME, "canary")
    assert (tenant.served, tenant.declared.bundle, tenant.cause) == (None, B, "held")
    assert tenant.notes == ("its cell's canary is held out of this tenant",)
    assert [hold.bundle for hold in scene.scope(held_for, "canary", all_holds=True).holds] == [B.digest]
    assert scene.scope("us", "canary").bundle == B
    assert list(scene.view("canary").scopes) == sorted({"us", held_for})


def test_a_break_glass_in_canary_goes_past_its_own_scopes_hold_but_not_a_tenants():
    scene = promoted(A)
    scene.canary(B, action="break-glass", key="on-call", reason="outage", expires=START + HOUR)
    hold_in(scene, "staging", B)
    scene.hold(B, ACME, to="staging")
    assert [bool(scene.scope(scope).canary) for scope in ("us", "us/other", ACME)] == [True, True, False]


@pytest.mark.parametrize(("failing", "digest"), [(15, A.digest), (16, F.digest)])
def test_an_expired_break_glass_looks_back_over_16_promotions(failing, digest):
    scene = promoted(A, *[B] * failing)
    expire(scene)
    scene.revoke(B.digest)
    assert scene.scope().digest == digest


def test_only_a_promotion_that_passes_is_served_for_good():
    scene = promoted(A)
    assert [scene.scope().is_served_for_good(each.digest) for each in (A, B)] == [True, False]
    assert not scene.scope("eu").is_served_for_good(A.digest)
    scene.break_glass(F)
    assert not scene.scope().is_served_for_good(F.digest)
    scene.promote(B)
    scene.revoke(B.digest)
    assert not scene.scope().is_served_for_good(B.digest)


def test_what_a_label_holds_is_not_confused_between_two_of_its_records():
    scene = promoted(A)
    before, after, inputs = scene.heads["production"], scene.hold(B), scene.inputs()
    found = [scene.run(held_in_own_chain, record, "us", inputs=inputs) for record in (before, after)]
    assert found == [set(), {B.digest}]


def test_an_expired_break_glass_gives_way_to_the_newest_promotion_that_passes_and_is_not_held():
    scene = promoted(A, D)
    scene.hold(B)
    scene.promote(F)
    scene.break_glass(C)
    scene.break_glass(F)
    assert (scene.scope().bundle, scene.scope().cause) == (F, None)
    scene.now += HOUR
    view = scene.scope()
    assert (view.bundle, view.cause, view.served.ref) == (D, "break-glass-ended", view.ref)
    assert view.notes == (f"The break-glass on {view.ref} has expired, so it is back on {short(D.digest)}.",)
    failed(view.declared, "break-glass", Expired)
    assert scene.scope(ACME).bundle == D
    scene.revoke(D.digest)
    assert scene.scope().bundle == A
    assert scene.scope(past=True).digest == D.digest
    scene.revoke(D.digest, A.digest)
    failed(scene.scope().served, "break-glass", Expired)


def test_a_break_glass_that_is_too_far_ahead_gives_way_too():
    scene = promoted(A)
    scene.break_glass(F, lasts=25 * HOUR, time=START + HOUR)
    view = scene.scope()
    assert view.bundle == A and "lasts more than 24h by this clock" in view.notes[0]


def test_no_other_failure_falls_back():
    scene = promoted(A)
    scene.break_glass(F)
    scene.revoke(F.digest)
    failed(scene.scope().served, "revoked", Revoked)
    scene.break_glass(B, lasts=25 * HOUR)
    failed(scene.scope().served, "break-glass", GateClosed)


def test_an_expired_break_glass_with_a_damaged_history_fails_alone():
    scene = promoted(A)
    scene.promote(B, "eu")
    expire(scene)
    del scene.stored[scene.records[A.digest].digest]
    scopes = scene.view().scopes
    failed(scopes["us"].served, "break-glass", Expired)
    assert scopes["eu"].bundle == B


def test_what_only_another_label_holds_is_the_last_resort():
    scene = promoted(A, B)
    hold_in(scene, "staging", B)
    expire(scene)
    assert scene.scope().bundle == A
    scene.revoke(A.digest)
    view = scene.scope(all_holds=True)
    assert view.bundle == B and "has expired" in view.notes[0] and "although that is held" in view.notes[1]


@pytest.mark.parametrize("is_noted", [True, False])
def test_a_hold_that_a_break_glass_lifted_still_stands(is_noted):
    scene = promoted(A)
    ((_, hold),) = scene.hold(B).state.holds
    lifts = {("us", hold), ("us", hold_note("stands", hold, B.digest))} if is_noted else {("us", hold)}
    record = scene.break_glass(B, lifts=lifts)
    assert scene.run(held_in_own_chain, record, "us") == ({B.digest} if is_noted else set())
    expire(scene)
    scene.revoke(A.digest)
    failed(scene.scope().served, "break-glass", Expired)


def test_a_labels_own_map_bars_a_bundle_even_if_a_note_has_ended_the_hold():
    scene = promoted(A)
    ((_, hold),) = scene.hold(B).state.holds
    record = scene.promote(B, lifts={("us", hold_note("ended", hold, B.digest))})
    assert [scene.run(held_in_own_chain, record, scope) for scope in ("us", "eu")] == [{B.digest}, set()]


def test_a_tenants_expired_break_glass_gives_way_to_its_cell_unless_that_is_held_for_it():
    scene = promoted(A, B)
    scene.promote(C, ACME)
    scene.drop("retire", ACME)
    expire(scene, ACME)
    view = scene.scope(ACME)
    assert (view.bundle, view.cause, view.has_own_entry) == (B, "break-glass-ended", True)
    assert [scene.scope(scope).is_served_its_own for scope in ("us", ACME, "eu")] == [True, False, False]
    scene.hold(B, ACME, to="canary")
    assert scene.scope(ACME).bundle == A


def test_a_tenant_with_no_cell_fails_when_its_break_glass_expires():
    scene = Scene()
    expire(scene, ACME)
    failed(scene.scope(ACME).served, "break-glass", Expired)


def test_a_cells_expired_break_glass_does_not_give_a_tenant_what_it_is_held_from():
    scene = promoted(A, B)
    scene.hold(B, ACME)
    expire(scene)
    assert (scene.scope().bundle, scene.scope(ACME).bundle) == (B, A)


@pytest.mark.parametrize(
    ("scope", "steps", "earlier"),
    [
        ("us", "AB-C", "BA"),
        ("us", "A-", "A"),
        (ACME, "ABC", "B A -"),
        (ACME, "A-BC", "B -"),
        (ACME, "A-C", "-"),
        (ACME, "AB-", "B A -"),
        (ACME, "AD-DC", "- D"),
        (ACME, "", "-"),
    ],
)
def test_a_scope_goes_back_through_its_promotions_and_a_tenant_stops_at_its_cell(scope, steps, earlier):
    """A hyphen is a time with no entry. The scope is leaving C, and canary holds D."""
    scene, items = Scene(), {"A": A, "B": B, "C": C, "D": D}
    scene.hold(D, scope, to="canary")
    for step in steps:
        scene.drop("retire", scope) if step == "-" else scene.promote(items[step], scope)
    found = scene.run(lambda inputs: list(earlier_entries(inputs, "production", scope, [C.digest])))
    expected = [None if step == "-" else items[step].digest for step in earlier.replace(" ", "")]
    assert [entry and entry.bundle for entry in found] == expected


def previous(scene, scope="us"):
    verdict = scene.scope(scope, previous=True).previous
    return verdict and verdict.bundle


def test_the_previous_bundle_is_the_one_just_before_if_it_passes_and_is_not_held():
    scene = promoted(A, B, C, C)
    view = scene.scope(previous=True)
    assert (view.previous.bundle, view.previous.ref, scene.scope().previous) == (B, view.ref, None)
    assert previous(scene, ACME) is None
    scene.revoke(B.digest)
    assert previous(scene) is None
    scene.revoke()
    hold_in(scene, "staging", B)
    assert previous(scene) is None
    scene.hold(D)
    assert previous(scene) is None


@pytest.mark.parametrize(("failing", "expected"), [(15, A), (16, None)])
def test_while_the_present_bundle_fails_the_previous_is_the_last_that_passes(failing, expected):
    scene = promoted(A, *[B] * failing, C)
    scene.revoke(B.digest, C.digest)
    assert previous(scene) == expected


def test_there_is_no_previous_bundle_behind_a_drop_or_a_damaged_history():
    scene = promoted(A)
    drop = scene.drop("retire")
    scene.promote(B)
    scene.write("renew")
    scene.revoke(B.digest)
    assert previous(scene) is None
    del scene.stored[drop.digest]
    assert previous(scene) is None


def test_a_view_says_when_time_alone_will_change_it():
    scene = promoted(A)
    assert scene.scope().changes_at(START) is None
    scene.break_glass(F)
    view, starts = scene.scope(), START - 23 * HOUR - 300 * SECOND
    times = [starts - SECOND, starts, START + HOUR - SECOND, START + HOUR]
    assert [view.changes_at(now) for now in times] == [starts, START + HOUR, START + HOUR, None]
    scene.promote(B)
    assert scene.scope(previous=True).changes_at(START) == START + HOUR
