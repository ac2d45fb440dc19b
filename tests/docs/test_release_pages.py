"""The pages on releasing and auditing that take their reader to have a team already."""

import os
import shutil
from pathlib import Path

import pytest

from catalogctl.model.digests import short
from tests.docs.scenes import REGISTRY
from tests.reviews.stand_ins import Checkout, StandInGitHub, github_commit
from tests.support.tools import tool

pytestmark = pytest.mark.slow


def test_investigating_a_release(desk, team_in, registry_location):
    team = team_in(desk.folder)
    for admin in ("admin-1", "admin-2"):
        team("policy", "publish", "--key", f"keys/{admin}.key")
    team("export", "root", "-o", "root.yaml")
    traced = team.release("The prompt in the trace.")
    desk.values["sha256:9b2e5c71d0a4"] = short(team.json("resolve", "assistant:production")["prompt_digest"])
    later = team.release("A later prompt.")
    # cosign takes no scheme, so its references are replaced before the registry's own location is.
    desk.values = {f"{REGISTRY}/assistant": f"{registry_location.removeprefix('http://')}/assistant"} | desk.values
    desk.env["PATH"] += os.pathsep + str(Path(tool("cosign")).parent)

    printed = desk.follow("docs/guides/auditing.md")
    moves_of_the_prompt = printed.split("--- the block")[2]
    assert short(traced) in moves_of_the_prompt
    assert short(later) not in moves_of_the_prompt


def test_witnessed_reviews(desk, starter):
    shutil.copytree(starter.cwd, desk.folder, dirs_exist_ok=True)
    with StandInGitHub() as forge:
        checkout = Checkout(desk.folder, forge)
        second = checkout.merge("Second.")
        second.answers["commits"] = [github_commit("ann"), github_commit("bob")]
        checkout.cli("push", "--key", "keys/ci.key")
        desk.env |= {name: str(value) for name, value in checkout.cli.env.items()}
        desk.values["keys/witness.key"] = "keys/evals.key"
        assert "written by ann, bob" in desk.follow("docs/reference/reviews.md")
