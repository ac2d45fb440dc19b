"""The registry client against each habit of hosted registries, one at a time."""

import time
from functools import partial

import pytest

from catalogctl.model.errors import Denied, DeniedOrMissing, Unreachable, UsageError
from catalogctl.store import logins
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.content_checks import MissingContent
from catalogctl.store.open import open_store
from tests.support.artifacts import hasty_store, note
from tests.support.fake_registry import Rate, scopes_asked, write_docker_config
from tests.support.http_server import error

ONE = note("one")


def statuses(server):
    return [exchange.status for exchange in server.log]


@pytest.mark.parametrize("auth", ["basic", "token"])
@pytest.mark.parametrize("status", [401, 403])
def test_an_expired_password_is_fetched_again_each_time(fake_registry, client, docker_config, helper, auth, status):
    fake_registry.auth, fake_registry.expired_password_status = auth, status
    write_docker_config(docker_config, credsStore="own")
    for _ in range(4):
        fake_registry.expire_password()
        fake_registry.tokens.clear()
        helper("own", Username=fake_registry.user, Secret=fake_registry.password)
        assert client.gather([partial(client.has_manifest, "v1")] * 8) == [False] * 8


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_credentials_that_appear_later_are_used_at_once(fake_registry, client, docker_config, auth):
    fake_registry.auth = auth
    for _ in range(3):
        with pytest.raises(Denied, match="has no credentials"):
            client.has_manifest("v1")
    write_docker_config(docker_config, auths={fake_registry.host: {"auth": fake_registry.basic}})
    assert not client.has_manifest("v1")


def test_a_lasting_denial_seldom_runs_the_helper(fake_registry, client, docker_config, helper, tmp_path, monkeypatch):
    fake_registry.auth, fake_registry.denied = "basic", {"shop"}
    write_docker_config(docker_config, credsStore="own")
    helper("own", Username=fake_registry.user, Secret=fake_registry.password)
    for second in range(100):
        monkeypatch.setattr(logins.time, "time", partial(float, 1000 + second))
        with pytest.raises(Denied):
            client.tags()
    # It is asked at the start, and then after 0, 1, 3, 7, 15, 31, 61 and 91 seconds.
    assert (tmp_path / "asked").read_text() == fake_registry.host * 9


def test_a_token_that_gets_403_is_replaced(guarded, client):
    client.tags()
    old = guarded.log[-1].headers["Authorization"]
    guarded.inject(403, when=lambda exchange: exchange.headers["Authorization"] == old, times=None)
    assert client.tags() == []


def test_a_403_without_a_challenge_leads_to_a_login(guarded, client):
    guarded.inject(403, when=lambda each: "/shop/" in each.path and "Authorization" not in each.headers, times=None)
    assert client.tags() == []


def test_a_writer_asks_to_push_from_its_first_read(guarded):
    guarded.hides_missing_repositories = True
    with pytest.raises(DeniedOrMissing):
        hasty_store(guarded.url).repository("shop").has_manifest("v1")
    assert not guarded.exists("shop")
    guarded.reset()
    store = hasty_store(guarded.url)
    store.expect_writes()
    assert not store.repository("shop").has_manifest("v1")
    put_artifact(store.repository("shop"), ONE, "v1")
    assert scopes_asked(guarded) == [["repository:shop:pull,push"]]


def test_a_writer_still_reads_where_it_is_refused_push_rights(guarded):
    guarded.inject(403, when=lambda exchange: "push" in exchange.path, times=None)
    store = hasty_store(guarded.url)
    store.expect_writes()
    assert store.repository("shop").tags() == store.repository("shop").tags() == []
    assert scopes_asked(guarded) == [["repository:shop:pull,push"], ["repository:shop:pull"]]


def test_an_empty_catalog_for_strangers_is_read_again_with_the_login(guarded, stored):
    guarded.empty_anonymous_catalog = True
    put_artifact(stored, ONE, "v1")
    assert hasty_store(guarded.url).products() == ["shop"]


def test_a_403_is_absence_only_for_a_tag_that_the_list_lacks(fake_registry, client):
    fake_registry.missing_tag_status = 403
    assert not client.has_manifest("v1")
    put_artifact(client, ONE, "v1")
    assert client.has_manifest("v1") and client.get_manifest("v2") is None
    fake_registry.inject(403, when=lambda exchange: "/manifests/" in exchange.path, times=None)
    for reference in ("v1", ONE.digest):
        with pytest.raises(Denied):
            client.has_manifest(reference)
    for status in (401, 403, 404):
        fake_registry.reset()
        fake_registry.inject(status, when=lambda exchange: "/tags/" in exchange.path, times=None)
        with pytest.raises(Denied):
            client.has_manifest("v2")


def test_a_403_is_a_denial_where_missing_tags_get_404(fake_registry, client, stored):
    put_artifact(stored, ONE, "v1")
    # A list can leave out what the account may not read.
    fake_registry.inject(403, when=lambda exchange: exchange.path.endswith("/manifests/owners"), times=None)
    with pytest.raises(Denied):
        client.has_manifest("owners")


def test_a_passing_403_does_not_fail_the_read_of_a_missing_tag(fake_registry, client, stored):
    put_artifact(stored, ONE, "v1")
    fake_registry.inject(403, when=lambda exchange: "/manifests/" in exchange.path, times=1)
    assert not client.has_manifest("v2")


def test_writes_slow_down_to_the_rate_and_outlast_the_retry_window(fake_registry, stored):
    repository = hasty_store(fake_registry.url, first_pause=0.01, timeout=0.5).repository("shop")
    put_artifact(stored, ONE)
    fake_registry.write_rate = Rate(50, burst=10)
    resent = repository.gather(partial(repository.put_manifest, ONE.manifest, f"t{number}") for number in range(160))
    assert len(stored.tags()) == 160 and not any(resent)
    assert 0 < statuses(fake_registry).count(429) < 120


def test_a_429_holds_back_the_other_requests_too(fake_registry, client):
    fake_registry.inject(429)

    def read_later():
        while 429 not in statuses(fake_registry):
            time.sleep(0.01)
        time.sleep(0.3)
        return client.has_manifest("v1")

    client.gather([partial(put_artifact, client, ONE), read_later])
    read = next(exchange for exchange in fake_registry.log if exchange.method == "HEAD")
    assert read.start - fake_registry.log[0].end >= 1


def test_a_lasting_429_ends_all_requests(fake_registry):
    repository = hasty_store(fake_registry.url, first_pause=0.01, timeout=0.25).repository("shop")
    fake_registry.request_rate = Rate(0, burst=0)
    with pytest.raises(Unreachable, match=r"429.*quota"):
        repository.gather([repository.tags] * 200)


def test_a_request_that_alone_gets_429_gives_up(fake_registry, client):
    fake_registry.inject(error(429, "TOOMANYREQUESTS"), times=None)
    with pytest.raises(Unreachable, match="40 attempts"):
        client.tags()


def test_later_pages_are_larger_where_the_link_has_a_size(fake_registry, client, stored):
    fake_registry.page_size, fake_registry.max_page_size = 2, 1000
    for number in range(9):
        put_artifact(stored, ONE, f"t{number}")
    assert len(client.tags()) == 9 and len(fake_registry.log) == 2
    fake_registry.inject(400, when=lambda exchange: "n=1000" in exchange.path, times=None)
    assert len(client.tags()) == 9


@pytest.mark.parametrize(("status", "code"), [(400, "BLOB_UNKNOWN"), (404, "UNKNOWN"), (400, "MANIFEST_INVALID")])
def test_an_unknown_blob_is_missing_content_whatever_its_code(fake_registry, client, status, code):
    fake_registry.inject(error(status, code, "unknown blob"), when=lambda each: each.method == "PUT", times=None)
    with pytest.raises(MissingContent):
        put_artifact(client, ONE, "v1")


@pytest.mark.parametrize(
    ("switch", "value", "words"),
    [
        ("repository_must_exist", True, "Create the repository first"),
        ("only_signed", True, "In Harbor, turn off"),
        ("media_types", "none", "only the media types on its own list"),
    ],
)
def test_a_blocker_is_named(fake_registry, client, switch, value, words):
    setattr(fake_registry, switch, value)
    with pytest.raises(Unreachable, match=words):
        put_artifact(client, ONE, "v1")
        client.get_manifest("v1")


@pytest.mark.parametrize("location", ["docker.io/acme/catalog", "index.docker.io"])
def test_docker_hub_takes_only_an_account_as_the_prefix(location):
    with pytest.raises(UsageError, match=r"docker\.io/ACCOUNT"):
        open_store(location).repository("shop")
    assert open_store("docker.io/acme").repository("shop")
