"""`attest --review` in a real checkout. GitHub and GitLab are stand-ins that follow their documented APIs."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from catalogctl.fetch.policy_file import load_policy, parse_policy
from catalogctl.verify.policy_steps import _load_version
from tests.pipelines.runners import git, load
from tests.reviews.stand_ins import (
    EARLY,
    PUSHED,
    TOKEN,
    StandInGitHub,
    github_commit,
    github_review,
    gitlab_note,
)
from tests.support.http_server import Answer


@pytest.mark.slow
def test_who_wrote_and_who_approved_on_github(github):
    pull, head = github.first, github.first.head
    assert github.people() == (["ann"], ["bob", "cat"])
    pull.answers["commits"] = [
        github_commit(None),
        github_commit("Bob", "dan"),
        github_commit("ann", message="Edit\n\nCo-authored-by: C <c@example.com>"),
    ]
    pull.answers["reviews"] = [
        *(github_review(login, head) for login in ("commented", "changed", "dismissed", "<b>\x1b[31m")),
        github_review("stale", "e" * 40),
        github_review("retargeted", head, time=EARLY),
        github_review("commented", head, "COMMENTED"),
        github_review("changed", head, "CHANGES_REQUESTED"),
        github_review("dismissed", head, "DISMISSED"),
    ]
    pull.answers["events"] = [{"event": "base_ref_changed", "created_at": PUSHED}]
    assert github.people() == (["ann", "bob", "cat", "dan"], ["<b>\x1b[31m", "commented"])
    assert "\x1b" not in github.cli("attest", "--review", "--key", "keys/evals.key").out
    pull.answers[""] = github.forge.details(pull)[""] | {"commits": 300}
    assert "not all of its writers are known" in github.witness(code=1)


def test_who_wrote_and_who_approved_on_gitlab(gitlab):
    pull = gitlab.first
    assert gitlab.people() == (["ann"], ["bob", "cat"])
    assert "needs newer readers" in gitlab.promote()
    pull = gitlab.merge("Second.", approvers=("bob", "stale", "forged", "changed"))
    message = "Edit\n\nco-authored-by: E <12-eve@users.noreply.127.0.0.1>"
    pull.answers["commits"] = [{"message": message, "author_email": "public@example.com", "committer_email": ""}]
    pull.answers["notes"] = [
        gitlab_note(7, "changed", "requested changes"),
        gitlab_note(6, "changed"),
        gitlab_note(5, "reset"),
        gitlab_note(4, "forged", system=False),
        gitlab_note(3, "bob"),
        gitlab_note(2, "pusher", "added 1 commit\n\n<ul></ul>", PUSHED),
        gitlab_note(1, "stale", time=EARLY),
    ]
    assert gitlab.people() == (["ann", "dan", "eve", "pusher"], ["bob"])
    pull.answers["versions"] = [{"id": 3, "head_commit_sha": "e" * 40, "created_at": PUSHED}]
    assert gitlab.people()[1] == []
    pull.answers["commits"] = []
    assert "its writers are not known" in gitlab.witness(code=1)


def test_what_a_witness_refuses(github, tmp_path):
    first = github.witness()["ref"]
    assert "ci published this bundle" in github.witness(key="ci", code=1)
    assert "does not have the role review-witness" in github.witness(key="release", code=1)
    pull = github.merge("Second,", "Second.")
    assert "does not build assistant@" in github.witness(first, code=1)
    (github.root / "notes.txt").write_text("Not committed.")
    assert "changes that no commit has" in github.witness(code=1)
    (github.root / "notes.txt").unlink()
    pull.target = "other"
    assert "is not the merge of a pull request into main" in github.witness(code=1)
    pull.target = "main"
    git(github.root, "reset", "-q", "--hard", "HEAD^")
    assert "is not the merge of a pull request into main" in github.witness(code=1)
    git(tmp_path, "clone", "-q", "--depth=1", github.root.as_uri(), "shallow")
    done = github.cli("attest", "--review", "-C", tmp_path / "shallow", "--key", "keys/evals.key", code=3)
    assert "the clone is shallow" in done.err


@pytest.mark.slow
def test_the_checkout_does_not_tell_the_witness_what_is_served(github):
    """A commit that loosens the checkout's policy and names another registry gets its own bundle served there."""
    root, unset = github.root, dict.fromkeys(github.job, "")
    since = github.witness()["bundle_digest"]
    github.promote()
    (root / "trust.yaml").write_text(yaml.safe_dump(load(github.trust) | {"labels": {"production": {}}}))
    (root / "catalog.yaml").write_text("registry: .catalog/other\n")
    github.commit("Nobody approved this.")
    github.cli("push", "--key", "keys/ci.key", env=unset)
    github.cli("promote", "assistant", "--to", "production", "--key", "keys/release.key", env=unset)
    github.merge("Notes.", file="README.md")
    review = github.witness()
    assert (review["since"], [change["number"] for change in review["changes"]]) == (since, [None])

    (root.parent / "link.yaml").symlink_to(root / "trust.yaml")
    (root / ".catalog/link.yaml").symlink_to(github.trust)
    for trust in ("", "trust.yaml", "../link.yaml", ".catalog/link.yaml"):
        assert "takes no policy from the checkout" in github.witness(code=2, env={"CATALOG_TRUST": trust})
    assert "takes no registry from the checkout" in github.witness(code=2, env={"CATALOG_REGISTRY": ""})


@pytest.mark.slow
@pytest.mark.parametrize(("opener", "code"), [("sam", 1), ("ann", 0)])
def test_an_operators_edit_is_not_approved_by_a_writer_of_its_base(github, opener, code):
    policy = load(github.trust)
    policy["roles"]["operator"] = ["admin-1"]
    Path(github.trust).write_text(yaml.safe_dump(policy))
    github.first.opener = opener
    github.witness()
    github.cli("own", "assistant", "prompt/assistant", "--by", "operator", "--key", "keys/ci.key")
    (github.root / "prompts/assistant.md").write_text("The operator's.")
    github.cli("push", "--key", "keys/admin-1.key")
    for key in ("security-lead", "eval-lead"):
        github.cli("approve", "assistant", "--role", "dev", "--for", "production", "--key", f"keys/{key}.key")
    assert ("security-lead wrote pull request 1" in github.promote(code=code)) == bool(code)


def test_the_token_goes_only_to_the_forge_that_the_job_and_the_policy_name(github):
    with StandInGitHub() as other:
        assert "the policy counts the reviews of" in github.witness(code=2, env={"GITHUB_SERVER_URL": other.url})
        assert "holds no token" in github.witness(code=5, env={"GITHUB_TOKEN": f"{TOKEN}\nX: y"})
        assert not github.forge.log
        github.forge.inject(Answer(307, TOKEN.encode(), {"Location": f"{other.url}/api/v3/repos/acme/catalog"}))
        assert "answered 307" in github.witness(code=5)
        github.forge.inject(Answer(200, json.dumps({"default_branch": [TOKEN]}).encode()))
        assert "not what its API describes (Expected `str`, got `array` - at `$.default_branch`)" in github.witness(
            code=5
        )
        github.forge.inject(Answer(200, b'{"default_branch": "main"}'.ljust(32 * 2**20 + 1)))
        assert "is over 32 MiB" in github.witness(code=5)
        assert "answered 401" in github.witness(code=5, env={"GITHUB_TOKEN": "wrong"})
        named = ("--repository", f"{github.forge.url}/acme/catalog", "--dry-run")
        assert github.witness(*named, env={"GITHUB_SERVER_URL": other.url})["statement_digest"] is None
        assert not other.log


def test_the_policy_for_release_0_1_counts_nobody_who_could_be_a_writer(github):
    done = github.cli("export", "trust")
    exported = yaml.safe_load(done.out)
    assert "reviews" not in exported and exported["roles"]["dev"] == []
    assert exported["roles"]["security"] == ["security-lead"]
    assert "Release 0.1 cannot load reviews" in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("login: bob", "login: ANN", "two people have the login"),
        ("login: bob", "login: bob\n      until: soon", "soon"),
        ("server: http://127.0.0.1", "server: http://forge.example", "https URL"),
        ("repository: acme/catalog", "repository: acme/../other", "OWNER/REPOSITORY"),
    ],
)
def test_a_fault_in_the_policy_is_named(github, old, new, text):
    path = github.root / "trust.yaml"
    path.write_text(path.read_text().replace(old, new))
    done = github.cli("export", "trust", "--trust", path, code=1)
    assert text in " ".join(done.err.split()) and "trust.yaml:" in done.err


def test_people_with_only_a_login_do_not_spoil_a_version_that_is_too_new_to_read(github):
    document = dict(load_policy(github.root / "trust.yaml").document)
    document |= {"admins": {"signers": ["admin-1"], "threshold": 1}, "fromTheFuture": True}

    def load_document(value, origin):
        return parse_policy(json.dumps(value).encode(), origin, github.root)

    policy, doubt = _load_version(SimpleNamespace(policy=document), 2, load_document)
    assert "cannot read version 2" in doubt.message
    assert policy.members("assistant", "dev") == {"security-lead", "eval-lead"}
