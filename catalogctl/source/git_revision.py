"""Reads a catalog's files from a Git commit, through GitPython's objects. No checkout, filter or hook runs."""

import os
import posixpath
import re
import stat
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.parse_yaml_json import shown
from catalogctl.source.file_tree import is_ignored

if TYPE_CHECKING:
    from git import Git
    from git.objects.base import IndexObject

_SUBMODULE_MODE = 0o160000
_MAX_LINKS = 40
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n")


class Revision:
    """A `Tree` of the files in a commit. It is empty if the commit lacks the catalog's folder. Close it when done."""

    def __init__(self, root: Path, revision: str) -> None:
        try:
            import git
        except ImportError:  # GitPython raises this when there is no git program.
            raise UsageError("the git program is not installed", hint="Install it, or compare two files.") from None

        self._root = Path(os.path.realpath(root)).as_posix()
        # The git program finds the repository and the commit, because GitPython cannot read every format of references.
        command = git.Git(root)
        git_dir, top_folder, is_shallow = self._find_repository(command)
        self.commit = self._find_commit(command, revision, is_shallow)
        self._repo = git.Repo(git_dir if "GIT_DIR" in os.environ else top_folder, expand_vars=False)
        # GitPython still expands `$NAME` in the folder where it runs git, so git is told the folder itself.
        self._repo.git.set_persistent_git_options(C=top_folder)
        try:
            self._entries = self._list_files(Path(os.path.relpath(self._root, top_folder)).as_posix())
        except ValueError:
            self.close()
            hint = "Run `git fetch` or `git fsck`. A repository with SHA-256 object names is not supported."
            raise InvalidInput(f"Git cannot list {shown(revision)}", hint=hint) from None
        self._paths = sorted(self._entries)

    def close(self) -> None:
        self._repo.git.clear_cache()  # Repo.close would also run the garbage collector twice.

    def exists(self, path: str) -> bool:
        try:
            return path in self._entries or self._follow_links(path) in self._entries
        except InvalidInput:
            return False

    def files(self, folder: str) -> Iterator[str]:
        try:
            real = self._follow_links(folder)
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
        entry = self._entries.get(self._follow_links(path))
        if entry is None:
            raise InvalidInput("there is no such file in that revision", path=path, hint="Check the path.")
        if entry.mode == _SUBMODULE_MODE:
            raise InvalidInput("this is a Git submodule", path=path, hint="Run the command inside the submodule.")
        data = self._blob(entry, path)
        pointer = _LFS_POINTER.fullmatch(data)
        return self._behind_pointer(pointer[1].decode(), path, data) if pointer else data

    def entries_behind(self, path: str) -> list[str]:
        """Returns the paths of the symbolic links that lead to a file, and of that file."""
        passed: list[str] = []
        real = self._follow_links(path, passed)
        return [*passed, real]

    def _find_repository(self, command: "Git") -> tuple[str, str, bool]:
        """Returns the repository's own folder, the top of its checkout, and whether it is a shallow clone."""
        status, answer, error = command.rev_parse(
            "--absolute-git-dir",
            "--show-toplevel",
            "--is-shallow-repository",
            with_extended_output=True,
            with_exceptions=False,
        )
        if status:
            cause = error.partition("\n")[0].removeprefix("fatal: ")
            raise UsageError(
                f"Git cannot read the catalog's folder: {cause}",
                place=self._root,
                hint="Run the command in a Git checkout, or compare two files.",
            )
        git_dir, top_folder, shallow = answer.split("\n")
        return git_dir, top_folder, shallow == "true"

    def _find_commit(self, command: "Git", revision: str, is_shallow: bool) -> str:
        commit = ""
        if revision.isprintable():
            commit = command.rev_parse(
                "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", with_exceptions=False
            )
        if not commit.isalnum():
            hint = "Name one branch, tag or commit, and fetch it first if it is remote."
            if is_shallow:
                hint = "This clone is shallow. Run `git fetch --unshallow`, or check out with `fetch-depth: 0`."
            raise NotFound(f"Git knows no commit {shown(revision)}", place=self._root, hint=hint)
        return commit

    def _list_files(self, folder: str) -> dict[str, "IndexObject"]:
        """Returns the files, links and submodules below a folder of the commit, by their paths from that folder."""
        tree = self._repo.commit(self.commit).tree
        try:
            found = tree if folder == "." else tree / folder
        except KeyError:
            return {}
        if found.type != "tree":
            return {}
        items = found.list_traverse()
        return {str(item.path).removeprefix(f"{found.path}/"): item for item in items if item.type != "tree"}

    def _blob(self, entry: "IndexObject", path: str) -> bytes:
        """Returns a file's bytes, up to one past the limit, like `read_file`."""
        try:
            stream = entry.data_stream
        except (ValueError, OSError):
            # InvalidInput would be reported as a fault in the file.
            raise NotFound("Git does not have this file's content", place=path, hint="Run `git fetch`.") from None
        data: bytes = stream.read(min(stream.size, MAX_FILE_BYTES + 1))
        while stream.read(MAX_FILE_BYTES):  # One process serves every file, so the rest must be read too.
            pass
        return data

    def _behind_pointer(self, oid: str, path: str, pointer: bytes) -> bytes:
        """Returns the file that a Git LFS pointer stands for, from the checkout or from LFS's folder.

        A checkout that was made without LFS has the pointer itself, so that is what it is compared with.
        """
        for place in (Path(self._root, path), Path(self._repo.common_dir, "lfs/objects", oid[:2], oid[2:4], oid)):
            with suppress(OSError):
                if place.is_file() and place.stat().st_size <= MAX_FILE_BYTES:
                    data = place.read_bytes()
                    if data == pointer or hex_of(digest_of(data)) == oid:
                        return data
        return pointer

    def _follow_links(self, path: str, passed: list[str] | None = None) -> str:
        """Returns `path` with every symbolic link followed, as a checkout would. It adds the links to `passed`."""
        current, waiting, links = self._root, path.split("/")[::-1], 0
        while waiting:
            current = posixpath.normpath(posixpath.join(current, waiting.pop()))
            entry = self._entries.get(current.removeprefix(f"{self._root}/"))
            if entry is not None and stat.S_ISLNK(entry.mode):
                links += 1
                if passed is not None:
                    passed.append(current.removeprefix(f"{self._root}/"))
                if links > _MAX_LINKS:
                    raise InvalidInput("symbolic links form a loop", path=path, hint="Replace one with a file.")
                target = os.fsdecode(self._blob(entry, path))
                current = "/" if target.startswith("/") else posixpath.dirname(current)
                waiting += target.split("/")[::-1]
        if not f"{current}/".startswith(f"{self._root}/"):
            raise InvalidInput("a symbolic link leaves the catalog", path=path, hint="Copy the file into the catalog.")
        return current[len(self._root) + 1 :]


def _is_source(path: str) -> bool:
    """Returns whether a tree on disk would list this file."""
    *folders, name = path.split("/")
    return not is_ignored(name, False) and not any(is_ignored(folder, True) for folder in folders)
