"""A writer finds every run, on registries that page, lag or list no tags, and at a cost that history does not raise."""

import pytest

from catalogctl.model.errors import Denied, GateClosed
from catalogctl.model.limits import MAX_REFERRERS
from catalogctl.model.statement import EvalPredicate
from catalogctl.model.tags import evidence_tag_prefix, record_signature_tag, record_tag
from catalogctl.store.content_checks import ReadsLag
from catalogctl.store.open import open_store
from tests.support.evaluated import evaluate, gated
from tests.support.fake_registry import FakeRegistry
from tests.support.http_server import error
from tests.support.memory_store import MemoryStore
from tests.support.world import DOMAIN, PRODUCT, A, B, World


@pytest.fixture
def fake():
    with FakeRegistry() as fake:
        yield fake


@pytest.fixture
def world(fake):
    world = World(open_store(fake.url), **gated(minScore=0.8, maxDrop=0.5))
    evaluate(world, A)
    world.promote(A)
    return world


def add_history(fake, moves):
    """Adds tags that sort before and after those of statements."""
    tags = fake.store.repository(PRODUCT).tag_map
    for number in range(moves):
        digest = f"sha256:{number:064x}"
        for tag in (record_tag("dev", number), evidence_tag_prefix(digest) + "0", record_signature_tag(digest)):
            tags[tag] = A.digest


def test_a_promotion_takes_as_many_pages_after_2000_moves_as_after_200(fake, world, monkeypatch):
    fake.sorts_tags, fake.page_size = True, 100
    evaluate(world, B)
    paths, answer, counts = [], fake.answer, []
    monkeypatch.setattr(fake, "answer", lambda exchange: paths.append(exchange.path) or answer(exchange))
    for moves, cell in ((200, "us/acme"), (2000, "us/globex")):
        add_history(fake, moves)
        paths.clear()
        world.store = open_store(fake.url)
        world.promote(B, f"shop/{cell}:production")
        counts.append(sum("/tags/list" in path for path in paths))
    assert counts == [4, 4]


@pytest.mark.parametrize("habit", [{}, {"sorts_tags": True}, {"sorts_tags": True, "drops_after_last": 1}])
@pytest.mark.parametrize("page_size", [1, 2, 3, 50])
def test_no_way_of_paging_hides_a_run_that_only_its_tag_shows(fake, world, habit, page_size):
    fake.store.immutable_tags = True
    evaluate(world, B)
    evaluate(world, B, range(5))
    add_history(fake, 20)
    vars(fake).update(habit, page_size=page_size)
    world.store, prefix = open_store(fake.url), evidence_tag_prefix(B.digest)
    wanted = [tag for tag in fake.store.repository(PRODUCT).tags() if tag.startswith(prefix)]
    assert world.reader().product(PRODUCT).downloads.evidence_tags(B.digest) == wanted
    with pytest.raises(GateClosed, match="5 of 10"):
        world.promote(B)


@pytest.mark.parametrize("status", [403, 404, 405])
def test_a_registry_that_lists_referrers_need_not_list_tags(fake, world, status):
    fake.store.referrers_api, fake.tag_list_refusal = True, error(status, "UNSUPPORTED")
    world.store = open_store(fake.url)
    evaluate(world, B)
    evaluate(world, B, range(5))
    with pytest.raises(GateClosed, match="5 of 10"):
        world.promote(B)
    evaluate(world, B)
    world.promote(B)
    assert world.served() == B


@pytest.mark.parametrize("status", [403, 404])
def test_with_neither_list_a_forward_move_is_refused_and_an_undo_is_not(fake, world, status):
    evaluate(world, B)
    world.promote(B)
    fake.tag_list_refusal = error(status, "UNSUPPORTED")
    with pytest.raises(Denied, match="a failed eval could be missed"):
        world.promote(B, "shop/eu:production")
    world.rollback()
    assert world.served() == A


def test_attest_does_not_succeed_while_no_list_shows_the_run(fake, world, monkeypatch):
    fake.store.immutable_tags = True
    evaluate(world, B)
    repository = fake.store.repository(PRODUCT)
    monkeypatch.setattr(repository, "tags", repository.tags().copy)
    monkeypatch.setattr("catalogctl.store.lag.MAX_WAIT_SECONDS", 0.5)
    with pytest.raises(ReadsLag, match="the run in a list"):
        evaluate(world, B, range(5))


@pytest.mark.parametrize("habit", ["referrers_api", "immutable_tags"])
def test_a_bundle_with_years_of_nightly_runs_can_be_promoted(habit):
    world = World(MemoryStore(**{habit: True}), **gated(minScore=0.8))
    world.push(A)
    for night in range(MAX_REFERRERS):
        run = EvalPredicate(DOMAIN, PRODUCT, world.now, "junit", 10, 10, f"sha256:{night:064x}", True, None)
        world.attest("evaluator", run, A.artifact)
        world.wait(days=1)
    world.promote(A)
    assert world.served() == A
