"""`catalogctl doctor`, on a directory, on Distribution and on each hosted registry's profile."""

import pytest

from catalogctl.audit.doctor import registry_checks
from catalogctl.audit.doctor.diagnosis import SCRATCH_NAME
from catalogctl.model.names import is_dns_label
from catalogctl.store.directory import DirectoryRepository
from tests.support.cli import Cli
from tests.support.fake_registry import FakeRegistry, Rate
from tests.support.http_server import Answer, error
from tests.support.profiles import PROFILES, hosted
from tests.support.registry import free_port
from tests.support.shop import PRODUCT, Shop

# It lets a few writes through, and a busy test machine still outruns it.
SLOW = Rate(2, burst=14)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A folder with no catalog, key or policy."""
    monkeypatch.setattr(registry_checks, "CACHE_SECONDS", 0.5)
    return Cli(tmp_path)


def doctor(cli, location, *options, code=0, env=None):
    return cli.json("doctor", "--registry", location, *options, code=code, env=env)


def problems(document):
    return {each["name"]: each["status"] for each in document["checks"] if each["status"] in ("warning", "failed")}


def said(document, name):
    [check] = [each for each in document["checks"] if each["name"] == name]
    return f"{check['detail']} {check['hint']}"


# For each profile: the exit code, what is not in order, and words that the first of those must have.
EXPECTED = {
    "ecr": (5, {"first-push": "failed"}, f"Create acme/{SCRATCH_NAME}, and one for each product"),
    "ghcr": (0, {"lag": "warning"}, "Set `settle: "),
    "docker-hub": (0, {}, None),
    "quay": (0, {}, None),
    "harbor": (0, {}, None),
    "harbor-cosign": (1, {"unsigned-read": "failed"}, "Cosign"),
    "google": (0, {}, None),
    "acr": (0, {}, None),
    "jfrog-local": (0, {}, None),
    "jfrog-remote": (5, {"first-push": "failed"}, "--read-from"),
    "jfrog-virtual": (0, {"missing-tag": "warning"}, "virtual"),
    "nexus-proxy": (5, {"first-push": "failed"}, "--read-from"),
    "gitlab": (1, {"media-types": "failed"}, "application/vnd.catalogctl.*"),
}


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile_gets_its_setting_or_its_blocker(cli, profile):
    code, expected, words = EXPECTED[profile]
    with hosted(profile) as registry:
        document = doctor(cli, registry.location, code=code)
        assert registry.fake.password not in str(document)
    found = problems(document)
    if profile == "quay":  # Only a quick machine reaches its limit of 50 requests a second.
        assert found.pop("write-rate", "warning") == "warning"
    assert found == expected
    assert all(words in said(document, name) for name in expected)
    assert "must spare" in document["retention"]


def test_ecr_with_the_repository_made_shows_its_write_limit_and_immutable_tags(cli):
    with hosted("ecr", products=[SCRATCH_NAME], immutable_tags=True, write_rate=SLOW) as registry:
        document = doctor(cli, registry.location)
    assert problems(document) == {"immutable-tags": "warning", "write-rate": "warning"}
    assert "sha256-*" in said(document, "immutable-tags")


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("jfrog-remote", {"cached-misses": "failed", "cached-tags": "warning"}),
        ("nexus-proxy", {"cached-misses": "failed"}),
    ],
)
def test_a_cache_that_would_hide_a_rollback_is_found(cli, profile, expected):
    with hosted(profile) as registry:
        document = doctor(cli, registry.write_location, "--read-from", registry.location, code=1)
        assert {each.method for each in registry.fake.log} == {"GET"}
    assert problems(document) == expected
    assert "catalogctl copy" in said(document, "cached-misses")


def test_an_unrelated_place_to_read_from_is_the_only_finding(cli, monkeypatch):
    monkeypatch.setattr(registry_checks, "MAX_LAG_SECONDS", 0.1)
    with FakeRegistry() as registry, FakeRegistry() as unrelated:
        document = doctor(cli, f"{registry.url}/team", "--read-from", f"{unrelated.url}/team", code=1)
    assert problems(document) == {"unsigned-read": "failed"}
    assert "--read-from" in said(document, "unsigned-read")
    assert "it needs unsigned-read" in said(document, "tag-listing")


def test_a_cache_in_front_of_the_only_address_is_not_taken_for_lag(cli):
    with hosted("jfrog-local", miss_cache_seconds=1800) as registry:
        assert problems(doctor(cli, registry.location, code=1)) == {"cached-misses": "failed"}


def test_a_nested_prefix_on_docker_hub_is_named(cli):
    with hosted("docker-hub", prefix="acme/catalog") as registry:
        assert "HOST/ACCOUNT" in doctor(cli, registry.location, code=5)["error"]["hint"]


def test_an_unknown_owner_is_not_taken_for_a_repository_that_must_be_created(cli):
    with hosted("jfrog-local") as registry:
        registry.fake.inject(Answer(404, b"Not found."), when=lambda sent: "/uploads/" in sent.path, times=None)
        assert "HOST/OWNER" in doctor(cli, registry.location, code=5)["error"]["hint"]


def test_the_text_ends_with_a_verdict_and_sums_up_what_a_failure_skipped(cli):
    with hosted("jfrog-virtual") as registry:
        out = cli("doctor", "--registry", registry.location).out
    assert out.endswith("Releases will work here, with 1 warning.\n")
    with hosted("ecr") as registry:
        out = cli("doctor", "--registry", registry.location, code=5).out
    assert "Releases will work" not in out
    [skipped] = [line for line in out.splitlines() if line.startswith("-")]
    assert "media-types" in skipped


def test_gitlab_is_told_apart_from_its_order_of_subjects(cli):
    with hosted("gitlab", media_types=None) as registry:
        assert "must go up before" in said(doctor(cli, registry.location), "subject-order")


def test_lag_that_settle_covers_is_in_order_and_endless_lag_is_not(cli, monkeypatch):
    with hosted("jfrog-local", tag_lag=0.5) as registry:
        document = doctor(cli, registry.location, env={"CATALOG_SETTLE": 20})
        assert problems(document) == {}
        assert "settle: 20 covers" in said(document, "lag")
        monkeypatch.setattr(registry_checks, "MAX_LAG_SECONDS", 0.3)
        registry.fake.tag_lag = 3600
        assert problems(doctor(cli, registry.location, code=1))["lag"] == "failed"


def test_a_blob_that_goes_missing_for_a_moment_is_lag_and_not_a_refused_media_type(cli):
    faults = [error(400, "BLOB_UNKNOWN", "unknown blob")]
    with hosted("jfrog-local") as registry:
        answer = registry.fake.answer
        registry.fake.answer = lambda sent: faults.pop() if faults and sent.path.endswith("-types") else answer(sent)
        assert problems(doctor(cli, registry.location)) == {"lag": "warning"}


def test_referrers_and_listing_are_reported(cli):
    with hosted("harbor", has_catalog=False) as registry:
        document = doctor(cli, registry.location)
    assert problems(document) == {"product-listing": "warning"}
    assert "lists a signature" in said(document, "referrers")


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_wrong_password_fails_the_login_and_writes_nothing(cli, auth):
    with hosted("harbor", auth=auth, password="another") as registry:
        registry.fake.password = "changed"
        document = doctor(cli, registry.location, code=5)
    assert {each["status"] for each in document["checks"][1:]} == {"skipped"}
    assert "docker login" in said(document, "login")
    assert document["left_behind"] == []


def test_a_registry_that_is_down_and_wrong_usage(cli):
    assert problems(doctor(cli, f"http://127.0.0.1:{free_port()}/a", code=5)) == {"login": "failed"}
    cli("doctor", code=2)
    cli("doctor", "--registry", "./a", "--read-from", "./b", code=2)


def test_it_is_gentle_stays_in_its_repository_and_says_what_it_leaves(cli):
    with hosted("harbor") as registry:
        document = doctor(cli, registry.location)
        exchanges, repositories = registry.fake.log, registry.fake.store.repositories
    assert len(exchanges) <= 100
    paths = {each.path.partition("?")[0] for each in exchanges} - {"/v2/", "/token", "/v2/_catalog"}
    assert all(path.startswith(f"/v2/acme/{SCRATCH_NAME}/") for path in paths)
    assert "DELETE" not in {each.method for each in exchanges}
    [left] = document["left_behind"]
    assert f"acme/{SCRATCH_NAME}, with {len(repositories[f'acme/{SCRATCH_NAME}'].tags())} new tags" in left


def test_on_distribution_the_scratch_repository_is_no_product(tmp_path, registry_location):
    assert not is_dns_label(SCRATCH_NAME)
    shop = Shop.make(tmp_path / "shop", registry_location)
    shop.release()
    for _ in range(2):
        assert problems(shop.json("doctor")) == {}
    assert shop.json("list")["products"] == [PRODUCT]
    for command in (("list",), ("verify", "--all"), ("status",), ("copy", "--to", "../mirror")):
        assert SCRATCH_NAME not in str(shop.json(*command))
    assert [path.name for path in (tmp_path / "mirror").iterdir()] == [PRODUCT]


def test_a_directory_is_left_as_it_was(shop):
    shop.release()
    before = shop.stored()
    out = shop("doctor").out
    assert "parallel-writes" in out
    assert "Left behind: nothing." in out
    assert shop.stored() == before


def test_a_directory_that_cannot_be_written_or_loses_writes(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert problems(doctor(cli, "./file/store", code=5)) == {"first-push": "failed"}
    tags = DirectoryRepository.tags
    monkeypatch.setattr(DirectoryRepository, "tags", lambda self: tags(self)[:-1])
    document = doctor(cli, "./store", code=1)
    assert "file locks" in said(document, "parallel-writes")
    assert "not there before" in document["left_behind"][0]
