from datetime import timedelta

import pytest

from catalogctl.model.errors import Conflict, GateClosed, Held, NotFound, Unreachable
from catalogctl.release.apply import apply_releases
from catalogctl.release.apply_plan import Waiting
from catalogctl.release.promote_request import Overrides
from catalogctl.source.releases_yaml import ReleaseEntry
from tests.support.world import US, A, B, C, World, bundle

CANARY = "shop/us:canary"
OTHER = bundle("other", product="hotel")


def want(item, label="production", cells=("us",), percent=None):
    return ReleaseEntry(
        item.product, label, item.digest, tuple(cells), percent=percent or (5 if label == "canary" else None)
    )


def apply(world, *releases, **options):
    return apply_releases(world.context(**options), releases, Overrides(new_cell=True))


def writes(world, *releases, **options):
    return [r for r in world.requests_of(lambda: apply(world, *releases, **options)) if r.operation.startswith("put")]


def converges(world, *releases):
    """The dry run foretells the run, and a second run writes nothing."""
    assert not writes(world, *releases, dry_run=True)
    planned, applied = apply(world, *releases, dry_run=True), apply(world, *releases)
    assert not planned.problems and not applied.problems
    assert [move.changed for move in planned.moves] == [move.changed for move in applied.moves]
    assert not writes(world, *releases)
    return [move.changed for move in applied.moves]


@pytest.fixture
def world():
    world = World()
    world.push(A, B, C, OTHER)
    return world


def test_one_record_for_each_product_and_label_and_the_rest_is_left_alone(world):
    world.promote(C, "shop/asia:production")
    assert converges(world, want(A), want(B, cells=["eu", "uk"]), want(OTHER)) == [True] * 4
    state = world.head().state
    assert {scope: (entry.bundle, entry.seq) for scope, entry in state.entries.items()} == {
        "asia": (C.digest, 1),
        "us": (A.digest, 2),
        "eu": (B.digest, 2),
        "uk": (B.digest, 2),
    }


def test_every_problem_is_listed_and_nothing_is_written(world):
    cells = [f"cell-{number}" for number in range(40)]
    for item in (A, B):
        apply(world, want(item, cells=cells))
    for cell in cells[:8]:
        world.rollback(f"shop/{cell}:production", key="on-call")
    world.set_policy(labels={"staging": {"eval": True}})
    releases = [want(A, "staging"), want(bundle("new"), cells=["eu"]), want(B, cells=cells), want(OTHER)]
    assert not writes(world, *releases)
    applied = apply(world, *releases)
    assert [type(problem) for problem in applied.problems] == [Held, NotFound, GateClosed]
    assert [move.ref.scope for move in applied.moves if isinstance(move.problem, Held)] == cells[:8]
    assert not any(move.changed for move in applied.moves)


def test_production_follows_staging_in_one_run_whatever_the_order(world):
    world.set_policy(labels={"production": {"after": {"label": "staging", "soak": "0s"}}})
    assert converges(world, want(A), want(A, "staging")) == [True, True]
    assert world.refusal(history=True) is None


def test_a_soak_starts_now_and_production_follows_in_a_later_run(world):
    world.set_policy(labels={"production": {"after": {"label": "staging", "soak": "1h"}}})
    releases = want(A), want(A, "staging"), want(B, "canary")
    applied = apply(world, *releases)
    assert [move.changed for move in applied.moves] == [False, True, False]
    assert {type(problem) for problem in applied.problems} == {Waiting}
    assert not writes(world, *releases)
    world.wait(hours=1)
    assert converges(world, *releases) == [True, False, True]


@pytest.mark.parametrize(("gate", "staged"), [({}, B), ({"eval": True}, A)])
def test_only_a_soak_that_the_file_supplies_lets_the_rest_go_ahead(world, gate, staged):
    world.set_policy(labels={"production": {"after": {"label": "staging", "soak": "1h"}, **gate}})
    assert not writes(world, want(A), want(staged, "staging"))


def test_a_canary_runs_beside_the_production_entry_of_the_same_run(world):
    assert converges(world, want(C, "canary"), want(A)) == [True, True]
    assert converges(world, want(C, "canary"), want(B)) == [True, True]
    assert world.served(CANARY).digest == C.digest


def test_a_killed_run_is_finished_by_the_next():
    for step in range(1000):
        world = World()
        world.push(A, B, C)
        apply(world, want(C, "canary"), want(A))
        killed = world.killed_at(step, lambda world=world: apply(world, want(C, "canary"), want(B)))
        assert not apply(world, want(C, "canary"), want(B)).problems
        assert (world.served().digest, world.served(CANARY).digest) == (B.digest, C.digest)
        if not killed:
            break
    assert 10 < step < 999


def test_a_canary_that_reached_production_never_starts_again(world):
    converges(world, want(B, "canary"), want(A))
    assert converges(world, want(B, "canary"), want(B)) == [False, True]
    assert converges(world, want(B, "canary"), want(C)) == [False, True]


def test_a_canary_that_someone_else_ended_stays_ended_until_the_file_says_so(world):
    world.promote(A)
    converges(world, want(B, "canary"))
    world.promote(C)
    assert converges(world, want(B, "canary")) == [False]
    assert converges(world, want(B, "canary"), want(C)) == [True, False]


def test_an_aborted_canary_is_held(world):
    converges(world, want(B, "canary"), want(A))
    world.abort(key="on-call")
    assert [type(problem) for problem in apply(world, want(B, "canary"), want(A)).problems] == [Held]


@pytest.mark.parametrize("soak", ["0s", "30m"])
def test_production_after_canary(world, soak):
    world.promote(A)
    world.set_policy(labels={"production": {"after": {"label": "canary", "soak": soak}}})
    releases = want(B), want(B, "canary")
    assert [move.changed for move in apply(world, *releases).moves] == [soak == "0s", True]
    world.wait(minutes=30)
    converges(world, *releases)
    assert world.served().digest == B.digest


def test_a_file_that_stood_still_does_not_undo_a_break_glass(world):
    converges(world, want(A))
    world.promote(B, US, break_glass=timedelta(hours=1), key="on-call", reason="outage")
    assert [type(problem) for problem in apply(world, want(A)).problems] == [Conflict]
    assert [type(problem) for problem in apply(world, want(C)).problems] == [Conflict]
    world.wait(hours=1)
    assert converges(world, want(A)) == [True]


def test_a_failed_write_is_reported_beside_the_labels_that_moved(world):
    def refuse(operation, reference):
        if operation == "put_manifest" and reference.startswith("production"):
            raise Unreachable("down")

    world.store.before_request = refuse
    applied = apply(world, want(A, "staging"), want(A), want(B, "canary"))
    assert [move.changed for move in applied.moves] == [True, False, False]
    assert [problem.exit_code for problem in applied.problems] == [5]
