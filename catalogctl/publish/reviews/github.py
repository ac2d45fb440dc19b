"""Asks GitHub about pull requests."""

from datetime import datetime
from urllib.parse import urlsplit

from msgspec import Struct

from catalogctl.model.errors import CatalogError
from catalogctl.publish.reviews.forge import Forge, MergedRequest, RequestPeople, co_authors, lower_case

# GitHub commits under this login what people do in its web pages.
_WEB_FLOW = "web-flow"
# Only GraphQL says whose the addresses in Co-authored-by lines are.
_AUTHORS_QUERY = """query($owner: String!, $name: String!, $oid: GitObjectID!) {
  repository(owner: $owner, name: $name) { object(oid: $oid) { ... on Commit {
    authors(first: 100) { totalCount nodes { user { login } } }
  } } }
}"""


class ForgeAccount(Struct):
    login: str = ""


class _Branch(Struct):
    ref: str
    sha: str


class PullAnswer(Struct):
    """A pull request, as GitHub and Gitea both give it."""

    number: int
    user: ForgeAccount | None
    base: _Branch
    head: _Branch
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None
    # Only Gitea gives this. There, `base` follows the branch after the merge.
    merge_base: str | None = None

    def merged(self) -> list[MergedRequest]:
        if not (self.merged_at and self.merge_commit_sha):
            return []
        request = MergedRequest(
            number=self.number,
            opener=login_of(self.user),
            target=self.base.ref,
            head=self.head.sha,
            merge_commit=self.merge_commit_sha,
            merged_at=self.merged_at,
            base=self.merge_base or self.base.sha,
        )
        return [request]


class _GitPerson(Struct):
    email: str = ""
    date: datetime | None = None


class _GitCommit(Struct):
    message: str
    author: _GitPerson | None
    committer: _GitPerson | None


class CommitAnswer(Struct):
    """A commit of a pull request, as GitHub and Gitea both give it."""

    sha: str
    commit: _GitCommit
    author: ForgeAccount | None = None
    committer: ForgeAccount | None = None

    @property
    def logins(self) -> list[str]:
        return [login_of(self.author), login_of(self.committer)]

    @property
    def emails(self) -> set[str]:
        people = filter(None, (self.commit.author, self.commit.committer))
        return {person.email for person in people} | co_authors(self.commit.message)


class _PullSize(Struct):
    commits: int


class _Comparison(Struct):
    merge_base_commit: CommitAnswer


class _GitHubReview(Struct):
    user: ForgeAccount | None
    state: str
    commit_id: str | None = None
    submitted_at: datetime | None = None


class _IssueEvent(Struct):
    event: str
    created_at: datetime


class _GitActor(Struct):
    user: ForgeAccount | None


class _GitActors(Struct, rename="camel"):
    total_count: int
    nodes: list[_GitActor]


class _AuthorsAnswer(Struct):
    # The keys are repository, object and authors.
    data: dict[str, dict[str, dict[str, _GitActors]]]


def login_of(account: ForgeAccount | None) -> str:
    """An account is missing if it was deleted, or if the forge knows nobody with a commit's address."""
    return account.login if account else ""


class GitHubForge(Forge):
    token_variables = ("GITHUB_TOKEN", "GH_TOKEN")
    token_needs = "`contents: read` and `pull-requests: read`"

    @property
    def url(self) -> str:
        return f"{self._api('/api/v3')}/repos/{self.repository}"

    def requests_with(self, commit: str) -> list[MergedRequest]:
        pulls = self.pages(f"{self.url}/commits/{commit}/pulls", PullAnswer)
        return [request for pull in pulls for request in pull.merged()]

    def merge_base(self, request: MergedRequest, commit: str) -> str:
        """A request's `base` is a tip that the branch once had, which the head need not build on."""
        return self.ask(f"{self.url}/compare/{commit}...{request.head}?per_page=1", _Comparison).merge_base_commit.sha

    def people(self, request: MergedRequest, since: datetime | None) -> RequestPeople:
        url = f"{self.url}/pulls/{request.number}"
        commits = self.pages(f"{url}/commits", CommitAnswer)
        if len(commits) < self.ask(url, _PullSize).commits:
            message = f"GitHub lists only {len(commits)} of its commits, so not all of its writers are known"
            raise CatalogError(message, place=url, hint="Revert it, and merge it again with fewer commits.")
        writers = [request.opener]
        for commit in commits:
            writers += commit.logins
            if co_authors(commit.commit.message):
                writers += self._authors(commit.sha)
        return RequestPeople(
            writers=lower_case(writers) - {_WEB_FLOW},
            approvers=lower_case(self._approvers(request, since)),
            emails=lower_case(email for commit in commits for email in commit.emails),
        )

    def _approvers(self, request: MergedRequest, since: datetime | None) -> list[str]:
        reviews = self.pages(f"{self.url}/pulls/{request.number}/reviews", _GitHubReview)
        # They come oldest first. A comment is no verdict, and leaves an approval standing.
        latest = {login_of(each.user): each for each in reviews if each.state not in ("COMMENTED", "PENDING")}
        events = self.pages(f"{self.url}/issues/{request.number}/events", _IssueEvent)
        # Against another base, the same head is another diff.
        retargeted = [event.created_at for event in events if event.event == "base_ref_changed"]
        return [
            login
            for login, review in latest.items()
            if (review.state, review.commit_id) == ("APPROVED", request.head)
            and review.submitted_at
            and all(review.submitted_at > time for time in retargeted)
            and (since is None or review.submitted_at >= since)
        ]

    def _authors(self, commit: str) -> list[str]:
        owner, _, name = self.repository.partition("/")
        body = {"query": _AUTHORS_QUERY, "variables": {"owner": owner, "name": name, "oid": commit}}
        authors = self.ask(f"{self._api('/api')}/graphql", _AuthorsAnswer, body).data["repository"]["object"]["authors"]
        if len(authors.nodes) < authors.total_count:
            raise CatalogError(f"the commit {commit} has over 100 authors", hint="Revert it, and merge it with fewer.")
        return [login_of(author.user) for author in authors.nodes]

    def _api(self, path: str) -> str:
        """GitHub's own cloud has a host for its API, and Enterprise Server has `path`."""
        host = urlsplit(self.server).netloc.lower()
        return f"https://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{self.server}{path}"
