"""The commands that publish the policy, and which policy every other command gets."""

import shutil

import pytest

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Unreachable
from catalogctl.model.tags import record_signature_tag
from catalogctl.release import write_moves
from catalogctl.store.directory import DirectoryStore
from tests.gates.admins import ADMINS, Admins
from tests.gates.team import failed, key, ref
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION


@pytest.fixture
def team(tmp_path):
    """Version 1 is in force, and production has had two bundles."""
    team = Admins.found(tmp_path / "shop")
    team.first, team.second = team.release(), team.release("Second.")
    team.publish()
    return team


def test_a_version_needs_both_admins_and_running_it_again_changes_nothing(tmp_path):
    team = Admins.found(tmp_path / "shop")
    assert team.json("export", "root", code=3)["error"]["code"] == "not-found"
    assert "no admin" in team.json("policy", "publish", code=1)["error"]["message"]
    assert not team.sign("ann", "--dry-run")["in_force"]
    assert team.stored() == {}
    for _ in range(2):
        signed = team.sign("ann")
        assert (signed["version"], signed["in_force"], signed["missing"]) == (1, False, ["bob"])
    assert [each["missing"] for each in team.json("policy", "log")["pending"]] == [["bob"]]
    assert team.sign("bob")["in_force"]
    stored = team.stored()
    again = team.sign("ann")
    assert (again["version"], again["in_force"], again["changes"], again["products"]) == (1, True, [], [PRODUCT])
    assert team.stored() == stored
    assert "version 1" in team("policy", "log").out


def test_a_changed_checkout_is_noted_and_can_be_tried(team):
    shutil.copy(team.cwd / "trust.yaml", team.cwd / "first.yaml")
    team.gate("production", eval=True)
    verified = team.json("verify", "--all")
    assert verified["policy"]["version"] == 1
    assert verified["warnings"] == ["trust.yaml differs from the published policy, so version 1 is used."]
    assert team.json("verify", "--all", env={"CATALOG_TRUST": "trust.yaml"})["policy"]["version"] == 1
    for how in (["--unpublished"], ["--trust", "trust.yaml"]):
        tried = team.json("verify", "--all", *how, code=1)
        assert (failed(tried), tried["policy"]["version"]) == ({"eval"}, None)
    team.publish("--allow-outage")
    assert team.json("verify", "--all", "--trust", "first.yaml", code=1)["policy"]["version"] == 2


def test_a_gate_is_tightened_with_no_outage(team):
    team.gate("production", eval=True)
    refused = team.sign("ann", code=1)
    assert [each["ref"] for each in refused["outages"]] == [PRODUCTION]
    assert [each["path"] for each in refused["changes"]] == ["policy:labels.production.eval"]
    assert team.json("policy", "log")["pending"] == []
    team.attest(team.second)
    team.promote(team.second, "--unpublished")
    team.reader()("verify", "--all")
    assert team.publish()["outages"] == []
    assert team.reader().json("verify", "--all")["policy"]["version"] == 2


def test_an_unpublished_policy_opens_no_gate(team):
    team.attest(team.second)
    team.gate("production", eval=True)
    team.promote(team.second, "--unpublished")
    team.publish()
    team.gate("production", eval=False)
    for options in ((), ("--unpublished",)):
        assert team.promote(team.push("Third."), *options, code=1)["error"]["code"] == "gate-closed"


@pytest.mark.parametrize("change", ["label", "signer", "revoked"])
def test_each_kind_of_outage_is_found(team, change):
    if change == "label":
        team.update("trust.yaml", labels={"staging": {}})
    elif change == "signer":
        team.set_signer("release", team.plain_key("next"))
    else:
        team.update("trust.yaml", revoked=[team.second])
    assert [each["bundle_digest"] for each in team.sign("ann", code=1)["outages"]] == [team.second]


def test_a_revocation_is_carried_forward_until_its_removal_is_named(team):
    team.revoke(team.first)
    team.gate("staging", maxPercent=5)
    team.publish()
    team.reader()("verify", ref(team.first), code=1)
    team("verify", ref(team.first), "--unpublished", code=1)
    assert team.first in team("export", "trust").out
    assert team.first in team("export", "kyverno").out
    team.publish("--unrevoke", team.first)
    team.reader()("verify", ref(team.first))
    log = team.reader().json("policy", "log")
    assert [each["action"] for each in log["events"]] == ["publish", "publish", "revoke", "publish"]
    assert (log["version"], log["revocations"], log["events"][0]["unrevoked"]) == (3, [], [team.first])


def deny_the_chain(monkeypatch):
    real = DirectoryStore.repository

    class Down:
        def __getattr__(self, name):
            raise Unreachable("the repository is down")

    monkeypatch.setattr(
        DirectoryStore, "repository", lambda s, name: Down() if name == "catalog-policy" else real(s, name)
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["down", "deleted"])
def test_without_the_chain_only_an_undo_goes_on(team, monkeypatch, fault):
    if fault == "down":
        deny_the_chain(monkeypatch)
    else:
        shutil.rmtree(team.registry / "catalog-policy")
    team.promote(team.first, to="staging", code=5)
    team("push", *key("ci"), code=5)
    team.approve(team.second, "security", code=5)
    team("verify", "--all", code=5 if fault == "down" else 1)
    for offline in (["lint"], ["digest", BUNDLE]):
        team(*offline)
    undone = team.json("rollback", PRODUCTION, *key("pager"))
    assert undone["moves"][0]["bundle_digest"] == team.first
    assert "version 1, as remembered here" in undone["warnings"][0]


def test_an_undo_on_a_new_machine_goes_by_the_file(team, monkeypatch, tmp_path):
    deny_the_chain(monkeypatch)
    assert "--trust" in team.reader()("rollback", PRODUCTION, "--key", team.cwd / "keys/pager.key", code=5).err
    assert "goes by trust.yaml" in team("rollback", PRODUCTION, env={"CATALOG_STATE_DIR": tmp_path / "new"}).err


def test_a_plain_policy_never_opens_the_chain(shop, monkeypatch):
    deny_the_chain(monkeypatch)
    shop.release()
    assert shop.json("verify", "--all")["policy"]["version"] is None
    assert "no admins" in shop("policy", "log", code=3).err
    assert "no admins" in shop("policy", "publish", code=1).err


def test_forget_lets_a_reader_follow_a_restored_chain(team, tmp_path):
    shutil.copytree(team.registry / "catalog-policy", tmp_path / "backup")
    team.revoke(team.first)
    shutil.rmtree(team.registry / "catalog-policy")
    shutil.copytree(tmp_path / "backup", team.registry / "catalog-policy")
    assert team.json("verify", "--all", code=1)["error"]["code"] == "rewound"
    team("forget", "catalog-policy")
    team("verify", "--all")


def test_past_its_max_age_the_policy_must_be_renewed(team, clock):
    team.update("trust.yaml", admins={"signers": list(ADMINS), "threshold": 2, "maxAge": "1d"})
    team.publish()
    clock.wait(days=2)
    assert team.reader().json("verify", "--all", code=1)["error"]["code"] == "expired"
    team.promote(team.first, to="staging", code=5)
    assert team.json("renew", "catalog-policy")["warnings"] == []
    team.reader()("verify", "--all")
    team.promote(team.first, to="staging")


def test_renewing_a_label_renews_the_policy_that_has_its_max_age(team, clock):
    team.gate("production", maxAge="1d")
    team.publish()
    for _ in range(2):
        clock.wait(hours=20)
        assert [each["ref"] for each in team.json("renew", PRODUCTION)["moves"]][1:] == ["catalog-policy:policy"]
    assert len(team.json("renew", PRODUCTION)["moves"]) == 1
    team.reader()("verify", "--all")


def test_with_a_revocation_missing_nothing_is_vouched_for_and_an_undo_goes_on(team, tmp_path):
    team.revoke(team.second)
    team.set_signer("pager", team.plain_key("next"))
    team.publish("--allow-outage")
    repository = DirectoryStore(team.registry).repository("catalog-policy")
    lost = digest_of(repository.get_manifest("policy.2"))
    (team.registry / "catalog-policy/blobs" / lost.replace(":", "/")).unlink()
    reader = team.reader()
    for command in (
        ["verify", "--all"],
        ["resolve", PRODUCTION],
        ["pull", PRODUCTION, "-o", "pulled"],
        *(["export", what] for what in ("root", "trust", "admission", "kyverno", "network-policy")),
    ):
        assert reader.json(*command, code=1)["error"]["code"] == "tampered"
    new = {"CATALOG_STATE_DIR": tmp_path / "new"}
    team("promote", ref(team.first), "--to", "staging", env=new, code=5)
    assert "goes by trust.yaml" not in team("rollback", PRODUCTION, *key("next"), "--dry-run", env=new).err
    team.reader()("policy", "log")
    # With the version that names the new key damaged too, only the file can let that key undo.
    signature = repository.get_manifest(record_signature_tag(digest_of(repository.get_manifest("policy.3"))))
    team("renew", "catalog-policy")
    (team.registry / "catalog-policy/blobs" / digest_of(signature).replace(":", "/")).unlink()
    newer = {"CATALOG_STATE_DIR": tmp_path / "newer"}
    assert "goes by trust.yaml" in team("rollback", PRODUCTION, *key("next"), env=newer).err


def test_an_undo_from_a_root_goes_on_past_the_policys_max_age(team, clock):
    team.update("trust.yaml", admins={"signers": list(ADMINS), "threshold": 2, "maxAge": "1d"})
    team.publish()
    clock.wait(days=2)
    assert "maxAge" in team.reader()("rollback", PRODUCTION, "--key", team.cwd / "keys/pager.key").err


def test_the_policy_names_the_products_for_a_registry_that_lists_none(team, monkeypatch):
    monkeypatch.setattr(DirectoryStore, "products", lambda store: None)
    verified = team.reader().json("verify", "--all")
    assert ([each["ref"] for each in verified["results"]], verified["warnings"]) == ([PRODUCTION], [])


def test_a_retirement_that_a_later_move_has_passed_is_not_signed(team):
    team.set_signer("release", {"keys": ["keys/release.pub", team.plain_key("next")["key"]]})
    team.publish()
    team.sign("ann", "--retire", "keys/release.pub")
    team.release("Signed with the old key.")
    team.promote(team.first, *key("next"))
    assert "release has signed" in team.sign("bob", code=4)["error"]["message"]
    assert team.publish("--retire", "keys/release.pub")["version"] == 3
    team.reader()("verify", "--all", "--history")
    team.promote(team.second, *key("next"))
    assert team.publish("--retire", "keys/release.pub")["version"] == 3


def test_a_move_that_was_planned_before_a_retirement_is_not_written(team, monkeypatch):
    team.set_signer("release", {"keys": ["keys/release.pub", team.plain_key("next")["key"]]})
    real = write_moves.write_moves

    def after_the_retirement(context, plans):
        team.publish("--retire", "keys/release.pub")
        return real(context, plans)

    monkeypatch.setattr(write_moves, "write_moves", after_the_retirement)
    team.promote(team.first, code=5)
    assert team.reader().json("resolve", PRODUCTION)["bundle_digest"] == team.second


def test_a_rollout_takes_its_wave_back_without_the_chain(team):
    team.push("Third.")
    check = "mv .catalog/registry/catalog-policy gone; false"
    team("rollout", BUNDLE, "--soak", "0s", "--check", check, "--new-cell", code=1)
    (team.cwd / "gone").rename(team.registry / "catalog-policy")
    assert [each["action"] for each in team.json("log", f"{PRODUCT}:canary")["records"]] == ["abort", "promote"]


def test_a_mirror_has_the_chain_and_verifies_from_a_root(team, tmp_path, registry_location):
    mirror = tmp_path / "mirror"
    team("copy", "--to", mirror, "--dry-run")
    assert not (mirror / "catalog-policy").exists()
    team("copy", "--to", mirror)
    shutil.copytree(mirror, tmp_path / "older")
    team.revoke(team.first)
    team.gate("staging", maxPercent=5)
    team.publish()
    team("copy", "--to", registry_location)
    relay = team.reader(registry_location)
    assert [each["product"] for each in relay.json("copy", "--to", mirror)["products"]] == ["catalog-policy", PRODUCT]
    assert [each["artifacts_copied"] for each in relay.json("copy", "--to", mirror)["products"]] == [0, 0]
    assert team.reader(mirror).json("verify", "--all")["policy"]["version"] == 2
    team.reader(mirror)("verify", ref(team.first), code=1)
    assert "ahead" in team.reader(tmp_path / "older")("copy", "--to", mirror, code=4).err


def test_exports_take_a_root_or_say_that_they_are_a_snapshot(team):
    assert "TrustRoot" in team("export", "admission").out
    assert "TrustRoot" in team.reader()("export", "admission").out
    assert "A snapshot of version 1" in team("export", "kyverno").out
    assert "policy publish --retire" in team("export", "trust", "--retire", "pager", code=2).err
