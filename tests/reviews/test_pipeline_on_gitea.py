"""The workflows of `init --team --reviews`, with a real Gitea's pull requests and reviews.

The runner, Sigstore and the model are stand-ins. The workflows are GitHub's, and the policy names Gitea as its forge.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from catalogctl.publish.reviews.gitea import GiteaForge
from tests.pipelines.runners import GitHub, git, load
from tests.reviews.gitea_team import PEOPLE
from tests.support.cli import ROOT, Cli
from tests.support.http_server import Answer, LoopbackServer
from tests.support.sigstore import Sigstore

pytestmark = pytest.mark.slow

PRODUCTS = ["assistant", "billing", "orders", "returns", "search"]
MARKUP = "\r<img src=x> [link](https://example.com)\n```\n# heading"


class ScriptedModel(LoopbackServer):
    def answer(self, exchange):
        text = MARKUP if b"Guess" in exchange.body else "Paris, 42"
        reply = {"choices": [{"message": {"content": text}}]}
        return Answer(200, json.dumps(reply).encode(), {"Content-Type": "application/json"})


@pytest.fixture
def pipeline(team, tmp_path):
    """Does what `init` tells a team to do, for five products that share a prompt, and gives a runner."""
    root = team.root
    Cli(root)("init", "--team", "--reviews")
    for product in PRODUCTS[1:]:
        text = (root / "bundles/assistant.yaml").read_text()
        (root / f"bundles/{product}.yaml").write_text(text.replace("name: assistant", f"name: {product}"))
    evals = root / "evals/test_assistant.py"
    evals.write_text(evals.read_text().replace('("assistant")', f"(*{PRODUCTS})"))
    (root / "catalog.yaml").write_text(f"registry: {tmp_path / 'registry'}\n")
    witness = root / ".github/workflows/witness.yml"
    witness.write_text(witness.read_text().replace("ghcr.io/owner/repository", str(tmp_path / "registry")))
    policy = load(root / "trust.yaml")
    policy["reviews"] |= {"forge": "gitea", "server": team.gitea.url, "repository": "alice/catalog"}
    policy["reviews"]["people"] = {login: {"login": login} for login in PEOPLE}
    (root / "trust.yaml").write_text(yaml.safe_dump(policy))
    with Sigstore() as sigstore, ScriptedModel() as model:
        env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "PYTHONPATH": ROOT,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "catalogctl.pytest_plugin",
            "CATALOG_SIGSTORE_CONFIG": shutil.move(sigstore.write_files(root), tmp_path),
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "GITHUB_SERVER_URL": team.gitea.url,
            "GITHUB_REPOSITORY": "alice/catalog",
            # A job that signs with no token of its own fails at once, and looks for none elsewhere.
            "SIGSTORE_ID_TOKEN": "none",
        }
        for admin in PEOPLE[:2]:
            login = {"SIGSTORE_ID_TOKEN": sigstore.token(f"{admin}@example.com", "https://github.com/login/oauth")}
            Cli(root)("policy", "publish", "--keyless", env=env | login)
        team.variables = {"vars.CATALOG_ROOT": Cli(root)("export", "root").out}
        yield GitHub(root, tmp_path, env, sigstore)


def run(pipeline, team, *names, branch="main"):
    """Runs workflows in order, and returns the last one's run. The others must pass."""
    started = load(pipeline.repository / ".github/workflows/release.yml")["jobs"]["promote"]["if"]
    context = {started: "true", "secrets.OPENAI_API_KEY": "unused", "github.token": team.tokens["carol"]}
    context |= team.variables
    for name in names:
        done = pipeline.run(f"{name}.yml", context, branch)
        assert team.tokens["carol"] not in done.log
        assert done.passed or done.failed
        assert name == names[-1] or not done.failed, done.log
    return done


def served(root):
    documents = (Cli(root).json("resolve", f"{product}/default:production") for product in PRODUCTS)
    return [document["bundle_digest"] for document in documents]


def stored(pipeline):
    return {path: path.read_bytes() for path in (pipeline.scratch / "registry").rglob("*") if path.is_file()}


def drafts(root):
    return [Cli(root).json("digest", f"bundles/{product}.yaml")["objects"][-1]["digest"] for product in PRODUCTS]


def test_a_shared_edit_goes_from_a_pull_request_to_production_with_no_key(team, pipeline):
    root, prompt = team.root, team.root / "prompts/assistant.md"
    team.push("alice", "start")
    done = run(pipeline, team, "pull-request")
    assert not done.failed and done.summary.count("Nothing to compare with") == len(PRODUCTS), done.log
    number = team.open("alice", "start")
    team.review(number, "bob", "carol")
    team.merge(number)
    done = run(pipeline, team, "publish", "evaluate", "witness", "release")
    assert not done.failed, done.log
    first = served(root)
    assert first == drafts(root)

    # Gitea lets nobody approve a request that they opened, so Bob writes the edit and Alice opens it.
    prompt.write_text("Answer in one sentence.")
    team.push("bob", "shorter")
    number = team.open("alice", "shorter")
    team.review(number, "bob", "carol")
    team.merge(number, "squash")
    done = run(pipeline, team, "publish", "witness", "release")
    assert done.failed == ["promote"]
    assert f"missing in pull request {number}: 1 from reviewer (not counted: bob wrote" in " ".join(done.log.split())
    assert served(root) == first

    # A revert takes that request out of the bundle, and then Bob asks in his own name.
    git(root, "revert", "--no-commit", "HEAD")
    team.push("bob", "main")
    prompt.write_text("Answer in one sentence.")
    team.push("bob", "again")
    number = team.open("bob", "again")
    team.review(number, "alice", "carol")
    team.merge(number, "rebase")
    assert "is not a signer in the policy" in run(pipeline, team, "witness", branch="again").log
    done = run(pipeline, team, "evaluate", "witness", "release")
    assert not done.failed, done.log
    assert "needs newer readers than catalogctl 0.1, as it relies on reviews" in " ".join(done.log.split())
    assert served(root) == drafts(root) and not {*first} & {*drafts(root)}
    evidence = Cli(root).json("resolve", "search/default:production")["evidence"]
    summary = f"pull request {number}, written by bob, approved by alice, carol"
    assert any(item["summary"] == f"witnessed for production: {summary}" for item in evidence), evidence
    assert {item["signer"] for item in evidence} == {"publish", "evaluate", "witness"}
    assert not list(pipeline.scratch.rglob("*.key"))

    # A draft whose answers are wrong shows them in the request's summary, as text.
    prompt.write_text("Guess.")
    team.push("carol", "guess", "Guess\n\nCo-authored-by: Bob <bob@example.com>")
    before = stored(pipeline)
    done = run(pipeline, team, "pull-request")
    assert not done.failed, done.log
    page = MarkdownIt().render(done.summary.partition("## Eval of the drafts")[2])
    output, _, compared = page.partition("</summary>\n")[2].partition("</details>")
    assert "10 failed" in output and "&lt;img src=x&gt;" in output
    assert output.startswith("<pre><code>") and output.count("<") == 4

    # Below that, each draft stands beside production, though nothing was pushed or attested.
    for text in ("not attested", "<strong>0 of 2 (0%)</strong>, against 2 of 2 (100%)", "2 newly failing", "17 + 25?"):
        assert compared.count(text) == len(PRODUCTS), compared
    assert stored(pipeline) == before

    # Bob's approval is of an earlier head, Alice takes hers back, and Bob is a co-author besides.
    number = team.open("carol", "guess")
    team.review(number, "bob")
    prompt.write_text("Guess again.")
    team.push("carol", "guess")
    team.wait_until_stale(number)
    team.review(number, "alice")
    team.review(number, "alice", event="REQUEST_CHANGES")
    team.merge(number)
    forge = GiteaForge(team.gitea.url, "alice/catalog", team.tokens["carol"])
    (request,) = forge.requests_with(git(root, "rev-parse", "HEAD"))
    people = forge.people(request, None)
    assert (request.number, people.writers, people.approvers) == (number, {"bob", "carol"}, set())
