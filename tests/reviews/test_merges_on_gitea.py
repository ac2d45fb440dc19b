"""Which of a real Gitea's merges the witness takes for a pull request, and whose approvals it then counts."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from catalogctl.publish.reviews.branch_history import BranchHistory
from catalogctl.publish.reviews.branch_requests import BranchRequests
from catalogctl.publish.reviews.gitea import GiteaForge
from catalogctl.source.catalog import Catalog
from tests.pipelines.runners import git
from tests.support.worker import wait_until

pytestmark = pytest.mark.slow

NO_REQUEST = "no request"


def people(team):
    """Returns who wrote and who approved the checkout's commit, for a catalog in a subfolder."""
    forge = GiteaForge(team.gitea.url, "alice/catalog", team.tokens["carol"])
    history = BranchHistory(Catalog(team.root / "catalog"), git(team.root, "rev-parse", "HEAD"))
    requests = BranchRequests(forge, history)
    request = requests.request_of(history.head)
    return request and requests.people(request)


def approvers(team):
    found = people(team)
    return found.approvers if found else NO_REQUEST


def write(team, branch, text, file=None):
    path = team.root / "catalog" / (file or f"{branch}.md")
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    team.push("alice" if branch == "main" else "bob", branch)
    return git(team.root, "rev-parse", "HEAD")


def approved_request(team, branch):
    number = team.open("bob", branch)
    team.review(number, "carol")
    return number


@contextmanager
def merge_under_way(team, number, style):
    """Holds Gitea up after it has moved the branch, and before it has noted the request as merged."""
    hooks = next(team.gitea.folder.rglob("catalog.git")) / "hooks/post-receive.d"
    hook, held = hooks / "a-pause", hooks.parent / "held"
    hook.write_text(
        f"#!/bin/sh\ngrep -q refs/heads/main || exit 0\ntouch {held}\nwhile [ -e {held} ]; do sleep 0.05; done\n"
    )
    hook.chmod(0o755)
    with ThreadPoolExecutor(1) as pool:
        merged = pool.submit(team.merge, number, style)
        try:
            wait_until(held.exists)
            yield
        finally:
            hook.unlink()
            held.unlink(missing_ok=True)
        merged.result()


def test_a_request_counts_only_if_gitea_links_all_that_it_left_on_the_branch(team):
    team.repo("alice", "PATCH", "", {"has_pull_requests": True, "allow_fast_forward_only_merge": True})
    for style in ("rebase", "fast-forward-only", "squash"):
        base = git(team.root, "rev-parse", "HEAD")
        if style != "fast-forward-only":
            write(team, "main", f"The branch moves on before the {style}.")
            git(team.root, "reset", "-q", "--hard", base)
        for text in ("One.", "Two."):
            write(team, style, text)
        team.merge(approved_request(team, style), style)
        assert approvers(team) == ({"carol"} if style == "squash" else NO_REQUEST), style

    # The upper request of a stack still has the commit that the lower one's rebase copied.
    base = git(team.root, "rev-parse", "HEAD")
    write(team, "main", "The branch moves on before the stack.")
    git(team.root, "reset", "-q", "--hard", base)
    lower = write(team, "lower", "One.")
    team.merge(approved_request(team, "lower"), "rebase")
    git(team.root, "reset", "-q", "--hard", lower)
    write(team, "upper", "Two.")
    team.merge(approved_request(team, "upper"), "squash")
    assert approvers(team) == {"carol"}


def test_a_squash_counts_with_any_kind_of_file_and_beside_other_edits_to_the_same_file(team):
    root, lines = team.root, "".join(f"Line {number}.\n" for number in range(9))
    (root / "outside.md").write_text("This moves into the catalog.")
    base = write(team, "main", lines, "shared.md")
    write(team, "main", lines.replace("Line 3", "Main's line"), "shared.md")
    git(root, "reset", "-q", "--hard", base)
    git(root, "mv", "outside.md", "catalog/moved.md")
    (root / "catalog/image.png").write_bytes(bytes(range(256)))
    (root / "catalog/grüße an alle.md").write_bytes(b"Gr\xfc\xdfe  \r\nohne Ende")
    (root / "catalog/link.md").symlink_to("shared.md")
    (root / "catalog/empty.md").touch()
    write(team, "mixed", lines.replace("Line 5", "Bob's line"), "shared.md")
    team.merge(approved_request(team, "mixed"), "squash")
    git(root, "config", "apply.whitespace", "fix")
    assert approvers(team) == {"carol"}
    assert git(root, "status", "--porcelain") == ""


def test_what_becomes_of_a_branch_after_its_merge_changes_no_approval(team):
    for style in ("squash", "rebase", "merge"):
        write(team, style, "Approved.")
        team.merge(approved_request(team, style), style)
        team.move("bob", style, "HEAD^")
        assert approvers(team) == {"carol"}, style

    # The merge follows the push so closely that Gitea may never mark the approval as stale.
    approved = write(team, "swapped", "Approved.")
    number = approved_request(team, "swapped")
    write(team, "swapped", "Not approved.")
    team.merge(number, "squash")
    team.move("bob", "swapped", approved)
    # If Gitea handles the push only now, it moves the request's ref too, and the whole merge is refused.
    assert approvers(team) in (set(), NO_REQUEST)


def test_a_commit_that_is_named_as_the_merge_must_have_what_was_approved(team):
    team.repo("alice", "PATCH", "", {"has_pull_requests": True, "allow_manual_merge": True})
    for branch, text, expected in (("same", "Approved.", {"carol"}), ("other", "Not approved.", NO_REQUEST)):
        head = write(team, branch, "Approved.")
        number = approved_request(team, branch)
        git(team.root, "reset", "-q", "--hard", "HEAD^")
        (team.root / "catalog").mkdir(exist_ok=True)
        (team.root / f"catalog/{branch}.md").write_text(text)
        team.push("alice", "main", "Merge by hand")
        team.merge(number, "manually-merged", MergeCommitID=git(team.root, "rev-parse", "HEAD"), head_commit_id=head)
        assert approvers(team) == expected, branch


def test_a_push_during_a_merge_makes_nothing_count(team):
    approved = write(team, "swapped", "Approved.")
    number = approved_request(team, "swapped")
    write(team, "swapped", "Not approved.")
    team.wait_until_stale(number)
    with merge_under_way(team, number, "squash"):
        team.move("bob", "swapped", approved)
    assert approvers(team) == NO_REQUEST

    # Gitea now gives the request's own head as its base, so nothing shows that two commits came with it.
    team.repo("alice", "PATCH", "", {"has_pull_requests": True, "allow_fast_forward_only_merge": True})
    write(team, "late", "One.")
    head = write(team, "late", "Two.")
    number = approved_request(team, "late")
    with merge_under_way(team, number, "fast-forward-only"):
        write(team, "late", "Three.")
        team.wait_for_base(number, head)
    assert approvers(team) == NO_REQUEST


def test_a_push_is_seen_after_a_whole_page_of_comments_on_lines(team, monkeypatch):
    monkeypatch.setattr("catalogctl.publish.reviews.forge.PAGE_SIZE", 2)
    write(team, "long", "One.")
    number = approved_request(team, "long")
    comments = [{"path": "catalog/long.md", "new_position": 1, "body": "Why?"}] * 3
    team.repo("alice", "POST", f"/pulls/{number}/reviews", {"event": "COMMENT", "comments": comments})
    # No account has this commit's address, so only the push shows that Carol wrote it.
    (team.root / "catalog/long.md").write_text("Two.")
    git(team.root, "commit", "-qam", "Edit")
    team.move("carol", "long", "HEAD")
    team.wait_until_stale(number)
    team.merge(number, "squash")
    assert people(team).writers == {"bob", "carol"}


def test_whoever_wrote_a_request_that_was_squashed_into_another_wrote_that_one_too(team):
    write(team, "outer", "Bob's text.")
    (team.root / "catalog/inner.md").write_text("Carol's text.")
    team.push("carol", "inner")
    team.merge(team.open("bob", "inner", "outer"), "squash")
    git(team.root, "reset", "-q", "--hard", "origin/outer")
    team.merge(approved_request(team, "outer"), "squash")
    found = people(team)
    assert "carol" in found.writers and "carol@example.com" in found.emails


def test_an_approval_counts_only_if_the_diff_then_showed_what_the_merge_changed(team):
    team.repo("alice", "PATCH", "", {"has_pull_requests": True, "allow_fast_forward_only_merge": True})
    stacks = [
        ("merge", "merge", "prompt.md", {"alice"}),
        ("fast-forward-only", "squash", "prompt.md", {"alice"}),
        ("merge", "squash", "new.md", {"alice", "carol"}),
    ]
    for index, (lower_style, upper_style, file, expected) in enumerate(stacks):
        lower, upper, unreviewed = f"lower-{index}", f"upper-{index}", f"Unreviewed {index}."
        write(team, "main", unreviewed, "prompt.md")
        reverted = write(team, lower, "Harmless.", "prompt.md")
        lower_head = write(team, lower, "The lower request has two commits.")
        lower_number = team.open("bob", lower)
        git(team.root, "reset", "-q", "--hard", reverted)
        write(team, upper, unreviewed, file)
        upper_head = write(team, upper, "With prompt.md put back, this is all that the diff shows.")
        upper_number = approved_request(team, upper)
        # Gitea's times are whole seconds.
        time.sleep(1)
        git(team.root, "reset", "-q", "--hard", lower_head)
        team.merge(lower_number, lower_style)
        if upper_style == "squash":
            team.wait_for_base(upper_number, reverted)
        git(team.root, "reset", "-q", "--hard", upper_head)
        team.review(upper_number, "alice")
        team.merge(upper_number, upper_style)
        assert approvers(team) == expected, index
