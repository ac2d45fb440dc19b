import json
import os
from pathlib import Path

import pytest

from catalogctl.store.open import open_store
from tests.support.artifacts import hasty_store
from tests.support.fake_registry import FakeRegistry, write_docker_config
from tests.support.memory_store import MemoryStore


@pytest.fixture
def docker_config():
    return Path(os.environ["DOCKER_CONFIG"])


@pytest.fixture(params=["directory", "memory", "real", "fake", "hosted"])
def store(request, tmp_path, docker_config):
    """Each back end. `hosted` is the fake with tokens, small pages and the referrers API."""
    if request.param == "directory":
        opened = open_store("registry", base=tmp_path)
    elif request.param == "memory":
        opened = MemoryStore()
    elif request.param == "real":
        opened = hasty_store(request.getfixturevalue("registry_location"))
    else:
        fake = request.getfixturevalue("fake_registry")
        if request.param == "hosted":
            fake.auth, fake.page_size, fake.single_post, fake.store.referrers_api = "token", 2, False, True
            write_docker_config(docker_config, auths={fake.host: {"auth": fake.basic}})
        opened = hasty_store(f"{fake.url}/team/catalog")
    yield opened
    opened.close()


@pytest.fixture
def repo(store):
    return store.repository("shop")


@pytest.fixture
def client(fake_registry):
    """The repository `shop` of the fake registry, through the registry client."""
    opened = hasty_store(fake_registry.url)
    yield opened.repository("shop")
    opened.close()


@pytest.fixture
def stored(fake_registry):
    """What the fake registry holds in `shop`."""
    return fake_registry.store.repository("shop")


@pytest.fixture
def other_host(fake_registry):
    with FakeRegistry(fake_registry.store) as other:
        yield other


@pytest.fixture
def guarded(fake_registry, docker_config):
    fake_registry.auth = "token"
    write_docker_config(docker_config, auths={fake_registry.host: {"auth": fake_registry.basic}})
    return fake_registry


@pytest.fixture
def helper(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def write(name, script=None, **answer):
        path = tmp_path / f"docker-credential-{name}"
        path.write_text(f"#!/bin/sh\ncat >> {tmp_path}/asked\n" + (script or f"echo '{json.dumps(answer)}'"))
        path.chmod(0o755)

    return write
