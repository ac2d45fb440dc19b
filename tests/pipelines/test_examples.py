"""The example pipelines, against a real registry and promptfoo, and stand-ins for Sigstore and the model."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.pipelines.runners import GitHub, GitLab, git, program
from tests.support import promptfoo
from tests.support.cli import ROOT, Cli
from tests.support.http_server import Answer, LoopbackServer
from tests.support.sigstore import Sigstore
from tests.support.tools import tool

pytestmark = pytest.mark.slow

ALL = "github.event_name == 'workflow_dispatch' || github.run_attempt != '1'"
MARKUP = "</pre><img src=x> [link](https://example.com) `tick`\n# heading\n::error::forged"


class Model(LoopbackServer):
    """It knows both answers, or one if its prompt says to guess."""

    def answer(self, exchange):
        reply = {"choices": [{"message": {"content": "Lyon, 42" if b"Guess" in exchange.body else "Paris, 42"}}]}
        return Answer(200, json.dumps(reply).encode(), {"Content-Type": "application/json"})


@pytest.fixture
def model():
    with Model() as server:
        yield server


@pytest.fixture(scope="module")
def new_catalog(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COSIGN_PASSWORD", raising=False)
        Cli(folder)("init", "--team")
    return folder


@pytest.fixture
def adopt(tmp_path, new_catalog, registry_location):
    """Does what docs/guides/ci.md tells a user to do, and gives a runner for that repository."""
    node, root = tool("node"), tmp_path / "catalog"
    if problem := promptfoo.install(node):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    (tmp_path / "loopback.cjs").write_text(promptfoo.LOOPBACK_ONLY)
    installed = shlex.quote(str(promptfoo.FOLDER / "node_modules/.bin/promptfoo"))
    program(tmp_path / "bin/npx", f'[ "$2" = promptfoo@{promptfoo.VERSION} ] && shift 2 && exec {installed} "$@"')
    folders = (tmp_path / "bin", Path(sys.executable).parent, node.parent, tool("jq").parent, os.defpath)
    env = {
        "PATH": os.pathsep.join(map(str, folders)),
        "NODE_OPTIONS": f"--require {json.dumps(str(tmp_path / 'loopback.cjs'))}",
        **{f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")},
        # A job that signs with no token of its own fails at once, and looks for none elsewhere.
        "SIGSTORE_ID_TOKEN": "none",
    }

    def adopt(runner):
        shutil.copytree(new_catalog, root)
        shutil.copytree(ROOT / "examples" / runner.__name__.lower(), root, dirs_exist_ok=True)
        if runner is GitHub:
            shutil.move(root / "workflows", root / ".github/workflows")
        (root / "catalog.yaml").write_text(f"registry: {registry_location}\n")
        env["CATALOG_SIGSTORE_CONFIG"] = sigstore.write_files(root)
        git(root, "init", "-qb", "main")
        commit(root)
        return runner(root, tmp_path, env, sigstore)

    with Sigstore() as sigstore:
        yield adopt


def commit(root, prompt=None):
    if prompt:
        (root / "prompts/assistant.md").write_text(prompt)
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Edit")


def draft(root):
    return Cli(root).json("digest", "bundles/assistant.yaml")["objects"][-1]["digest"]


def history(root):
    records = Cli(root).json("log", "assistant/default:production")["records"]
    return [(record["bundle_digest"], record["reason"]) for record in records]


def test_github_from_a_merge_to_production_and_back_to_review(adopt, model):
    github = adopt(GitHub)
    root, reason = github.repository, {"inputs.reason": 'Say "why" $(false)'}
    merge = {ALL: "false", "vars.MODEL_URL": f"{model.url}/v1", "secrets.OPENAI_API_KEY": "unused"}

    run = github.run("publish.yml", merge)
    assert run.passed == ["push", "evaluate", "attest"], run.log
    assert len(model.log) == 2
    assert github.run("publish.yml", merge).passed == ["push"]

    run = github.run("promote.yml", reason, branch="other")
    assert (run.passed, run.failed) == (["plan"], ["apply"]), run.log
    run = github.run("promote.yml", reason)
    assert run.passed == ["plan", "apply"], run.log
    assert "**would move**" in run.summary and "**moved**" in run.summary
    assert history(root) == [(draft(root), reason["inputs.reason"])]
    assert github.run("nightly.yml").passed == ["verify"]

    released = draft(root)
    commit(root, f"Be brief. {MARKUP}\n")
    run = github.run("pull-request.yml")
    assert run.passed == ["review"], run.log
    assert "prompt/assistant" in run.summary and "**Blocked**" in run.summary and "eval" in run.summary
    page = MarkdownIt().render(run.summary)
    assert "&lt;img" in page and not any(tag in page for tag in ("<img", "<a ", "<h1"))
    assert "::error" not in run.log
    assert github.run("promote.yml", reason).failed == ["plan"]

    with (root / "trust.yaml").open("a") as policy:
        policy.write(f"revoked: [{{digest: '{released}', reason: A test.}}]\n")
    commit(root, "Hello.\nYou serve {{ who }}.\n")
    run = github.run("pull-request.yml")
    assert run.failed == ["review"]
    assert "::error file=prompts/assistant.md,line=2,title=undeclared-variable::" in run.log
    run = github.run("nightly.yml")
    assert run.failed == ["verify"] and "revoked" in run.log


def test_a_review_fails_if_the_registry_cannot_be_read(adopt, fake_registry):
    github = adopt(GitHub)
    fake_registry.inject(403, times=None)
    (github.repository / "catalog.yaml").write_text(f"registry: {fake_registry.url}/team\n")
    commit(github.repository)
    run = github.run("pull-request.yml")
    assert run.failed == ["review"] and "## Release plan" in run.summary, run.log


def test_gitlab_attests_a_failed_eval_and_its_gate_stops_the_promotion(adopt, model):
    gitlab = adopt(GitLab)
    root = gitlab.repository
    env = {
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": git(root, "rev-parse", "HEAD"),
        "CI_PIPELINE_SOURCE": "push",
        "CI_PIPELINE_URL": "https://ci.example.com/1",
        "MODEL_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": "unused",
    }
    scoped = {"production": {"RELEASE_KEY": root / "keys/release.key"}}
    commit(root, "Guess.\n")
    run = gitlab.run("review", "push", "evaluate", "attest", "promote", env=env, scoped=scoped)
    assert (run.passed, run.failed) == (["review", "push", "evaluate", "attest"], ["promote"]), run.log
    review = (gitlab.artifacts / "review.md").read_text()
    assert "Guess" in review and "**Blocked**" in review

    # The same attested run meets a lower gate.
    policy = root / "trust.yaml"
    policy.write_text(policy.read_text().replace("minScore: 0.9", "minScore: 0.5"))
    commit(root)
    run = gitlab.run("promote", "verify", env=env, scoped=scoped)
    assert run.passed == ["promote", "verify"], run.log
    assert history(root) == [(draft(root), env["CI_PIPELINE_URL"])]
