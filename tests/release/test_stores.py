"""Writers that really run at once, each with its own connection, on both back ends."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from catalogctl.model.errors import Conflict
from catalogctl.store.open import open_store
from tests.support.world import A, B, World, bundle


@pytest.fixture(params=["directory", "registry"])
def world(request, tmp_path):
    location = str(tmp_path) if request.param == "directory" else request.getfixturevalue("registry_location")
    with closing(open_store(location)) as store:
        yield World(store)


def at_once(world, promotions):
    """The error of each, or None."""

    def promote(options):
        with closing(open_store(world.store.location)) as store:
            world.promote(reader=replace(world.reader(sleep=time.sleep), store=store), **options)

    with ThreadPoolExecutor(len(promotions)) as pool:
        return [future.exception() for future in [pool.submit(promote, options) for options in promotions]]


@pytest.mark.slow
def test_eight_writers_of_eight_cells_all_succeed(world):
    cells = [f"cell-{number}" for number in range(8)]
    world.release(A, scopes=cells)
    world.push(B)
    assert at_once(world, [{"item": B, "scopes": [cell]} for cell in cells]) == [None] * 8
    assert [result.bundle for result in world.verify("shop:production", history=True) if result.ok] == [B] * 8


def test_one_of_four_with_the_same_expect_succeeds(world):
    rivals = [bundle(f"rival {number}") for number in range(4)]
    world.release(A)
    world.push(*rivals)
    errors = at_once(world, [{"item": item, "expect": A.digest} for item in rivals])
    assert [type(error) for error in errors if error] == [Conflict] * 3
    assert world.served() == rivals[errors.index(None)]
    world.rollback()
    assert world.served() == A


def test_a_claim_that_was_sent_twice_wins_no_round(fake_registry):
    """Its first copy could land after a rival's claim, and make both writers the winner."""
    with closing(open_store(f"{fake_registry.url}/catalog")) as store:
        world = World(store)
        world.push(A)
        fake_registry.inject("lost-answer", when=lambda sent: sent.method == "PUT" and sent.path.endswith(".1.claim"))
        assert [moved.seq for moved in world.promote(A)] == [2]
        assert world.served() == A
