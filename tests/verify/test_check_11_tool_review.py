"""Check 11: the role reviewed the toolset."""

import pytest

from catalogctl.model.errors import GateClosed
from tests.verify.scene import ELSEWHERE, Scene, approval, bundle, failed, passed, tool

PAYS = bundle(tools=[tool(), tool("refund", "money")])
TOOLSET = PAYS.spec.toolset.digest


def gated():
    return Scene(production={"toolReview": "security"}, egress={"web": {"sideEffects": ["read"]}})


def test_tools_that_only_read_need_no_review():
    scene = gated()
    scene.promote(bundle(tools=[tool()]))
    assert "only reads" in passed(scene.verdict(), "toolReview")


@pytest.mark.parametrize("move", [Scene.promote, Scene.break_glass])
@pytest.mark.parametrize("risky", [tool("risky", "write"), tool("risky", "admin"), tool("risky", egress="web")])
def test_a_tool_that_writes_or_reaches_out_needs_one(risky, move):
    scene, item = gated(), bundle(tools=[tool(), risky])
    move(scene, item)
    error = failed(scene.verdict(), "toolReview", GateClosed, "security has not reviewed the toolset")
    assert error.message.endswith("in which risky can write or reach out")
    assert error.steps[0].command == f"catalogctl approve shop@{item.digest} --role security --for production"


@pytest.mark.parametrize(("count", "names"), [(5, "t0, t1, t2, t3, t4 can"), (6, "t0, t1, t2, t3, t4 and more can")])
def test_a_long_list_of_tools_is_cut_short(count, names):
    scene = gated()
    scene.promote(bundle(tools=[tool(f"t{number}", "write") for number in range(count)]))
    failed(scene.verdict(), "toolReview", GateClosed, f"in which {names}")


@pytest.mark.parametrize("key", ["security", "releaser"])
def test_a_review_counts_for_any_bundle_and_label_and_may_be_the_movers(key):
    scene = gated()
    scene.document["roles"]["security"] = [key]
    scene.promote(PAYS, evidence=[scene.sign(key, TOOLSET, approval(PAYS, label="staging", bundle=ELSEWHERE))])
    assert passed(scene.verdict(), "toolReview") == f"{key} reviewed the toolset as security"


@pytest.mark.parametrize(
    ("subject", "fields"),
    [
        (TOOLSET, {"role": "legal"}),
        (TOOLSET, {"toolset": ELSEWHERE}),
        (TOOLSET, {"domain": "other"}),
        (TOOLSET, {"product": "other"}),
        (ELSEWHERE, {}),
    ],
)
def test_a_review_in_another_role_or_of_something_else_does_not_count(subject, fields):
    scene = gated()
    scene.document["roles"]["legal"].append("security")
    scene.promote(PAYS, evidence=[scene.sign("security", subject, approval(PAYS, **fields))])
    failed(scene.verdict(), "toolReview", GateClosed, "security has not reviewed")


@pytest.mark.parametrize(("key", "why"), [("legal", "does not have the role security"), ("publisher", "is an author")])
def test_an_outsider_or_an_author_cannot_review(key, why):
    scene = gated()
    scene.document["roles"]["security"].append("publisher")
    scene.promote(PAYS, evidence=[scene.sign(key, TOOLSET, approval(PAYS))])
    failed(scene.verdict(), "toolReview", GateClosed, why)
