"""Bad input gets one error with a cause and a next step, its exit code, and leaves the store as it was."""

import os

import pytest

from tests.support.cli import Cli
from tests.support.registry import free_port
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop

PROMOTE = ("promote", BUNDLE, "--to", "staging")


def refused(cli, arguments, code, cause):
    error = cli.json(*arguments, code=code)["error"]
    assert (error["exit_code"], bool(error["hint"])) == (code, True)
    text = cli(*arguments, code=code).err
    assert cause in text
    assert text.count("error: ") == 1


@pytest.fixture(scope="module")
def shared_shop(tmp_path_factory):
    return Shop.make(tmp_path_factory.mktemp("errors") / "shop")


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (("init", "new", "--model", "gpt"), 2, "is not PROVIDER/NAME"),
        (("init", "new", "--model", "openai/\udcff"), 2, "is not PROVIDER/NAME"),
        (("init", "trust.yaml"), 4, "trust.yaml: this is not a folder"),
        (("keygen", "ci"), 4, "keys/ci.key: this key exists"),
        (("keygen", "../up"), 2, "cannot name a key"),
        (("lint", "nowhere"), 3, "nowhere: there is no such file"),
        (("digest", "--kind", "song"), 2, "is not a kind"),
        (("push", "nothing"), 3, "has no bundle 'nothing'"),
        (("push", "--key", "missing.key"), 1, "missing.key: cannot read the key"),
        (("push", "--key", "keys/ci.pub"), 1, "this is a public key"),
        (("push", "--key", "env://CATALOG_UNSET"), 2, "empty or not set"),
        (("push", "--cell", "us-east"), 2, "Add --to LABEL"),
        (("push", "--to", ""), 2, "--to is empty"),
        (("promote", BUNDLE, "--to", "prod"), 3, "has no label prod"),
        (("promote", PRODUCTION, "--to", "staging", "--tenant", ""), 2, "--tenant is empty"),
        ((*PROMOTE, "--key", "keys/ci.key"), 1, "ci does not have the role releaser"),
        ((*PROMOTE, "--cell", "us-eats"), 2, "us-east"),
        ((*PROMOTE, "--tenant", "a\x1b[2J"), 2, "'a\\x1b[2J' is not a valid tenant"),
        ((*PROMOTE, "--tenant", "\udcff"), 2, "is not a valid tenant"),
        ((*PROMOTE, "--reason", "caf\udce9"), 2, "--reason is not valid UTF-8"),
        ((*PROMOTE, "--expect", "sha256:abcdef"), 4, "was expected"),
        ((*PROMOTE, "--registry", ""), 2, "--registry is empty"),
        (("rollback", PRODUCTION), 3, "no earlier bundle"),
        (("rollback", PRODUCTION, "--from", ""), 2, "--from is empty"),
        (("rollback", PRODUCT), 2, "names no label"),
        (("abort", PRODUCTION), 2, "only a canary"),
        (("retire", f"{PRODUCT}:staging"), 3, "nothing has been promoted"),
        (("renew", f"{PRODUCT}:staging"), 3, "nothing has been promoted"),
        (("verify",), 2, "needs either references or --all"),
        (("verify", BUNDLE, "--for", ""), 2, "--for is empty"),
        (("verify", f"{PRODUCT}@abcdef"), 3, f"error: {PRODUCT}@sha256:abcdef is not published"),
        (("verify", BUNDLE, "--key", "keys/pager.pub"), 1, "no publisher has signed"),
        (("verify", PRODUCTION, "--min-seq", "9"), 1, "below the 9 asked for"),
        (("verify", "--all", "--trust", "missing.yaml"), 1, "missing.yaml: cannot read the policy"),
        (("resolve", f"{PRODUCT}/eu-west:production"), 3, "The label has us-east"),
        (("resolve", ""), 2, "REF is empty"),
        (("log", "Support:production"), 2, "is not a valid product"),
        (("list", "No"), 2, "is not a valid product"),
        (("pull", PRODUCTION, "-o", "."), 4, "not part of this bundle"),
        (("forget", "a/b"), 2, "names no label"),
    ],
)
def test_bad_arguments(shared_shop, arguments, code, cause):
    if not shared_shop.stored():
        shared_shop.release()
    before = shared_shop.stored()
    refused(shared_shop, arguments, code, cause)
    assert shared_shop.stored() == before


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (("push",), 3, "there is no catalog.yaml"),
        (("verify", PRODUCTION, "--registry", "./store"), 1, "there is no trust policy"),
        (("rollback", PRODUCTION), 2, "there is no key"),
    ],
)
def test_outside_a_catalog(tmp_path, arguments, code, cause):
    refused(Cli(tmp_path), arguments, code, cause)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [("toolReview", "toolReveiw", "toolReview"), ("[release]", "[relaese]", "relaese"), ("ci.pub", "cj.pub", "cj.pub")],
)
def test_a_typo_in_the_policy(tmp_path, right, wrong, cause):
    shop = Shop.make(tmp_path / "shop", labels=None)
    policy = shop.cwd / "trust.yaml"
    policy.write_text(policy.read_text().replace(right, wrong, 1))
    refused(shop, ("verify", "--all"), 1, cause)


def test_a_wrong_password(tmp_path):
    Cli(tmp_path)("init", env={"COSIGN_PASSWORD": os.urandom(8).hex()})
    refused(Cli(tmp_path), ("push",), 5, "keys/catalog.key: the password does not open this key")


def test_a_closed_port(shop):
    error = shop.json("verify", PRODUCTION, "--registry", f"http://127.0.0.1:{free_port()}/team", code=5)["error"]
    assert "connection refused" in error["message"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes anywhere")
def test_a_read_only_folder(shop):
    (shop.cwd / ".catalog").mkdir(mode=0o500)
    refused(shop, ("push", "--key", "keys/ci.key"), 5, "permission denied")


def test_a_finding_stops_a_push_before_any_upload(shop):
    shop.edit_prompt("Greet {{ customer }}.")
    for command in (("lint",), ("push", "--key", "keys/ci.key")):
        assert [finding["rule"] for finding in shop.json(*command, code=1)["findings"]] == ["undeclared-variable"]
    assert shop.stored() == {}
