"""Changing keys and gates under readers, none of which may fail meanwhile."""

import shutil

import pytest

from tests.gates.team import INSIDE, failed, key, ref
from tests.support.shop import PRODUCT, PRODUCTION

LABEL = f"{PRODUCT}:production"


def add_key(team, signer, name):
    signers = team.read("trust.yaml")["signers"]
    entry = signers[signer]
    entry["keys"] = [*(entry.get("keys") or [entry.pop("key")]), team.new_key(name)]
    team.update("trust.yaml", signers=signers)
    team.env["COSIGN_PASSWORD"] = ""


def retire(team, name, *options):
    team("export", "trust", "--retire", f"keys/{name}.pub", *options, "-o", "next.yaml")
    (team.cwd / "next.yaml").replace(team.cwd / "trust.yaml")


@pytest.mark.slow
def test_two_rotations_and_a_tighter_policy_with_no_outage(team, clock):
    def all_is_well(digest):
        assert team.gets() == digest
        team.audit()

    first = team.ship("First.")
    team.promote(first, to="staging")
    then, held, old = clock.mark(), first, "release"
    for new in ("release-2", "release-3"):
        add_key(team, "release", new)
        all_is_well(held)
        team.env["CATALOG_KEY"] = f"keys/{new}.key"
        digest = team.ready(new)
        all_is_well(held)
        team.promote(held := digest)
        all_is_well(held)
        retire(team, old)
        all_is_well(held)
        assert team.promote(first, *key(old), code=1)["error"]["message"] == "this key of release is retired"
        old = new

    policy = team.read("trust.yaml")
    shutil.copy(team.cwd / "trust.yaml", team.cwd / "new.yaml")
    policy["signers"]["counsel"] = {"key": team.new_key("counsel")}
    policy["roles"]["legal"] = ["counsel"]
    policy["labels"]["production"]["approvals"]["legal"] = 1
    team.update("new.yaml", **policy)
    assert failed(team.json("verify", "--all", "--trust", "new.yaml", code=1)) == {"approvals"}
    for digest in (held, first):
        team.approve(digest, "legal", "--trust", "new.yaml", by="counsel")
        all_is_well(held)
    team.promote(held, "--trust", "new.yaml")
    all_is_well(held)
    team("verify", "--all", "--trust", "new.yaml")
    shutil.copy(team.cwd / "trust.yaml", team.cwd / "then.yaml")
    team.update("trust.yaml", **policy)
    all_is_well(held)

    past = ("resolve", PRODUCTION, "--at", then)
    assert (
        team.json(*past, code=1)["bundle_digest"] == team.json(*past, "--trust", "then.yaml")["bundle_digest"] == first
    )
    # The bundle in between lacks the new approval, and is passed over.
    team.outsider()("rollback", PRODUCTION, "--key", team.cwd / "keys/pager.key")
    all_is_well(first)


@pytest.mark.slow
@pytest.mark.parametrize("signer", ["ci", "evals", "security-lead", "pager"])
def test_any_role_can_rotate_under_a_canary_and_a_rollback(team, signer):
    first, second = team.ship("A"), team.ship("B")
    team.ship("C")
    team("rollback", PRODUCTION, *key("pager"))
    canary = team.ship("D", to="canary")
    add_key(team, signer, "next")
    retire(team, signer)
    assert (team.gets(), team.gets(PRODUCTION, "--sticky", INSIDE), team.gets(ref(first))) == (second, canary, first)
    team("rollback", PRODUCTION, "--to", first)
    assert (team.gets(), failed(team.audit())) == (first, set())


def test_a_retired_publisher_counts_only_for_what_a_record_named_by_then(team):
    released, unreleased = team.ship(), team.push("Never promoted.")
    shutil.copy(team.cwd / "trust.yaml", team.cwd / "old.yaml")
    add_key(team, "ci", "next")
    retire(team, "ci")
    team.promote(unreleased, "--trust", "old.yaml", to="staging")
    team.outsider()("verify", ref(released))
    assert "retired key of ci" in team.outsider().json("verify", ref(unreleased), code=1)["error"]["message"]
    team("push", *key("next"))
    team.outsider()("verify", ref(unreleased))


def test_retiring_a_key_leaves_no_product_out(team):
    team("export", "trust", "--retire", "keys/release.pub", code=3)
    team.ship()
    retire(team, "release", "--product", "other")
    team.audit()


def test_a_stolen_key_is_retired_at_the_last_good_record_and_the_label_repaired(team):
    good = team.ship()
    [record] = team.json("log", LABEL)["records"]
    team.ship("The thief's choice.")
    signers = team.read("trust.yaml")["signers"]
    retired = [{"key": "keys/release.pub", "records": {LABEL: record["digest"]}}]
    team.update("trust.yaml", signers=signers | {"release": {"key": team.new_key("next"), "retired": retired}})
    team.env |= {"CATALOG_KEY": "keys/next.key", "COSIGN_PASSWORD": ""}
    assert failed(team.audit(code=1)) == {"record"}
    team("renew", LABEL, code=1)
    assert "forget" in team.json("renew", LABEL, "--repair", record["digest"], code=1)["error"]["hint"]
    team("forget", LABEL)
    team("renew", LABEL, "--repair", record["digest"])
    assert (team.gets(), failed(team.audit())) == (good, set())
