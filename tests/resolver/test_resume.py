"""An attempt goes on with the release that it began on, in any process, until that release is undone."""

import copy
import gc
import pickle
import threading
import time
import weakref
from datetime import timedelta
from functools import partial

import pytest

from catalogctl import CatalogError
from catalogctl.fetch.downloads import Downloader
from catalogctl.model.errors import Unreachable, UsageError
from catalogctl.request.wire.refusals import RequestDoesNotFit
from catalogctl.runtime import cell_history, earlier_releases, release_cache
from tests.support.stage import metric, problems
from tests.support.world import A, B, C, D, bundle, tool

ACME = "shop/us/acme:production"
STAGING = "shop/us:staging"
ENDED = "attempt-ended"


@pytest.fixture(autouse=True)
def looks_without_rest(monkeypatch):
    monkeypatch.setattr("catalogctl.runtime.refresher.NUDGE_REST_SECONDS", 0)


def outcome(find, *arguments, **options):
    """The prompt's text, or the error's code."""
    try:
        release = find(*arguments, **options)
    except CatalogError as error:
        return error.code
    return release and release.render()[0]["content"]


def resumes(resolver, item, tenant=None, **options):
    return outcome(resolver.resume, "shop", "us", item.digest, tenant, **options)


def marked(resolver, item, tenant=None):
    return outcome(resolver._earlier.for_mark, "shop", "us", item.digest[:15], tenant, "production")


def at_hand(resolver, item, tenant=None):
    return outcome(resolver._earlier.for_mark_at_hand, "shop", "us", item.digest[:15], tenant, "production")


def previous(resolver, tenant=None):
    return outcome(resolver._earlier.previous, "shop", "us", tenant, "production")


def settled(resolver):
    """Waits for what the refresher fetches in the background, so that requests can be counted."""
    for thread in threading.enumerate():
        if thread.name in ("catalogctl-refresh", "catalogctl-nudge"):
            thread.join()
    return resolver


def test_a_fresh_process_resumes_what_the_scope_was_served_and_nothing_else(stage):
    stage.release(A, B)
    stage.release(C, ref="shop/eu:production")
    stage.release(D, ref=STAGING)
    resolver = stage.resolver()
    assert [resumes(resolver, item) for item in (A, B, C, D)] == ["A", "B", "not-found", "not-found"]
    assert [marked(resolver, item) for item in (A, B, C, D)] == ["A", "B", ENDED, ENDED]
    release = resolver.resume("shop", "us", A.digest[7:13])
    assert (release.bundle_digest, release.label, release.seq, release.source) == (
        A.digest,
        "production",
        1,
        "published",
    )


def test_a_tenant_resumes_its_own_and_its_cells_from_while_it_had_none(stage):
    stage.release(A)
    stage.release(B, C, ref=ACME)
    stage.release(D)
    resolver = stage.started()
    assert [resumes(resolver, item, "acme") for item in (A, B, C, D)] == ["A", "B", "C", "not-found"]
    assert [resumes(resolver, item, "other") for item in (A, B, C, D)] == ["A", "not-found", "not-found", "D"]
    assert (previous(resolver, "acme"), previous(resolver, "other"), previous(resolver)) == ("B", "A", "A")


def test_an_answer_is_then_at_hand_and_costs_no_request(stage):
    stage.release(A, B)
    resolver = stage.started()
    assert (at_hand(resolver, B), at_hand(resolver, A), marked(resolver, A), previous(resolver)) == (
        "B",
        None,
        "A",
        "A",
    )
    settled(resolver)
    answers = []
    assert (
        stage.requests_of(lambda: answers.extend([at_hand(resolver, A), marked(resolver, A), previous(resolver)])) == []
    )
    assert answers == ["A", "A", "A"]


def revoke(stage):
    stage.set_policy(revoked=[B.digest])


def close_a_gate(stage):
    stage.set_policy(labels={"production": {"approvals": {"security": 1}}})


def abort_as_a_canary(stage):
    stage.canary(B)
    stage.abort()


def roll_back_to_it_and_past_it(stage):
    stage.rollback()
    stage.promote(C, lift_hold=True, reason="it was fine")
    stage.promote(B)
    stage.rollback()


@pytest.mark.parametrize(
    ("undo", "code"),
    [
        (revoke, "revoked"),
        (close_a_gate, "gate-closed"),
        (abort_as_a_canary, "not-found"),
        (roll_back_to_it_and_past_it, "not-found"),
        (lambda stage: stage.retire(), "not-found"),
    ],
)
def test_an_undo_ends_the_attempt_as_soon_as_the_resolver_hears_of_it(stage, undo, code):
    stage.release(A, B, C)
    resolver = stage.started()
    assert (marked(resolver, B), at_hand(resolver, B), previous(resolver)) == ("B", "B", "B")
    undo(stage)
    resolver.nudge()
    assert (at_hand(resolver, B), marked(resolver, B), resumes(resolver, B)) == (None, ENDED, code)
    assert previous(resolver) is None
    assert resumes(stage.resolver(state_dir=stage.folder / "fresh"), B) == code


@pytest.mark.parametrize("sees_every_move", [True, False])
def test_a_rollback_ends_the_attempts_on_a_bundle_that_it_skips_by_every_route(stage, sees_every_move):
    stage.release(B, ref="shop/eu:production")
    stage.release(D)
    resolver = stage.started()
    resolver.resolve("shop", "eu")
    for item in (A, B, C):
        stage.release(item)
        if sees_every_move or item is not C:
            resolver.reload()
    stage.rollback(to=A)
    resolver.reload()
    for each in (resolver, stage.resolver(state_dir=stage.folder / "fresh")):
        assert (marked(each, B), resumes(each, B, "acme"), resumes(each, D)) == (ENDED, "not-found", "D")
    held = partial(outcome, resolver.held)
    assert (held(B.digest, "us"), held(B.digest, "us", "acme")) == ("not-found", "not-found")
    assert (held(B.digest, "eu"), held(D.digest, "us")) == ("B", "D")
    stage.release(B, A)
    resolver.reload()
    assert resumes(resolver, B) == "B"


def test_an_outage_does_not_bring_back_a_bundle_that_a_rollback_skipped(stage):
    stage.release(A)
    resolver = stage.started()
    for move in (partial(stage.release, B), partial(stage.release, C), partial(stage.rollback, to=A), stage.down):
        move()
        resolver.reload()
    assert (marked(resolver, B), outcome(resolver.held, B.digest)) == ("unreachable", "not-found")


def test_a_rollback_in_staging_ends_the_attempts_of_a_canary_and_none_of_production(stage):
    stage.release(A, B, C, ref=STAGING)
    stage.release(A, B)
    stage.canary(C)
    resolver = stage.started()
    stage.release(D)
    stage.rollback(STAGING)
    stage.rollback(STAGING, to=A)
    resolver.reload()
    for each in (resolver, stage.resolver(state_dir=stage.folder / "fresh")):
        assert (marked(each, B), resumes(each, B), previous(each), marked(each, C)) == ("B", "B", "B", ENDED)
    stage.down()
    resolver.reload()
    assert (marked(resolver, B), previous(resolver), marked(resolver, C)) == ("B", "B", "unreachable")


def test_a_canary_that_was_promoted_is_resumed_until_it_is_rolled_back(stage):
    stage.release(A)
    stage.canary(B)
    resolver = stage.started()
    stage.release(B, C)
    resolver.reload()
    assert (marked(resolver, B), previous(resolver), marked(stage.started(), B)) == ("B", "B", "B")
    stage.rollback()
    stage.rollback(to=A)
    resolver.reload()
    assert (marked(resolver, B), resumes(resolver, B, label="canary")) == (ENDED, "not-found")


def test_a_rollback_for_one_tenant_ends_only_its_attempts(stage):
    stage.release(A)
    stage.release(B, ref=ACME)
    stage.rollback(ACME)
    stage.release(B, keep_tenants=True)
    stage.release(C)
    resolver = stage.started()
    assert (marked(resolver, B, "acme"), marked(resolver, B, "other"), marked(resolver, B)) == (ENDED, "B", "B")


def test_a_canary_that_has_ended_is_resumed_unless_it_was_aborted(stage):
    stage.release(A)
    stage.canary(B)
    stage.abort()
    stage.canary(C)
    resolver = stage.started()
    assert (at_hand(resolver, C), marked(resolver, B)) == ("C", ENDED)
    stage.release(D)
    resolver.reload()
    assert (marked(resolver, C), resumes(resolver, C, label="canary"), previous(resolver)) == ("C", "C", "A")


def test_damaging_the_canary_label_lifts_no_hold_that_the_worker_has_seen(stage):
    stage.release(A, B)
    stage.canary(A)
    stage.abort()
    resolver = stage.started()
    stage.forge(label="canary", key="stranger", action="renew")
    resolver.reload()
    assert resumes(resolver, A) == "not-found"


def test_a_break_glass_is_resumed_until_it_expires(stage, monkeypatch):
    stage.release(A)
    stage.release(B, key="on-call", break_glass=timedelta(minutes=10), reason="outage")
    stage.release(C, lift_hold=True, reason="fixed")
    resolver = stage.started()
    assert (marked(resolver, B), at_hand(resolver, B)) == ("B", "B")
    monkeypatch.setattr("catalogctl.runtime.release.utc_now", lambda: stage.now + timedelta(minutes=10))
    assert (at_hand(resolver, B), marked(resolver, B), resumes(resolver, B)) == (None, ENDED, "expired")


def test_an_outage_does_not_bring_back_the_bundle_of_an_expired_break_glass(stage, monkeypatch):
    stage.release(B)
    resolver = stage.started()
    glass = {"key": "on-call", "break_glass": timedelta(minutes=10), "reason": "outage"}
    for item, options in ((A, {}), (B, glass), (C, {"lift_hold": True, "reason": "fixed"})):
        stage.release(item, **options)
        resolver.reload()
    stage.down()
    resolver.reload()
    assert marked(resolver, B) == "B"
    monkeypatch.setattr("catalogctl.runtime.release.utc_now", lambda: stage.now + timedelta(minutes=10))
    assert (marked(resolver, B), marked(resolver, A)) == ("unreachable", "A")


def test_a_release_that_this_worker_cannot_run_is_not_resumed(stage):
    needs_refund = bundle("R", tools=[tool("refund")])
    stage.release(A, needs_refund, B, C)
    activated = []

    def on_activate(release):
        activated.append(release.bundle_digest)
        if release.bundle_digest == B.digest:
            raise RuntimeError("no such adapter")

    resolver = stage.started(handlers=["lookup"], on_activate=on_activate)
    assert (resumes(resolver, needs_refund), resumes(resolver, B)) == ("missing-handler", "unfit")
    assert (marked(resolver, needs_refund), previous(resolver)) == (ENDED, None)
    for _ in range(2):
        assert resumes(resolver, A) == "A"
        resolver.reload()
    assert activated.count(A.digest) == 1


def test_a_mark_is_good_for_an_hour_after_its_release_was_replaced_or_resumed(stage, monkeypatch):
    stage.wait(hours=-9)
    stage.release(A, B)
    stage.wait(hours=7, minutes=59)
    stage.release(C)
    stage.wait(minutes=2)
    stage.release(D)
    resolver = stage.started()
    assert [marked(resolver, item) for item in (A, B, C)] == [ENDED, ENDED, "C"]
    assert (resumes(resolver, A), marked(resolver, A), at_hand(resolver, A)) == ("A", "A", "A")
    assert marked(resolver, A, "acme") == ENDED
    monkeypatch.setattr(earlier_releases, "utc_now", lambda: stage.now + timedelta(hours=2, minutes=1))
    assert [at_hand(resolver, A), at_hand(resolver, C), marked(resolver, A), marked(resolver, C)] == [
        None,
        None,
        ENDED,
        ENDED,
    ]


def test_the_hour_can_be_set(stage, monkeypatch):
    stage.wait(hours=-9)
    stage.release(A, B)
    monkeypatch.setenv("CATALOG_ATTEMPT_SECONDS", "36000")
    assert marked(stage.started(), A) == "A"
    monkeypatch.setenv("CATALOG_ATTEMPT_SECONDS", "10h")
    with pytest.raises(UsageError, match="CATALOG_ATTEMPT_SECONDS cannot be '10h'"):
        stage.resolver()


def test_the_previous_release_keeps_its_mark_good_for_as_long_as_it_is_given(stage):
    stage.wait(hours=-9)
    stage.release(A, B)
    resolver = stage.started()
    assert (marked(resolver, A), previous(resolver), marked(resolver, A)) == (ENDED, "A", "A")


def test_a_worker_that_stayed_on_its_last_known_good_counts_the_hour_from_when_it_moved_on(stage):
    stage.wait(hours=-9)
    stage.release(A)
    resolver = stage.started(handlers=[])
    stage.release(bundle("R", tools=[tool("refund")]))
    resolver.reload()
    assert at_hand(resolver, A) == "A"
    stage.release(B)
    resolver.reload()
    assert (marked(resolver, A), marked(stage.started(), A)) == ("A", ENDED)


def test_a_tenant_that_no_record_could_name_is_its_cell(stage):
    stage.release(A, B)
    resolver = stage.started()
    assert (marked(resolver, A, "x" * 9000), at_hand(resolver, A), at_hand(resolver, A, "a/b")) == ("A", "A", "A")


def test_a_replica_that_is_behind_looks_before_it_refuses(stage):
    stage.release(A)
    resolver = stage.started()
    assert marked(resolver, B) == ENDED
    stage.release(B, C)
    assert marked(resolver, B) == "B"
    stage.rollback()
    resolver.nudge()
    assert marked(resolver, C) == ENDED
    stage.promote(C, lift_hold=True, reason="it was fine")
    assert marked(resolver, C) == "C"
    stage.canary(D)
    assert marked(resolver, D) == "D"


def twins():
    """Two bundles whose digests begin with the same 8 digits."""
    found = bundle("twin 13246"), bundle("twin 14527")
    assert found[0].digest[:15] == found[1].digest[:15]
    return found


def test_a_mark_that_fits_two_bundles_ends_the_attempt(stage):
    first, second = twins()
    stage.release(first)
    resolver = stage.started()
    for item in (second, A):
        stage.release(item)
        resolver.reload()
        assert (at_hand(resolver, first), marked(resolver, first)) == (None, ENDED)
    assert marked(stage.started(), first) == ENDED
    assert resolver.resume("shop", "us", first.digest).bundle_digest == first.digest
    with pytest.raises(UsageError, match="fits several bundles"):
        resolver.resume("shop", "us", first.digest[:15])


@pytest.mark.parametrize("mark", ["", "sha256:", A.digest[:10], A.digest])
def test_what_is_no_mark_ends_the_attempt(stage, mark):
    stage.release(A)
    earlier = stage.started()._earlier
    assert earlier.for_mark_at_hand("shop", "us", mark, None, "production") is None
    assert outcome(earlier.for_mark, "shop", "us", mark, None, "production") == ENDED


def test_a_flood_of_made_up_marks_and_tenants_costs_one_look_and_no_memory(stage):
    stage.release(A, B)
    resolver = settled(stage.started())
    marked(resolver, A)
    asked_at, codes = time.monotonic(), set()

    def flood():
        for number in range(1000):
            scope = ("shop", "us", f"sha256:{number:08x}", f"tenant-{number}", "production")
            codes.add(outcome(resolver._earlier.for_mark, *scope, asked_at=asked_at))

    assert len(stage.requests_of(flood)) <= 10 and codes == {ENDED}
    memory = resolver._earlier._cells["shop", "us", "production"]
    assert (len(memory.found), len(memory.history._periods), resolver._earlier._given_at) == (1, 1, {})


def test_with_the_registry_down_what_is_at_hand_goes_on_and_the_rest_is_unreachable(stage):
    stage.release(A, B, C)
    resolver = stage.started()
    stage.release(D)
    settled(resolver).reload()
    stage.down()
    for _ in ("before it knows", "afterwards"):
        assert [marked(resolver, item) for item in (D, C, A, bundle("E"))] == ["D", "C", "unreachable", "unreachable"]
        assert previous(resolver) == "C"
    assert resolver.resume("shop", "us", C.digest).source == "last-known-good"
    restarted = stage.started()
    assert (marked(restarted, D), marked(restarted, C)) == ("D", "unreachable")
    stage.up()
    assert (marked(resolver, A), marked(restarted, C)) == ("A", "C")
    stage.down()
    resolver.reload()
    assert (marked(resolver, A), marked(resolver, A, "acme")) == ("A", "unreachable")


def test_only_the_first_attempt_waits_for_a_registry_that_has_just_gone_down(stage):
    stage.release(A)
    resolver = stage.started()
    stage.release(B)
    resolver.reload()
    settled(resolver)
    tried = []

    def refuse(operation, reference):
        tried.append(reference)
        raise Unreachable("the registry answered 503")

    stage.store.before_request = refuse
    assert [marked(resolver, A) for _ in range(5)] == ["A"] * 5 and len(tried) == 1


def roll_back(stage):
    stage.rollback()


@pytest.mark.parametrize("undo", [revoke, roll_back, abort_as_a_canary])
def test_an_outage_brings_back_nothing_that_was_undone(stage, undo):
    stage.release(A, B)
    resolver = stage.started()
    if undo is not roll_back:
        stage.release(C)
        resolver.reload()
    assert marked(resolver, B) == "B"
    undo(stage)
    resolver.reload()
    assert marked(resolver, B) == ENDED
    stage.down()
    resolver.reload()
    with pytest.raises(Unreachable):
        resolver.resume("shop", "us", B.digest)


def test_the_history_is_read_once_and_only_so_far(stage, monkeypatch):
    monkeypatch.setattr(earlier_releases, "MAX_CHANGES", 24)
    items = [bundle(str(number)) for number in range(30)]
    stage.release(*items)
    resolver = settled(stage.started())
    assert len(stage.requests_of(lambda: resumes(resolver, items[-2]))) < 20
    assert (resumes(resolver, items[6]), resumes(resolver, items[5])) == ("6", "not-found")
    stage.release(A)
    resolver.reload()
    settled(resolver)
    assert len(stage.requests_of(lambda: marked(resolver, items[20]))) < 20
    assert marked(resolver, items[20]) == "20"


def test_a_long_history_is_read_in_few_round_trips_and_only_as_far_as_a_mark_reaches(stage, monkeypatch):
    items = [bundle(str(number)) for number in range(100)]
    stage.wait(hours=-9)
    stage.release(*items[:40])
    stage.wait(hours=9)
    stage.release(*items[40:])
    resolver, trips, gather = settled(stage.started()), [], Downloader.gather

    def counting(self, calls):
        results = []
        if stage.requests_of(lambda: results.extend(gather(self, calls))):
            trips.append(len(results))
        return results

    monkeypatch.setattr(Downloader, "gather", counting)
    assert marked(resolver, items[45]) == "45"
    assert len(trips) < 35 and sum(trips) < 95
    assert (marked(resolver, items[39]), marked(resolver, items[38])) == ("39", ENDED)


def test_a_recent_or_held_release_is_judged_without_reading_a_long_history(stage):
    stage.wait(hours=-9)
    stage.release(*(bundle(str(number)) for number in range(40)), A)
    stage.wait(hours=9)
    stage.release(B, C)
    stage.rollback()
    resolver, answers = settled(stage.started()), []

    def resume_by_marks():
        answers.extend(outcome(resolver.resume, "shop", "us", item.digest[:15]) for item in (A, C))

    assert len(stage.requests_of(resume_by_marks)) < 30 and answers == ["A", "not-found"]
    assert outcome(resolver.resume, "shop", "us", bundle("0").digest[:15]) == "0"


def test_memory_stays_flat_through_promotions_and_rollbacks(stage, monkeypatch):
    monkeypatch.setattr(release_cache, "MAX_REPLACED", 2)
    stage.release(A)
    resolver, before = stage.started(), A

    def held_by_the_history():
        gc.collect()
        history = resolver._earlier._cells["shop", "us", "production"].history
        return len(history._objects) + len(history._inherited_objects), len(history._bundles), len(history._releases)

    sizes = []
    for number in range(12):
        good, bad = bundle(f"good {number}"), bundle(f"bad {number}")
        stage.release(good, bad)
        stage.rollback()
        resolver.reload()
        assert resolver.resume("shop", "us", before.digest).bundle_digest == before.digest
        assert marked(resolver, bad) == ENDED
        before = good
        sizes.append(held_by_the_history())
    assert sizes[-1] == sizes[4]


def test_a_full_memory_of_changes_keeps_those_that_the_next_search_needs(stage, monkeypatch):
    monkeypatch.setattr(cell_history, "_MAX_KNOWN_CHANGES", 16)
    monkeypatch.setattr(earlier_releases, "MAX_CHANGES", 8)
    stage.release(A)
    resolver, before, known, fetched = stage.started(), A, [], []
    for number in range(24):
        newest = bundle(str(number))
        stage.release(newest)
        resolver.reload()
        fetched.append(len(stage.requests_of(partial(marked, settled(resolver), before))))
        assert at_hand(resolver, before) not in (None, ENDED)
        known.append(len(resolver._earlier._cells["shop", "us", "production"].history._changes))
        before = newest
    assert max(known) == 17 and max(fetched[12:]) <= max(fetched[:12])


def test_a_refused_mark_leaves_no_history_for_the_garbage_collector(stage):
    stage.release(A, B)
    stage.rollback()
    resolver = stage.started()
    gc.disable()
    try:
        with pytest.raises(CatalogError, match="cannot go on") as kept:
            resolver._earlier.for_mark("shop", "us", B.digest[:15], None, "production")
        history = weakref.ref(resolver._earlier._cells["shop", "us", "production"].history)
        stage.release(C)
        resolver.reload()
        assert marked(resolver, A) == "A"
        assert history() is None and kept.value.code == ENDED
    finally:
        gc.enable()


def test_releases_share_the_compiled_schemas_that_they_have_in_common(stage):
    stage.release(*(bundle(text, tools=[tool("lookup")]) for text in "XY"))
    resolver = stage.started()
    releases = resolver.resolve("shop", "us"), resolver._earlier.previous("shop", "us", None, "production")
    first, second = (release._prepared.guard._tools["lookup"][1] for release in releases)
    assert first is second


def test_a_request_that_does_not_fit_is_drift_until_the_release_changes_or_time_passes(stage, monkeypatch, caplog):
    stage.release(A, B)
    resolver = stage.started()

    def note():
        served, error = resolver.resolve("shop", "us"), RequestDoesNotFit("the tool\nrefund is unknown" + "!" * 9000)
        resolver._earlier.note_unfit("shop", "us", "acme", "production", served, error)

    note()
    note()
    (reason,) = resolver.status().cells[0].unfit_requests
    assert reason.startswith(f"requests do not fit {B.digest[:19]}: the tool refund is unknown") and len(reason) < 600
    assert (metric(resolver, "catalog_digest_drift"), problems(resolver)) == (1, set())
    assert caplog.text.count("requests do not fit") == 1
    stage.release(C)
    resolver.reload()
    assert metric(resolver, "catalog_digest_drift") == 0
    note()
    assert metric(resolver, "catalog_digest_drift") == 1
    monkeypatch.setattr(release_cache, "UNFIT_SECONDS", 0)
    assert resolver.status().cells[0].unfit_requests == []


def test_a_release_is_its_own_copy_and_cannot_be_pickled(stage):
    stage.release(A)
    release = stage.started().resolve("shop", "us")
    for value in (release, release.target()):
        assert copy.copy(value) is value and copy.deepcopy({"state": [value]})["state"][0] is value
        with pytest.raises(TypeError, match=r"cannot be pickled.*resolver\.resume"):
            pickle.dumps(value)
