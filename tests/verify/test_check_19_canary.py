"""Check 19: a canary runs only beside the production entry that it began with, and only while that passes."""

import pytest

from catalogctl.model.errors import NotFound, Revoked, Untrusted
from catalogctl.model.record import Canary
from catalogctl.verify.inputs import Inputs, Objects, TipOf
from catalogctl.verify.what_is_served import ScopeView, ViewOptions, label_view
from tests.verify.scene import PRODUCT, START, A, B, C, Scene, failed, refused

ACME = "us/acme"
ENDED = "the canary has ended, as production has changed since it began"


def running():
    scene = Scene()
    scene.promote(A, "us", "eu")
    scene.canary(B)
    return scene


def test_a_canary_runs_beside_its_scope_while_other_scopes_move():
    scene = running()
    scene.promote(C, "eu")
    view = scene.view()
    us, eu = view.scopes["us"], view.scopes["eu"]
    assert (us.bundle, us.canary.bundle, us.canary.canary_terms) == (A, B, Canary(10, 1))
    assert (str(us.canary.ref), us.canary_error, us.notes, eu.canary) == ("shop/us:canary", None, (), None)
    assert (str(view.ref), view.now, view.canary_error) == ("shop:production", START, None)
    assert (view.record.digest, view.canary_record.digest) == (
        scene.heads["production"].digest,
        scene.heads["canary"].digest,
    )
    assert view.state.live_scopes == ["eu", "us"] and view.holds.active == set()
    assert scene.asked_together(TipOf("production"), TipOf("canary"))
    view = scene.view("canary")
    assert (view.scopes["us"].bundle, view.scopes["us"].has_own_entry, view.canary_record) == (B, True, None)


@pytest.mark.parametrize(
    "move",
    [
        lambda scene: scene.promote(A),
        lambda scene: scene.break_glass(C),
        lambda scene: scene.hold(C),
        lambda scene: scene.drop("retire"),
        lambda scene: scene.promote(A, "eu", on=None),
        lambda scene: scene.drop("retire", on=None),
    ],
)
def test_any_change_of_its_production_entry_ends_it(move):
    scene = running()
    move(scene)
    assert (scene.scope().canary, scene.scope().canary_error, scene.scope().notes) == (None, None, ())
    view = scene.view("canary")
    canary = view.scopes["us"]
    assert (canary.served, canary.digest, canary.error, canary.declared.bundle) == (None, None, None, B)
    error = view.nothing_at("us")
    assert (canary.notes, error.message, error.place) == ((ENDED,), ENDED, "shop/us:canary")
    assert "catalogctl log shop/us:production" in error.hint


def test_no_canary_runs_beside_a_bundle_that_fails():
    scene = running()
    scene.revoke(A.digest)
    view = scene.scope()
    failed(view.served, "revoked", Revoked)
    assert (view.canary, view.notes) == (None, ())
    assert scene.scope(past=True).canary.bundle == B


def test_a_canary_that_fails_is_reported_and_production_is_served():
    scene = running()
    for digest in (B.digest, scene.heads["canary"].digest):
        scene.revoke(digest)
        view = scene.scope()
        assert (view.bundle, view.canary, type(view.canary_error)) == (A, None, Revoked)
        assert view.notes == (f"The canary is not served. {view.canary_error}",)
        assert type(scene.scope("us", "canary").error) is Revoked
        assert scene.scope(past=True).canary.entry.bundle == B.digest


def test_a_canary_label_that_fails_does_not_fail_production():
    scene = running()
    scene.unsign(scene.heads["canary"])
    view = scene.view()
    assert (view.scopes["us"].bundle, view.scopes["us"].canary, view.canary_record) == (A, None, None)
    assert (type(view.canary_error), view.canary_error.place) == (Untrusted, "shop:canary")
    with refused(Untrusted, "has no signature"):
        scene.view(past=True)


def test_a_production_label_that_fails_fails_canary_only_if_that_has_entries():
    scene = running()
    scene.unsign(scene.heads["production"])
    with refused(Untrusted, "has no signature"):
        scene.view("canary")
    scene.drop("abort", to="canary")
    view = scene.view("canary")
    assert (view.scopes, view.canary_error) == ({}, None)


def test_only_production_has_canaries_and_only_if_the_policy_has_that_label():
    scene = running()
    scene.promote(C, to="staging")
    assert (scene.scope("us", "staging").bundle, scene.scope("us", "staging").canary) == (C, None)
    assert not scene.asked_together(TipOf("canary")) and not scene.asked_together(TipOf("production"))
    del scene.document["labels"]["canary"]
    assert scene.scope().canary is None
    with refused(NotFound, "the policy has no label canary"):
        scene.view("canary")


def test_a_tenant_shares_its_cells_canary_unless_it_has_its_own_production_entry():
    scene = running()
    assert scene.scope(ACME).canary.bundle == scene.scope(ACME, "canary").bundle == B
    scene.promote(A, ACME)
    assert scene.scope(ACME).canary is None
    scopes = scene.view("canary").scopes
    assert {scope: view.bundle for scope, view in scopes.items()} == {"us": B, ACME: None}
    assert (scopes[ACME].notes, scopes[ACME].cause, scopes[ACME].has_own_entry) == ((), None, False)
    scene.canary(C, ACME)
    assert (scene.scope(ACME).canary.bundle, scene.scope().canary.bundle) == (C, B)


def test_a_tenants_canary_ends_with_its_production_entry_even_in_a_cell_with_no_canary():
    scene = Scene()
    scene.promote(A, "us", ACME)
    scene.canary(B, ACME)
    scene.drop("retire", ACME)
    assert scene.scope(ACME).canary is None
    assert not any(view.served for view in scene.view("canary").scopes.values())


def test_a_view_has_the_scopes_or_the_cells_that_are_asked_for():
    scene = running()
    scene.promote(C, "eu/own")
    scene.hold(C, "ap/acme")
    assert list(scene.view().scopes) == ["eu", "eu/own", "us"]
    assert list(scene.view(cells=["eu"]).scopes) == ["eu", "eu/own"]
    assert scene.view(scopes=[]).scopes == {}
    view = scene.scope("ap")
    assert (view.declared, view.served, view.bundle, view.has_own_entry, view.notes) == (None, None, None, False, ())
    assert view == ScopeView(ref=view.ref)
    inputs = Inputs(Objects(PRODUCT), scene.policy, {}, START)
    assert scene.run(label_view, "production", ViewOptions(), inputs=inputs).scopes["us"].canary.bundle == B


def test_the_bundles_of_all_scopes_and_their_canaries_are_asked_for_at_once():
    scene = running()
    scene.promote(C, "eu")
    scene.view()
    assert scene.asked_together(A.digest, B.digest, C.digest)


@pytest.mark.parametrize(
    ("scope", "advice"),
    [
        ("us-eats", "Did you mean us-east?"),
        ("mars/acme", "Name one of those."),
        (None, "Promote a bundle with `catalogctl promote REF --to production`."),
    ],
)
def test_a_cell_that_the_label_never_had_gets_the_nearest(scope, advice):
    scene = Scene()
    scene.promote(A, "us-east")
    view = scene.view("production", scopes=[scope] if scope else None)
    assert view.nothing_at(scope).hint == f"The label has us-east. {advice}"


def test_a_scope_with_nothing_says_why():
    scene = Scene()

    def nothing_at(scope, label="production"):
        error = scene.view(label, scopes=[scope] if scope else None).nothing_at(scope)
        assert error.place == (f"shop/{scope}:{label}" if scope else f"shop:{label}")
        return error

    assert nothing_at(None).message == nothing_at("us", "canary").message == "nothing has been promoted there"
    assert nothing_at("us").hint.startswith("Promote a bundle")
    scene.promote(A)
    assert scene.view("canary").nothing_at("us").message == nothing_at(None, "canary").message
    assert nothing_at("eu").message == "nothing has been promoted there"
    scene.drop("retire")
    assert nothing_at(None).message == "all of its entries were dropped"
    scene.promote(A, *"abcdefgh")
    assert nothing_at("us").message == "its entry was dropped"
    assert nothing_at("us").hint.startswith("The label has a, b, c, d, e, f, g, h. Promote a bundle")
    scene.promote(A, "i")
    assert nothing_at("us").hint.startswith("The label has a, b, c, d, e, f, g, h and more. ")
