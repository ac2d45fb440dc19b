import pytest

from catalogctl.store.open import open_store
from tests.gates.team import Team
from tests.support.world import World


@pytest.fixture
def team(tmp_path):
    return Team.make(tmp_path / "shop", labels=None)


@pytest.fixture
def operated(tmp_path):
    """A world on a directory store, with two operators."""
    world = World(open_store(str(tmp_path / "registry")))
    names = ["operator", "colleague"]
    world.set_policy(signers={name: {"key": world.pem(name)} for name in names}, roles={"operator": names})
    return world
