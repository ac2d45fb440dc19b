"""Check 13: enough signers approved, and none of them wrote or moved the bundle."""

import re

import pytest

from catalogctl.model.errors import GateClosed
from catalogctl.model.statement import Identity
from catalogctl.verify.approvals import unfilled_slots
from catalogctl.verify.policy import Credential, IdentityPattern, Policy, SignerIdentity
from tests.verify.scene import PRODUCT, A, B, Scene, approval, failed, passed

MISSING = "approvals: approvals for production are missing: "


def approved(scene, *given, **options):
    """`given` has the key and the role of each approval."""
    scene.promote(A, evidence=[scene.sign(key, A.digest, approval(role=role)) for key, role in given], **options)
    return scene.verdict()


def gated(**wanted):
    return Scene(production={"approvals": wanted})


def test_every_slot_of_every_role_is_filled():
    scene = gated(security=2, legal=1)
    scene.trust("sam", "security")
    given = [("security", "security"), ("sam", "security"), ("legal", "legal")]
    detail = passed(approved(scene, *given), "approvals")
    assert detail == "approved by security (security), sam (security), legal (legal)"
    assert failed(approved(scene, *given[1:]), "approvals", GateClosed).message == MISSING + "1 from security"
    error = failed(approved(scene), "approvals", GateClosed)
    assert error.message == MISSING + "2 from security and 1 from legal"
    commands = [f"catalogctl approve shop@{A.digest} --role {role} --for production" for role in ("security", "legal")]
    assert [step.command for step in error.steps] == commands
    assert error.hint.endswith("with a key of that role.")


@pytest.mark.parametrize(
    ("subject", "fields"),
    [
        (A.digest, {"label": "staging"}),
        (A.digest, {"role": "legal"}),
        (A.digest, {"bundle": B.digest}),
        (A.digest, {"domain": "other"}),
        (A.digest, {"product": "other"}),
        (B.digest, {}),
    ],
)
def test_an_approval_of_something_else_does_not_count(subject, fields):
    scene = gated(security=1)
    scene.promote(A, evidence=[scene.sign("security", subject, approval(**fields))])
    failed(scene.verdict(), "approvals", GateClosed, "1 from security")


def test_the_approver_has_the_role_in_this_product():
    scene = gated(security=1, legal=1)
    scene.document["products"] = {PRODUCT: {"roles": {"security": []}}}
    verdict = approved(scene, ("security", "security"), ("legal", "legal"))
    failed(verdict, "approvals", GateClosed, "(not counted: its signer, security, does not have the role security)")


@pytest.mark.parametrize(
    ("who", "why"), [("publisher", "is an author"), ("releaser", "is the one who moves the label")]
)
def test_nobody_approves_their_own_work_under_any_name_or_key(who, why):
    scene = gated(security=1)
    scene.trust("twin", key=who)
    scene.trust("twin", key="link")
    scene.trust("triplet", key="link")
    scene.trust("triplet", "security")
    failed(approved(scene, ("triplet", "security")), "approvals", GateClosed, f"triplet {why}")
    passed(approved(scene, ("security", "security")), "approvals")


@pytest.mark.parametrize(("key", "counts"), [("publisher", False), ("stranger", True)])
def test_a_listed_signer_can_name_further_authors(key, counts):
    scene = gated(security=1)
    evidence = [scene.sign(key, A.digest, {"authors": ["security"]}), scene.sign("security", A.digest, approval())]
    scene.promote(A, evidence=evidence)
    assert scene.verdict().ok == counts


@pytest.mark.parametrize("second", ["security", "spare"])
def test_one_signer_fills_one_slot(second):
    scene = gated(security=2)
    scene.trust("security", key="spare")
    verdict = approved(scene, ("security", "security"), (second, "security"))
    failed(verdict, "approvals", GateClosed, "1 from security (not counted: one signer fills only one slot)")


@pytest.mark.parametrize(
    ("wanted", "given", "unfilled"),
    [
        ({"x": 1, "y": 1}, ["x:a", "y:a"], {"y": 1}),
        ({"x": 1, "y": 1}, ["x:a", "y:a", "x:b"], {}),
        ({"x": 1, "y": 1}, ["x:a", "x:b"], {"y": 1}),
        ({"x": 1, "y": 2}, ["x:a", "y:a", "x:b", "x:c"], {"y": 1}),
        ({"x": 1, "y": 1, "z": 1}, ["x:a", "x:b", "y:b", "y:c", "z:a"], {}),
        ({"x": 1, "y": 1, "z": 1}, ["x:a", "x:b", "y:a", "z:a"], {"z": 1}),
        ({"x": 3}, ["x:a", "x:b", "x:ab", "x:c"], {"x": 1}),
        ({"x": 2}, ["x:ab", "x:bc", "x:a", "x:c"], {"x": 1}),
    ],
)
def test_signers_are_placed_so_that_most_slots_are_filled(wanted, given, unfilled):
    """Each approval is a role and the letters that are its signer's aliases."""
    approvals = [(each[0], SignerIdentity(aliases=frozenset(each[2:]))) for each in given]
    assert unfilled_slots(wanted, approvals) == unfilled


def test_names_that_one_identity_can_sign_under_are_aliases():
    pattern = IdentityPattern(re.compile("ci/.*"), "hub")
    accepts = {"main": Identity("ci/main", "hub"), "any": pattern, "same": pattern, "other": Identity("ci/main", "lab")}
    policy = Policy({}, tuple(Credential(*item) for item in accepts.items()), "trust.yaml")
    signer = policy.identify(Identity("ci/test", "hub"))
    assert (signer.names, signer.aliases) == ({"any", "same"}, {"any", "same", "main"})
    assert policy.aliases(frozenset({"other"})) == {"other"}
    policy = Policy({}, policy.credentials[1:], "trust.yaml")
    assert policy.aliases(frozenset({"any"})) == {"any", "same"}
