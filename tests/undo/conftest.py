import pytest

from tests.gates.team import Clock
from tests.resolver.conftest import stage
from tests.support.world import world
from tests.undo.desk import Desk

__all__ = ["stage", "world"]


@pytest.fixture
def desk(tmp_path):
    """The bundle `desk.first` is in production in all three cells."""
    desk = Desk.open(tmp_path)
    desk.first = desk.release(None, "--all-cells")
    return desk


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)
