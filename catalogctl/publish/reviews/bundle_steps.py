"""Finds the requests and commits that wrote what a bundle has, and that no served bundle vouches for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from catalogctl.model.bundle import Bundle
from catalogctl.model.value import Value
from catalogctl.publish.reviews.branch_history import REVIEWED_KINDS, BranchHistory, FileUse

_NO_FILE = "no file"


class BundleStep(Value):
    """A request or a lone commit, by the last commit that it put on the branch."""

    commit: str
    # It had a part in the bundle's members of these kinds.
    kinds: frozenset[str]


class _Version(NamedTuple):
    """A state of a bundle or of a file."""

    # None equals no other version.
    digest: str | None
    # The commit that left it so. It is None for a state that needs no approval.
    commit: str | None


class StepFinder(Value):
    """Takes a request as one step, since its approvers saw one diff and none of the states in between."""

    history: BranchHistory
    # This gives the last commit of a commit's request, or the commit itself if it came by none.
    last_of: Callable[[str], str]
    is_served: Callable[[Bundle], bool]

    def steps(self, id: str) -> tuple[list[BundleStep], str | None]:
        """Returns the steps since the bundle last had a served digest, newest first, and that digest if it had one."""
        history, trail = self.history, list(self._digests(id))
        kinds: dict[str, set[str]] = defaultdict(set)
        for commit in _not_undone(trail):
            for step in self._steps_of(id, commit):
                kinds[step.commit] |= step.kinds
        since = None if trail[-1].digest == _NO_FILE else trail[-1].digest
        return [BundleStep(each, frozenset(kinds[each])) for each in sorted(kinds, key=history.position)], since

    def _digests(self, id: str) -> Iterator[_Version]:
        """Yields a bundle's versions, back to one that is served or to the first commit."""
        commits, position = self.history.catalog_commits, 0
        while position < len(commits):
            commit = commits[position]
            bundle, digest = self.history.bundles_at(commit).get(id), self._digest_at(commit, id)
            if bundle and self.is_served(bundle):
                yield _Version(digest, None)
                return
            yield _Version(digest, commit)
            position += 1
            # Most commits leave a bundle as it was, and the forge need not be asked about those.
            if position < len(commits) and (digest is None or digest != self._digest_at(commits[position], id)):
                older = self._before(commit, commits)
                position = commits.index(older) if older else len(commits)
        yield _Version(_NO_FILE, None)

    def _digest_at(self, commit: str, id: str) -> str | None:
        """While a bundle does not build, nothing shows which commits changed what it uses, so it has no digest."""
        if bundle := self.history.bundles_at(commit).get(id):
            return bundle.digest
        return None if id in self.history.ids_at(commit) else _NO_FILE

    def _steps_of(self, id: str, commit: str) -> Iterator[BundleStep]:
        """Yields a change of the bundle, and those of each file that it took into use, which its diff may not show."""
        history, older = self.history, self._before(commit, self.history.catalog_commits)
        last = self.last_of(commit)
        after = history.bundles_at(last).get(id)
        before = history.bundles_at(older).get(id) if older else None
        changed = (member.kind for member in {*before.members} ^ {*after.members}) if before and after else None
        yield BundleStep(last, frozenset(REVIEWED_KINDS if changed is None else changed))
        had = history.files_of(older, id) if older else frozenset()
        for use in history.files_of(last, id) - had:
            for writer in _not_undone(self._versions(use, last)):
                yield BundleStep(writer, frozenset([use.kind]))

    def _versions(self, use: FileUse, commit: str | None) -> Iterator[_Version]:
        """Yields a file's versions under all of its names, back to one that is served or to the first."""
        history = self.history
        while commit:
            written = history.last_change(use.path, commit)
            if self._is_served_between(use, commit, written):
                yield _Version(history.blob_of(use.path, commit), None)
                return
            last = self.last_of(written)
            before = self._before(last, history.commits)
            changed = history.changed_files(before, last)
            # A request's commits may cancel out.
            if use.path in changed:
                yield _Version(history.blob_of(use.path, last), last)
                if (old_path := changed[use.path]) is None:
                    return
                use = use._replace(path=old_path)
            commit = before

    def _is_served_between(self, use: FileUse, newest: str, oldest: str) -> bool:
        """Returns whether one of these commits builds a served bundle that has the file in the same use."""
        history, position = self.history, self.history.position
        return any(
            use in history.files_of(commit, id) and self.is_served(bundle)
            for commit in history.catalog_commits
            if position(newest) <= position(commit) <= position(oldest)
            for id, bundle in history.bundles_at(commit).items()
        )

    def _before(self, commit: str, commits: Iterable[str]) -> str | None:
        """Returns the newest of `commits` from before a commit's request."""
        position, last = self.history.position, self.last_of(commit)
        older = (each for each in commits if position(each) > position(commit))
        return next((each for each in older if self.last_of(each) != last), None)


def _not_undone(versions: Iterable[_Version]) -> list[str]:
    """Returns the commits of versions that come newest first, without those between two equal ones."""
    kept: list[_Version] = []
    for version in versions:
        digests = [each.digest for each in kept]
        if version.digest and version.digest in digests:
            del kept[digests.index(version.digest) :]
        kept.append(version)
    return [each.commit for each in kept if each.commit]
