"""An undo and a promotion overlap at every one of their requests, and the undo wins."""

import copy
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from catalogctl.model.errors import Conflict
from tests.support.cli import COMMAND
from tests.support.world import A, B, World, bundle, tool
from tests.undo.desk import LIFT, at, refusal

CANARY, STAGING, ACME = "shop/us:canary", "shop/us:staging", "shop/us/acme:production"
SAME_CHANGE = bundle("B", tools=[tool()])

# By name: where B is, and is undone; then what is promoted, and where to.
RACES = {
    "abort against production": (CANARY, B, "shop/us:production"),
    "abort against the same change": (CANARY, SAME_CHANGE, "shop/us:production"),
    "staging against production": (STAGING, B, "shop/us:production"),
    "staging against canary": (STAGING, B, CANARY),
    "tenant against its cell": (ACME, B, "shop/us:production"),
    "tenant against its cell's canary": (ACME, B, CANARY),
}


def overlap(world, outer, inner, step):
    """Runs all of `inner` just before request number `step` of `outer`. False if `outer` made fewer requests."""
    requests = count()

    def before_request(operation, reference):
        if next(requests) == step:
            world.store.before_request = None
            inner()

    world.store.before_request = before_request
    outer()
    has_run, world.store.before_request = world.store.before_request is None, None
    return has_run


class Race:
    def __init__(self, start, undone, item, target):
        self.world = copy.copy(start)
        self.world.store = copy.copy(start.store)
        self.world.store.repositories, self.world.store.requests = {}, []
        for name in ("blobs", "manifests", "tag_map"):
            setattr(self.world.repo, name, dict(getattr(start.repo, name)))
        self.undone, self.item, self.target = undone, item, target
        self.refused = False
        self.warnings = []

    def promote(self):
        try:
            self.world.promote(self.item, self.target, percent=100 if self.target == CANARY else None)
        except Conflict:
            self.refused = True

    def undo(self):
        reader = self.world.reader()
        reader.warn = self.warnings.append
        self.world.rollback(self.undone, reader=reader)

    @property
    def served(self):
        return self.world.served(ACME, sticky="key")


def start_of(undone):
    world = World()
    world.release(A)
    world.release(A, ref=STAGING)
    world.push(SAME_CHANGE)
    world.release(B, ref=undone, percent=5 if undone == CANARY else None)
    return world


def outcomes(name, outer, inner):
    """Runs the race at each request of `outer`, and returns the steps at which the promotion stood."""
    undone, item, target = RACES[name]
    start, stood = start_of(undone), []
    for step in count():
        race = Race(start, undone, item, target)
        if not overlap(race.world, getattr(race, outer), getattr(race, inner), step):
            break
        for label in ("shop:production", "shop:staging"):
            assert race.world.refusal(label, history=True) is None, step
        if race.served != A:
            assert (race.served, race.refused) == (item, False), step
            assert item != B or any("is still" in warning for warning in race.warnings), step
            stood.append(step)
    assert step > 10
    return stood


def requests_alone(name, command):
    race = Race(start_of(RACES[name][0]), *RACES[name])
    return race.world.requests_of(getattr(race, command))


def first_write(requests):
    return next(step for step, request in enumerate(requests) if request.operation.startswith("put"))


def landing_of(requests):
    """The step that puts a promotion's record."""
    [landing] = (
        step
        for step, request in enumerate(requests)
        if request.operation == "put_manifest" and re.fullmatch(r"(production|canary)\.\d+", request.reference)
    )
    return landing


@pytest.mark.parametrize("name", RACES)
def test_a_promotion_stands_only_if_its_record_landed_before_the_undo_began(name):
    landing = landing_of(requests_alone(name, "promote"))
    assert all(step > landing for step in outcomes(name, "promote", "undo"))


@pytest.mark.parametrize("name", RACES)
def test_a_promotion_stands_only_if_it_ended_before_the_undo_had_read_the_labels(name):
    stood = outcomes(name, "undo", "promote")
    assert stood == list(range(len(stood)))
    assert len(stood) < first_write(requests_alone(name, "undo"))


def test_an_abort_between_a_promotions_plan_and_its_first_write():
    name = "abort against production"
    race = Race(start_of(CANARY), *RACES[name])
    assert overlap(race.world, race.promote, race.undo, first_write(requests_alone(name, "promote")))
    assert (race.refused, race.world.served()) == (True, A)


def interleave(race, promotion_step, undo_step):
    """Each runs up to its step in turn, and then to its end. The undo's steps count from its first write."""
    undo_is_waiting, promotion_has_ended = threading.Event(), threading.Event()
    promoter, of_promotion, of_undo, undoing = threading.current_thread(), count(), [], []

    def before_request(operation, reference):
        if threading.current_thread() is not promoter:
            if of_undo or operation.startswith("put"):
                of_undo.append(reference)
            if len(of_undo) == undo_step + 1:
                undo_is_waiting.set()
                assert promotion_has_ended.wait(30)
        elif next(of_promotion) == promotion_step:
            undoing.append(pool.submit(race.undo))
            undoing[0].add_done_callback(lambda future: undo_is_waiting.set())
            assert undo_is_waiting.wait(30)

    race.world.store.before_request = before_request
    with ThreadPoolExecutor(1) as pool:
        try:
            race.promote()
        finally:
            promotion_has_ended.set()
        undoing[0].result()
    race.world.store.before_request = None


@pytest.mark.parametrize("name", ["abort against production", "staging against production", "staging against canary"])
def test_the_undo_wins_when_both_have_begun_to_write(name):
    start = start_of(RACES[name][0])
    promotion, undo = requests_alone(name, "promote"), requests_alone(name, "undo")
    for undo_step in range(len(undo) - first_write(undo)):
        for promotion_step in (first_write(promotion), landing_of(promotion)):
            race = Race(start, *RACES[name])
            interleave(race, promotion_step, undo_step)
            assert race.served == A, (promotion_step, undo_step)


def test_lift_hold_on_a_rollout_does_not_cover_an_undo_made_after_it_began(desk):
    desk.promote(desk.first, "--cell", "us-west")
    desk.promote(desk.first, "--cell", "us-west", to="staging")
    desk.set_spec(cells=["us-east", "us-west"])
    desk.update("catalog.yaml", waves=[{"cells": ["us-east"]}, {"cells": ["us-west"]}])
    bad = desk.push("Refund everything.")
    desk.promote(bad, "--cell", "us-west", to="staging")
    undo = shlex.join(
        [
            *COMMAND,
            "rollback",
            at("us-west", "staging"),
            "-C",
            str(desk.cwd),
            "--key",
            str(desk.cwd / "keys/release.key"),
        ]
    )
    assert refusal(desk.forward("rollout", "--check", undo, *LIFT)) == ("held", 4)
    assert desk.gets("us-west") == desk.first
