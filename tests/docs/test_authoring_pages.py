"""The guides for authors that need more than an empty folder, or whose result is checked beyond what they show."""

import json
import os

import pytest

from tests.docs.scenes import langfuse_export
from tests.support import promptfoo
from tests.support.cli import Cli
from tests.support.tools import tool

pytestmark = pytest.mark.slow


def test_evals(desk, tmp_path):
    node = tool("node")
    if problem := promptfoo.install(node):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    guard = tmp_path / "loopback.cjs"
    guard.write_text(promptfoo.LOOPBACK_ONLY)
    desk.env |= {
        "PATH": os.pathsep.join([str(promptfoo.FOLDER / "node_modules/.bin"), str(node.parent), desk.env["PATH"]]),
        "NODE_OPTIONS": f"--require {json.dumps(str(guard))}",
        **{f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")},
    }
    desk.values["https://api.openai.com/v1"] = desk.env["OPENAI_BASE_URL"]
    desk.follow("docs/guides/evals.md")


def test_moving_in_from_langfuse(desk):
    desk.follow("docs/guides/langfuse.md")

    # The same steps take a larger export, with chat prompts, several versions and other providers.
    (desk.folder / "larger.json").write_text(langfuse_export(6))
    moved = Cli(desk.folder / "from-langfuse")
    moved("import", "../larger.json", "--bundle")
    moved("push", "--to", "production")
    assert len(moved.json("verify", "--all")["results"]) == 7
    assert "topic 5, version 1" in moved("render", "support-reply-5:production", "--var", "customer=A").out
