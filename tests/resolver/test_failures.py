"""What each failure ends in, at start and at reload."""

import gc
import shutil
import threading
from datetime import UTC, datetime, timedelta

import pytest

from catalogctl import NotFound, Unreachable
from catalogctl.model.errors import CatalogError, InvalidInput, UsageError
from catalogctl.runtime.refresh import LabelState
from tests.support.stage import QUICK, gets, metric, problems
from tests.support.worker import wait_until
from tests.support.world import A, B, C, bundle, tool

WEIGHTS, OTHER_WEIGHTS, IMAGE = (f"sha256:{digit * 64}" for digit in "123")
LKG = "last-known-good"


def refuse_b(release):
    if release.render()[0]["content"] == "B":
        raise RuntimeError("no warm-up")


WORKER = {"handlers": ["lookup"], "weight_digest": WEIGHTS, "serving_image": f"here/vllm@{IMAGE}"}


def down(stage):
    stage.release(B)
    stage.down()


def emptied(stage):
    stage.store.repositories.clear()


def tampered(stage):
    stage.release(B)
    stage.repo.manifests[B.digest] += b" "


def forged(stage):
    stage.push(B)
    stage.forge({"us": stage.change(B)}, key="stranger")


def missing_handler(stage):
    stage.release(bundle("B", tools=[tool("refund")]))


def other_weights(stage):
    stage.release(bundle("B", weight_digest=OTHER_WEIGHTS, serving_image=f"there/vllm@{IMAGE}"))


def other_image(stage):
    stage.release(bundle("B", weight_digest=WEIGHTS, serving_image=f"here/vllm@{WEIGHTS}"))


def failing_activation(stage):
    stage.release(B)


# The fault, its code, and the metric that shows it.
FAULTS = [
    (down, "unreachable", "catalog_reload_failing"),
    (emptied, "rewound", "catalog_unsigned_reject_total"),
    (tampered, "tampered", "catalog_unsigned_reject_total"),
    (forged, "untrusted", "catalog_unsigned_reject_total"),
    (missing_handler, "missing-handler", "catalog_digest_drift"),
    (other_weights, "other-engine", "serving_config_mismatch"),
    (other_image, "other-engine", "serving_config_mismatch"),
    (failing_activation, "unfit", "catalog_digest_drift"),
]


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "start"])
@pytest.mark.parametrize(("fault", "code", "name"), FAULTS)
def test_a_failure_keeps_the_last_known_good_and_says_so(stage, caplog, fault, code, name, restart):
    stage.release(A)
    resolver = stage.started(on_activate=refuse_b, **WORKER)
    assert (gets(resolver), problems(resolver), metric(resolver, name)) == (("A", "published"), set(), 0)
    fault(stage)
    if restart:
        resolver = stage.started(on_activate=refuse_b, **WORKER)
    else:
        resolver.reload()
    assert (gets(resolver), problems(resolver)) == (("A", LKG), {code})
    assert metric(resolver, name) >= 1
    status = resolver.reload()
    assert status.ready
    assert caplog.text.count(status.cells[0].problems[0].message) == 1


@pytest.mark.parametrize(("fault", "code"), [row[:2] for row in FAULTS])
def test_with_no_last_known_good_only_an_outage_leads_to_the_shipped_copy(stage, fault, code):
    stage.release(A)
    shipped = stage.ship()
    fault(stage)
    with pytest.raises(CatalogError) as raised:
        stage.started(on_activate=refuse_b, **WORKER)
    assert raised.value.code == ("not-found" if fault is emptied else code)
    resolver = stage.resolver(on_activate=refuse_b, fallback=shipped, **WORKER)
    assert gets(resolver) == (("A", "code") if fault is down else raised.value.code)


@pytest.mark.parametrize("fault", [down, tampered, missing_handler])
def test_it_recovers_by_itself(stage, fault):
    stage.release(A)
    resolver = stage.started(ttl=QUICK, **WORKER)
    fault(stage)
    wait_until(lambda: problems(resolver) or gets(resolver)[0] == "B")
    stage.up()
    stage.release(C)
    wait_until(lambda: gets(resolver) == ("C", "published") and not problems(resolver))


def test_failing_refreshes_keep_no_earlier_ones_alive(stage):
    def loaded():
        gc.collect()
        return sum(type(item) is LabelState for item in gc.get_objects())

    stage.release(A)
    resolver = stage.started(**WORKER)
    missing_handler(stage)
    resolver.reload()
    before = loaded()
    for _ in range(20):
        resolver.reload()
    assert loaded() <= before + 1


def test_a_slow_registry_at_start(stage, gate):
    stage.release(A)
    stage.started()
    stage.release(B)
    stage.store.before_request = lambda *request: gate.wait()
    resolver = stage.started(start_timeout=0.05)
    assert (gets(resolver), problems(resolver)) == (("A", LKG), {"unreachable"})
    gate.set()
    wait_until(lambda: gets(resolver) == ("B", "published"))


def test_a_first_load_that_hangs_ends_in_an_error(stage, gate):
    stage.store.before_request = lambda *request: gate.wait()
    resolver = stage.resolver(start_timeout=0.01)
    resolver._feed.config.hang_seconds = 0.05
    assert gets(resolver) == "unreachable"


@pytest.mark.slow
def test_a_refresh_that_hangs_is_owned_up_to_and_then_replaced(stage, gate):
    stage.release(A)
    resolver = stage.started(ttl=QUICK)
    hung = threading.Event()
    stage.store.before_request = lambda *request: (hung.set(), gate.wait())
    wait_until(lambda: hung.is_set() and gets(resolver) == ("A", LKG))
    assert metric(resolver, "catalog_seconds_since_confirmed") > 4 * QUICK
    stage.up()
    stage.release(B)
    resolver._feed.config.hang_seconds = 0.5
    wait_until(lambda: gets(resolver) == ("B", "published"))


@pytest.mark.slow
def test_an_activation_that_hangs_does_not_undo_a_later_move(stage, gate):
    stage.release(A)
    hung = []

    def activate(release):
        if release.bundle_digest == B.digest:
            hung.append(threading.current_thread())
            gate.wait()

    resolver = stage.started(ttl=QUICK, on_activate=activate)
    resolver._feed.config.hang_seconds = 0.2
    stage.release(B)
    wait_until(lambda: hung)
    stage.release(C)
    wait_until(lambda: gets(resolver)[0] == "C")
    resolver.close()
    gate.set()
    for thread in hung:
        thread.join()
    assert resolver.status().cells[0].bundle_digest == C.digest


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_a_refresh_that_raises_goes_on(stage, caplog, error):
    def fail(*request):
        raise error

    stage.release(A)
    resolver = stage.started(ttl=QUICK)
    stage.store.before_request = fail
    wait_until(lambda: gets(resolver) == ("A", LKG) and error.__name__ in caplog.text)
    stage.up()
    stage.release(B)
    wait_until(lambda: gets(resolver) == ("B", "published"))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_timer_that_dies_is_restarted(stage):
    def die():
        del resolver._feed.pool._tick
        raise SystemExit

    stage.release(A)
    resolver = stage.started(ttl=QUICK)
    timer, resolver._feed.pool._tick = resolver._feed.pool._ticker, die
    timer.join()
    stage.release(B)
    wait_until(lambda: gets(resolver) == ("B", "published"))


def cut(state):
    for path in state.rglob("*.snapshot"):
        path.write_bytes(path.read_bytes()[:100])


def altered(state):
    for path in state.rglob("*.snapshot"):
        path.write_bytes(path.read_bytes().replace(b"schemaVersion", b"schemaversion"))


def a_file(state):
    shutil.rmtree(state)
    state.write_text("not a folder")


@pytest.mark.parametrize("damage", [cut, altered, a_file, shutil.rmtree])
def test_a_damaged_state_folder_is_never_served_and_stops_nothing(stage, damage):
    stage.release(A)
    shipped = stage.ship()
    stage.release(B)
    running = stage.started()
    damage(stage.state)
    stage.down()
    with pytest.raises(CatalogError):
        stage.started()
    assert gets(stage.started(fallback=shipped)) == ("A", "code")
    stage.up()
    running.reload()
    assert gets(running) == ("B", "published")
    if damage is not a_file:
        stage.down()
        assert gets(stage.started()) == ("B", LKG)
        stage.up()
        damage(stage.state)
    assert gets(stage.started()) == ("B", "published")


def test_a_retired_label_is_not_found_and_a_503_is_not(stage_at, fake_registry, monkeypatch):
    monkeypatch.setenv("CATALOG_TIMEOUT", "2")
    monkeypatch.setattr("catalogctl.store.transport.RetryPolicy.pause", lambda self, attempt: 0)
    stage = stage_at(f"{fake_registry.url}/catalog")
    stage.release(A)
    resolver = stage.started()
    fake_registry.inject(503, times=None)
    resolver.reload()
    assert (gets(resolver), problems(resolver)) == (("A", LKG), {"unreachable"})
    fake_registry.reset()
    stage.retire()
    assert not resolver.reload().ready
    assert gets(resolver) == "not-found"


def test_a_retired_label_comes_back_neither_from_disk_nor_from_the_code(stage):
    stage.release(A)
    shipped, resolver = stage.ship(), stage.started()
    stage.retire()
    resolver.reload()
    stage.down()
    with pytest.raises(NotFound):
        stage.started(fallback=shipped)


@pytest.mark.parametrize("outage", [False, True])
@pytest.mark.parametrize("revoked", [A.digest, A.spec.prompt.digest])
def test_a_revoked_bundle_is_gone_from_everywhere(stage, revoked, outage):
    stage.release(A)
    shipped = stage.ship()
    resolver = stage.started(ttl=QUICK, fallback=shipped)
    resolver.pin("shop", A.digest)
    if outage:
        stage.down()
    stage.set_policy(revoked=[revoked])
    wait_until(lambda: gets(resolver) == "revoked")
    with pytest.raises(NotFound):
        resolver.held(A.digest)
    with pytest.raises(CatalogError):
        resolver.pin("shop", A.digest)
    assert gets(stage.resolver(fallback=shipped)) == "revoked"


def test_a_revocation_does_not_wait_for_a_registry_that_hangs(stage, gate):
    stage.release(A)
    resolver = stage.started(ttl=QUICK)
    stage.store.before_request = lambda *request: gate.wait()
    stage.set_policy(revoked=[A.digest])
    wait_until(lambda: gets(resolver) == "revoked")


def test_a_revocation_before_the_first_load_counts(stage):
    stage.release(A)
    resolver = stage.resolver(ttl=QUICK)
    stage.set_policy(revoked=[A.digest])
    wait_until(lambda: resolver.status().policy_digest == stage.policy.digest)
    assert gets(resolver) == "revoked"


def test_a_bundle_that_is_revoked_while_it_activates_is_never_served(stage):
    def activate(release):
        if release.bundle_digest == B.digest:
            stage.set_policy(revoked=[B.digest])
            resolver._feed.config.reload_policy()

    stage.release(A)
    resolver = stage.started(on_activate=activate)
    stage.release(B)
    resolver.reload()
    assert (gets(resolver), problems(resolver)) == (("A", LKG), {"revoked"})


def test_a_reload_never_falls_back_to_the_code(stage):
    stage.release(A)
    shipped = stage.ship()
    stage.release(B)
    resolver = stage.started(fallback=shipped)
    stage.down()
    stage.set_policy(revoked=[B.digest])
    resolver.reload()
    assert gets(resolver) == "revoked"


def test_a_changed_policy_counts_while_the_registry_is_down(stage):
    stage.release(A)
    resolver = stage.started()
    stage.down()
    for change, result in [
        ({"labels": {"production": {"eval": True}}}, "gate-closed"),
        ({"labels": {"production": {}}}, ("A", LKG)),
        ({"roles": {"releaser": ["security"]}}, "untrusted"),
    ]:
        stage.set_policy(**change)
        resolver.reload()
        assert gets(resolver) == result


@pytest.mark.parametrize("outage", [False, True])
def test_a_broken_policy_keeps_what_is_served_and_takes_on_nothing(stage, outage):
    stage.release(A)
    resolver = stage.started()
    stage.release(B)
    if outage:
        stage.down()
    stage.trust.write_text("{")
    resolver.reload()
    assert (gets(resolver), problems(resolver)) == (("A", LKG), {"invalid"})
    with pytest.raises(InvalidInput):
        stage.started()
    stage.up()
    stage.set_policy()
    resolver.reload()
    assert gets(resolver) == ("B", "published")


@pytest.mark.parametrize("outage", [False, True])
def test_a_break_glass_ends(stage, caplog, outage):
    stage.release(A)
    stage.push(B)
    stage.now = datetime.now(UTC)
    stage.promote(B, key="on-call", reason="an outage", break_glass=timedelta(seconds=2))
    shipped, resolver = stage.ship(), stage.started(ttl=QUICK)
    assert gets(resolver) == ("B", "published")
    assert resolver.status().cells[0].break_glass_until
    if outage:
        stage.down()
    source = LKG if outage else "published"
    wait_until(lambda: gets(resolver) == ("A", source) and "has expired" in caplog.text)
    assert "has expired" in resolver.status().cells[0].notes[0]
    assert gets(stage.started()) == ("A", source)
    stage.down()
    assert gets(stage.started(fallback=shipped, state_dir=stage.folder / "new")) == ("A", "code")


def test_a_tenant_that_fails_never_gets_its_cells_bundle(stage):
    stage.release(A)
    resolver = stage.started(**WORKER)
    stage.release(bundle("B", tools=[tool("refund")]), ref="shop/us/acme:production")
    stage.release(C, ref="shop/us/zeta:production")
    resolver.reload()
    stage.set_policy(revoked=[C.digest])
    stage.down()
    resolver.reload()
    for each in (resolver, stage.started(**WORKER)):
        answers = [gets(each, tenant=tenant) for tenant in ("acme", "zeta", "other")]
        assert answers == ["missing-handler", "revoked", ("A", LKG)]


def test_a_fallback_that_holds_nothing_is_refused_at_once(stage):
    with pytest.raises(UsageError, match="holds no copy"):
        stage.resolver(fallback=stage.folder / "absent")
    stage.down()
    with pytest.raises(Unreachable):
        stage.started()


def test_a_revoked_bundle_that_a_canary_held_does_not_bring_back_one_that_was_never_served(stage):
    stage.release(B, C, A)
    stage.promote(B, "shop/us:canary", percent=5)
    stage.abort()
    stage.rollback(to=B)
    stage.set_policy(revoked=[{"digest": B.digest, "reason": "It leaks"}])
    resolver = stage.resolver()
    assert gets(resolver) == "revoked"
    resolver.reload()
    assert gets(resolver) == "revoked"
