"""Check 16: the move was made outside every freeze."""

from datetime import timedelta

import pytest

from catalogctl.model.errors import GateClosed
from tests.verify.scene import SECOND, START, A, Scene, failed, names_of, passed

END = START + timedelta(days=1)


def frozen():
    windows = [{"from": "2029-06-01", "to": "2029-06-02"}, {"from": "2030-01-01", "to": "2030-01-02"}]
    return Scene(production={"freeze": windows})


@pytest.mark.parametrize("time", [START - SECOND, END])
def test_a_move_before_the_start_or_at_the_end_passes_even_when_read_in_the_freeze(time):
    scene = frozen()
    scene.promote(A, time=time)
    passed(scene.verdict(), "freeze")


@pytest.mark.parametrize("time", [START, END - SECOND])
def test_a_move_in_the_freeze_fails_even_when_read_after_it(time):
    scene = frozen()
    scene.promote(A, time=time)
    scene.now = END + SECOND
    error = failed(scene.verdict(), "freeze", GateClosed, "from 2030-01-01T00:00:00Z to 2030-01-02T00:00:00Z")
    assert error.hint.startswith("Promote after it ends.")


def test_a_rollback_skips_it():
    scene = frozen()
    scene.rollback(scene.promote(A))
    assert scene.verdict().ok and "freeze" not in names_of(scene.verdict())
