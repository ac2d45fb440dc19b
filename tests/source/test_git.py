import os
import subprocess
import sys
from contextlib import closing

import pytest

from catalogctl.source.git_provenance import GitState, git_state
from catalogctl.source.git_revision import Revision
from tests.support.catalog_files import write

LOGIN = "me:" + "pw"


def git(root, *arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", "-C", root, *settings, *arguments], check=True, capture_output=True, text=True
    ).stdout.strip()


@pytest.fixture
def repo(tmp_path):
    root = write(tmp_path / "repo", {"catalog/prompts/a.md": "A", ".gitignore": "*.key\n*~\nlocal.md\n"})
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "First")
    return root


def test_nothing_without_a_repository_or_a_commit(tmp_path):
    assert git_state(tmp_path) is None
    git(tmp_path, "init")
    assert git_state(tmp_path) is None


def test_nothing_without_git(repo):
    code = (
        "import sys, pathlib, catalogctl.source.git_provenance as git; print(git.git_state(pathlib.Path(sys.argv[1])))"
    )
    result = subprocess.run([sys.executable, "-c", code, repo], env=os.environ | {"PATH": ""}, capture_output=True)
    assert (result.stdout, result.stderr) == (b"None\n", b"")


@pytest.mark.parametrize(
    ("path", "dirty"),
    [
        ("elsewhere.md", False),
        ("catalog/keys/a.key", False),
        ("catalog/prompts/a.md~", False),
        ("catalog/prompts/a.md", True),
        ("catalog/prompts/new.md", True),
        ("catalog/prompts/local.md", True),
    ],
)
def test_dirty_is_about_the_catalog(repo, path, dirty):
    write(repo, {path: "changed"})
    assert git_state(repo / "catalog") == GitState(git(repo, "rev-parse", "HEAD"), dirty, None, "catalog")


def test_a_shallow_detached_clone(repo, tmp_path):
    git(tmp_path, "clone", "--depth=1", repo.as_uri(), "clone")
    git(tmp_path / "clone", "checkout", "--detach")
    assert git_state(tmp_path / "clone") == GitState(git(repo, "rev-parse", "HEAD"), False, None, ".")


@pytest.mark.parametrize(
    ("url", "public"),
    [
        (f"https://{LOGIN}@example.com/a/b.git", "https://example.com/a/b.git"),
        (f"https://{LOGIN}/x@y@example.com:8443/b?token=x", "https://example.com:8443/b"),
        (f"https://{LOGIN}#x@example.com/b", None),
        ("git@example.com:a/b.git", "ssh://example.com/a/b.git"),
        (f"helper::https://{LOGIN}@example.com:1/b", None),
        ("/srv/b.git", None),
    ],
)
def test_the_remote_has_no_credentials(repo, url, public):
    git(repo, "remote", "add", "a-fork", "https://example.com/fork")
    git(repo, "remote", "add", "origin", url)
    assert git_state(repo).remote == public


@pytest.mark.parametrize("layout", ["plain", "worktree", "submodule", "GIT_DIR"])
def test_a_revision_is_read_in_each_layout(repo, tmp_path, monkeypatch, layout):
    root = repo / "catalog"
    if layout == "worktree":
        git(repo, "worktree", "add", tmp_path / "linked")
        root = tmp_path / "linked" / "catalog"
    elif layout == "submodule":
        git(tmp_path, "init", "outer")
        git(tmp_path / "outer", "-c", "protocol.file.allow=always", "submodule", "add", repo, "inner")
        root = tmp_path / "outer" / "inner" / "catalog"
    elif layout == "GIT_DIR":
        monkeypatch.setenv("GIT_DIR", str((repo / ".git").rename(tmp_path / "elsewhere.git")))
        monkeypatch.setenv("GIT_WORK_TREE", str(repo))
    write(root, {"prompts/a.md": "Not committed"})
    with closing(Revision(root, "HEAD")) as revision:
        assert {path: revision.read(path) for path in revision.files("prompts")} == {"prompts/a.md": b"A"}


def test_a_dollar_sign_in_the_path_names_no_variable(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM", "other")
    git(tmp_path, "init", "of-other")
    root = repo.rename(tmp_path / "of-$TEAM") / "catalog"
    with closing(Revision(root, "HEAD")) as revision:
        assert revision.read("prompts/a.md") == b"A"
    assert git_state(root).path == "catalog"
