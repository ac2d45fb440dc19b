"""A reader's empty folder, and the team that many pages take the reader to be part of."""

import pytest

from tests.docs.model import EchoModel
from tests.docs.scenes import REGISTRY, Team
from tests.docs.walk import Desk


@pytest.fixture
def desk(tmp_path):
    with EchoModel() as model:
        yield Desk.empty(tmp_path, model.url)


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    return Team.starter(tmp_path_factory.mktemp("starter"))


@pytest.fixture
def team_in(desk, starter, registry_location):
    desk.values[REGISTRY] = registry_location
    return lambda folder: starter.copy_to(folder, registry_location)


@pytest.fixture
def team(team_in, tmp_path):
    """Its checkout is not on the desk."""
    return team_in(tmp_path / "checkout")
