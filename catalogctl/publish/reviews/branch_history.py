"""Reads a checkout's branch from Git: its commits, what each builds from which files, and how a request got there."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import git

from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, InvalidInput, NotFound
from catalogctl.model.value import Value, cached_property
from catalogctl.publish.reviews.forge import MergedRequest, co_authors, lower_case
from catalogctl.source.catalog import Catalog
from catalogctl.source.git_revision import Revision
from catalogctl.source.source_file import SourceFile

# A tool review is of the members of these kinds.
REVIEWED_KINDS = ("toolset", "serving")
# A command line has room for only so many paths.
_MAX_PATHS = 200
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# Git makes no commit without an author, and a CI job may have none.
_STAND_IN_AUTHOR = ("-c", "user.name=catalogctl", "-c", "user.email=catalogctl@localhost")


class FileUse(NamedTuple):
    """A file or a symbolic link that goes into a bundle."""

    # This starts at the top of the repository.
    path: str
    # This is "bundle". A file that goes into a member of the `REVIEWED_KINDS` has a second use, with that kind.
    kind: str


class _BuiltCommit(Value):
    # These are the ids of all bundle files. The other two have only those that build.
    ids: frozenset[str]
    bundles: dict[str, Bundle]
    files: dict[str, frozenset[FileUse]]


class BranchHistory:
    """The checkout's commit and its first parents, which are the states that the branch has had."""

    def __init__(self, catalog: Catalog, head: str) -> None:
        self.head = head
        self._root = catalog.root
        self._git = git.Git(catalog.root)
        self._git.update_environment(GIT_NO_REPLACE_OBJECTS="1")
        self._built: dict[str, _BuiltCommit] = {}
        self._changed: dict[tuple[str | None, str], dict[str, str | None]] = {}
        if self._run("rev-parse", "--is-shallow-repository") == "true":
            hint = "Check out with `fetch-depth: 0` or `GIT_DEPTH: 0`, or run `git fetch --unshallow`."
            raise NotFound("the clone is shallow, so earlier changes cannot be seen", place=str(self._root), hint=hint)

    @cached_property
    def commits(self) -> list[str]:
        """Newest first."""
        return self._run("rev-list", "--first-parent", self.head).split()

    @cached_property
    def catalog_commits(self) -> list[str]:
        """The commits that changed anything in the catalog's folder."""
        return self._run("rev-list", "--first-parent", self.head, "--", ".").split()

    @cached_property
    def top_folder(self) -> Path:
        return Path(self._run("rev-parse", "--show-toplevel"))

    def position(self, commit: str) -> int:
        """Returns how many commits of the branch are newer."""
        return self._positions[commit]

    def ids_at(self, commit: str) -> frozenset[str]:
        return self._build(commit).ids

    def bundles_at(self, commit: str) -> dict[str, Bundle]:
        """Returns the bundles that build at a commit, by id."""
        return self._build(commit).bundles

    def files_of(self, commit: str, id: str) -> frozenset[FileUse]:
        """Returns all that a bundle is built from at a commit, which is nothing if it does not build."""
        return self._build(commit).files.get(id, frozenset())

    def last_change(self, path: str, commit: str) -> str:
        """Returns the newest commit, up to this one, that changed a file."""
        return self._run("rev-list", "--first-parent", "-1", commit, "--", f":(top,literal){path}")

    def first_with_text(self, paths: list[str], ancestor: str, newest: str) -> str | None:
        """Returns the commit of the branch that brought some of `newest`'s files as one of its ancestors has them.

        That commit itself need not change them, as the branch may have had the same edit already.
        """
        if not paths:
            return None
        old_paths = filter(None, map(self.changed_files(ancestor, newest).get, paths))
        patterns = [f":(top,literal){path}" for path in {*paths, *old_paths}]
        # Looking at all files can only give a later commit.
        patterns = patterns if len(patterns) <= _MAX_PATHS else [":/"]
        written = self._run("rev-list", "--full-history", "--topo-order", "-1", ancestor, "--", *patterns)
        return self._first_with(written, newest) if written else None

    def has(self, commit: str, ancestor: str) -> bool:
        """Returns whether a commit is another, or builds on it."""
        return ancestor in self._run("rev-list", commit, "--").split()

    def merge_bases(self, one: str, other: str) -> list[str]:
        return self._run("merge-base", "--all", one, other).split()

    def catalog_paths_changed(self, before: str, after: str) -> list[str]:
        """Returns the paths in the catalog's folder that were added, changed or deleted."""
        return self._run("diff-tree", "-r", "-z", "--name-only", before, after, "--", ".").split("\0")[:-1]

    def blob_of(self, path: str, commit: str) -> str:
        return self._run("rev-parse", f"{commit}:{path}")

    def changed_files(self, before: str | None, after: str) -> dict[str, str | None]:
        """Returns the earlier path of each file that is new or differs. It is None if the diff shows the whole text."""
        if (before, after) not in self._changed:
            options = ("-r", "-z", "--name-status", "--find-renames", "-l0")
            fields = iter(self._run("diff-tree", *options, before or _EMPTY_TREE, after).split("\0")[:-1])
            changed = self._changed[before, after] = {}
            for status in fields:
                old = next(fields)
                new = next(fields) if status.startswith("R") else old
                if status != "D":
                    changed[new] = None if status == "A" else old
        return self._changed[before, after]

    def emails_of(self, commit: str) -> frozenset[str]:
        """Returns the addresses in the commits that this one brought to the branch."""
        parents = self._run("rev-list", "--parents", "-1", commit).split()[1:2]
        log = self._run("log", "--no-show-signature", "--format=%ae%n%ce%n%B", "-z", commit, "--not", *parents)
        emails: set[str] = set()
        for entry in filter(None, log.encode(errors="replace").decode().split("\0")):
            emails |= {*entry.split("\n")[:2], *co_authors(entry)}
        return lower_case(emails)

    def came_with(self, commit: str, request: MergedRequest) -> bool:
        """Returns whether a request that has a commit of the branch is what put it there.

        A forge also lists a commit that was pushed straight to the branch while the request was open, and so left the
        diff that was approved. Only a rebase or a fast-forward adds more than one commit to the branch.

        A commit must also build on the request's base. A merge with its parents the other way round takes the branch's
        earlier commits out of its own line, and would pass them off as part of the request.
        """
        if commit != self.commits[-1] and not self.has(f"{commit}^", request.base):
            return False
        merge = request.merge_commit
        if merge in (commit, request.head):
            return True
        return not request.is_one_commit and len(self._run("rev-list", "--parents", "-1", merge).split()) <= 2

    def adds_to_merge(self, request: MergedRequest, diff_of: Callable[[MergedRequest], bytes | None]) -> bool:
        """Returns whether a merge commit has more in the catalog than the request, as one made by hand can.

        A squash or a rebase does not contain the request's head, so the head is rebuilt from the request's diff.
        Without a diff, the forge's word has to do.
        """
        merge, head = request.merge_commit, request.head
        if head == merge:
            return False
        if self.has(merge, head):
            # If there are several bases, a forge shows the diff against just one.
            bases = self.merge_bases(f"{merge}^", head)
            return any(self._differs_from_redone(merge, base, f"{head}^{{tree}}") for base in bases)
        if (diff := diff_of(request)) is None:
            return False
        tree = self._tree_with(request.base, diff)
        return tree is None or self._differs_from_redone(merge, request.base, tree)

    def _differs_from_redone(self, merge: str, base: str, tree: str) -> bool:
        """Merges the change from `base` to `tree` into the commit before `merge`, and compares the two catalogs."""
        head = self._run(*_STAND_IN_AUTHOR, "commit-tree", tree, "-p", base, "-m", "The head of a request")
        status, output, error = self._git.merge_tree(
            "--write-tree", f"{merge}^", head, with_extended_output=True, with_exceptions=False
        )
        # Status 1 tells of conflicts, which the tree then has too.
        if status > 1:
            raise CatalogError(f"Git cannot redo the merge: {error.splitlines()[0]}", hint="Use Git 2.38 or newer.")
        return bool(self.catalog_paths_changed(output.split()[0], merge))

    def _first_with(self, ancestor: str, newest: str) -> str:
        """Returns the oldest commit of the branch that has one of `newest`'s ancestors."""
        having = {ancestor, *self._run("rev-list", "--ancestry-path", f"{ancestor}..{newest}", "--").split()}
        return max(having & self._positions.keys(), key=self.position, default=newest)

    def _tree_with(self, base: str, diff: bytes) -> str | None:
        """Returns the tree of `base` with a diff, or None if that does not apply. The checkout stays as it is."""
        with TemporaryDirectory() as folder:
            patch = Path(folder, "diff")
            patch.write_bytes(diff)
            # In a subfolder, `git apply` would skip the files outside it.
            top = git.Git(self.top_folder)
            top.update_environment(**self._git.environment(), GIT_INDEX_FILE=str(Path(folder, "index")))
            try:
                top.read_tree(base)
                top.apply("--cached", "--allow-empty", "--whitespace=nowarn", patch)
            except git.GitCommandError:
                return None
            return str(top.write_tree())

    def _build(self, commit: str) -> _BuiltCommit:
        if commit not in self._built:
            with closing(Revision(self._root, commit)) as revision:
                loader = Catalog(self._root, revision).loader
                built = _BuiltCommit(frozenset(loader.ids("bundle")), {}, {})
                for id in sorted(built.ids):
                    try:
                        if source := loader.by_id("bundle", id):
                            built.bundles[id] = source.draft().bundle
                            built.files[id] = frozenset(self._uses(source, revision))
                    except InvalidInput:
                        continue
            self._built[commit] = built
        return self._built[commit]

    def _uses(self, bundle: SourceFile, revision: Revision) -> Iterator[FileUse]:
        # The bundle's own file chooses its toolset and its serving configs.
        parts = [(kind, bundle) for kind in REVIEWED_KINDS]
        for source in bundle.closure():
            if source.kind in ("bundle", *REVIEWED_KINDS):
                parts += [(source.kind, each) for each in source.closure()]
        for kind, source in parts:
            for path in (source.path, *source.included):
                yield from (FileUse(self._prefix + each, kind) for each in revision.entries_behind(path))

    def _run(self, *arguments: str) -> str:
        status, output, error = self._git.execute(["git", *arguments], with_extended_output=True, with_exceptions=False)
        if status:
            cause = str(error).partition("\n")[0]
            raise CatalogError(f"Git cannot read the history: {cause}", place=str(self._root), hint="Clone it again.")
        return str(output)

    @cached_property
    def _prefix(self) -> str:
        return self._run("rev-parse", "--show-prefix")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {commit: position for position, commit in enumerate(self.commits)}
