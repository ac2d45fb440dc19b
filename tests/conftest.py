"""What every test shares: a clean environment, seeded property tests, the example catalog and a real registry."""

import gc
import os
import uuid

import pytest
from hypothesis import settings

from tests.gates.team import Clock
from tests.support.catalog_files import copy_shop
from tests.support.fake_registry import FakeRegistry
from tests.support.peers import peer  # noqa: F401
from tests.support.published_stage import published_on_disk, published_stage  # noqa: F401
from tests.support.registry import RealRegistry
from tests.support.shop import Shop
from tests.support.stage import stage  # noqa: F401
from tests.support.world import world  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_CLEARED = ("CATALOG_", "COSIGN_", "GITHUB_", "GITLAB_CI", "OTEL_", "ACTIONS_ID_TOKEN_", "REGISTRY_AUTH_FILE")


def pytest_configure():
    # Importing the SDKs makes millions of objects that live to the end, and each full collection would walk them all.
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests spend about a third of their time waiting for servers, so there are more workers than cores."""
    return len(os.sched_getaffinity(0)) * 3 // 2


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _clean_environment(_homes, monkeypatch):
    """No test sees the user's memory, credentials or CI identity, or another test's."""
    for name in list(os.environ):
        if name.startswith(_CLEARED) and not name.startswith("CATALOG_TEST_"):
            monkeypatch.delenv(name)
    home = _homes / uuid.uuid4().hex
    (home / "docker").mkdir(parents=True)
    monkeypatch.setenv("CATALOG_STATE_DIR", str(home / "state"))
    monkeypatch.setenv("DOCKER_CONFIG", str(home / "docker"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home))


@pytest.fixture
def shop(tmp_path):
    """The example catalog with keys and no gates, to run commands in."""
    return Shop.make(tmp_path / "shop")


@pytest.fixture
def shop_folder(tmp_path):
    """Just the example's files."""
    return copy_shop(tmp_path / "shop")


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture(scope="session")
def real_registry(tmp_path_factory):
    with RealRegistry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def registry_location(real_registry):
    """`http://127.0.0.1:PORT/PREFIX`, with a prefix that no other test uses."""
    return f"{real_registry.url}/t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def fake_registry():
    with FakeRegistry() as registry:
        yield registry
