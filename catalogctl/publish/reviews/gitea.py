"""Asks Gitea about pull requests."""

from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from urllib.parse import urlencode

from msgspec import Struct

from catalogctl.model.errors import NotFound, Unreachable
from catalogctl.model.value import replace
from catalogctl.publish.reviews.forge import Forge, MergedRequest, RequestPeople, co_authors, lower_case
from catalogctl.publish.reviews.github import CommitAnswer, ForgeAccount, PullAnswer, login_of

_BRIEF = {"stat": "false", "verification": "false", "files": "false"}


class _GiteaReview(Struct):
    id: int
    user: ForgeAccount | None
    state: str
    commit_id: str
    stale: bool
    dismissed: bool
    submitted_at: datetime


class _TimelineEvent(Struct):
    type: str
    user: ForgeAccount | None
    created_at: datetime


class _GitObject(Struct):
    sha: str


class _GitRef(Struct):
    ref: str
    object: _GitObject


class _MergeCommit(Struct):
    parents: list[_GitObject]


class _AccountsFound(Struct):
    data: list[ForgeAccount]


class GiteaForge(Forge):
    token_variables = ("GITEA_TOKEN", "GITHUB_TOKEN")
    token_needs = "read:repository, read:issue and read:user"
    links_every_commit = False

    @property
    def url(self) -> str:
        return f"{self.server}/api/v1/repos/{self.repository}"

    def requests_with(self, commit: str) -> list[MergedRequest]:
        """Gitea links only the last commit to its request."""
        requests = self._merged_as(commit)
        return [replace(request, has_unlinked_commits=self._left_several_commits(request)) for request in requests]

    def diff_of(self, request: MergedRequest) -> bytes:
        """Returns the diff up to the request's own ref, so that the merge can be checked against it.

        The two can differ, as Gitea takes a push while it merges, and lets people name any commit as the merge.
        """
        return self.download(f"{self.url}/pulls/{request.number}.diff?binary=true")

    def people(self, request: MergedRequest, since: datetime | None) -> RequestPeople:
        writers: list[str] = []
        emails: list[str] = []
        for each, commits in self._with_inner_requests(request, set()):
            writers += self._writers(each, commits)
            emails += [email for commit in commits for email in commit.emails]
        approvers = self._approvers(request, since)
        return RequestPeople(writers=lower_case(writers), approvers=lower_case(approvers), emails=lower_case(emails))

    def _with_inner_requests(
        self, request: MergedRequest, seen: set[str]
    ) -> Iterator[tuple[MergedRequest, list[CommitAnswer]]]:
        """Yields a request and those that were merged into its branch, each with its commits.

        A squash names the opener as its author, so only the squashed request still shows who else wrote it.
        """
        seen.add(request.merge_commit)
        commits = self._commits(request)
        yield request, commits
        for commit in commits:
            if commit.sha not in seen:
                seen.add(commit.sha)
                for inner in self._merged_as(commit.sha):
                    yield from self._with_inner_requests(inner, seen)

    def _writers(self, request: MergedRequest, commits: list[CommitAnswer]) -> list[str]:
        pushes = (event for event in self._timeline(request) if event.type == "pull_push")
        writers = [request.opener, *(login_of(push.user) for push in pushes)]
        writers += [login for commit in commits for login in commit.logins]
        for email in sorted({email for commit in commits for email in co_authors(commit.commit.message)}):
            found = self.ask(f"{self.server}/api/v1/users/search?{urlencode({'q': email})}", _AccountsFound)
            writers += map(login_of, found.data)
        return writers

    def _approvers(self, request: MergedRequest, since: datetime | None) -> list[str]:
        reviews = sorted(self.pages(f"{self.url}/pulls/{request.number}/reviews", _GiteaReview), key=attrgetter("id"))
        # A comment is no verdict, and leaves an approval standing.
        latest = {login_of(each.user): each for each in reviews if each.state not in ("COMMENT", "PENDING")}
        # Against another base, the same head is another diff.
        retargeted = [event.created_at for event in self._timeline(request) if event.type == "change_target_branch"]
        return [
            login
            for login, review in latest.items()
            if (review.state, review.commit_id) == ("APPROVED", request.head)
            and not (review.stale or review.dismissed)
            and all(review.submitted_at > time for time in retargeted)
            and (since is None or review.submitted_at >= since)
        ]

    def _merged_as(self, commit: str) -> list[MergedRequest]:
        """Returns the request whose merge is this commit, into any branch, if there is one."""
        try:
            requests = self.ask(f"{self.url}/commits/{commit}/pull", PullAnswer).merged()
        except NotFound:
            return []
        return [replace(request, head=self._last_head(request)) for request in requests]

    def _timeline(self, request: MergedRequest) -> list[_TimelineEvent]:
        """Asks for all events at once. Gitea drops comments on lines from each page, so a middle page can be empty."""
        url = f"{self.url}/issues/{request.number}/timeline"
        return self.ask(url, list[_TimelineEvent] | None) or []  # type: ignore[arg-type]

    def _last_head(self, request: MergedRequest) -> str:
        """A request's `head` goes on following its branch after the merge. Only the request's own ref stays put."""
        name = f"refs/pull/{request.number}/head"
        url = f"{self.url}/git/{name}"
        for each in self.ask(url, list[_GitRef]):
            if each.ref == name:
                return each.object.sha
        raise Unreachable(f"the forge has no {name}", place=url, hint="Ask its administrator to restore that ref.")

    def _commits(self, request: MergedRequest) -> list[CommitAnswer]:
        """Returns what the head has and the branch lacked. A request's own list can be empty once it is merged."""
        parents = self._parents(request)
        return self._commits_since(request, parents[0] if parents else request.base)

    def _left_several_commits(self, request: MergedRequest) -> bool:
        """A rebase or a fast-forward keeps each commit's author and date, by which the one before the last is known."""
        parents = self._parents(request)
        if len(parents) != 1 or parents[0] == request.base:
            return False
        # In a stack, the lower request may have put that commit there. A fast-forward gets no such benefit of the
        # doubt, because it is not checked against the request's diff.
        if request.merge_commit != request.head and self._merged_as(parents[0]):
            return False
        parent = self.ask(self._commit_url(parents[0]), CommitAnswer)
        earlier = (each for each in self._commits_since(request, request.base) if each.sha != request.head)
        return any(each.commit.author == parent.commit.author for each in earlier)

    def _parents(self, request: MergedRequest) -> list[str]:
        return [parent.sha for parent in self.ask(self._commit_url(request.merge_commit), _MergeCommit).parents]

    def _commits_since(self, request: MergedRequest, commit: str) -> list[CommitAnswer]:
        return self.pages(f"{self.url}/commits", CommitAnswer, sha=request.head, **{"not": commit}, **_BRIEF)

    def _commit_url(self, commit: str) -> str:
        return f"{self.url}/git/commits/{commit}?{urlencode(_BRIEF)}"
