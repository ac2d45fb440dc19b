"""A signer leaves and an admin's key is replaced, with no file for any reader and no moment at which one fails."""

import pytest

from catalogctl import Resolver
from catalogctl.signing.signer import read_key_material
from tests.gates.admins import ADMINS, Admins
from tests.gates.team import key
from tests.support.aws_kms import moto_kms, without_real_accounts
from tests.support.shop import PRODUCT, PRODUCTION
from tests.support.sigstore import ISSUER, Sigstore, without_ambient_identity

pytestmark = pytest.mark.slow


@pytest.fixture
def moto(monkeypatch, tmp_path):
    without_real_accounts(monkeypatch, tmp_path)
    with moto_kms(monkeypatch, tmp_path) as server:
        yield server


@pytest.fixture
def sigstore(monkeypatch):
    without_ambient_identity(monkeypatch)
    with Sigstore() as instance:
        yield instance


def new_signer(team, request, kind, name):
    """Returns the policy's entry for a new key or identity, and notes how it signs."""
    if kind == "key":
        return team.plain_key(name)
    if kind == "kms":
        kms = request.getfixturevalue("moto")
        uri = f"awskms://{kms.endpoint}/{kms.key()['KeyId']}"
        (team.cwd / f"keys/{name}.pub").write_bytes(read_key_material(uri)[0])
        team.signing[name] = ("--key", uri)
        return {"key": f"keys/{name}.pub"}
    instance, identity = request.getfixturevalue("sigstore"), f"https://id.example.com/{name}"
    (team.cwd / f"{name}.token").write_text(instance.token(identity))
    config = instance.write_files(team.cwd)
    team.signing[name] = ("--keyless", "--identity-token", f"{name}.token", "--sigstore-config", config)
    team.update("trust.yaml", trustedRoot="trusted_root.json")
    return {"identity": identity, "issuer": ISSUER}


@pytest.mark.parametrize(("store", "kind"), [("directory", "key"), ("registry", "kms"), ("registry", "keyless")])
def test_a_signer_leaves_and_an_admin_rotates(tmp_path, request, kind, store):
    location = request.getfixturevalue("registry_location") if store == "registry" else None
    team = Admins.found(tmp_path / "shop", location)
    for name in (*ADMINS, "release"):
        team.set_signer(name, new_signer(team, request, kind, name))
    first, served = (team.release(line, *team.signing["release"]) for line in ("First.", "Second."))
    team.publish()
    root = (team.cwd / "root.yaml").read_bytes()
    old_reader = team.reader()

    def all_read(version):
        for reader in (team.reader(), old_reader):
            verified = reader.json("verify", "--all", "--history")
            assert (verified["policy"]["version"], verified["results"][0]["bundle_digest"]) == (version, served)
        state = team.reader().cwd
        with Resolver(str(team.registry), trust=team.cwd / "root.yaml", state_dir=state) as worker:
            assert worker.resolve(PRODUCT, "us-east").bundle_digest == served

    all_read(1)
    team.set_signer("successor", team.plain_key("successor"))
    team.update("trust.yaml", roles=team.read("trust.yaml")["roles"] | {"releaser": ["release", "successor"]})
    assert team.sign("ann", "--retire", "release")["missing"] == ["bob"]
    all_read(1)
    assert team.sign("bob")["in_force"]
    all_read(2)
    assert "retired" in team.promote(first, *team.signing["release"], code=1)["error"]["message"]

    team.set_signer("ann", new_signer(team, request, kind, "new-ann"))
    for admin, in_force in (("new-ann", False), ("bob", False), ("ann", True)):
        assert team.sign(admin)["in_force"] == in_force
        all_read(3 if in_force else 2)
    team.gate("staging", maxPercent=5)
    team.sign("ann", code=1)

    served = team.release("Third.", *key("successor"))
    all_read(3)
    team("rollback", PRODUCTION, "--to", served := first, *key("pager"))
    all_read(3)
    assert (team.cwd / "root.yaml").read_bytes() == root
