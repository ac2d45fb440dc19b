"""A catalog's files as a Git revision has them. Nothing is checked out, and no filter or hook runs."""

import os
import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from catalogctl.model.document import shown
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.source.tree import is_passed_over

_LINK, _SUBMODULE = "120000", "160000"
_MOST_LINKS = 40


class _Entry(NamedTuple):
    mode: str
    object_id: str


class Revision:
    """A `Tree`. It is empty if the catalog's folder is not in the revision. Close it when done."""

    def __init__(self, root: Path, revision: str) -> None:
        try:
            import git
        except ImportError:  # GitPython's way to say that there is no git program.
            raise UsageError("the git program is not installed", hint="Install it, or compare two files.") from None

        self._root = Path(os.path.realpath(root)).as_posix()
        # Plain commands, because they know every layout of a repository and GitPython's own reader does not.
        self._git = git.Git(root)
        self.commit = self._commit(revision)
        try:
            listing = self._git.ls_tree("-r", "-z", self.commit, "--", ".", stdout_as_string=False)
        except git.GitError:
            raise InvalidInput(f"Git cannot list {shown(revision)}", hint="Run `git fetch` or `git fsck`.") from None
        self._entries = {}
        for line in filter(None, os.fsdecode(listing).split("\0")):
            facts, _, path = line.partition("\t")
            mode, _, object_id = facts.split()
            self._entries[path] = _Entry(mode, object_id)
        self._paths = sorted(self._entries)

    def close(self) -> None:
        self._git.clear_cache()

    def exists(self, path: str) -> bool:
        try:
            return path in self._entries or self._real(path) in self._entries
        except InvalidInput:
            return False

    def files(self, folder: str) -> Iterator[str]:
        try:
            real = self._real(folder)
        except InvalidInput:
            yield folder
            return
        if real in self._entries:
            yield folder
        prefix = f"{real}/" if real else ""
        following = islice(self._paths, bisect_left(self._paths, prefix), None)
        for path in takewhile(lambda path: path.startswith(prefix), following):
            if _is_source(name := path.removeprefix(prefix)):
                yield f"{folder}/{name}"

    def read(self, path: str) -> bytes:
        entry = self._entries.get(self._real(path))
        if entry is None:
            raise InvalidInput("there is no such file in that revision", path=path, hint="Check the path.")
        if entry.mode == _SUBMODULE:
            raise InvalidInput("this is a Git submodule", path=path, hint="Run the command inside the submodule.")
        return self._blob(entry, path)

    def _commit(self, revision: str) -> str:
        status, shallow, error = self._git.rev_parse(
            "--is-shallow-repository", with_extended_output=True, with_exceptions=False
        )
        if status:
            cause = error.partition("\n")[0].removeprefix("fatal: ")
            raise UsageError(
                f"Git cannot read the catalog's folder: {cause}",
                place=self._root,
                hint="Run the command in a Git checkout, or compare two files.",
            )
        commit = ""
        if revision.isprintable():
            commit = self._git.rev_parse(
                "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", with_exceptions=False
            )
        if not commit.isalnum():
            hint = "Name one branch, tag or commit, and fetch it first if it is remote."
            if shallow == "true":
                hint = "This clone is shallow. Run `git fetch --unshallow`, or check out with `fetch-depth: 0`."
            raise NotFound(f"Git knows no commit {shown(revision)}", place=self._root, hint=hint)
        return commit

    def _blob(self, entry: _Entry, path: str) -> bytes:
        """Up to one byte past the limit, like `read_file`. One `git cat-file` process serves every call."""
        try:
            _, _, size, stream = self._git.stream_object_data(entry.object_id)
        except (ValueError, OSError):
            # Not InvalidInput, which would pass for a fault of the file.
            raise NotFound("Git does not have this file's content", place=path, hint="Run `git fetch`.") from None
        data = stream.read(min(size, MAX_FILE_BYTES + 1))
        while stream.read(MAX_FILE_BYTES):
            pass
        return data

    def _real(self, path: str) -> str:
        """`path` with every symbolic link followed, as a checkout of the revision would."""
        current, waiting, links = self._root, path.split("/")[::-1], 0
        while waiting:
            current = posixpath.normpath(posixpath.join(current, waiting.pop()))
            entry = self._entries.get(current.removeprefix(f"{self._root}/"))
            if entry and entry.mode == _LINK:
                if (links := links + 1) > _MOST_LINKS:
                    raise InvalidInput("symbolic links form a loop", path=path, hint="Replace one with a file.")
                target = os.fsdecode(self._blob(entry, path))
                current = "/" if target.startswith("/") else posixpath.dirname(current)
                waiting += target.split("/")[::-1]
        if not f"{current}/".startswith(f"{self._root}/"):
            raise InvalidInput("a symbolic link leaves the catalog", path=path, hint="Copy the file into the catalog.")
        return current[len(self._root) + 1 :]


def _is_source(path: str) -> bool:
    """Whether `Directory` would list it."""
    *folders, name = path.split("/")
    return not is_passed_over(name, False) and not any(is_passed_over(folder, True) for folder in folders)
