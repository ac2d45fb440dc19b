"""Which file and which entry a login comes from."""

import json

import pytest

from catalogctl.model.errors import Denied
from catalogctl.store.credentials import Credentials, credentials_for
from tests.support.artifacts import hasty_store
from tests.support.fake_registry import write_docker_config


def login(user):
    return {"username": user, "password": "p"}


def write_logins(path, auths):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"auths": auths}))


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files in the order in which they are searched, when DOCKER_CONFIG is not set."""
    monkeypatch.delenv("DOCKER_CONFIG")
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "named.json"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    names = ("named.json", ".docker/config.json", "run/containers/auth.json", ".config/containers/auth.json")
    return [tmp_path / name for name in names]


def test_the_first_file_that_has_the_host_wins(files):
    for path in files:
        write_logins(path, {"a.test": login(str(path))})
    for path in files:
        assert credentials_for("a.test").user == str(path)
        write_logins(path, {"other.test": login("other"), "a.test": {}})
    assert credentials_for("a.test") is None


def test_a_docker_config_of_its_own_keeps_a_job_from_the_users_logins(files, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "job"))
    write_logins(files[1], {"a.test": login("docker")})
    write_logins(files[2], {"a.test": login("podman")})
    assert credentials_for("a.test").user == "podman"
    write_logins(tmp_path / "job/config.json", {})
    assert credentials_for("a.test") is None


@pytest.mark.parametrize(
    ("repository", "user"), [("team/shop", "shop"), ("team/shop2", "team"), ("teams/shop", "host"), ("", "host")]
)
def test_the_longest_path_wins(docker_config, repository, user):
    keys = {"a.test/other": "other", "https://a.test/v1/": "host", "a.test/team": "team", "a.test/team/shop": "shop"}
    write_docker_config(docker_config, auths={key: login(name) for key, name in keys.items()})
    assert credentials_for("a.test", repository).user == user


@pytest.mark.parametrize("key", ["A.test", "a.test:443", "http://a.test", "https://a.test/v2/", "a.test/v2/"])
def test_spellings_of_a_host(docker_config, key):
    write_docker_config(docker_config, auths={key: login("me"), "b.test": 7, "a.test:5000": login("other")})
    assert credentials_for("a.test", "team/shop") == Credentials("me", "p")


def test_field_names_may_have_any_case(docker_config):
    write_docker_config(docker_config, Auths={"docker.io/me": {"identityToken": "t"}, "docker.io": None})
    assert credentials_for("index.docker.io", "me/shop") == Credentials(identity_token="t")


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_each_repository_sends_its_own_login(fake_registry, docker_config, auth):
    fake_registry.auth = auth
    auths = {fake_registry.host: login("wrong"), f"{fake_registry.host}/team/shop": {"auth": fake_registry.basic}}
    write_docker_config(docker_config, auths=auths)
    store = hasty_store(f"{fake_registry.url}/team")
    for _ in range(2):
        assert store.repository("shop").tags() == []
        with pytest.raises(Denied):
            store.repository("other").tags()


def test_a_registry_token_is_sent_as_it_is(fake_registry, docker_config, client):
    fake_registry.auth, fake_registry.tokens["given"] = "token", {("repository:shop", "pull")}
    write_docker_config(docker_config, auths={fake_registry.host: {"registrytoken": "given"}})
    assert client.tags() == []
    write_docker_config(docker_config, auths={fake_registry.host: {"registrytoken": "a\r\nb"}})
    with pytest.raises(Denied, match="control characters"):
        credentials_for(fake_registry.host)
