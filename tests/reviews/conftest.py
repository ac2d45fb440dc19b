import shutil

import pytest

from tests.reviews.gitea_team import Team
from tests.reviews.stand_ins import Checkout, StandInGitHub, StandInGitLab
from tests.support.cli import Cli
from tests.support.gitea import Gitea


@pytest.fixture(scope="session")
def new_catalog(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COSIGN_PASSWORD", raising=False)
        Cli(folder)("init", "--team")
    return folder


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for name in ("GITHUB_SERVER_URL", "CI_SERVER_URL", "GH_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def github(new_catalog, tmp_path):
    with StandInGitHub() as forge:
        yield Checkout(shutil.copytree(new_catalog, tmp_path / "catalog"), forge)


@pytest.fixture
def gitlab(new_catalog, tmp_path):
    with StandInGitLab() as forge:
        yield Checkout(shutil.copytree(new_catalog, tmp_path / "catalog"), forge)


@pytest.fixture
def team(tmp_path):
    with Gitea() as gitea:
        yield Team(gitea, tmp_path / "catalog")
