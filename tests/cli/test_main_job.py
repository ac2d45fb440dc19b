"""Push, promote, verify and roll back, through whole commands."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.fake_registry import FakeRegistry, write_docker_config
from tests.support.main_job import release_twice_and_roll_back
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, PROMPT, Shop


def digests(shop, *options):
    return {(item["kind"], item["digest"]) for item in shop.json("digest", *options)["objects"]}


def test_a_release_has_the_digests_that_were_computed_offline(any_shop):
    shop, offline = any_shop, digests(any_shop)
    first, second = release_twice_and_roll_back(shop)
    served = shop.json("resolve", PRODUCTION)
    fields = {"bundle": "bundle", "prompt": "prompt", "toolset": "toolset", "serving": "serving_config"}
    assert {(kind, served[f"{name}_digest"]) for kind, name in fields.items()} <= offline
    assert shop.json("pull", PRODUCTION, "-o", "../pulled")["bundle_digest"] == first
    assert digests(shop, "-C", "../pulled") == offline

    records = shop.json("log", PRODUCTION)["records"]
    assert [(r["action"], r["bundle_digest"], r["signer"], r["reason"]) for r in records] == [
        ("rollback", first, "release", "Refunds doubled"),
        ("promote", second, "release", None),
        ("promote", first, "release", None),
    ]
    listing = shop.json("list", PRODUCT)
    assert [(label["ref"], label["bundle_digest"]) for label in listing["labels"]] == [(PRODUCTION, first)]
    assert {bundle["digest"] for bundle in listing["bundles"]} == {first, second}


def test_a_rollback_is_safe_twice_and_holds_until_lifted(shop):
    first, second = release_twice_and_roll_back(shop)
    assert not shop.json("rollback", PRODUCTION)["moves"][0]["changed"]
    promote = ("promote", BUNDLE, "--to", "production")
    assert shop.json(*promote, code=4)["error"]["code"] == "held"
    shop.json(*promote, "--lift-hold", "--reason", " ", code=2)
    assert shop.serves() == first
    shop(*promote, "--lift-hold", "--reason", "Fixed elsewhere")
    assert shop.serves() == second


def test_canary_tenant_renew_and_retire(shop):
    first, tenant = shop.release(), f"{PRODUCT}/us-east/acme:production"
    second = shop.release("Be brief.", "--tenant", "acme")
    assert (shop.serves(), shop.serves(tenant)) == (first, second)
    assert shop.json("retire", tenant)["moves"][0]["bundle_digest"] is None
    assert shop.serves(tenant) == first
    shop.release(to="canary")
    assert shop.json("abort", f"{PRODUCT}:canary")["moves"][0]["previous_digest"] == second
    assert shop.json("renew", f"{PRODUCT}:production")["moves"][0]["seq"] == 4
    shop.json("retire", PRODUCTION)
    shop.json("resolve", PRODUCTION, code=3)


def test_a_closed_gate_refuses_and_names_each_step_once(tmp_path):
    shop = Shop.make(tmp_path / "shop", labels=None)
    shop.push()
    lines = shop("promote", BUNDLE, "--to", "production", code=1).err.splitlines()
    assert len(lines) == len(set(lines))
    assert all(f" {gate}: " in "\n".join(lines) for gate in ("toolReview", "eval", "approvals"))
    shop.json("resolve", PRODUCTION, code=3)


def test_dry_runs_write_nothing(shop):
    shop.release()
    shop.release("Be brief.")
    shop.edit_prompt("Be kind.")
    before = shop.stored()
    assert shop.json("push", "--key", "keys/ci.key", "--dry-run")["bundles"][0]["changed"]
    for command in (("promote", PRODUCTION, "--to", "staging"), ("rollback", PRODUCTION), ("retire", PRODUCTION)):
        assert shop.json(*command, "--dry-run")["moves"][0]["changed"]
    assert shop.stored() == before


def test_an_altered_member_is_named(shop):
    shop.release()
    for path, data in shop.stored().items():
        if b"support agent of" in data:
            path.unlink()
            path.write_bytes(data.replace(b"support agent of", b"support Agent of"))
    for command in (("verify", PRODUCTION), ("resolve", PRODUCTION), ("pull", PRODUCTION, "-o", "out")):
        error = shop.json(*command, code=1)["error"]
        assert error["code"] == "tampered"
        assert "the prompt support-system is not as it was published" in error["message"]
    assert not (shop.cwd / "out").exists()
    assert shop.on_terminal("verify", PRODUCTION).out.count("the prompt support-system") == 1


def test_a_restored_backup_is_refused_until_it_is_forgotten(shop, tmp_path):
    first = shop.release()
    shutil.copytree(shop.cwd / ".catalog", tmp_path / "backup")
    shop.release("Be brief.")
    shutil.rmtree(shop.cwd / ".catalog")
    shutil.copytree(tmp_path / "backup", shop.cwd / ".catalog")
    error = shop.json("verify", PRODUCTION, code=1)["error"]
    assert (error["code"], "forget" in error["hint"]) == ("rewound", True)
    assert [item["seq"] for item in shop.json("forget", PRODUCTION)["forgotten"]] == [2]
    assert shop.serves() == first


def test_a_second_clone_has_the_same_digests_and_uploads_nothing(tmp_path, fake_registry):
    shop = Shop.make(tmp_path / "one", f"{fake_registry.url}/team")
    digest = shop.push()
    clone = Shop(shutil.copytree(shop.cwd, tmp_path / "another place" / "two"))
    for path in filter(Path.is_file, clone.cwd.rglob("*")):
        path.chmod(0o700)
        os.utime(path, (1e9, 1e9))
    fake_registry.reset()
    process = clone.spawn("push", "--key", "keys/ci.key", env={"TZ": "Asia/Tokyo", "CATALOG_STATE_DIR": tmp_path / "s"})
    out, err = process.communicate(timeout=60)
    assert process.returncode == 0, err
    assert digest in out and "unchanged" in out
    assert fake_registry.log and {exchange.method for exchange in fake_registry.log} <= {"GET", "HEAD"}


@pytest.mark.parametrize("referrers_api", [False, True])
def test_a_registry_that_overwrites_no_tag(tmp_path, fake_registry, referrers_api):
    fake_registry.store.immutable_tags, fake_registry.store.referrers_api = True, referrers_api
    release_twice_and_roll_back(Shop.make(tmp_path / "shop", f"{fake_registry.url}/team"))
    assert any(exchange.status == 400 for exchange in fake_registry.log)


def test_a_token_service_a_credential_helper_and_a_redirect(tmp_path, fake_registry):
    registry = fake_registry
    registry.auth, registry.token_field = "token", "access_token"
    shop = Shop.make(tmp_path / "shop", f"{registry.url}/team")
    assert shop.json("push", "--key", "keys/ci.key", code=5)["error"]["code"] == "denied"

    helper = tmp_path / "docker-credential-test"
    helper.write_text(f"""#!/bin/sh\necho '{{"Username": "{registry.user}", "Secret": "{registry.password}"}}'\n""")
    helper.chmod(0o700)
    write_docker_config(Path(os.environ["DOCKER_CONFIG"]), credsStore="test")
    shop.env["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    with FakeRegistry(registry.store) as storage:
        registry.elsewhere = storage.url
        release_twice_and_roll_back(shop)
    assert storage.log and not any("Authorization" in exchange.headers for exchange in storage.log)


@pytest.mark.parametrize("name", ["trust.yaml", "catalog.yaml", "keys/ci.key", "keys/ci.pub", PROMPT])
def test_a_file_saved_with_a_bom_and_crlf_changes_nothing(shop, name):
    digest = shop.release()
    policy = shop.json("verify", "--all")["policy"]
    path = shop.cwd / name
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert (shop.push(), shop.json("verify", "--all")["policy"]) == (digest, policy)
