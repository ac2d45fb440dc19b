"""Asks GitLab about merge requests."""

import re
from datetime import datetime
from urllib.parse import quote, urlsplit

from msgspec import Struct

from catalogctl.publish.reviews.forge import Forge, MergedRequest, RequestPeople, co_authors, lower_case

# These are notes that GitLab itself adds to a request.
_APPROVED = "approved this merge request"
_PUSHED = re.compile(r"added \d+ (new )?commits?\b")
_WITHDRAWN = ("unapproved this merge request", "requested changes")


class _GitLabUser(Struct):
    username: str


class _Project(Struct):
    id: int


class _MergeRequestAnswer(Struct):
    iid: int
    state: str
    author: _GitLabUser
    target_project_id: int
    target_branch: str
    sha: str
    merged_at: datetime | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None


class _DiffRefs(Struct):
    base_sha: str


class _DiffAnswer(Struct):
    diff_refs: _DiffRefs


class _GitLabCommit(Struct):
    message: str
    author_email: str
    committer_email: str


class _Approver(Struct):
    user: _GitLabUser


class _ApprovalsAnswer(Struct):
    approved_by: list[_Approver]


class _DiffVersion(Struct):
    id: int
    head_commit_sha: str | None
    created_at: datetime


class _RequestNote(Struct):
    id: int
    body: str
    system: bool
    author: _GitLabUser
    created_at: datetime


class GitLabForge(Forge):
    token_variables = ("GITLAB_TOKEN",)
    token_needs = "the scope read_api, which CI_JOB_TOKEN lacks"

    @property
    def url(self) -> str:
        return f"{self.server}/api/v4/projects/{quote(self.repository, safe='')}"

    def requests_with(self, commit: str) -> list[MergedRequest]:
        project = self.ask(self.url, _Project).id
        return [
            MergedRequest(
                number=each.iid,
                opener=each.author.username,
                target=each.target_branch,
                head=each.sha,
                # A fast-forward makes no commit of its own, unless it squashes.
                merge_commit=each.merge_commit_sha or each.squash_commit_sha or each.sha,
                merged_at=each.merged_at,
                base=self.ask(f"{self.url}/merge_requests/{each.iid}", _DiffAnswer).diff_refs.base_sha,
                is_one_commit=bool(each.merge_commit_sha or each.squash_commit_sha),
            )
            for each in self.pages(f"{self.url}/repository/commits/{commit}/merge_requests", _MergeRequestAnswer)
            if each.state == "merged" and each.target_project_id == project
        ]

    def people(self, request: MergedRequest, since: datetime | None) -> RequestPeople:
        url = f"{self.url}/merge_requests/{request.number}"
        emails = lower_case(
            email
            for commit in self.pages(f"{url}/commits", _GitLabCommit)
            for email in (commit.author_email, commit.committer_email, *co_authors(commit.message))
        )
        notes = [note for note in self.pages(f"{url}/notes", _RequestNote) if note.system]
        writers = [request.opener, *(note.author.username for note in notes if _PUSHED.match(note.body))]
        writers += [login for email in sorted(emails) for login in self._logins_with(email)]
        approvers = self._approvers(url, request.head, notes, since)
        return RequestPeople(writers=lower_case(writers), approvers=lower_case(approvers), emails=emails)

    def _approvers(self, url: str, head: str, notes: list[_RequestNote], since: datetime | None) -> list[str]:
        """An approval names no commit here, and may outlive a push. So it must be newer than the last diff."""
        last = max(self.pages(f"{url}/versions", _DiffVersion), key=lambda version: version.id, default=None)
        if last is None or last.head_commit_sha != head:
            return []
        verdicts = (note for note in notes if note.body in (_APPROVED, *_WITHDRAWN))
        latest = {note.author.username: note for note in sorted(verdicts, key=lambda note: note.id)}
        standing = {each.user.username for each in self.ask(f"{url}/approvals", _ApprovalsAnswer).approved_by}
        return [
            login
            for login, note in latest.items()
            if login in standing
            and note.body == _APPROVED
            and note.created_at > last.created_at
            and (since is None or note.created_at >= since)
        ]

    def _logins_with(self, email: str) -> list[str]:
        """GitLab's commits name no accounts, and its search finds only the addresses that people have made public."""
        name, _, host = email.rpartition("@")
        if host == f"users.noreply.{urlsplit(self.server).hostname}":
            return [re.sub(r"^\d+-", "", name)]
        if not name:
            return []
        return [user.username for user in self.pages(f"{self.server}/api/v4/users", _GitLabUser, search=email)]
