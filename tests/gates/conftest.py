import pytest

from tests.gates.team import Clock, Team
from tests.support.world import world  # noqa: F401


@pytest.fixture
def team(tmp_path):
    return Team.make(tmp_path / "shop", labels=None)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)
