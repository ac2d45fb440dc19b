"""From when on approvals count, if other requests were merged while a request was open."""

import pytest

from catalogctl.publish.reviews.branch_history import BranchHistory
from catalogctl.publish.reviews.branch_requests import BranchRequests
from catalogctl.publish.reviews.github import GitHubForge
from catalogctl.publish.reviews.gitlab import GitLabForge
from catalogctl.source.catalog import Catalog
from tests.pipelines.runners import git
from tests.reviews.stand_ins import TOKEN, Pull, StandInGitHub, StandInGitLab

AFTER_THE_APPROVALS = "2030-01-01T04:00:00Z"
BOTH = {"bob", "cat"}
TEXT = "".join(f"Line {number}.\n" for number in range(9))


class Repository:
    """It has a catalog in a subfolder, and merges as a forge does."""

    def __init__(self, root, server, client):
        self.root, self.server, self.client = root, server, client
        git(root, "init", "-qb", "main")
        (root / "catalog").mkdir()
        self.first = self.commit("main", TEXT)

    def commit(self, parent, text, file="prompt.md"):
        """`parent` is a commit, or "main" for a push straight to the branch."""
        if git(self.root, "branch"):
            git(self.root, "checkout", "-q", parent)
        (self.root / "catalog" / file).write_text(text)
        return self.commit_all()

    def commit_all(self):
        git(self.root, "add", "-A")
        git(self.root, "commit", "-qm", f"Edit after {len(self.server.pulls)} merges")
        return git(self.root, "rev-parse", "HEAD")

    def merge(self, head, style="merge", **fields):
        git(self.root, "checkout", "-q", "main")
        base = git(self.root, "merge-base", "main", head)
        if style == "rebase":
            git(self.root, "cherry-pick", f"{base}..{head}")
        else:
            git(self.root, "merge", "-q", "--no-commit", "--no-ff" if style == "merge" else "--squash", head)
            self.commit_all()
        landed = [git(self.root, "rev-parse", "HEAD")]
        self.server.pulls.append(Pull(len(self.server.pulls) + 1, head, landed, base=base, **fields))
        return self.server.pulls[-1]

    def approvers(self):
        history = BranchHistory(Catalog(self.root / "catalog"), git(self.root, "rev-parse", "main"))
        requests = BranchRequests(self.client, history)
        request = requests.request_of(history.head)
        return request and requests.people(request).approvers


@pytest.fixture(params=[(StandInGitHub, GitHubForge), (StandInGitLab, GitLabForge)], ids=["github", "gitlab"])
def repository(request, tmp_path):
    stand_in, client = request.param
    with stand_in() as server:
        yield Repository(tmp_path, server, client(server.url, "acme/catalog", TOKEN))


@pytest.mark.parametrize("style", ["merge", "squash", "rebase"])
def test_outside_a_stack_an_approval_outlasts_other_edits_to_the_same_file(repository, style):
    other = repository.commit(repository.first, TEXT.replace("Line 1", "Theirs"))
    own = repository.commit(repository.first, TEXT.replace("Line 7", "Ours"))
    repository.merge(other, style, merged_at=AFTER_THE_APPROVALS)
    repository.merge(own, style)
    assert repository.approvers() == BOTH


def test_a_lower_request_changes_the_diff_even_if_the_branch_had_its_edit_already(repository):
    repository.merge(repository.commit(repository.first, "Harmless."), "squash")
    lower = repository.commit(repository.first, "Harmless.")
    upper = repository.commit(lower, TEXT)
    repository.merge(lower, merged_at=AFTER_THE_APPROVALS)
    repository.merge(upper)
    assert (repository.root / "catalog/prompt.md").read_text() == TEXT
    assert repository.approvers() == set()


def test_a_lower_request_changes_the_diff_of_a_file_that_is_then_renamed(repository):
    lower = repository.commit(repository.first, TEXT.replace("Line 1.\n", ""))
    upper = repository.commit(lower, TEXT)
    repository.merge(lower, merged_at=AFTER_THE_APPROVALS)
    git(repository.root, "checkout", "-q", "--detach")
    git(repository.root, "mv", "catalog/prompt.md", "catalog/renamed.md")
    repository.merge(repository.commit_all(), merged_at=AFTER_THE_APPROVALS)
    repository.merge(upper)
    assert (repository.root / "catalog/renamed.md").read_text() == TEXT
    assert repository.approvers() == set()


def test_a_request_with_more_files_than_a_command_line_holds_keeps_its_approvals(repository, monkeypatch):
    repository.merge(repository.commit(repository.first, "Edited."))
    paths = [f"catalog/{number:0200}.md" for number in range(40_000)]
    changed = BranchHistory.catalog_paths_changed
    monkeypatch.setattr(BranchHistory, "catalog_paths_changed", lambda *arguments: changed(*arguments) and paths)
    assert repository.approvers() == BOTH


def test_a_request_did_not_bring_a_pushed_commit_that_it_lists(repository):
    pushed = repository.commit("main", "Pushed to main while the request was open.")
    repository.merge(repository.commit(pushed, "Edited."), merged_at=AFTER_THE_APPROVALS).landed.append(pushed)
    assert repository.approvers() == BOTH


def test_the_forge_is_not_asked_about_each_commit_since_a_file_was_written(repository, monkeypatch):
    for _ in range(10):
        git(repository.root, "commit", "-q", "--allow-empty", "-m", "From before the team had pull requests")
    repository.merge(repository.commit(git(repository.root, "rev-parse", "main"), "Edited."))
    asked, ask = [], repository.client.requests_with
    monkeypatch.setattr(repository.client, "requests_with", lambda commit: asked.append(commit) or ask(commit))
    assert repository.approvers() == BOTH
    assert len(asked) == 3


@pytest.mark.parametrize("puts_back", [True, False])
def test_with_two_merge_bases_the_diff_against_each_must_show_what_the_merge_changed(repository, puts_back):
    lower = repository.commit(repository.first, TEXT.replace("Line 1.\n", ""))
    repository.merge(repository.commit(repository.first, "Notes.", "notes.md"))
    repository.commit(lower, (TEXT if puts_back else TEXT.replace("Line 1.\n", "")) + "A last line.\n")
    git(repository.root, "merge", "-q", "--no-edit", "main")
    upper = git(repository.root, "rev-parse", "HEAD")
    repository.merge(lower)
    repository.merge(upper)
    assert ("Line 1" in (repository.root / "catalog/prompt.md").read_text()) == puts_back
    assert repository.approvers() == (None if puts_back else BOTH)
