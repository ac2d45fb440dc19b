"""An undo and a promotion overlap at every one of their requests, and the undo wins."""

import copy
from itertools import count

import pytest

from catalogctl.model.errors import Conflict
from tests.support.world import A, B, World, bundle, tool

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


@pytest.mark.parametrize("name", RACES)
def test_an_undo_in_the_middle_of_a_promotion(name):
    undone, item, target = RACES[name]
    start, outcomes = start_of(undone), []
    for step in count():
        race = Race(start, undone, item, target)
        if not overlap(race.world, race.promote, race.undo, step):
            break
        # The promotion may stand only if it had landed, and the undo told its user so.
        assert race.served == A or any("is still" in warning for warning in race.warnings), step
        assert race.world.refusal("shop:production", history=True) is None, step
        outcomes.append((race.refused, race.served))
    assert outcomes[0] == (True, A) and len(outcomes) > 10
    if undone != ACME:
        assert all(served == A for refused, served in outcomes if refused)


@pytest.mark.parametrize("name", RACES)
def test_a_promotion_in_the_middle_of_an_undo(name):
    undone, item, target = RACES[name]
    start = start_of(undone)
    for step in count():
        race = Race(start, undone, item, target)
        if not overlap(race.world, race.undo, race.promote, step):
            break
        assert race.served == A or any("is still" in warning for warning in race.warnings), step
        assert race.world.refusal("shop:production", history=True) is None, step
    assert step > 10


def test_an_abort_between_a_promotions_plan_and_its_first_write():
    start = start_of(CANARY)
    alone = Race(start, CANARY, B, "shop/us:production")
    requests = alone.world.requests_of(alone.promote)
    first_write = next(step for step, request in enumerate(requests) if request.operation.startswith("put"))
    race = Race(start, CANARY, B, "shop/us:production")
    assert overlap(race.world, race.promote, race.undo, first_write)
    assert (race.refused, race.world.served()) == (True, A)
