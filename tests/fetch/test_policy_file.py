import json

import pytest

from catalogctl.fetch.policy_file import load_policy, parse_policy
from catalogctl.model.errors import InvalidInput
from catalogctl.signing.keys import encrypted_pem, generate_key
from tests.support.world import A

POLICY = """\
domain: test.example
signers:
  ci: {key: ci.pub}
roles:
  publisher: [ci]
labels:
  staging: {}
  production: {}
"""


@pytest.fixture
def load(tmp_path, world):
    (tmp_path / "ci.pub").write_text(world.pem("ci"))

    def load(text, encoding="utf-8"):
        (tmp_path / "trust.yaml").write_bytes(text.encode(encoding))
        return load_policy(tmp_path / "trust.yaml")

    return load


def test_spelling_does_not_change_a_policy(load, tmp_path, world):
    policy = load(POLICY)
    assert policy.identify(world.keys["ci"].principal).names == {"ci"}
    (tmp_path / "ci.pub").write_bytes(world.pem("ci").replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(POLICY.replace("\n", "\r\n"), "utf-8-sig").digest == policy.digest
    assert parse_policy(json.dumps(policy.document).encode(), "alone.json", tmp_path / "none").digest == policy.digest


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("[ci]", "[cl]", 5, "there is no signer"),
        ("ci.pub", "gone.pub", 3, "cannot read"),
        ("ci.pub", '"a\\0b"', 3, "it is not a file name"),
        ("production: {}", "production: {evall: true}", 8, "evall"),
        ("production: {}", "production: {maxAge: soon}", 8, "maxAge"),
        ("production: {}", "production: {after: {label: qa}}", 8, "there is no label"),
        ("production: {}", "production: {after: {label: production}}", 8, "cannot come after itself"),
        ("production: {}", "production: {freeze: [{from: 2030-01-02, to: 2030-01-01}]}", 8, "does not end after"),
        ("production: {}", "production: {freeze: [{from: '2030-01-01T10:00', to: 2031-01-01}]}", 8, "with a zone"),
        ("production: {}", "production: {}\n  production: {}", 9, "production"),
        ("production: {}", "production: {}\nproducts: {shop: {labels: {prod: {}}}}", 9, "there is no label"),
        ("production: {}", "production: {}\nrevoked: ['sha256:abcd']", 9, "revoked"),
        ("production: {}", f'production: {{}}\nrevoked: ["{A.digest}\\n"]', 9, "revoked"),
        ("production: {}", 'production: {maxAge: "1d\\n"}', 8, "maxAge"),
        ("{key: ci.pub}", "{identityPattern: '^($', issuer: x}", 3, "not a regular expression"),
        ("{key: ci.pub}", "{identityPattern: '^a{99999999999}$', issuer: x}", 3, "not a regular expression"),
        ("{key: ci.pub}", "{identityPattern: 'ci', issuer: x}", 3, "identityPattern"),
        ("{key: ci.pub}", "{key: ci.pub, retired: [{key: ci.pub, records: {}}]}", 3, "is also listed elsewhere"),
    ],
)
def test_an_error_names_its_line(load, old, new, line, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        load(POLICY.replace(old, new))
    assert caught.value.place.endswith(f"trust.yaml:{line}")


@pytest.mark.parametrize("text", ["", "[]", "3", "domain: x"])
def test_what_is_no_policy_is_refused(load, text):
    with pytest.raises(InvalidInput):
        load(text)


def test_a_private_key_in_a_policy_is_refused_and_not_shown(load):
    pem = encrypted_pem(generate_key(), b"")
    with pytest.raises(InvalidInput, match="this is a private key") as caught:
        load(POLICY.replace("ci.pub", json.dumps(pem)))
    assert pem.splitlines()[2] not in str(caught.value)


def test_a_missing_policy_says_how_to_name_one(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read the policy.*--trust"):
        load_policy(tmp_path / "trust.yaml")
