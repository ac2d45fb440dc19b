"""Asks Git for the commit, the remote and the uncommitted changes of a catalog, for provenance."""

import os
import re
import subprocess
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from catalogctl.model.value import Value

T = TypeVar("T")
_COMMIT = re.compile("[0-9a-f]{40,64}")


class GitState(Value):
    commit: str
    # Whether the catalog's files differ from that commit.
    dirty: bool
    remote: str | None
    # The catalog's folder in the repository: "." at its top.
    path: str


class _Git(Value):
    """Runs Git's own commands.

    GitPython takes a tenth of a move's time to import, and its `Repo.head` fails with reftable and SHA-256.
    """

    root: Path

    def __call__(self, *words: str, check: bool = True) -> str:
        environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0"}
        done = subprocess.run(
            ["git", *words], cwd=self.root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=check
        )
        return os.fsdecode(done.stdout).removesuffix("\n")


def git_state(root: Path) -> GitState | None:
    """Returns the catalog's state in Git, or None if there is no git program, no repository or no commit."""
    return _ask_git(root, _state)


def head_commit(root: Path) -> str | None:
    """Returns only the commit. A move needs no more, and looking for changes is slow in a large repository."""
    return _ask_git(root, lambda git: git("rev-parse", "--verify", "HEAD^{commit}"))


def commit_author(root: Path, commit: str) -> str | None:
    """Returns the name of a commit's author, or None if this checkout does not have the commit."""
    if not _COMMIT.fullmatch(commit):
        return None
    return _ask_git(root, lambda git: git("log", "--max-count=1", "--no-show-signature", "--format=%an", commit))


def is_behind_commit(root: Path, commit: str, pushed: datetime) -> bool:
    """Returns whether HEAD lacks a commit that a bundle was pushed from, and is older than that push.

    A newer HEAD may have the same change under another commit, as after a squash. A shallow clone can only tell for a
    commit that it has.
    """

    def ask(git: _Git) -> bool:
        if not _COMMIT.fullmatch(commit):
            return False
        if git("rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}", check=False):
            if not git("rev-list", "--max-count=1", commit, "^HEAD"):
                return False
            if not git("rev-list", "--max-count=1", "HEAD", f"^{commit}"):
                return True
        if git("rev-parse", "--is-shallow-repository") == "true":
            return False
        return int(git("log", "--max-count=1", "--no-show-signature", "--format=%ct")) <= pushed.timestamp()

    return bool(_ask_git(root, ask))


def _ask_git(root: Path, ask: Callable[[_Git], T]) -> T | None:
    if "GIT_DIR" not in os.environ and not any(os.path.lexists(each / ".git") for each in (root, *root.parents)):
        return None
    try:
        return ask(_Git(root))
    except (subprocess.CalledProcessError, OSError):
        return None


def _state(git: _Git) -> GitState:
    # This loads the reader of every prompt format, which an undo does without.
    from catalogctl.source.file_kinds import KINDS

    folders = [kind.folder for kind in KINDS.values()]
    prefix, _, commit = git("rev-parse", "--show-prefix", "--verify", "HEAD^{commit}").rpartition("\n")
    changes = git("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none", "--", ".")
    # A source file that Git ignores is in no commit either.
    ignored = git("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", *folders).split("\0")
    remotes = git("config", "--get-regexp", r"^remote\..*\.url$", check=False)
    sources = [path for path in ignored if "/." not in path and any(kind.suffix(path) for kind in KINDS.values())]
    urls: dict[str, str] = {}
    for line in remotes.splitlines():
        key, _, url = line.partition(" ")
        urls.setdefault(key, url)
    url = urls.get("remote.origin.url") or next(iter(urls.values()), "")
    return GitState(commit, dirty=bool(changes or sources), remote=_public_url(url), path=prefix.rstrip("/") or ".")


def _public_url(url: str) -> str | None:
    """Returns the URL without user, password or query, or None for a local path or a helper's command."""
    if match := re.fullmatch(r"(?!file:)([a-z][a-z0-9+.-]*://)([^?#]*@)?([^@?#]+)([?#][^@]*)?", url, re.IGNORECASE):
        return match[1] + match[3]
    if match := re.fullmatch(r"(?:.*@)?([\w.-]{2,}):(?!//|:)([^@?#\s]+)", url):
        return None if "://" in url else f"ssh://{match[1]}/{match[2].lstrip('/')}"
    return None
