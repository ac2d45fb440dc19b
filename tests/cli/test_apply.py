import json
import os
import subprocess

import pytest

from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop

STAGING = f"{PRODUCT}/us-east:staging"


def entry(**keys):
    return {"product": PRODUCT, "label": "production", "bundle": BUNDLE, **keys}


def want(shop, *entries):
    (shop.cwd / "releases.yaml").write_text("releases:\n" + "".join(f"  - {json.dumps(each)}\n" for each in entries))


def git(shop, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(command, cwd=shop.cwd, env=environment, check=True, capture_output=True, text=True).stdout


def test_the_example_applies_once(shop):
    shop("apply", code=3)
    digest = shop.push()
    moves = shop.json("apply")["moves"]
    assert [(move["seq"], move["bundle_digest"], move["changed"]) for move in moves] == [(1, digest, True)] * 3
    before = shop.stored()
    assert "0 scopes moved" in shop("apply").out
    assert shop.stored() == before


def test_after_a_rollback_it_exits_4_and_changes_nothing(shop, monkeypatch):
    shop.release()
    want(shop, entry(cells=["us-east", "us-west"]))
    shop.push("Be brief.")
    shop("apply")
    shop("rollback", PRODUCTION, "--key", "keys/pager.key")
    want(shop, entry(label="staging"), entry(cells=["us-east", "us-west"]))
    before = shop.stored()
    document = shop.json("apply", code=4)
    assert [move["error"] and move["error"]["code"] for move in document["moves"]] == [None, "held", None]
    assert shop.stored() == before
    assert "next:" in shop("apply", code=4).err
    monkeypatch.setattr("catalogctl.cli.print_result._stdout_is_stderr", lambda: True)
    shown = shop("apply", code=4)
    steps = [line for line in (shown.out + shown.err).splitlines() if "next:" in line]
    assert len(steps) == len(set(steps)) > 0


def test_a_pull_request_is_planned_with_no_key_and_nothing_pushed(tmp_path):
    shop = Shop.make(tmp_path / "shop", labels=None)
    shop.env = {}
    want(shop, entry(label="staging"), entry())
    out = shop("apply", "--dry-run", code=1).out
    for text in ("would promote; not pushed yet", "catalogctl attest", "--role security", "--role eval-platform"):
        assert text in out
    assert not shop.stored()


def test_an_unpushed_canary_is_planned_beside_an_unpushed_production(shop):
    source = shop.read(f"bundles/{BUNDLE}.yaml")
    prompt = next(item["digest"] for item in shop.json("digest")["objects"] if item["kind"] == "prompt")
    source["spec"]["catalogVer"] = "next"
    source["spec"]["canary"]["shadowCompare"]["baselinePromptDigest"] = prompt
    (shop.cwd / "bundles" / "next.yaml").write_text(json.dumps(source))
    want(shop, entry(label="canary", bundle="next"), entry())
    notes = [move["note"] for move in shop.json("apply", "--dry-run")["moves"]]
    assert notes == ["5%; not pushed yet", "not pushed yet"]


def test_markdown_keeps_users_text_as_code(shop):
    want(shop, entry(tenant="` [x](y) <b> ##[error]"))
    out = shop("apply", "--dry-run", "--format", "markdown").out
    assert f"- `` {PRODUCT}/us-east/` [x](y) <b> ##\\[error]:production ``: **would move** nothing → `" in out


def test_a_record_names_the_commit_and_what_differs_from_it(shop):
    git(shop, "init")
    git(shop, "add", ".")
    git(shop, "commit", "-m", "Start")
    commit = git(shop, "rev-parse", "HEAD").strip()

    def applied():
        shop.push()
        shop("apply", "--reason", "Weekly")
        record = shop.json("log", STAGING)["records"][0]
        assert record["commit"] == commit
        return record["reason"]

    (shop.cwd / "notes.txt").write_text("No part of a release.")
    assert applied() == "Weekly"
    shop.edit_prompt("Be brief.")
    assert applied() == f"Weekly (not as committed: the bundle {BUNDLE})"
    shop.edit_prompt("Be kind.")
    want(shop, entry(label="staging"))
    assert applied() == f"Weekly (not as committed: releases.yaml, the bundle {BUNDLE})"


def test_digests_need_no_catalog(shop, tmp_path):
    digest = shop.push()
    (tmp_path / "wanted.json").write_text(json.dumps({"releases": [entry(bundle=digest, cells=["eu-west"])]}))
    outside = Shop(tmp_path, {"CATALOG_REGISTRY": "./shop/.catalog/registry", "CATALOG_TRUST": "shop/trust.yaml"})
    outside("apply", "-f", "wanted.json", "--key", "shop/keys/release.key")
    assert shop.serves(f"{PRODUCT}/eu-west:production") == digest
    outside("apply", "-f", "missing.yaml", code=3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cell": "us-east"}, "cell"),
        ({"cells": ["us-eats"]}, "has no cell"),
        ({"bundle": "support"}, "has no bundle"),
        ({"bundle": "sha256:abcd"}, "bundle"),
        ({"bundle": "sha256:" + "a" * 64}, "which cells"),
        ({"bundle": "sha256:" + "a" * 64, "label": "canary", "cells": ["us-east"]}, "needs a percent"),
        ({"product": "other"}, "is for the product"),
        ({"percent": 5}, "only a canary"),
        ({"tenant": "a\tb"}, "not printable"),
        ({"label": "staging", "cells": ["us-west", "us-east"]}, "also named on line 2"),
    ],
)
def test_lint_and_apply_name_the_same_fault(shop, keys, cause):
    want(shop, entry(label="staging"), entry(**keys))
    (finding,) = [each for each in shop.json("lint", code=1)["findings"] if each["severity"] == "error"]
    assert (finding["path"], finding["line"]) == ("releases.yaml", 3) and cause in finding["message"]
    error = shop.json("apply", code=1)["error"]
    assert (error["place"], error["message"]) == ("releases.yaml:3", finding["message"])


def test_a_label_that_the_policy_lacks(shop):
    want(shop, entry(label="prod"))
    assert "the policy has no label" in shop("lint", code=1).out
    assert "the policy has no label" in shop("apply", code=3).err


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "releases:\n", "\ufeffreleases: []\r\n"])
def test_a_file_that_wants_nothing(shop, text):
    (shop.cwd / "releases.yaml").write_text(text)
    assert shop.json("apply")["moves"] == []
