"""One writer on a registry whose reads lag, on a clock that only sleeping moves."""

import os

import pytest

from catalogctl.model.errors import Rewound
from catalogctl.model.tags import LAG_NOTICE_TAG
from catalogctl.publish.push import Publisher, push
from catalogctl.source.draft import Draft
from catalogctl.store.content_checks import MissingContent, ReadsLag
from catalogctl.store.lag import MAX_WAIT_SECONDS, MIN_SETTLE_SECONDS, LagWatch
from tests.support.world import PRODUCT, A, B, C, World


class LaggingWorld(World):
    """Production has had A and then B. For `lag` seconds, a tag reads as it was and a new blob is unknown."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.release(A, B)
        self.seconds, self.lag = 0, 0
        self._tags, self._blobs = {}, {}
        repo = self.repo
        self._resolve, self._put_manifest, self._put_blob = repo._resolve, repo.put_manifest, repo.put_blob
        monkeypatch.setattr(repo, "_resolve", self._stale_tag)
        monkeypatch.setattr(repo, "put_manifest", self._late_manifest)
        monkeypatch.setattr(repo, "put_blob", self._late_blob)

    def sleep(self, seconds):
        self.seconds += seconds

    def client(self, memory=None, settle=0):
        reader = self.reader(memory, settle, self.sleep)
        reader.lag.timer = lambda: self.seconds
        return reader

    def timed(self, command, *arguments, memory=None, settle=0):
        start = self.seconds
        command(*arguments, reader=self.client(memory, settle))
        return self.seconds - start

    def doors(self):
        return sum(tag.endswith(".door") for tag in self.repo.tag_map)

    def _stale_tag(self, operation, reference):
        digest = self._resolve(operation, reference)
        before, until = self._tags.get(reference, (None, 0))
        return before if self.seconds < until else digest

    def _late_manifest(self, data, tag=None):
        if any(digest in data.decode() and self.seconds < until for digest, until in self._blobs.items()):
            raise MissingContent("unknown blob", place=PRODUCT)
        self._tags[tag] = self.repo.tag_map.get(tag), self.seconds + self.lag
        return self._put_manifest(data, tag)

    def _late_blob(self, data):
        known = set(self.repo.blobs)
        self._put_blob(data)
        self._blobs |= dict.fromkeys(self.repo.blobs.keys() - known, self.seconds + self.lag)


@pytest.fixture
def world(monkeypatch):
    return LaggingWorld(monkeypatch)


def test_without_lag_a_move_never_sleeps_and_leaves_no_mark(world):
    memory = world.memory()
    assert world.timed(world.rollback, memory=memory) == 0
    assert not memory.lag_mark.exists()
    assert LAG_NOTICE_TAG not in world.repo.tag_map


@pytest.mark.parametrize(("lag", "limit"), [(0.2, 6), (1, 8), (5, 35)])
def test_a_writer_with_no_setting_waits_and_leaves_no_empty_round(world, lag, limit):
    world.lag = lag
    assert world.timed(world.rollback) < limit
    assert world.served() == A
    assert world.doors() == 3


def test_the_next_command_is_careful_from_its_start(world):
    memory, world.lag = world.memory(), 1
    world.timed(world.rollback, memory=memory)
    del world.repo.tag_map[LAG_NOTICE_TAG]
    world.lag = 0
    assert world.timed(world.renew, memory=memory) == 4 * MIN_SETTLE_SECONDS
    assert world.timed(lambda reader: reader.head(PRODUCT, "production"), memory=memory) == 0
    os.utime(memory.lag_mark, (0, 0))
    assert world.timed(world.renew, memory=memory) == 0


def test_another_machine_is_careful_for_a_week(world):
    world.lag = 1
    world.timed(world.rollback)
    world.sleep(1)
    world.lag = 0
    assert world.timed(world.renew) == 3 * MIN_SETTLE_SECONDS
    world.wait(days=7)
    assert world.timed(world.renew) == 0


def test_a_notice_that_is_none_is_passed_over(world):
    world.repo.tag_map[LAG_NOTICE_TAG] = A.digest
    assert world.timed(world.rollback) == 0


def test_a_single_miss_is_not_remembered(tmp_path):
    watch, answers = LagWatch(sleep=lambda seconds: None, mark=tmp_path / "mark"), iter([None, "there", "there"])
    assert watch.read_after_write(lambda: next(answers), bool, "the tag") == "there"
    assert watch.settle == MIN_SETTLE_SECONDS
    assert not watch.mark.exists()


def test_a_lag_that_shows_only_after_the_door_gives_the_round_up(world):
    def start_lagging(operation, reference):
        if (operation, reference) == ("get_manifest", "production.3.claim"):
            world.lag = 1

    world.store.before_request = start_lagging
    assert world.rollback(reader=world.client())[0].seq == 4


def test_a_write_that_never_shows_is_an_error(world):
    world.lag = 3600
    with pytest.raises(ReadsLag, match=r"after 30 s it does not show the tag production\.3\.claim"):
        world.timed(world.rollback)
    assert MAX_WAIT_SECONDS <= world.seconds < 2 * MAX_WAIT_SECONDS
    assert world.doors() == 2


def test_a_push_ends_when_a_promotion_can_find_it(world):
    world.lag = 1
    publisher = Publisher(world.store, world.keys["publisher"], world.policy, lag=world.client().lag)
    push(publisher, [Draft(PRODUCT, "bundles/shop.yaml", C)])
    assert world.served(C) == C


def test_a_remembered_record_that_does_not_show_yet_is_waited_for(world):
    memory = world.memory()
    world.rollback(memory=memory)
    for tag in ("production", "production.3"):
        world._tags[tag] = None, 1
    assert world.client(memory).head(PRODUCT, "production").seq == 3
    del world.repo.tag_map["production"], world.repo.tag_map["production.3"]
    with pytest.raises(Rewound):
        world.client(memory).head(PRODUCT, "production")


@pytest.mark.parametrize("empty_rounds", [0, 1, 40])
def test_settle_is_paid_once_for_a_read_and_not_for_each_empty_round(world, empty_rounds):
    for seq in range(3, 3 + empty_rounds):
        world.open_door("production", seq)
    assert world.timed(lambda reader: reader.product(PRODUCT).view("production"), settle=3) == 3
    rounds = world.reader().product(PRODUCT).rounds("production")
    assert len(world.requests_of(lambda: rounds.nothing_after(2, 2 + empty_rounds))) == (2 if empty_rounds else 1)
    assert world.timed(world.rollback, settle=3) < (15.1 if empty_rounds else 12.1)
    assert world.served() == A


def test_a_record_in_a_round_without_a_door_is_not_overwritten(world):
    world.push(C)
    world.promote(C, "shop/eu:production")
    del world.repo.tag_map["production.3.door"], world.repo.tag_map["production"]
    world.rollback()
    assert (world.served(), world.served("shop/eu:production")) == (A, C)


def test_the_tag_of_the_label_is_put_once_although_it_does_not_show(world):
    world.open_door("production", 3)
    world.lag = 1
    requests = world.requests_of(lambda: world.timed(world.rollback))
    assert requests.count(("put_manifest", "production", PRODUCT)) == 1
