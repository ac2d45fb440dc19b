"""Check 10: the policy allows each tool's egress."""

import pytest

from catalogctl.model.errors import GateClosed
from tests.verify.scene import Scene, bundle, failed, names_of, passed, tool

WEB = {"web": {"sideEffects": ["read", "write"]}}


def test_no_egress_and_a_listed_class_pass():
    scene = Scene(egress=WEB)
    scene.promote(bundle(tools=[tool("pay", "money"), tool("post", "write", "web")]))
    passed(scene.verdict(), "egress")


@pytest.mark.parametrize("move", [Scene.promote, Scene.break_glass])
@pytest.mark.parametrize(
    ("classes", "bad", "text"),
    [
        (WEB, tool("send", egress="mail"), "the tool send names the egress class mail, which the policy does not list"),
        ({}, tool("get", egress="web"), "the tool get names the egress class web"),
        (WEB, tool("pay", "money", "web"), "the egress class web does not allow pay's side effect, money"),
    ],
)
def test_another_class_or_side_effect_is_refused(classes, bad, text, move):
    scene = Scene(egress=classes)
    move(scene, bundle(tools=[tool(), bad]))
    assert "`egress` in the policy" in failed(scene.verdict(), "egress", GateClosed, text).hint


def test_it_runs_only_if_the_policy_has_classes_or_asks_for_a_review():
    scene = Scene()
    scene.promote(bundle(tools=[tool(egress="web")]))
    assert scene.verdict().ok and "egress" not in names_of(scene.verdict())
    scene.document["labels"]["production"] = {"toolReview": "security"}
    assert [check.name for check in scene.verdict().checks if not check.ok] == ["egress", "toolReview"]
