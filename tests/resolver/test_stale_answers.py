"""A registry that hides a move, and a process that was frozen."""

import asyncio
import time

import pytest

from tests.support.stage import NEVER, gets, metric, problems, wait_for_background_reads
from tests.support.world import A, B, C

LKG = "last-known-good"
FEW = 8


def poll(resolver, times=1):
    for _ in range(times):
        resolver._feed.pool.refreshers["shop", "production"].refresh().done.wait()


@pytest.fixture
def cached(stage_at, fake_registry):
    """A stage that writes past the registry's cache, which only resolvers read through."""
    stage = stage_at(f"{fake_registry.url}/catalog")
    stage.store.close()
    stage.store.repository = lambda product: fake_registry.store.repository_at(f"catalog/{product}")
    stage.store.expect_products = fake_registry.store.expect_products
    stage.release(A, B)
    return stage


def test_a_cache_of_404s_hides_a_rollback_for_four_polls_at_most(cached, fake_registry):
    fake_registry.miss_cache_seconds = 1800
    resolver = cached.started()
    poll(resolver, 20)
    for move, text in ((cached.rollback, "A"), (lambda: cached.release(C), "C"), (cached.rollback, "A")):
        move()
        poll(resolver, 5)
        assert (gets(resolver), problems(resolver)) == ((text, "published"), set())


def test_a_cache_of_404s_does_not_hide_an_abort(cached, fake_registry):
    cached.canary(C, percent=50)
    fake_registry.miss_cache_seconds = 1800
    resolver = cached.started()
    assert resolver.status().cells[0].canary_digest == C.digest
    cached.abort()
    poll(resolver, FEW)
    assert resolver.status().cells[0].canary_digest is None


def test_a_nudge_gets_past_a_cache_of_404s_and_tags_and_the_worker_then_doubts_it(cached, fake_registry):
    fake_registry.miss_cache_seconds = fake_registry.tag_cache_seconds = 1800
    resolver = cached.started()
    poll(resolver, FEW)
    cached.rollback()
    assert resolver.nudge("shop", "production", wait=30).cells[0].bundle_digest == A.digest
    poll(resolver, FEW)
    assert (gets(resolver), problems(resolver)) == (("A", LKG), {"stale"})
    fake_registry.miss_cache_seconds = fake_registry.tag_cache_seconds = 0
    fake_registry.cache.clear()
    poll(resolver, FEW)
    assert (gets(resolver), problems(resolver)) == (("A", "published"), set())


@pytest.mark.parametrize(
    ("age", "aged", "expected"),
    [
        (4 * NEVER + 1, {200, 404}, (LKG, {"stale"})),
        (4 * NEVER, {200, 404}, ("published", set())),
        ("soon", {200, 404}, ("published", set())),
        (4 * NEVER + 1, {200}, ("published", set())),
    ],
)
def test_a_cache_that_gives_its_age_is_believed_for_four_ttls(cached, fake_registry, age, aged, expected):
    def with_age(exchange):
        answer = fake_registry.answer(exchange)
        if answer.status in aged:
            answer.headers["Age"] = age
        return answer

    fake_registry.inject(with_age, times=None)
    resolver = cached.started()
    poll(resolver)
    assert (gets(resolver)[1], problems(resolver)) == expected
    assert metric(resolver, "catalog_reload_failing") == len(expected[1])
    assert {each.headers["Cache-Control"] for each in fake_registry.log if "/production" in each.path} == {"no-cache"}
    cached.rollback()
    poll(resolver)
    assert gets(resolver) == ("A", expected[0])
    fake_registry.reset()
    poll(resolver)
    assert (gets(resolver), problems(resolver)) == (("A", "published"), set())


@pytest.mark.parametrize("immutable", [False, True])
def test_a_lost_door_is_passed(stage, immutable):
    stage.store.immutable_tags = immutable
    stage.release(A, B)
    resolver = stage.started()
    stage.rollback()
    del stage.repo.tag_map["production.3.door"]
    poll(resolver, FEW)
    assert gets(resolver)[0] == "A"


def test_a_record_that_fails_behind_a_lost_door_is_reported_for_as_long_as_it_stands(stage):
    stage.release(A)
    resolver = stage.started()
    stage.push(B)
    forged = stage.forge({"us": stage.change(B)}, key="stranger")
    stage.repo.tag_map["production"] = forged.digest
    del stage.repo.tag_map["production.2.door"]
    poll(resolver, 4)
    for _ in range(FEW):
        assert (gets(resolver), problems(resolver)) == (("A", LKG), {"unreachable"})
        poll(resolver)


@pytest.mark.parametrize("immutable", [False, True])
@pytest.mark.parametrize("moves_after", [0, 1], ids=["restored", "restored-and-rolled-back"])
def test_a_restored_backup_is_reported(stage, immutable, moves_after):
    stage.store.immutable_tags = immutable
    stage.release(A, B)
    backup = dict(stage.repo.tag_map)
    stage.release(C)
    resolver = stage.started()
    poll(resolver, FEW)
    stage.repo.tag_map = backup
    if moves_after:
        stage.rollback()
    poll(resolver, FEW)
    assert (gets(resolver), problems(resolver)) == (("C", LKG), {"rewound"})


@pytest.mark.parametrize(("immutable", "most"), [(False, 0.375), (True, 0.5)])
def test_cross_checks_add_one_request_every_few_polls(stage, immutable, most):
    stage.store.immutable_tags = immutable
    stage.release(A, B)
    resolver = stage.started()
    poll(resolver, 16)
    wait_for_background_reads()
    assert 2 < len(stage.requests_of(lambda: poll(resolver, 48))) / 48 <= 2 + most
    assert (gets(resolver), problems(resolver)) == (("B", "published"), set())


@pytest.fixture
def thaw(monkeypatch):
    """Moves the wall clock on, as after a freeze during which the monotonic clock stood still."""

    def move_on(seconds):
        now = time.time

        def later():
            return now() + seconds

        for name in ("time.time", "catalogctl.runtime.resolver.time", "catalogctl.runtime.refresher_pool.time"):
            monkeypatch.setattr(name, later)

    return move_on


@pytest.mark.parametrize("ask", ["resolve", "aresolve", "held"])
def test_the_first_answer_after_a_freeze_has_the_rollback(stage, thaw, ask):
    stage.release(A, B)
    resolver = stage.started()
    for text, move in (("A", stage.rollback), ("C", lambda: stage.release(C))):
        move()
        stage.store.before_request = lambda *request: time.sleep(0.01)
        thaw(2 * NEVER)
        if ask == "held":
            release = resolver.held({"A": A, "C": C}[text].digest)
        elif ask == "aresolve":
            release = asyncio.run(resolver.aresolve("shop", "us"))
        else:
            release = resolver.resolve("shop", "us")
        assert (release.render()[0]["content"], release.source) == (text, "published")
        stage.up()


def test_after_a_freeze_a_silent_registry_is_waited_for_once_and_briefly(stage, thaw, gate):
    stage.release(A)
    resolver = stage.started(start_timeout=0.5)
    stage.store.before_request = lambda *request: gate.wait()
    thaw(5 * NEVER)
    assert resolver.status().cells[0].seconds_since_confirmed >= 5 * NEVER
    assert gets(resolver) == ("A", LKG)
    resolver._feed.pool.wait_if_frozen = pytest.fail
    assert gets(resolver) == ("A", LKG)


def test_a_refresh_from_before_the_freeze_confirms_nothing(stage, thaw, gate):
    stage.release(A, B)
    resolver = stage.started()
    refresher = resolver._feed.pool.refreshers["shop", "production"]
    answered, confirm = [], refresher._confirm

    def frozen_before_confirming(refresh):
        refresher._confirm = confirm
        answered.append(refresh)
        gate.wait()
        confirm(refresh)

    refresher._confirm = frozen_before_confirming
    old = refresher.refresh()
    while not answered:
        time.sleep(0.01)
    stage.rollback()
    thaw(5 * NEVER)
    assert gets(resolver) == ("A", "published")
    gate.set()
    old.done.wait()
    assert gets(resolver) == ("A", "published")
