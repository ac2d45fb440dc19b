"""Check 9: nothing in the bundle is revoked."""

import pytest

from catalogctl.model.definitions import Agent, Fallback, Model, Router, Serving
from catalogctl.model.errors import GateClosed, Revoked
from catalogctl.model.member import Member
from tests.verify.scene import ELSEWHERE, IMAGE, WEIGHTS, B, Scene, bundle, failed, passed, prompt, using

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


def test_so_does_what_only_a_fallback_or_a_prompts_own_settings_name():
    settings = Serving(router=Router(fallback_model=f"small@{IMAGE}"))
    falls_back = bundle(serving=Member.of("main", Serving(fallbacks=(Fallback(SMALL.link),))), others=[SMALL])
    for item, what, digest in (
        (using(Member.of("own", settings), "prompt"), "fallback model of own", IMAGE),
        (falls_back, "weights of small", ELSEWHERE),
    ):
        scene = Scene(production={"signedWeights": True})
        scene.promote(item)
        failed(scene.verdict(), "signedWeights", GateClosed, f"no builder has signed the {what} {digest}")
        scene.promote(item, evidence=[scene.sign("builder", digest)])
        scene.revoke(digest)
        failed(scene.verdict(), "revoked", Revoked, f"the {what} ({digest}) is revoked")


def test_a_routers_fallback_that_the_bundle_holds_is_a_member_and_needs_no_builder():
    hosted = Member.of("hosted", Model("openai", "small"))
    serving = Serving(router=Router(fallback_model=hosted.digest), fallbacks=(Fallback(hosted.link),))
    scene = Scene(production={"signedWeights": True})
    scene.promote(bundle(serving=Member.of("main", serving), others=[hosted]))
    assert passed(scene.verdict(), "signedWeights") == "the model is hosted"
    scene.revoke(hosted.digest)
    failed(scene.verdict(), "revoked", Revoked, "the model hosted")
