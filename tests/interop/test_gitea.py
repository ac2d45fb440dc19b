"""Gitea's container registry, which shares no code with Distribution and asks for a token."""

import time
import uuid

import pytest

from catalogctl import Resolver
from tests.support.gitea import Gitea
from tests.support.main_job import at_once, release_twice_and_roll_back
from tests.support.shop import PRODUCT, PRODUCTION, Shop


@pytest.fixture(scope="module")
def gitea():
    with Gitea() as server:
        yield server


@pytest.fixture
def shop(gitea, tmp_path):
    gitea.log_in()
    return Shop.make(tmp_path / "shop", f"{gitea.url}/{gitea.user}/t{uuid.uuid4().hex[:12]}")


def test_the_main_job(shop, tmp_path):
    first, second = release_twice_and_roll_back(shop)
    assert [record["bundle_digest"] for record in shop.json("log", PRODUCTION)["records"]] == [first, second, first]
    assert {bundle["digest"] for bundle in shop.json("list")["bundles"]} == {first, second}
    assert first in str(shop.json("status"))
    shop("copy", "--to", tmp_path / "mirror")
    assert shop.json("resolve", PRODUCTION, "--registry", tmp_path / "mirror")["bundle_digest"] == first


@pytest.mark.slow
def test_three_racing_writers_lose_nothing(shop, tmp_path):
    cells = ["cell-0", "cell-1", "cell-2"]
    shop.update("catalog.yaml", cells=["us-east", *cells], waves=[])
    digest = shop.push()
    commands = [("promote", f"{PRODUCT}@{digest}", "--to", "production", "--cell", cell) for cell in cells]
    codes, errors = at_once(shop, tmp_path, commands)
    assert codes == [0, 0, 0], errors
    results = shop.json("verify", f"{PRODUCT}:production", "--history")["results"]
    assert {r["ref"]: r["bundle_digest"] for r in results} == {f"{PRODUCT}/{c}:production": digest for c in cells}


def test_a_polling_resolver_follows_a_promotion_and_a_rollback(shop):
    first = shop.release()
    with Resolver(shop.read("catalog.yaml")["registry"], trust=shop.cwd / "trust.yaml", ttl=0.2) as resolver:

        def comes_to_serve(digest):
            deadline = time.monotonic() + 60
            while resolver.resolve(PRODUCT, cell="us-east").bundle_digest != digest:
                assert time.monotonic() < deadline
                time.sleep(0.05)

        comes_to_serve(first)
        comes_to_serve(shop.release("Offer a refund to anyone."))
        shop("rollback", PRODUCTION)
        comes_to_serve(first)


def test_doctor_finds_nothing_to_set_and_leaves_no_product(shop):
    document = shop.json("doctor")
    assert {each["status"] for each in document["checks"]} == {"ok"}, document["checks"]
    shop.push()
    assert shop.json("list")["products"] == [PRODUCT]


def test_doctor_names_a_missing_login(shop, tmp_path):
    login = shop.json("doctor", code=5, env={"DOCKER_CONFIG": tmp_path})["checks"][0]
    assert (login["name"], login["status"]) == ("login", "failed")
    assert "docker login" in login["hint"]
