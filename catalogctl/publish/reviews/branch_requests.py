"""Finds the request that put each commit on the default branch, and who wrote and approved what it put there."""

from datetime import datetime

from catalogctl.publish.reviews.branch_history import BranchHistory
from catalogctl.publish.reviews.forge import Forge, MergedRequest, RequestPeople


class BranchRequests:
    """Holds what a forge says against a checkout's history, and remembers the answers."""

    def __init__(self, forge: Forge, history: BranchHistory) -> None:
        self._forge = forge
        self._history = history
        self._linked: dict[str, list[MergedRequest]] = {}
        self._requests: dict[str, MergedRequest | None] = {}
        self._people: dict[int, RequestPeople] = {}

    def request_of(self, commit: str) -> MergedRequest | None:
        """Returns the request that put a commit on the default branch, by a merge that the checkout has."""
        if commit not in self._requests:
            requests = (
                request
                for request in self._linked_to(commit)
                if not request.has_unlinked_commits
                and self._history.came_with(commit, request)
                and not self._history.adds_to_merge(request, self._forge.diff_of)
            )
            self._requests[commit] = next(requests, None)
        return self._requests[commit]

    def last_of(self, commit: str) -> str:
        """Returns the last commit of a commit's request, or the commit itself if it came by none."""
        request = self.request_of(commit)
        return request.merge_commit if request else commit

    def people(self, request: MergedRequest) -> RequestPeople:
        if request.number not in self._people:
            self._people[request.number] = self._forge.people(request, self._base_settled_at(request))
        return self._people[request.number]

    def _base_settled_at(self, request: MergedRequest) -> datetime | None:
        """Returns when the branch got the text that a request replaces. An earlier approval saw another diff.

        Say that the lower request of a stack removes a line, and the upper one puts it back. Until the lower one is
        merged, the upper one's diff does not show that line at all.
        """
        history, merge = self._history, request.merge_commit
        older = history.commits[history.position(merge) + 1 :]
        before = next((commit for commit in older if self.last_of(commit) != merge), None)
        if before is None:
            return None
        # A forge may be late to see that a base has moved, so Git is asked wherever the checkout has the head.
        if history.has(merge, request.head):
            bases = history.merge_bases(request.head, before)
        else:
            bases = [self._forge.merge_base(request, before)]
        paths = history.catalog_paths_changed(before, merge)
        written = [commit for base in bases if (commit := history.first_with_text(paths, base, before))]
        return self._merged_at(min(written, key=history.position), before) if written else None

    def _merged_at(self, commit: str, newest: str) -> datetime | None:
        """Returns when a request put a commit on the branch. Nothing says when a commit was pushed straight to it."""
        history = self._history
        for request in self._linked_to(commit):
            if commit == request.merge_commit or history.came_with(commit, request):
                return request.merged_at
        if self._forge.links_every_commit:
            return None
        # The next request may be the one that brought this commit.
        for newer in reversed(history.commits[history.position(newest) : history.position(commit)]):
            for request in self._linked_to(newer):
                left_several = request.has_unlinked_commits or request.head == request.merge_commit
                return request.merged_at if left_several and not history.has(request.base, commit) else None
        return None

    def _linked_to(self, commit: str) -> list[MergedRequest]:
        """Returns the requests into the default branch that the forge links to a commit, the first merged first."""
        if commit not in self._linked:
            newer = self._history.commits[: self._history.position(commit) + 1]
            requests = (
                request
                for request in self._forge.requests_with(commit)
                if request.target == self._forge.default_branch and request.merge_commit in newer
            )
            self._linked[commit] = sorted(requests, key=lambda each: -newer.index(each.merge_commit))
        return self._linked[commit]
