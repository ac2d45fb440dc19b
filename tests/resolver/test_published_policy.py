"""A resolver with a trust root follows the published policy."""

import gc
import math
import os
import shutil
import sys
import threading
import time
import weakref
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from importlib.metadata import version

import pytest

from catalogctl import CatalogError, Resolver
from catalogctl.model.errors import NotFound, Revoked, Unreachable, Untrusted, UsageError
from catalogctl.model.names import POLICY_REPOSITORY
from catalogctl.model.tags import door_tag, record_tag
from tests.support.forks import exit_code, forked
from tests.support.published import PublishedWorld
from tests.support.published_stage import PublishedStage, policy_problems, tick
from tests.support.stage import QUICK, gets, metric, problems
from tests.support.worker import wait_until
from tests.support.world import A, B, C, bundle

LKG = "last-known-good"


@pytest.fixture
def stage(published_stage):
    return published_stage


def refuse():
    raise Unreachable("the registry answered 503")


def policy_requests(requests):
    return [request for request in requests if request.product == POLICY_REPOSITORY]


@contextmanager
def answers_of(*requests):
    """Makes each request over and over while the block runs, and collects the answers."""
    answers, stop = set(), threading.Event()

    def ask():
        while not stop.wait(0.001):
            answers.update(request() for request in requests)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield answers
    finally:
        stop.set()
        thread.join()


def test_a_tick_costs_one_request_for_the_whole_resolver_and_a_file_costs_none(stage):
    stage.release(A)
    stage.release(bundle("A", product="other"), ref="other/us:production")
    stage.renew_policy()
    resolver, on_file = stage.resolver(preload=["shop", "other"]), stage.resolver(trust=stage.trust)
    counts = [len(policy_requests(stage.requests_of(lambda: tick(resolver)))) for _ in range(8)]
    assert sorted(counts) == [1] * 6 + [2] * 2
    stage.revoke(A.digest)
    assert policy_requests(stage.requests_of(lambda: (on_file.load("shop"), tick(on_file), on_file.reload()))) == []
    assert (gets(on_file), on_file.status().follows_policy) == (("A", "published"), False)


def test_a_cold_start_reads_the_tags_beside_the_policy_and_still_sees_a_move_after_them(stage, monkeypatch):
    monkeypatch.setattr("catalogctl.runtime.refresh._EARLY_TAG_SECONDS", math.inf)
    stage.release(A)
    resolver = stage.resolver()

    def roll_on_once_the_tags_are_read():
        wait_until(lambda: len(resolver._feed.pool._loading["shop", "production"]._early_tags) == 2)
        stage.store.before_request = None
        stage.release(B)
        stage.store.requests.clear()

    stage.on_policy_request(roll_on_once_the_tags_are_read)
    assert gets(resolver) == ("B", "published")
    asked = [request.reference for request in stage.store.requests]
    assert not {"production", "canary"} & set(asked)
    # The second look for a door follows the label's read, so that its record is judged by all published before it.
    rounds = [name for name in asked if name.startswith("policy")]
    assert rounds == ["policy", "policy.1", "policy.2", "policy.2.door", "policy.2.door"]
    assert len(asked) - 1 - asked[::-1].index("policy.2.door") > asked.index("production.3.door")


def test_a_revocation_reaches_every_way_to_a_release(stage):
    stage.release(A)
    resolver = stage.started()
    stage.release(B)
    tick(resolver)
    ways = {
        lambda: resolver.pin("shop", A.digest): Revoked,
        lambda: resolver.held(A.digest): NotFound,
        lambda: resolver.resume("shop", "us", A.digest): Revoked,
        lambda: resolver._earlier.for_mark("shop", "us", A.digest[:15], None, "production"): CatalogError,
    }
    assert {way().bundle_digest for way in ways} == {A.digest}
    before = resolver.status()
    stage.revoke(A.spec.prompt.digest)
    tick(resolver)
    for way, error in ways.items():
        with pytest.raises(error):
            way()
    after = resolver.status()
    assert (gets(resolver), after.policy_digest) == (("B", "published"), before.policy_digest)
    assert (before.policy_seq, before.revocations_digest) == (1, None)
    assert (after.follows_policy, after.policy_version, after.policy_seq) == (True, 1, 2)
    assert after.revocations_digest
    assert after.catalogctl_version == version("catalogctl")


def test_a_renewal_verifies_no_label_again(stage):
    stage.release(A)
    resolver = stage.started()
    release = resolver.resolve("shop", "us")
    stage.renew_policy()
    tick(resolver)
    assert (resolver.resolve("shop", "us") is release, resolver.status().policy_seq) == (True, 2)


def test_a_rollback_and_a_revocation_between_the_two_reads_fail_no_request(stage):
    stage.release(A, B)
    resolver = stage.started()
    stage.rollback()
    stage.revoke(B.digest)
    # The label's answers are slow, so the revocation is known well before the rollback.
    stage.store.before_request = lambda _, reference: time.sleep(0 if reference.startswith("policy") else 0.01)

    def previous():
        resolver._earlier.previous("shop", "us", None, "production")
        return gets(resolver)

    with answers_of(lambda: gets(resolver), previous) as answers:
        resolver.nudge(POLICY_REPOSITORY, wait=30)
    assert answers <= {("A", "published"), ("B", "published")}
    assert gets(resolver) == ("A", "published")


def test_a_label_that_was_read_before_the_rollback_is_not_judged_by_the_revocation(stage, gate):
    def activate(release):
        if release.bundle_digest == C.digest:
            activating.set()
            gate.wait()

    stage.release(A, B)
    activating = threading.Event()
    resolver = stage.started(on_activate=activate)
    stage.release(C)
    resolver.nudge("shop", "production", wait=0)
    assert activating.wait(30)
    stage.rollback(to=A)
    stage.revoke(B.digest, C.digest)
    with answers_of(lambda: gets(resolver)) as answers:
        read = resolver._feed.config.follower.read_again()
        assert read.answered.wait(30)
        assert resolver.status().revocations_digest is None
        gate.set()
        wait_until(lambda: gets(resolver) == ("A", "published"))
    assert "revoked" not in answers
    assert resolver.status().revocations_digest


def test_a_move_that_needs_the_new_version_is_taken_with_it(stage):
    stage.release(A)
    resolver = stage.started()
    stage.set_policy(signers={"new": {"key": stage.pem("new")}}, roles={"releaser": ["releaser", "new"]})
    stage.publish()
    stage.release(B, key="new")
    status = resolver.nudge("shop", "production", wait=30)
    assert (gets(resolver), status.policy_version, problems(resolver)) == (("B", "published"), 2, set())
    assert metric(resolver, "catalog_unsigned_reject_total") == 0
    assert metric(resolver, "catalog_policy_version") == 2


def test_a_move_to_a_bundle_that_was_revoked_first_is_never_served(stage):
    stage.release(A)
    activated = []
    resolver = stage.started(on_activate=lambda release: activated.append(release.bundle_digest))
    stage.revoke(B.digest)
    stage.release(B)
    resolver.nudge("shop", "production", wait=30)
    assert (gets(resolver), activated) == (("A", LKG), [A.digest])


def test_a_revocation_does_not_wait_for_labels_that_hang(stage, gate):
    stage.release(A)
    resolver = stage.started(ttl=QUICK)
    writer = threading.current_thread()
    stage.store.before_request = lambda _, reference: (
        reference.startswith(("production", "canary")) and threading.current_thread() is not writer and gate.wait()
    )
    stage.revoke(A.digest)
    wait_until(lambda: gets(resolver) == "revoked", seconds=4)


def test_a_chain_that_hangs_holds_up_no_rollback_and_confirms_nothing(stage, gate):
    stage.release(A, B)
    resolver = stage.started(ttl=QUICK)
    stage.on_policy_request(gate.wait)
    stage.rollback()
    wait_until(lambda: gets(resolver) == ("A", LKG), seconds=4)
    assert resolver.status().cells[0].seconds_since_confirmed >= 1
    gate.set()
    wait_until(lambda: gets(resolver) == ("A", "published"))


def test_a_chain_that_fails_is_reported_and_moves_are_still_followed(stage):
    stage.release(A, B)
    resolver = stage.started()
    stage.on_policy_request(refuse)
    stage.rollback()
    tick(resolver)
    assert (gets(resolver)[0], policy_problems(resolver), problems(resolver)) == ("A", ["unreachable"], {"unreachable"})
    assert metric(resolver, "catalog_policy_failing") == metric(resolver, "catalog_reload_failing") == 1
    stage.up()
    tick(resolver)
    assert (problems(resolver), metric(resolver, "catalog_policy_failing")) == (set(), 0)


def test_a_cross_check_finds_a_revocation_without_its_door_and_one_that_was_deleted(stage):
    stage.release(A)
    resolver, tags = stage.started(), stage.policy_repo.tag_map
    before = dict(tags)
    stage.revoke(A.digest)
    del tags[door_tag("policy", 2)]
    tick(resolver, 4)
    assert gets(resolver) == "revoked"
    tags.clear()
    tags.update(before)
    tick(resolver, 4)
    assert (gets(resolver), policy_problems(resolver)) == ("revoked", ["rewound"])
    assert gets(stage.resolver()) == "revoked"


@pytest.mark.slow
@pytest.mark.parametrize("keeps_doors", [True, False])
def test_a_worker_on_a_rewound_chain_still_obeys_new_revocations(stage, keeps_doors):
    stage.release(A)
    tags = stage.policy_repo.tag_map
    backup = dict(tags)
    stage.renew_policy()
    stage.revoke(B.digest)
    resolver = stage.started()
    backup |= {tag: digest for tag, digest in tags.items() if keeps_doors and tag.endswith(".door")}
    tags.clear()
    tags.update(backup)
    stage.revoke(A.digest)
    tick(resolver, 4)
    assert (gets(resolver), policy_problems(resolver)) == ("revoked", ["rewound"])
    resolver.close()
    restarted = stage.resolver()
    assert (gets(restarted), policy_problems(restarted)) == ("revoked", ["rewound"])
    assert restarted._feed.config.follower.published.policy.revoked_in("shop") == {A.digest, B.digest}


def test_a_record_that_only_the_tag_shows_is_obeyed(stage):
    stage.release(A)
    resolver, tags = stage.started(), stage.policy_repo.tag_map
    stage.revoke(A.digest)
    del tags[door_tag("policy", 2)], tags[record_tag("policy", 2)]
    tick(resolver, 6)
    assert (gets(resolver), policy_problems(resolver)) == ("revoked", [])
    assert gets(stage.resolver(state_dir=stage.folder / "empty")) == "revoked"
    resolver.reload()
    assert (gets(resolver), policy_problems(resolver)) == ("revoked", [])


def test_a_version_that_cannot_be_read_is_reported_and_later_revocations_count(stage, monkeypatch):
    stage.release(A)
    resolver = stage.started()
    with monkeypatch.context() as newer_release:
        newer_release.setattr("catalogctl.fetch.policy_file.schema_problems", lambda *_: [])
        stage.set_policy(fromTheFuture=True)
        stage.publish()
        stage.revoke(A.digest)
    tick(resolver)
    assert (gets(resolver), resolver.status().policy_version) == ("revoked", 1)
    assert policy_problems(resolver) == ["newer-format"]


def test_a_chain_past_its_max_age_is_reported(stage):
    stage.release(A)
    stage.now -= timedelta(seconds=2)
    stage.set_policy(admins={"maxAge": "1s"})
    stage.publish()
    resolver = stage.started()
    wait_until(lambda: tick(resolver) or policy_problems(resolver) == ["expired"])
    assert gets(resolver) == ("A", "published")


def test_a_start_without_the_registry_takes_the_newest_policy_at_hand(stage):
    stage.release(A)
    old_copy = stage.ship().rename(stage.folder / "old")
    stage.started().close()
    shutil.copytree(stage.state, stage.folder / "old-state")
    stage.revoke(A.digest)
    new_copy = stage.ship()
    assert gets(stage.resolver()) == "revoked"
    stage.down()
    assert gets(stage.resolver(state_dir=stage.folder / "old-state")) == ("A", LKG)
    assert gets(stage.resolver(state_dir=stage.folder / "empty", fallback=old_copy)) == ("A", "code")
    assert gets(stage.resolver(state_dir=stage.folder / "old-state", fallback=new_copy)) == "revoked"
    assert gets(stage.resolver(fallback=old_copy)) == "revoked"
    for saved in stage.state.rglob("*.chain"):
        saved.unlink()
    assert gets(stage.resolver(fallback=old_copy)) == "unreachable"


def test_a_worker_with_no_policy_at_hand_starts_when_the_registry_is_back(stage):
    stage.release(A)
    stage.down()
    resolver = stage.resolver()
    assert (gets(resolver), resolver.status().ready, resolver.status().policy_version) == ("unreachable", False, None)
    with pytest.raises(Unreachable):
        resolver.pin("shop", A.digest)
    stage.up()
    assert gets(resolver) == ("A", "published")


def test_the_policy_and_the_labels_share_one_start_timeout(stage, gate):
    stage.release(A)
    stage.started().close()
    stage.store.before_request = lambda *request: gate.wait()
    began = time.monotonic()
    resolver = stage.started(start_timeout=1)
    assert time.monotonic() - began < 1.9
    assert (gets(resolver), policy_problems(resolver)) == (("A", LKG), ["unreachable"])


def test_the_trust_file_can_be_replaced_by_a_root_another_root_or_a_policy(stage, tmp_path):
    stage.release(A)
    root, as_file = stage.root_file.read_text(), stage.trust.read_text()
    stage.write_root(as_file)
    resolver = stage.started()
    stage.revoke(A.digest)
    stage.write_root(root)
    assert (resolver.reload().policy_version, gets(resolver)) == (1, "revoked")
    stage.write_root("kind: TrustRoot")
    stage.publish(unrevoke=[A.digest])
    assert (resolver.reload().policy_version, policy_problems(resolver)) == (2, ["invalid"])
    (tmp_path / "other").mkdir()
    stranger = PublishedStage(tmp_path / "other").root_file
    stage.write_root(stranger.read_text())
    assert (resolver.reload().policy_version, policy_problems(resolver)) == (2, ["untrusted"])
    with pytest.raises(Untrusted):
        stage.started(trust=stranger)
    stage.pin_root()
    assert (resolver.reload().policy_problems, gets(resolver)) == ([], ("A", "published"))
    stage.write_root(as_file)
    assert (resolver.reload().policy_version, resolver.status().follows_policy) == (None, False)


def test_a_request_after_a_freeze_knows_of_a_revocation(stage):
    stage.release(A, B)
    resolver = stage.started()
    assert resolver.pin("shop", B.digest)
    stage.rollback()
    stage.revoke(B.digest)
    pool = resolver._feed.pool
    pool._ticked_at = resolver._feed.cache.awake_until = 0
    with pytest.raises(Revoked):
        resolver.pin("shop", B.digest)
    assert gets(resolver) == ("A", "published")


def test_a_revocation_in_the_shipped_copy_stays_when_the_registry_comes_back_without_it(stage):
    stage.release(A)
    stage.revoke(A.digest)
    lost = stage.published().place.last
    stage.renew_policy()
    shipped = stage.ship()
    PublishedWorld.erase(stage, lost)
    stage.down()
    resolver = stage.resolver(fallback=shipped)
    assert gets(resolver) == "revoked"
    stage.up()
    tick(resolver, 2)
    assert gets(resolver) == "revoked"


def test_a_forked_child_follows_the_policy_whatever_was_locked_at_the_fork(published_on_disk):
    stage = published_on_disk
    stage.release(A)
    resolver = stage.started(ttl=QUICK)
    with resolver._feed.config.follower._lock, resolver._feed.config.policy_lock.get():
        child = forked(lambda: wait_until(lambda: gets(resolver) == "revoked"))
    stage.revoke(A.digest)
    assert exit_code(child) == 0


def test_a_forked_child_can_import_what_a_refresh_was_importing(stage, tmp_path, monkeypatch):
    """A refresh imports sigstore or a cloud's SDK when it first needs one, and that takes a while."""
    module = tmp_path / "slow_library.py"
    module.write_text("import pathlib, time\npathlib.Path(__file__ + '.begun').touch()\ntime.sleep(0.5)\nready = True")
    monkeypatch.syspath_prepend(tmp_path)
    stage.release(A)
    resolver = stage.started()
    stage.on_policy_request(lambda: import_module("slow_library").ready)
    resolver._feed.config.follower.refresh()
    wait_until(module.with_suffix(".py.begun").exists)
    child = forked(lambda: import_module("slow_library").ready)
    assert exit_code(child) == 0
    del sys.modules["slow_library"]


def test_a_forked_child_polls_when_its_parent_would_have(stage):
    stage.release(A)
    resolver = stage.started(ttl=1000)
    stage.revoke(A.digest)
    resolver._feed.pool._ticked_at -= 1000
    resolver._feed.cache.awake_until -= 1000
    child = forked(lambda: wait_until(lambda: gets(resolver) == "revoked"))
    assert exit_code(child) == 0


def test_a_child_that_is_forked_just_after_a_freeze_catches_up_too(stage, gate):
    stage.release(A)
    resolver = stage.started()
    stage.revoke(A.digest)
    pool, parent = resolver._feed.pool, os.getpid()
    stage.store.before_request = lambda *request: gate.wait() if os.getpid() == parent else time.sleep(0.01)
    pool._ticked_at = resolver._feed.cache.awake_until = 0
    pool.keep_ticking()

    def check():
        with pytest.raises(Revoked):
            resolver.pin("shop", A.digest)

    child = forked(check)
    assert exit_code(child) == 0


def test_a_nudge_that_is_resting_at_the_close_reads_nothing(stage):
    stage.release(A)
    resolver = stage.started()
    resolver.nudge(wait=30)
    refreshes = resolver._feed.nudge(None, None, None)
    resolver.close()
    assert [refresh.done.wait(30) for refresh in refreshes] == [True, True]
    assert [refresh.started for refresh in refreshes] == [math.inf, math.inf]


def test_a_policy_that_arrives_after_the_close_has_no_label_read(stage, gate):
    stage.release(A, B)
    activated = []
    resolver = stage.started(on_activate=lambda release: activated.append(release.bundle_digest))
    stage.rollback()
    stage.revoke(B.digest)
    stage.on_policy_request(gate.wait)
    read = resolver._feed.config.follower.refresh()
    resolver.close()
    gate.set()
    assert read.done.wait(30)
    assert activated == [B.digest]


def test_a_closed_resolver_pins_nothing_by_a_policy_that_it_no_longer_follows(stage):
    stage.release(A)
    resolver = stage.started()
    resolver.close()
    stage.revoke(A.digest)
    with pytest.raises(UsageError, match="closed"):
        resolver.pin("shop", A.digest)


def test_a_resolver_that_nobody_closed_is_collected(published_on_disk):
    stage = published_on_disk
    stage.release(A)
    pool = weakref.ref(Resolver(stage.location, trust=stage.root_file, preload="shop")._feed.pool)
    wait_until(lambda: gc.collect() >= 0 and pool() is None)
