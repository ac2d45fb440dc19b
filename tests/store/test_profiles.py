"""The main job and a polling resolver against the profile of each hosted registry, with default settings."""

import pytest

from catalogctl import Resolver
from tests.support.profiles import PROFILES, hosted
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop
from tests.support.worker import wait_until

BLOCKED = ("harbor-cosign", "gitlab")
CACHES = ("jfrog-remote", "nexus-proxy")


def polling(shop, registry):
    """Only the poll is faster than by default. The worker has a memory of its own, as on another machine."""
    return Resolver(registry.location, trust=shop.cwd / "trust.yaml", ttl=0.3, state_dir=shop.cwd / "worker")


def served(resolver):
    return resolver.resolve(PRODUCT, "us-east").bundle_digest


def problems(resolver):
    return [problem for cell in resolver.status().cells for problem in cell.problems]


def roll_back_and_read(shop, good):
    shop("rollback", PRODUCTION)
    assert {result["bundle_digest"] for result in shop.json("verify", "--all", "--history")["results"]} == {good}
    assert [label["bundle_digest"] for label in shop.json("list")["labels"]] == [good]
    assert shop.json("status")["products"][0]["cells"][0]["bundle_digest"] == good


def follows_a_rollback(shop, registry):
    good, bad = shop.release(), shop.release("A bad line.")
    with polling(shop, registry) as resolver:
        wait_until(lambda: served(resolver) == bad)
        wait_until(lambda: any(digest is None for digest, _ in list(registry.fake.cache.values())))
        roll_back_and_read(shop, good)
        wait_until(lambda: served(resolver) == good and not problems(resolver))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PROFILES if name not in (*BLOCKED, *CACHES)])
def test_the_main_job_passes_and_a_worker_follows(tmp_path, name):
    with hosted(name) as registry:
        shop = Shop.make(tmp_path / "shop", registry.location)
        good = shop.release()
        with polling(shop, registry) as resolver:
            assert served(resolver) == good
            bad = shop.release("A bad line.")
            wait_until(lambda: served(resolver) == bad)
            registry.fake.expire_password()
            registry.fake.tokens.clear()
            registry.log_in()
            roll_back_and_read(shop, good)
            wait_until(lambda: served(resolver) == good)
            wait_until(lambda: resolver.status().ready and not problems(resolver))


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_takes_no_writes_and_workers_follow_once_its_periods_are_short(tmp_path, name):
    with hosted(name, miss_cache_seconds=0.5, tag_cache_seconds=0.5) as registry:
        shop = Shop.make(tmp_path / "shop", registry.write_location)
        assert "access is denied" in shop("push", "--key", "keys/ci.key", "--registry", registry.location, code=5).err
        follows_a_rollback(shop, registry)


def test_a_worker_follows_through_a_cache_of_misses(tmp_path):
    with hosted("nexus-proxy") as registry:
        follows_a_rollback(Shop.make(tmp_path / "shop", registry.write_location), registry)


def test_a_worker_reports_a_cache_that_says_how_old_its_answers_are(tmp_path):
    with hosted("jfrog-remote") as registry:
        shop = Shop.make(tmp_path / "shop", registry.write_location)
        good = shop.release()

        def aged(exchange):
            answer = registry.fake.answer(exchange)
            answer.headers["Age"] = "600"
            return answer

        with polling(shop, registry) as resolver:
            assert served(resolver) == good
            registry.fake.inject(aged, times=None)
            assert "a cache answers" in wait_until(lambda: problems(resolver))[0].message


def test_harbors_cosign_switch_is_named(tmp_path):
    with hosted("harbor-cosign") as registry:
        shop = Shop.make(tmp_path / "shop", registry.location)
        shop.push()
        assert "In Harbor, turn off" in shop("promote", BUNDLE, "--to", "production", code=5).err


def test_gitlab_is_blocked_by_its_media_types_alone(tmp_path):
    with hosted("gitlab") as registry:
        shop = Shop.make(tmp_path / "shop", registry.location)
        assert "only the media types on its own list" in shop("push", "--key", "keys/ci.key", code=5).err
        registry.fake.media_types = None
        good, _ = shop.release(), shop.release("A bad line.")
        roll_back_and_read(shop, good)


def test_a_missing_ecr_repository_is_named(tmp_path):
    with hosted("ecr", products=()) as registry:
        shop = Shop.make(tmp_path / "shop", registry.location)
        assert "Create the repository first" in shop("push", "--key", "keys/ci.key", code=5).err
