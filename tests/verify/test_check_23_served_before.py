"""Check 23: the scope was served that bundle, and it is not held out of the scope or its cell."""

from datetime import timedelta

import pytest

from catalogctl.model.errors import CatalogError, Expired, GateClosed, NotFound, Revoked
from catalogctl.model.record import Canary, Change, Hold
from catalogctl.verify.holds import hold_note
from catalogctl.verify.served_before import HistoryBounds, Period, judge_period, periods_of
from tests.verify.scene import HOUR, START, A, B, C, D, F, Scene, refused

ACME = "us/acme"
NAMES = {item.digest: name for item, name in zip((A, B, C, D, F), "ABCDF", strict=True)}


def at(scene, hour):
    scene.now = START + hour * HOUR
    return scene


def periods(scene, scope="us", label="production", known=None, changes=100, since=None):
    bounds = HistoryBounds(changes=changes, since=None if since is None else START + since * HOUR)
    return scene.run(periods_of, label, scope, bounds, {} if known is None else known)


def timeline(scene, *arguments, **options):
    """Writes each period as its bundle, in lower case for a canary, and the hour at which it ended."""
    return " ".join(
        (NAMES[each.bundle].lower() if each.is_canary else NAMES[each.bundle])
        + (f"{(each.until - START) / HOUR:g}" if each.until else "")
        for each in periods(scene, *arguments, **options)
    )


def judge(scene, item, scope="us", label="production"):
    period = next(each for each in periods(scene, scope, label) if each.bundle == item.digest)
    return scene.run(judge_period, label, scope, period)


def resumable(scene, scope="us", label="production"):
    names = set()
    for period in periods(scene, scope, label):
        try:
            verdict = scene.run(judge_period, label, scope, period)
        except CatalogError:
            continue
        assert verdict.ok and verdict.bundle.digest == period.bundle
        names.add(NAMES[period.bundle])
    return "".join(sorted(names))


def hourly(*items, scene=None, **options):
    scene = scene or Scene()
    for hour, item in enumerate(items):
        at(scene, hour).promote(item, **options)
    return scene


def test_each_period_ends_with_the_scopes_next_change():
    scene = hourly(A, B, C)
    at(scene, 3).promote(D, "eu")
    scene.promote(F, to="staging")
    assert (timeline(scene), resumable(scene), timeline(scene, "eu")) == ("C B2 A1", "ABC", "D")
    assert (timeline(scene, ACME), resumable(scene, ACME)) == ("C B2 A1", "ABC")
    assert str(judge(scene, A, ACME).ref) == "shop/us:production"


def test_another_label_has_its_own_history_and_holds_and_no_canary():
    scene = hourly(A, B, to="staging")
    scene.promote(C)
    scene.promote(D, to="canary", canary=Canary(10, 1))
    scene.hold(A)
    assert (timeline(scene, label="staging"), resumable(scene, label="staging")) == ("B A1", "AB")


def test_a_policy_without_the_label_canary_has_no_canaries():
    scene = hourly(A)
    scene.canary(B)
    del scene.document["labels"]["canary"]
    assert (timeline(scene), resumable(scene)) == ("A", "A")


def test_a_tenant_has_its_cells_periods_only_while_it_had_no_entry():
    scene = hourly(A, B)
    at(scene, 2).promote(F, ACME)
    at(scene, 3).promote(C)
    at(scene, 4).promote(D)
    assert timeline(scene, ACME) == "F B2 A1"
    at(scene, 5).drop("retire", ACME)
    assert timeline(scene, ACME) == "D F5 B2 A1"
    at(scene, 6).promote(A)
    assert (timeline(scene, ACME), resumable(scene, ACME)) == ("A D6 F5 B2 A1", "ABDF")


def test_a_record_that_moves_a_cell_and_pins_a_tenant_gives_the_tenant_nothing_of_the_cell():
    scene = hourly(A)
    at(scene, 1).write("promote", {"us": scene.change(B), ACME: scene.change(C)})
    assert timeline(scene, ACME) == "C A1"


def test_a_scope_that_is_served_nothing_has_no_attempts():
    scene = hourly(A, B)
    scene.promote(C, ACME)
    at(scene, 2).drop("retire")
    for scope in ("us", "us/other", "eu"):
        with refused(NotFound, "served nothing now") as caught:
            periods(scene, scope)
        assert caught.value.place == f"shop/{scope}:production"
    assert timeline(scene, ACME) == "C B1 A1"
    at(scene, 3).promote(D)
    assert timeline(scene) == "D B2 A1"


@pytest.mark.parametrize("label", ["production", "canary"])
@pytest.mark.parametrize(("held_in", "left"), [("us", ("AC", "AC")), (ACME, ("ABC", "AC")), ("eu", ("ABC", "ABC"))])
def test_a_hold_in_production_or_canary_ends_the_attempts_of_its_scope_and_its_tenants(label, held_in, left):
    scene = hourly(A, B, C)
    scene.promote(D, "eu")
    scene.hold(B, held_in, to=label)
    assert (resumable(scene), resumable(scene, ACME)) == left


def test_a_rollback_in_staging_leaves_productions_attempts_alone_and_ends_a_canarys():
    scene = hourly(A, B)
    scene.canary(F)
    at(scene, 2).promote(C)
    scene.promote(D, to="staging")
    assert (resumable(scene), resumable(scene, label="canary")) == ("ABCF", "F")
    for item in (B, F):
        scene.hold(item, to="staging")
    assert (resumable(scene), resumable(scene, ACME), resumable(scene, label="canary")) == ("ABC", "ABC", "")
    assert resumable(scene, label="staging") == "D"


def test_what_staging_holds_does_not_come_back_in_place_of_a_break_glass():
    scene = hourly(A, B)
    scene.promote(D, to="staging")
    scene.hold(B, to="staging")
    at(scene, 2).break_glass(C)
    assert at(scene, 5).scope().digest == A.digest
    with refused(NotFound, "is held out of the scope"):
        judge(scene, B)


@pytest.mark.parametrize("scope", ["us", ACME])
@pytest.mark.parametrize("held_in", ["production", "canary"])
def test_a_hold_outlasts_a_break_glass_that_lifted_it_and_left_no_note(scope, held_in):
    scene = hourly(A)
    at(scene, 1).promote(F, scope)
    if held_in == "canary":
        scene.canary(B, scope)
        undo = at(scene, 2).drop("abort", scope, to="canary")
    else:
        undo = at(scene, 2).hold(B, scope)
    scene.break_glass(B, scope, lasts=2 * HOUR, lifts=[(scope, Hold(held_in, undo.seq, B.digest))])
    at(scene, 3).promote(C, scope)
    assert (resumable(scene, ACME), resumable(at(scene, 5), ACME)) == ("ABCF", "ACF")
    scene.promote(B, scope)
    assert resumable(scene, ACME) == "ABCF"


def test_a_hold_that_a_break_glass_noted_ends_when_a_person_lifts_it():
    scene = hourly(A)
    hold = Hold("production", at(scene, 1).hold(B).seq, B.digest)
    at(scene, 2).break_glass(B, lifts=[("us", hold), ("us", hold_note("stands", hold, B.digest))])
    assert resumable(at(scene, 4)) == "A"
    scene.promote(B, lifts=[("us", hold_note("ended", hold, B.digest))], reason="it was fine")
    assert timeline(scene) == "B A4 B4 A2 B1 A1"


def test_a_hold_is_named_and_counts_until_it_is_lifted():
    scene = hourly(A)
    undo = scene.hold(B)
    with refused(NotFound, f"{B.digest[:19]} was rolled back or aborted") as caught:
        judge(scene, B)
    assert caught.value.place == "shop/us:production" and "start the attempt anew" in caught.value.hint
    scene.promote(B, lifts=[("us", Hold("production", undo.seq, B.digest))], reason="it was fine")
    scene.promote(C)
    assert resumable(scene) == "ABC"


def roll_back_to(scene, item, promotion, scope="us"):
    scene.write("rollback", {scope: Change(item.digest, set_by=promotion.digest)})


def test_a_rollback_ends_the_attempts_on_every_bundle_that_it_goes_back_past():
    scene = hourly(F, B)
    first = scene.promote(A)
    scene.canary(B)
    hourly(B, D, C, scene=scene)
    roll_back_to(scene, A, first)
    assert (resumable(scene), resumable(scene, ACME), resumable(scene, label="canary")) == ("AF", "AF", "")
    with refused(NotFound, f"rolled back to a release from before {B.digest[:19]}") as caught:
        judge(scene, B)
    assert caught.value.place == "shop/us:production" and "start the attempt anew" in caught.value.hint
    hourly(B, F, scene=scene)
    assert resumable(scene) == "ABF"


def test_the_restored_bundle_goes_on_although_a_later_promotion_of_it_is_skipped():
    scene = Scene()
    first = scene.promote(A)
    hourly(B, A, C, scene=scene)
    roll_back_to(scene, A, first)
    assert resumable(scene) == "A"


def test_a_rollback_in_staging_ends_stagings_attempts():
    scene = hourly(A, to="staging")
    scene.hold(B, to="staging")
    with refused(NotFound, "is held out of the scope"):
        judge(scene, B, label="staging")


def test_a_bundle_that_two_rollbacks_skipped_stays_ended():
    scene = Scene()
    first = scene.promote(A)
    for last in (C, D):
        hourly(B, last, scene=scene)
        roll_back_to(scene, A, first)
    assert resumable(scene) == "A"


def test_what_stood_in_for_a_break_glass_is_skipped_with_its_promotion():
    scene = Scene()
    first = scene.promote(A)
    scene.promote(B)
    scene.break_glass(C)
    at(scene, 5).promote(D)
    roll_back_to(scene, A, first)
    assert resumable(scene) == "A"


@pytest.mark.parametrize(("rolled_back", "left"), [("us", ("A", "AB")), (ACME, ("ABC", "A"))])
def test_a_rollback_skips_only_the_entries_of_its_own_scope(rolled_back, left):
    scene = Scene()
    first = scene.promote(A, "us", ACME)
    for item in (B, C):
        scene.promote(item, "us", ACME)
    roll_back_to(scene, A, first, rolled_back)
    assert (resumable(scene), resumable(scene, ACME)) == left


def test_todays_policy_judges():
    scene = hourly(A, B, C)
    scene.revoke(A.digest)
    with refused(Revoked, "revoked"):
        judge(scene, A)
    assert resumable(scene) == "BC"
    scene.document["labels"]["production"] = {"after": {"label": "staging"}}
    with pytest.raises(GateClosed):
        judge(scene, B)


def test_a_promotion_that_nobody_could_make_was_never_served():
    scene = hourly(A)
    scene.promote(B, key="stranger")
    scene.promote(C, signed_by=None)
    scene.promote(D)
    assert resumable(scene) == "AD"


def test_a_period_is_refused_unless_the_view_of_its_records_bears_it_out():
    scene = hourly(A)
    record = scene.heads["production"].digest
    for period in (
        Period(bundle=B.digest, until=None, record=record),
        Period(bundle=A.digest, until=None, record=record, is_canary=True),
    ):
        with refused(NotFound, f"was not served {period.bundle[:19]}") as caught:
            scene.run(judge_period, "production", "us", period)
        assert caught.value.place == "shop/us:production"


def test_a_break_glass_that_was_replaced_lasts_until_it_expires():
    scene = hourly(A)
    at(scene, 1).break_glass(B, lasts=3 * HOUR)
    at(scene, 2).promote(C)
    assert (timeline(scene), resumable(scene), judge(scene, B).expires) == ("C B2 A1", "ABC", START + 4 * HOUR)
    assert (timeline(at(scene, 4)), resumable(scene)) == ("C B2 A1", "AC")


def test_what_took_over_from_a_break_glass_was_served_until_the_next_change():
    scene = hourly(A)
    at(scene, 1).break_glass(B)
    assert timeline(at(scene, 5)) == "A B A1"
    scene.promote(C)
    assert (timeline(scene), timeline(scene, ACME), resumable(scene)) == ("C A5 B5 A1", "C A5 B5 A1", "AC")
    with refused(Expired, f"{B.digest[:19]} was served by a break-glass") as caught:
        judge(scene, B)
    assert caught.value.place == "shop/us:production"
    # It came back as by a rollback, which does not wait for an earlier label.
    scene.document["labels"]["production"] = {"after": {"label": "staging"}}
    assert resumable(scene) == "A"


def test_a_record_that_is_dated_ahead_makes_no_break_glass_expire_early():
    scene = hourly(A)
    at(scene, 1).break_glass(B)
    at(scene, 3).promote(C)
    assert resumable(at(scene, 1.5)) == "ABC"


def test_a_tenant_whose_break_glass_has_expired_had_its_cells_bundles():
    scene = hourly(A)
    at(scene, 1).break_glass(F, ACME, lasts=2 * HOUR)
    at(scene, 2).promote(B)
    at(scene, 2.5).promote(C)
    at(scene, 4).promote(D)
    assert (timeline(scene, ACME), resumable(scene, ACME)) == ("D F C4 F4 F2.5 F2 A1", "ACD")


def test_a_tenants_break_glass_needs_no_cell():
    scene = Scene()
    scene.break_glass(F, ACME, lasts=9 * HOUR)
    assert timeline(scene, ACME) == "F"
    at(scene, 1).promote(A, ACME)
    at(scene, 2).promote(B)
    assert timeline(scene, ACME) == "A F1"


def test_a_tenant_that_is_held_from_its_cells_bundle_had_the_one_before():
    scene = hourly(A)
    scene.hold(B, ACME)
    at(scene, 1).promote(B)
    at(scene, 5).promote(C)
    assert (timeline(scene, ACME), resumable(scene, ACME)) == ("C A5 B5 A1 B0 A0", "AC")


def test_an_aborted_canary_of_a_tenant_holds_it_from_then_on_and_not_before():
    scene = hourly(A, B, C)
    at(scene, 3).hold(B, ACME, to="canary")
    at(scene, 4).promote(B)
    at(scene, 5).promote(D)
    assert timeline(scene, ACME) == "D C5 B5 C4 B2 A1"


def test_a_canary_ran_until_it_was_replaced_or_production_moved():
    scene = hourly(A)
    at(scene, 1).canary(B)
    at(scene, 2).canary(C)
    assert timeline(scene) == "A c b2"
    at(scene, 3).promote(D)
    at(scene, 4).canary(F)
    at(scene, 5).drop("abort", to="canary")
    assert (timeline(scene), timeline(scene, ACME)) == ("D A3 f5 c3 b2",) * 2
    assert (resumable(scene), resumable(scene, ACME), str(judge(scene, B).ref)) == ("ABCD", "ABCD", "shop/us:canary")
    assert (timeline(scene, label="canary"), resumable(scene, label="canary")) == ("f5 c3 b2", "BC")


@pytest.mark.parametrize(("hour", "expected"), [(1, "C A1 b1"), (2, "C A1")])
def test_a_canary_that_began_after_production_had_moved_never_ran(hour, expected):
    scene = hourly(A, C)
    at(scene, hour).promote(B, to="canary", canary=Canary(10, 1))
    assert timeline(scene) == expected


def test_a_canary_beside_an_expired_break_glass_is_judged_as_a_canary():
    scene = hourly(A)
    scene.break_glass(B)
    scene.canary(C, signed_by=None)
    record, canary = (scene.heads[label].digest for label in ("production", "canary"))
    period = Period(bundle=D.digest, until=None, record=record, is_canary=True, canary_record=canary)
    with refused(NotFound, "was not served"):
        at(scene, 2).run(judge_period, "production", "us", period)


def test_a_tenant_with_its_own_entry_has_its_own_canary_and_not_its_cells():
    scene = Scene()
    scene.promote(A, "us", ACME)
    scene.canary(B)
    scene.canary(C, ACME)
    assert (timeline(scene, ACME), resumable(scene, ACME), timeline(scene, "us/other")) == ("A c", "AC", "A b")


@pytest.mark.parametrize(("hour", "expected"), [(1, "F A2 b2"), (2, "F A2"), (3, "F A2")])
def test_a_tenant_had_its_cells_canary_only_if_that_began_before_it_left(hour, expected):
    scene = hourly(A)
    at(scene, 2).promote(F, ACME)
    at(scene, hour).canary(B)
    assert timeline(scene, ACME) == expected


@pytest.mark.parametrize(("hour", "expected"), [(1, "A F2 A0 c"), (2, "A F2 A0 c"), (3, "A F2 A0 c b3")])
def test_a_tenant_had_its_cells_canary_only_if_that_ended_after_it_came_back(hour, expected):
    scene = hourly(A)
    scene.promote(F, ACME)
    at(scene, 0.5).canary(B)
    at(scene, 2).drop("retire", ACME)
    at(scene, hour).canary(C)
    assert timeline(scene, ACME) == expected


def test_a_canary_counts_although_all_happened_in_one_second():
    scene = hourly(A)
    scene.promote(F, ACME)
    scene.write("promote", {"us": scene.change(A)})
    scene.canary(B)
    scene.canary(C)
    scene.write("promote", {"us": scene.change(D), "us/new": scene.change(A)})
    assert (resumable(scene), resumable(scene, "us/new"), resumable(scene, ACME)) == ("ABCD", "ABC", "AF")


def test_the_walk_stops_at_its_bounds():
    scene = hourly(A, B, C, D, F)
    assert timeline(scene, changes=2) == "F D4"
    known = {}
    assert (timeline(scene, since=3, known=known), len(known)) == ("F D4 C3", 3)
    assert timeline(scene, since=3 + timedelta(seconds=1) / HOUR) == "F D4"


def test_a_tenant_gets_nothing_of_its_cell_from_before_its_own_known_history():
    scene = hourly(A)
    at(scene, 1).promote(B, ACME)
    at(scene, 2).promote(C, ACME)
    assert (timeline(scene, ACME, changes=1), timeline(scene, ACME, changes=2)) == ("C", "C B2 A1")
    assert timeline(scene, ACME, since=1.5) == "C B2"


def test_a_tenants_periods_end_where_its_cells_history_is_known_no_further():
    scene = hourly(A)
    scene.promote(B, ACME)
    at(scene, 1).drop("retire", ACME)
    at(scene, 2).promote(F, ACME)
    for item in (C, D, C):
        scene.promote(item)
    assert (timeline(scene, ACME, changes=3), timeline(scene, ACME, changes=4)) == ("F", "F A2 B1 A0")


def test_changes_that_are_known_are_not_read_again():
    scene, known = hourly(A, B), {}
    first = scene.heads["production"].previous.digest
    periods(scene, known=known)
    at(scene, 2).promote(C)
    at(scene, 3).promote(D)
    del scene.stored[first]
    assert (timeline(scene, known=known), timeline(scene)) == ("D C3 B2 A1", "D C3")


def test_a_tenant_whose_own_history_is_damaged_is_not_taken_to_follow_its_cell():
    scene = hourly(A)
    lost = scene.promote(B, ACME)
    scene.promote(C)
    scene.promote(D)
    scene.promote(F)
    del scene.stored[lost.digest]
    assert timeline(scene, ACME) == ""


def test_a_break_glass_whose_record_fails_today_hides_no_other_period():
    scene = hourly(A)
    at(scene, 1).break_glass(B, key="stranger")
    at(scene, 5).promote(C)
    assert (timeline(scene), resumable(scene)) == ("C B5 A1", "AC")


def test_listing_the_periods_reads_no_bundle():
    scene = hourly(A, B)
    scene.hold(C, ACME)
    periods(scene, ACME)
    assert not any(scene.asked_together(digest) for digest in NAMES)


def test_a_revoked_promotion_is_refused_although_its_bundle_is_not():
    scene = hourly(A, B)
    scene.revoke(scene.heads["production"].previous.digest)
    with refused(Revoked, "which set us, is revoked"):
        judge(scene, A)


def test_a_revocation_does_not_change_what_was_served_before_it():
    scene = hourly(A, B)
    at(scene, 2).break_glass(C)
    at(scene, 5).promote(D)
    scene.revoke(B.digest)
    assert timeline(scene) == "D B5 C5 B2 A1"


def test_an_entry_that_its_record_does_not_declare_was_never_served():
    scene = hourly(A)
    scene.promote(F, to="canary", canary=Canary(10, 1), edit=lambda record: record.pop("changes"))
    scene.canary(D)
    at(scene, 1).promote(B, edit=lambda record: record.pop("changes"))
    at(scene, 2).promote(C)
    assert (timeline(scene), resumable(scene)) == ("C B2 A1 d1", "ACD")


def test_an_entry_that_names_a_record_without_its_scope_was_never_served():
    scene = Scene()
    other = scene.promote(A, "eu")

    def name_the_other(record):
        next(group for group in record["entries"] if group["scopes"] == ["us"])["value"]["changedIn"] = other.digest

    scene.promote(B, edit=name_the_other)
    at(scene, 1).promote(C)
    scene.hold(B, ACME, to="canary")
    assert (timeline(scene, ACME), resumable(scene, ACME)) == ("C B1", "C")


def test_a_tenant_that_came_back_with_its_cells_rollback_had_every_canary_after_that():
    scene = hourly(A)
    first = scene.heads["production"]
    scene.promote(F, "us", ACME)
    scene.write("rollback", {"us": Change(A.digest, set_by=first.digest), ACME: Change()})
    scene.canary(B)
    scene.canary(C)
    assert resumable(scene, ACME) == "ABC"
