"""Check 9: no reader serves a refused setting, whoever signed or reviewed it."""

import pytest

from catalogctl.model.definitions import EngineSettings, Serving
from catalogctl.model.errors import Malformed
from catalogctl.model.member import Member
from tests.verify.scene import PLACES, Scene, bundle, failed, names_of, tool, using

SEARCH = {"openai": {"type": "web_search"}}


@pytest.mark.parametrize("move", [Scene.promote, Scene.break_glass])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"options": {"openai": {"tools": [SEARCH]}}}, "the serving config own sets the refused option openai.tools"),
        (
            {"caller_may": ("seed", "mcp_servers")},
            "the serving config own lets a caller set mcp_servers, which is refused",
        ),
        (
            {"engine": EngineSettings(args=("--tool_server=demo",))},
            "in engine.args of the serving config own, --tool-server sets what the bundle governs",
        ),
    ],
)
def test_a_refused_setting_fails_under_a_policy_with_no_gates(settings, text, place, move):
    scene = Scene()
    move(scene, using(Member.of("own", Serving(**settings)), place))
    error = failed(scene.verdict(), "settings", Malformed)
    assert error.message == text
    assert "catalogctl lint" in error.hint


@pytest.mark.parametrize("limit", [{"approval": "always"}, {"roles": ()}, {"requires_human_approval_above_usd": 0}])
def test_a_builtin_tool_cannot_promise_what_only_the_guard_enforces(limit):
    scene = Scene()
    scene.promote(bundle(tools=[tool(name, builtin=SEARCH, **limit) for name in ("a", "b")]))
    assert failed(scene.verdict(), "settings", Malformed).message == "; ".join(
        f"the provider runs the tool {name}, so nothing can enforce its approval or roles" for name in "ab"
    )


def test_what_only_needs_a_review_is_not_refused():
    settings = Serving(options={"openai": {"brand_new": 1}}, caller_may=("seed",), engine=EngineSettings(args=("-O3",)))
    scene = Scene()
    scene.promote(bundle(serving=Member.of("own", settings), tools=[tool(builtin=SEARCH), tool("b", roles=("lead",))]))
    assert scene.verdict().ok and "settings" not in names_of(scene.verdict())
