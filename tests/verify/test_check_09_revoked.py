"""Check 9: nothing in the bundle is revoked."""

import pytest

from catalogctl.model.definitions import Agent, Model
from catalogctl.model.errors import Revoked
from catalogctl.model.member import Member
from tests.verify.scene import ELSEWHERE, IMAGE, WEIGHTS, B, Scene, bundle, failed, passed, prompt

SMALL = Member.of("small", Model("vllm", "small", weight_digest=ELSEWHERE))
AGENT = Member.of("helper", Agent(prompt("A").link, SMALL.link))
ITEM = bundle(weight_digest=WEIGHTS, serving_image=f"vllm@{IMAGE}", others=[AGENT, SMALL])


def test_revoking_something_else_changes_nothing():
    scene = Scene()
    scene.promote(ITEM)
    scene.revoke(B.digest, B.spec.prompt.digest)
    assert passed(scene.verdict(), "revoked") == "nothing in the bundle is revoked"


@pytest.mark.parametrize("move", [Scene.promote, Scene.break_glass])
@pytest.mark.parametrize(
    ("what", "digest"),
    [
        ("bundle", ITEM.digest),
        ("prompt system", ITEM.spec.prompt.digest),
        ("serving", ITEM.spec.serving_config.digest),
        ("weights", WEIGHTS),
        ("serving image", IMAGE),
        ("weights of small", ELSEWHERE),
    ],
)
def test_any_revoked_part_fails_the_bundle(what, digest, move):
    scene = Scene()
    move(scene, ITEM)
    scene.revoke(digest)
    failed(scene.verdict(), "revoked", Revoked, f"the {what} ({digest}) is revoked")
