"""The keys of the whole request, on their way from source files through the gates."""

import pytest

from tests.gates.team import failed, key, ref
from tests.support.every_key import BUNDLE_FILE, LOOK, SERVING, TOOLS, use_every_key
from tests.support.shop import BUNDLE, PRODUCTION

REVIEWED = {"staging": {}, "canary": {}, "production": {"toolReview": "security"}}


@pytest.fixture
def reviewed(team):
    team.update("trust.yaml", labels=REVIEWED)
    team.update(TOOLS, tools=[LOOK])
    team.release()
    return team


def refusal(team, digest, *options, code=1, to="production"):
    return team.promote(digest, *options, to=to, code=code)["error"]["message"]


def test_a_builtin_tool_waits_for_its_review_on_every_route(reviewed):
    team = reviewed
    team.write({"models/hosted.yaml": {"provider": "openai-responses", "name": "gpt-5"}})
    team.update(BUNDLE_FILE, spec={"prompt": "support-system", "toolset": "support-tools-v4", "model": "hosted"})
    team.update(TOOLS, tools=[LOOK, {"name": "search", "builtin": {"openai-responses": {"type": "web_search"}}}])
    digest = team.push()
    emergency = ("--break-glass", "1h", "--reason", "outage", *key("pager"))
    for options, label in (((), "production"), (emergency, "production"), (("--percent", "1"), "canary")):
        assert "search can write or reach out" in refusal(team, digest, *options, to=label)
    team.write({"loose.yaml": team.read("trust.yaml") | {"labels": {name: {} for name in REVIEWED}}})
    team.promote(digest, "--trust", "loose.yaml")
    assert failed(team.outsider().json("verify", PRODUCTION, code=1)) == {"toolReview"}
    team.approve(digest, "security")
    team.promote(digest)
    assert team.gets() == digest


def test_one_approval_reviews_every_serving_config_for_later_bundles_too(reviewed):
    team = reviewed
    team.update(TOOLS, tools=[])
    use_every_key(team)
    digest = team.push()
    message = refusal(team, digest)
    assert all(f"the serving config {id} " in message for id in ("short", "spare", "support-serve-default"))
    first = team.approve(digest, "security")
    assert team.approve(digest, "security") == first | {"changed": False}
    team.promote(digest)
    later = team.release("Be brief.")
    assert team.gets() == later
    team.audit()
    team.set_spec("serving/spare.yaml", callerMay=["seed"])
    assert "the serving config spare " in refusal(team, team.push())
    assert team.json("status")["products"][0]["pending"][0]["next"]["kind"] == "gate"
    team.update("trust.yaml", revoked=[first["statement_digest"]])
    assert failed(team.json("verify", PRODUCTION, code=1)) == {"toolReview"}


def test_removing_an_approval_from_a_tool_that_reads_takes_a_review_and_undoing_one_does_not(reviewed):
    team, before = reviewed, reviewed.serves()
    team.update(TOOLS, tools=[LOOK | {"approval": "always"}])
    team.release()
    team.update(TOOLS, tools=[LOOK])
    digest = team.push("Be brief.")
    assert "look can now run without approval" in refusal(team, digest)
    assert failed(team.json("verify", ref(digest), "--for", "production", code=1)) == {"toolReview"}
    team("rollback", PRODUCTION)
    assert team.gets() == before
    team.update(TOOLS, tools=[LOOK | {"approval": "always", "description": "Looks up."}])
    team.release()
    team.approve(digest, "security")
    team.update(TOOLS, tools=[LOOK])
    assert team.release("Be kind.") == team.gets()


def test_verify_agrees_with_promote_when_the_bundle_with_the_approval_is_revoked(reviewed):
    team = reviewed
    team.update(TOOLS, tools=[LOOK | {"approval": "always"}])
    team.update("trust.yaml", revoked=[team.release()])
    team.update(TOOLS, tools=[LOOK])
    digest = team.push("Be brief.")
    assert "look can now run without approval" in refusal(team, digest)
    assert failed(team.json("verify", ref(digest), "--for", "production", code=1)) == {"toolReview"}


def test_a_hold_covers_a_prompts_own_settings_and_the_config(reviewed):
    team = reviewed
    team.write({"prompts/sort.md": "Sort.\n", "configs/app.yaml": {"top_k": 4}})
    team.set_spec(BUNDLE_FILE, config="app", prompts=[{"id": "sort", "tools": []}])
    team.release()
    team.set_spec(BUNDLE_FILE, prompts=["sort"])
    team.release()
    team("rollback", PRODUCTION)
    assert "the same change (settings of prompt sort)" in refusal(team, team.push("Be brief."), code=4)
    team.set_spec(BUNDLE_FILE, prompts=[{"id": "sort", "tools": []}])
    team.release()
    team.write({"configs/app.yaml": {"top_k": 400}})
    team.release()
    team("rollback", PRODUCTION)
    assert "the same change (config app)" in refusal(team, team.push("Be kind."), code=4)


def test_push_and_promote_say_when_a_bundle_needs_newer_readers(reviewed):
    team = reviewed
    team.edit_prompt("Be brief.")
    assert "newer readers" not in team("push", BUNDLE, *key("ci")).err
    team.set_spec(SERVING, parallelToolCalls=False)
    warning = "needs newer readers than catalogctl 0.1, as it uses parallelToolCalls"
    assert warning in " ".join(team("push", BUNDLE, *key("ci")).err.split())
    assert warning in " ".join(team("promote", BUNDLE, "--to", "production").err.split())
