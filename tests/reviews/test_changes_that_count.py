"""Which commits and requests of a branch the witness names as the changes of a bundle."""

from pathlib import Path

import pytest
import yaml

from catalogctl.publish.reviews.witness import _is_as_strict
from tests.pipelines.runners import git, load
from tests.verify.scene import Scene

pytestmark = pytest.mark.slow


def numbers(review):
    return [change["number"] for change in review["changes"]]


def test_an_unreviewed_change_does_not_ride_on_a_later_request(github):
    first = github.witness()
    assert (first["changed"], first["since"], github.witness()["changed"]) == (True, None, False)
    github.promote()
    github.merge("Second,", "Second, in two commits.")
    serving = github.root / "serving/default.yaml"
    pushed = github.commit(serving.read_text().replace("1024", "5"), serving)
    github.merge("Notes.", file="README.md", approvers=())
    review = github.witness()
    assert (numbers(review), review["since"]) == ([None, 2], first["bundle_digest"])
    assert review["changes"][0]["emails"] == ["test@example.com"]
    assert f"missing in commit {pushed[:12]}: 2 from dev" in github.promote(code=1)

    git(github.root, "revert", "--no-edit", pushed)
    github.merge("Third.", opener="bob", approvers=("ann", "cat"))
    assert numbers(github.witness()) == [4, 2]
    github.promote()

    github.merge("{{ Broken", file="bundles/assistant.yaml", opener="sam", approvers=())
    github.commit("Slipped in while the bundle did not build.")
    github.merge(git(github.root, "show", "HEAD~2:bundles/assistant.yaml"), file="bundles/assistant.yaml")
    assert numbers(github.witness()) == [6, None, 5]
    for key in ("security-lead", "eval-lead"):
        done = github.cli("approve", "assistant", "--role", "dev", "--for", "production", "--key", f"keys/{key}.key")
        assert f"Approved for production by {key}, as dev: assistant@" in done.out
    assert "security-lead wrote pull request 5" in github.promote(code=1)


def test_a_merge_commit_may_hold_nothing_but_the_request(github):
    root = github.root
    git(root, "switch", "-qc", "topic")
    head = github.commit("Reviewed.")
    git(root, "switch", "-q", "main")
    git(root, "merge", "-q", "--no-ff", "--no-edit", "topic")
    pull = github.land([git(root, "rev-parse", "HEAD")], head)
    assert numbers(github.witness()) == [2, 1]
    (root / "prompts/assistant.md").write_text("Added in the merge.")
    git(root, "commit", "-qa", "--amend", "--no-edit")
    pull.landed = [git(root, "rev-parse", "HEAD")]
    assert "is not the merge of a pull request into main" in github.witness(code=1)
    git(root, "reset", "-q", "--hard", head)
    pull.landed = [github.commit("Added after a fast-forward.")]
    assert "is not the merge of a pull request into main" in github.witness(code=1)


def second_bundle(checkout):
    """Returns the text of another bundle file of the same product."""
    text = (checkout.root / "bundles/assistant.yaml").read_text()
    return text.replace("{name: assistant}", "{name: other, labels: {catalog.corp/product: assistant}}")


@pytest.mark.parametrize("how", ["rename", "copy"])
def test_an_unreviewed_change_does_not_ride_on_a_new_name_for_its_bundle(github, how):
    github.witness()
    github.promote()
    github.merge("Nobody approved this.", approvers=())
    serving = github.root / "serving/default.yaml"
    github.commit(serving.read_text().replace("1024", "5"), serving)
    text = second_bundle(github)
    if how == "rename":
        (github.root / "bundles/assistant.yaml").unlink()
    github.merge(text, file="bundles/other.yaml")
    assert numbers(github.witness("other")) == [3, None, 2]
    done = github.cli("promote", "other", "--to", "production", "--key", "keys/release.key", code=1)
    assert "approvals for production are missing in commit" in " ".join(done.err.split())


def test_a_new_bundle_takes_over_only_the_changes_that_it_has(github):
    github.witness()
    github.promote()
    github.merge("Nobody approved this.", approvers=())
    text = second_bundle(github)
    (github.root / "prompts/other.md").write_text("Its own.")
    github.merge(text.replace("prompt: assistant", "prompt: other"), file="bundles/b.yaml")
    assert numbers(github.witness("b")) == [3]


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_a_commit_that_was_pushed_to_the_branch_is_not_part_of_a_request_that_lists_it(request, forge):
    checkout = request.getfixturevalue(forge)
    root, pushed = checkout.root, checkout.commit("Pushed to main while the request was open.")
    git(root, "switch", "-qc", "topic")
    head = checkout.commit("Reviewed.", "README.md")
    git(root, "switch", "-q", "main")
    git(root, "merge", "-q", "--no-ff" if forge == "github" else "--squash", "--no-commit", "topic")
    git(root, "commit", "-qm", "Merge")
    checkout.land([git(root, "rev-parse", "HEAD"), pushed], head)
    assert numbers(checkout.witness()) == [None, 1]


def release(checkout, id="assistant"):
    checkout.witness(id)
    checkout.promote(id)


def linking(checkout, prompt):
    """Returns the text of the bundle's file with another prompt."""
    return (checkout.root / "bundles/assistant.yaml").read_text().replace("prompt: assistant", f"prompt: {prompt}")


def test_a_file_that_a_request_only_links_needs_approvals_of_its_own(github):
    release(github)
    github.merge("Bob wrote this.", file="prompts/spare.md", opener="bob", approvers=("bob", "cat"))
    github.commit("Pushed and taken back.", "prompts/spare.md")
    github.commit("Bob wrote this.", "prompts/spare.md")
    github.merge(linking(github, "spare"), file="bundles/assistant.yaml")
    assert numbers(github.witness()) == [3, 2]
    assert "in pull request 2: 1 from dev (not counted: bob wrote" in github.promote(code=1)

    # The way out is a revert, and a request that shows the text.
    git(github.root, "revert", "--no-edit", "HEAD")
    git(github.root, "rm", "-q", "prompts/spare.md")
    git(github.root, "commit", "-qm", "Remove")
    (github.root / "prompts/spare.md").write_text("Bob wrote this.")
    github.merge(linking(github, "spare"), file="bundles/assistant.yaml", opener="bob", approvers=("ann", "cat"))
    assert numbers(github.witness()) == [4]
    github.promote()


@pytest.mark.parametrize("how", ["moved", "moved in two commits", "symlink", "include"])
def test_text_counts_however_a_request_brings_it_in_unseen(github, how):
    root = github.root
    release(github)
    old = "prompts/_rules.prompt" if how == "include" else "notes/spare.md"
    pushed, landed = github.commit("Nobody approved this.", old), []
    if how == "include":
        (root / "prompts/spare.prompt").write_text("{{> rules}}")
    elif how == "symlink":
        (root / "prompts/spare.md").symlink_to("../notes/spare.md")
    else:
        (root / old).unlink()
        if how != "moved":
            landed.append(github.commit("First.", "README.md"))
        (root / "prompts/spare.md").write_text("Nobody approved this.")
    github.land([github.commit(linking(github, "spare"), "bundles/assistant.yaml"), *landed])
    assert [change["number"] or change["commit"] for change in github.witness()["changes"]] == [2, pushed]


def test_a_file_that_was_served_counts_from_then_on(github):
    release(github)
    before = linking(github, "assistant")
    (github.root / "prompts/spare.md").write_text("Spare.")
    github.merge(linking(github, "spare"), file="bundles/assistant.yaml")
    github.commit("Edited while no bundle used it.")
    github.merge(before, file="bundles/assistant.yaml")
    assert numbers(github.witness()) == [3, None, 2]


def test_a_toolset_that_a_request_only_links_needs_its_own_tool_review(github):
    policy = load(github.trust)
    policy["labels"]["production"] = {"toolReview": "dev"}
    Path(github.trust).write_text(yaml.safe_dump(policy))
    release(github)
    github.merge('{"type": "object"}', file="schemas/refund.json", approvers=())
    tool = {"name": "refund", "description": "Pays.", "side_effect": "money", "sandbox": {"egress": "none"}}
    github.merge(yaml.safe_dump({"tools": [tool | {"schema": "refund"}]}), file="tools/pay.yaml")
    github.merge("A prompt needs no tool review.", file="prompts/spare.md", approvers=())
    document = yaml.safe_load(linking(github, "spare"))
    document["spec"]["toolset"] = "pay"
    github.merge(yaml.safe_dump(document), file="bundles/assistant.yaml")
    assert numbers(github.witness()) == [5, 4, 3, 2]
    assert "in pull request 2, in which refund can write" in github.promote(code=1)
    github.forge.pulls[1].approvers = ("bob",)
    release(github)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, [3]),
        ({"labels": {"production": {"approvals": {"dev": 1}}}}, [3, 2]),
        ({"roles": {"dev": ["bob", "cat", "admin-1"]}}, [3, 2]),
    ],
)
def test_a_file_that_another_product_is_served_has_passed_if_its_gates_are_no_weaker(github, own, expected):
    Path(github.trust).write_text(yaml.safe_dump(load(github.trust) | {"products": {"other": own} if own else {}}))
    release(github)
    (github.root / "prompts/shared.md").write_text("Shared.")
    github.merge(linking(github, "shared").replace("name: assistant", "name: other"), file="bundles/other.yaml")
    release(github, "other")
    github.merge(linking(github, "shared"), file="bundles/assistant.yaml")
    assert numbers(github.witness("assistant")) == expected
    github.promote()


@pytest.mark.parametrize(
    ("gates", "expected"),
    [({"approvals": {"legal": 3}}, True), ({"toolReview": False}, False), ({"allowRewording": True}, False)],
)
def test_another_products_tool_review_must_be_no_weaker(gates, expected):
    scene = Scene(production={"approvals": {"legal": 2}, "toolReview": "security"})
    scene.document["products"] = {"other": {"labels": {"production": gates}}}
    assert _is_as_strict(scene.policy, "other", "production", "shop", "production") == expected


def test_a_request_cannot_pass_through_the_served_bundle_on_its_way(github):
    """Its two commits cancel out in the diff that was approved, and a rebase puts both on the branch."""
    release(github)
    github.commit("Nobody approved this.")
    github.merge("First.", "Nobody approved this.")
    assert numbers(github.witness()) == [None]


@pytest.mark.parametrize("forge", ["github", "gitlab"])
@pytest.mark.parametrize("how", ["fast-forward", "merge"])
def test_a_merge_cannot_take_an_unreviewed_commit_out_of_the_branchs_own_line(request, forge, how):
    checkout = request.getfixturevalue(forge)
    root, pushed = checkout.root, checkout.commit("Nobody approved this.")
    if how == "merge":
        other = head = checkout.commit("Reviewed.", "README.md")
    git(root, "reset", "-q", "--hard", f"{pushed}^")
    if how == "fast-forward":
        other, _ = pushed, checkout.commit("Reviewed.", "README.md")
    git(root, "merge", "-q", "--no-ff", "--no-edit", other)
    merge = git(root, "rev-parse", "HEAD")
    checkout.land([merge], head if how == "merge" else merge, base=pushed)
    assert "is not the merge of a pull request into main" in checkout.witness(code=1)
    checkout.merge("Notes.", file="README.md")
    assert numbers(checkout.witness()) == [None, 1]


def test_another_products_production_does_not_stand_in_for_the_approvals_of_a_canary(github):
    policy = load(github.trust)
    policy["labels"] = {"canary": {"approvals": {"dev": 2}}, "production": {}}
    Path(github.trust).write_text(yaml.safe_dump(policy))
    (github.root / "prompts/shared.md").write_text("Nobody approved this.")
    other = linking(github, "shared").replace("name: assistant", "name: other")
    github.merge(other, file="bundles/other.yaml", approvers=())
    github.cli("push", "--key", "keys/ci.key")
    github.promote("other")
    github.merge(linking(github, "shared"), file="bundles/assistant.yaml")
    assert numbers(github.witness("assistant")) == [3, 2, 1]


def test_a_file_that_is_moved_into_the_catalogs_folder_counts_from_where_it_was(github):
    top = github.root.parent / "repository"
    top.mkdir()
    github.root = github.root.rename(top / "catalog")
    (github.root / ".git").rename(top / ".git")
    github.cli.cwd = github.root
    github.land([github.commit("Moved.", "README.md")])
    pushed = github.commit("Nobody approved this.", "../notes/spare.md")
    (top / "notes/spare.md").rename(github.root / "prompts/spare.md")
    github.merge(linking(github, "spare"), file="bundles/assistant.yaml")
    assert pushed in [change["commit"] for change in github.witness()["changes"]]


@pytest.mark.parametrize("forge", ["github", "gitlab"])
def test_an_approval_from_before_the_text_that_a_request_replaces_does_not_count(forge, request):
    checkout, after_the_approvals = request.getfixturevalue(forge), "2030-01-01T04:00:00Z"
    checkout.merge("Notes.", file="README.md", merged_at=after_the_approvals)
    checkout.merge("Second.")
    assert checkout.people()[1] == ["bob", "cat"]
    checkout.merge("The lower request of a stack.", merged_at=after_the_approvals)
    checkout.merge("The upper one,", "in two commits.")
    assert checkout.people()[1] == []
