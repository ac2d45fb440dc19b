"""A move in a mirror is refused unless it is forced, and a copy can be made the source."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from catalogctl.model.errors import InMirror, Unreachable
from tests.console.running import console
from tests.gates.admins import Admins
from tests.support.mirrors import Region
from tests.support.proxy import Proxy
from tests.support.released import unpack_released
from tests.support.shop import BUNDLE, NO_GATES, PRODUCT, PRODUCTION, Shop
from tests.support.world import A, B, World

MOVES = {
    "promote": f"promote {BUNDLE} --to staging",
    "push": f"push {BUNDLE} --to staging --key keys/ci.key",
    "rollback": f"rollback {PRODUCTION} --reason 'It says \"no\"'",
    "rollback from": f"rollback {PRODUCT} --from {{second}}",
    "abort": f"abort {PRODUCT}:canary",
    "retire": f"retire {PRODUCTION}",
    "renew": f"renew {PRODUCT}:production",
    "renew the policy": "renew catalog-policy",
    "revoke": "revoke {second} --reason leak --key keys/pager.key",
    "revoke what is not served": "revoke {unused} --reason leak --key keys/pager.key",
    "policy publish": "policy publish --product other --key keys/ann.key",
    "rollout": f"rollout {BUNDLE}",
    "apply": "apply",
    "own": f"own {PRODUCT} prompt/support-system --by operator --key keys/ci.key",
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    team = Admins.found(tmp_path_factory.mktemp("team") / "shop", labels=NO_GATES)
    team.env |= {"CATALOG_STATE_DIR": str(tmp_path_factory.mktemp("state"))}
    roles = team.read("trust.yaml")["roles"]
    team.update("trust.yaml", roles=roles | {"releaser": ["release", "ci"], "operator": ["pager"]})
    team.update("catalog.yaml", waves=[{"cells": ["us-east", "us-west", "eu-west"]}])
    team.release()
    team.digests = {"second": team.release("Second."), "unused": team.push("Unused.")}
    team.release("Canary.", "--percent", "5", to="canary")
    team.publish()
    return team


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", MOVES)
def test_every_writer_is_refused_and_the_command_that_it_names_works(team, tmp_path, name):
    mirror = tmp_path / "the mirror"
    team("copy", "--to", mirror)
    before = files(mirror)
    command = [*shlex.split(MOVES[name].format(**team.digests)), "--registry", str(mirror)]
    assert "--force-mirror" in team(*command, "--dry-run", code=4).err
    error = team.json(*command, code=4)["error"]
    assert error["code"] == "in-mirror" and files(mirror) == before
    named = shlex.split(re.search(r"`catalogctl ([^`]* --force-mirror)`", error["hint"])[1])
    assert named == [*command, "--json", "--force-mirror"]
    assert "mirror rejoin" in " ".join(json.loads(team(*named).out)["warnings"])
    assert files(mirror) != before


def test_the_console_is_refused_unless_it_was_started_with_force(team, tmp_path):
    team("copy", "--to", tmp_path / "mirror")
    action = {"action": "rollback", "label": "production", "scope": "us-east"}
    with console(team, "--registry", tmp_path / "mirror") as running:
        [refusal] = running.ask("plan", **action)["plan"]["refusals"]
        assert re.search(r"`catalogctl console .* --force-mirror`", refusal["hint"])
        assert running.post("confirm", **action).status == 409
    with console(team, "--registry", tmp_path / "mirror", "--force-mirror") as running:
        assert running.ask("confirm", **action, plan=running.ask("plan", **action)["fingerprint"])["plan"]["changed"]


@pytest.mark.parametrize("immutable_tags", [False, True])
def test_a_copy_becomes_the_source_when_it_is_detached(shop, fake_registry, immutable_tags):
    fake_registry.store.immutable_tags = immutable_tags
    new, renew = f"{fake_registry.url}/new", ("renew", f"{PRODUCT}:production")
    shop.release()
    shop("copy", "--to", new)
    assert f"catalogctl mirror detach {new}" in shop(*renew, "--registry", new, code=4).err
    assert shop.json("mirror", "detach", new, "--dry-run")["detached"] == [PRODUCT]
    assert [shop.json("mirror", "detach", new)["detached"] for _ in range(2)] == [[PRODUCT], []]
    shop.release("Made in the old registry, too late.")
    assert "--reattach" in shop("copy", "--to", new, code=4).err
    assert "mirror" not in shop(*renew, "--registry", new).err


def test_a_detached_copy_can_be_made_a_mirror_again(shop):
    shop.release()
    shop("copy", "--to", "./other")
    shop("mirror", "detach", "./other")
    shop("copy", "--to", "./other", "--reattach")
    shop("copy", "--to", "./other")
    shop("renew", f"{PRODUCT}:production", "--registry", "./other", code=4)


def test_a_rejoin_the_wrong_way_round_is_refused(shop):
    shop.release()
    shop("copy", "--to", "./mirror")
    shop("renew", f"{PRODUCT}:production", "--registry", "./mirror", "--force-mirror")
    refusal = shop("mirror", "rejoin", "./.catalog/registry", "--registry", "./mirror", code=2).err
    assert "mirror is the mirror" in refusal and "catalogctl mirror rejoin" in refusal


def test_a_source_that_is_restored_from_its_mirror_stays_a_source(shop):
    first = shop.release()
    shop.release("Second.")
    shop("copy", "--to", "./backup")
    (shop.cwd / ".catalog/registry").rename(shop.cwd / "lost")
    shop("copy", "--registry", "./backup", "--to", "./.catalog/registry")
    shop("rollback", PRODUCTION)
    assert shop.serves() == first


def test_a_mark_that_cannot_be_read_stops_a_promotion_and_no_undo():
    world = World()
    world.release(A, B)

    def fail(operation, reference):
        if reference == "mirror.of":
            raise Unreachable("no answer")

    world.store.before_request = fail
    with pytest.raises(Unreachable):
        world.renew()
    world.rollback()
    assert world.served() == A


def test_a_writer_without_a_session_is_refused_too():
    region = Region(World())
    region.source.release(A, B)
    region.copy()
    with pytest.raises(InMirror, match="add --force-mirror"):
        region.mirror.rollback()


@pytest.mark.slow
@pytest.mark.parametrize("move", ["promote", "rollback", "renew"])
def test_the_mark_is_read_once_and_beside_the_first_reads(tmp_path, real_registry, registry_location, move):
    with Proxy(real_registry.url) as proxy:
        shop = Shop.make(tmp_path / "shop", proxy.in_front_of(registry_location))
        shop.release()
        shop.release("Second.")
        proxy.reset()
        proxy.delay = 0.05
        shop(*shlex.split(MOVES[move]))
        [mark] = [each for each in proxy.log if "/mirror." in each.path]
        first_write = min(each.start for each in proxy.log if each.method not in ("GET", "HEAD"))
        assert any(mark.start < each.start and each.end < first_write for each in proxy.log if each is not mark)


@pytest.mark.slow
def test_release_0_1_reads_and_copies_a_marked_mirror_and_a_rejoined_source(shop, tmp_path):
    code = unpack_released(tmp_path / "released")

    def released(*arguments):
        env = os.environ | {"PYTHONPATH": str(code), "CATALOG_STATE_DIR": str(tmp_path / "old")}
        command = [sys.executable, "-m", "catalogctl", *arguments, "--json"]
        done = subprocess.run(command, cwd=shop.cwd, env=env, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    first, mirror = shop.release(), ("--registry", "./mirror")
    shop.release("Second.")
    shop("copy", "--to", "./mirror")
    shop("rollback", PRODUCTION, *mirror, "--force-mirror")
    assert released("resolve", PRODUCTION, *mirror)["bundle_digest"] == first
    shop("mirror", "rejoin", "./mirror")
    bad = shop.release("Third.", "--lift-hold", "--reason", "Mended")
    shop("copy", "--to", "./mirror")
    # The source had not moved, so the reader that remembers the forced record follows.
    assert (
        released("resolve", PRODUCTION, *mirror)["bundle_digest"]
        == bad
        == released("resolve", PRODUCTION)["bundle_digest"]
    )
    shop("rollback", PRODUCTION, *mirror, "--force-mirror")
    shop("renew", f"{PRODUCT}:production")
    shop("mirror", "rejoin", "./mirror")
    assert released("resolve", PRODUCTION)["bundle_digest"] == first
    released("copy", "--to", "./old-mirror")
    released("verify", "--all", "--history", "--registry", "./old-mirror")
