"""People who push, review and merge on a real Gitea."""

import urllib3

from tests.pipelines.runners import git
from tests.support.worker import wait_until

PEOPLE = ("alice", "bob", "carol")


class Team:
    """Three people with accounts on Gitea, and a clone of their repository."""

    def __init__(self, gitea, root):
        self.gitea, self.root = gitea, root
        self.tokens = {login: gitea.add_user(login) for login in PEOPLE}
        self.call("alice", "POST", "/user/repos", {"name": "catalog", "auto_init": True, "default_branch": "main"})
        for login in PEOPLE[1:]:
            self.repo("alice", "PUT", f"/collaborators/{login}", {"permission": "write"})
        git(root.parent, "clone", "-q", self._remote("alice"), root)

    def call(self, login, method, path, body=None):
        headers = {"Authorization": f"token {self.tokens[login]}"}
        return urllib3.request(method, f"{self.gitea.url}/api/v1{path}", json=body, headers=headers, timeout=60)

    def repo(self, login, method, path, body=None):
        response = self.call(login, method, f"/repos/alice/catalog{path}", body)
        assert response.status < 300, response.data
        return response.json() if response.data else None

    def push(self, login, branch, message="Edit"):
        git(self.root, "add", "-A")
        git(self.root, "-c", f"user.email={login}@example.com", "commit", "-qm", message)
        self.move(login, branch, "HEAD")

    def move(self, login, branch, commit):
        git(self.root, "push", "-qf", self._remote(login), f"{commit}:refs/heads/{branch}")

    def open(self, login, branch, target="main"):
        # Gitea handles a push a moment later. If that falls within a merge, it gives the request a wrong base.
        head = git(self.root, "rev-parse", "HEAD")
        wait_until(lambda: any(head in each["content"] for each in self.repo(login, "GET", "/activities/feeds")))
        return self.repo(login, "POST", "/pulls", {"head": branch, "base": target, "title": branch})["number"]

    def wait_until_stale(self, number):
        """Waits until Gitea has handled a push to a request that has one review."""
        wait_until(lambda: self.repo("alice", "GET", f"/pulls/{number}/reviews")[0]["stale"])

    def wait_for_base(self, number, commit):
        wait_until(lambda: self.repo("alice", "GET", f"/pulls/{number}")["merge_base"] == commit)

    def review(self, number, *logins, event="APPROVED"):
        head = git(self.root, "rev-parse", "HEAD")
        for login in logins:
            self.repo(login, "POST", f"/pulls/{number}/reviews", {"event": event, "body": "Read.", "commit_id": head})

    def merge(self, number, style="merge", **options):
        body = {"Do": style, "head_commit_id": git(self.root, "rev-parse", "HEAD"), **options}
        # Gitea refuses until it has checked the request in the background.
        wait_until(lambda: self.call("alice", "POST", f"/repos/alice/catalog/pulls/{number}/merge", body).status == 200)
        self.pull()

    def pull(self):
        git(self.root, "fetch", "-q")
        git(self.root, "reset", "-q", "--hard", "origin/main")

    def _remote(self, login):
        return f"http://{login}:{self.tokens[login]}@{self.gitea.host}/alice/catalog.git"
