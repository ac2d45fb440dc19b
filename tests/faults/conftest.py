import pytest

pytest.register_assert_rewrite("tests.faults.trial")

from tests.faults.launcher import Launcher  # noqa: E402
from tests.faults.scenarios import Checkouts  # noqa: E402
from tests.faults.trial import Ground  # noqa: E402


@pytest.fixture(scope="session")
def checkouts(tmp_path_factory):
    return Checkouts(tmp_path_factory.mktemp("checkouts"))


@pytest.fixture(scope="session")
def directories(checkouts):
    return Ground(checkouts, checkouts.folder, lambda name: str(checkouts.folder / name))


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("launcher")) as launcher:
        yield launcher
