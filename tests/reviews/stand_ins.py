"""A real checkout, and stand-ins for GitHub and GitLab that follow their documented APIs."""

import json
import re
import shutil
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.pipelines.runners import git, load
from tests.support.cli import Cli
from tests.support.http_server import Answer, LoopbackServer

TOKEN = "the-forges-own-token"
EARLY, PUSHED, LATE = (f"2030-01-01T0{hour}:00:00Z" for hour in "123")


@dataclass
class Pull:
    number: int
    head: str
    # These are the commits that it left on the branch, the last first.
    landed: list
    opener: str = "ann"
    approvers: tuple = ("bob", "cat")
    target: str = "main"
    # The commit of the branch that its diff was shown against.
    base: str = "0" * 40
    merged_at: str = PUSHED
    # The forge gives these in place of its usual answers, by the end of their paths.
    answers: dict = field(default_factory=dict)


class StandInForge(LoopbackServer):
    """It gives two items a page, however many are asked for."""

    def __init__(self):
        super().__init__()
        self.pulls = []

    def answer(self, exchange):
        if exchange.headers["Authorization"] != f"Bearer {TOKEN}":
            return Answer(401, b'{"message": "Bad credentials"}')
        url = urlsplit(exchange.path)
        query = {name: value for name, (value,) in parse_qs(url.query).items()}
        found = self.route(url.path, query)
        if isinstance(found, list):
            found = found[2 * int(query["page"]) - 2 :][:2]
        return Answer(404 if found is None else 200, json.dumps(found).encode())

    def of_pull(self, path):
        number, rest = re.search(r"/(\d+)/?(\w*)$", path).groups()
        pull = self.pulls[int(number) - 1]
        return (self.details(pull) | pull.answers).get(rest)


class StandInGitHub(StandInForge):
    name = "github"

    def route(self, path, query):
        if path == "/api/graphql":
            authors = {"totalCount": 2, "nodes": [{"user": None}, {"user": {"login": "Cat"}}]}
            return {"data": {"repository": {"object": {"authors": authors}}}}
        if path == "/api/v3/repos/acme/catalog":
            return {"default_branch": "main"}
        if commit := re.fullmatch(r"/api/v3/repos/acme/catalog/commits/(\w+)/pulls", path):
            return [self.details(pull)[""] for pull in self.pulls if commit[1] in pull.landed]
        if compared := re.fullmatch(r"/api/v3/repos/acme/catalog/compare/\w+\.\.\.(\w+)", path):
            pull = next(pull for pull in self.pulls if pull.head == compared[1])
            return {"merge_base_commit": github_commit(None) | {"sha": pull.base}}
        return self.of_pull(path)

    def details(self, pull):
        whole = {"number": pull.number, "user": {"login": pull.opener}, "commits": 1, "merged_at": pull.merged_at}
        whole |= {"base": {"ref": pull.target, "sha": pull.base}, "head": {"ref": "topic", "sha": pull.head}}
        return {
            "": whole | {"merge_commit_sha": pull.landed[0]},
            "commits": [github_commit(pull.opener)],
            "reviews": [github_review(login, pull.head) for login in pull.approvers],
            "events": [{"event": "merged", "created_at": LATE}],
        }


def github_commit(author, committer="web-flow", message="Edit"):
    commit = {"message": message, "author": {"email": "a@example.com"}, "committer": {"email": "noreply@github.com"}}
    return {"sha": "1", "commit": commit, "author": author and {"login": author}, "committer": {"login": committer}}


def github_review(login, head, state="APPROVED", time=LATE):
    return {"user": {"login": login}, "state": state, "commit_id": head, "submitted_at": time}


class StandInGitLab(StandInForge):
    name = "gitlab"

    def route(self, path, query):
        if path == "/api/v4/users":
            return [{"username": "Dan"}] if query["search"] == "public@example.com" else []
        if path == "/api/v4/projects/acme%2Fcatalog":
            return {"id": 5, "default_branch": "main"}
        if commit := re.fullmatch(r"/api/v4/projects/acme%2Fcatalog/repository/commits/(\w+)/merge_requests", path):
            return [self.details(pull)[""] for pull in self.pulls if commit[1] in pull.landed]
        return self.of_pull(path)

    def details(self, pull):
        whole = {"iid": pull.number, "state": "merged", "author": {"username": pull.opener}, "sha": pull.head}
        whole |= {"target_project_id": 5, "target_branch": pull.target, "diff_refs": {"base_sha": pull.base}}
        whole |= {"merged_at": pull.merged_at}
        return {
            "": whole | {"merge_commit_sha": None, "squash_commit_sha": pull.landed[0]},
            "commits": [{"message": "Edit", "author_email": "a@example.com", "committer_email": "a@example.com"}],
            "versions": [{"id": 2, "head_commit_sha": pull.head, "created_at": PUSHED}],
            "approvals": {"approved_by": [{"user": {"username": login}} for login in pull.approvers]},
            "notes": [gitlab_note(index, login) for index, login in enumerate(pull.approvers)],
        }


def gitlab_note(id, login, body="approved this merge request", time=LATE, system=True):
    return {"id": id, "body": body, "system": system, "author": {"username": login}, "created_at": time}


class Checkout:
    def __init__(self, root, forge):
        self.root, self.forge = root, forge
        policy = load(root / "trust.yaml")
        del policy["admins"]
        people = {name: {"login": name} for name in ("ann", "bob", "cat")} | {"security-lead": {"login": "sam"}}
        place = {"forge": forge.name, "server": forge.url, "repository": "acme/catalog"}
        policy["reviews"] = place | {"gates": ["approvals", "toolReview"], "people": people}
        policy["roles"] |= {"review-witness": ["evals", "ci"], "dev": [*people, "eval-lead"]}
        policy["labels"] = {"production": {"approvals": {"dev": 2}}}
        (root / "trust.yaml").write_text(yaml.safe_dump(policy))
        # The witness's job has its own copy of the policy.
        outside = root.parent / "job"
        shutil.copytree(root / "keys", outside / "keys")
        self.trust = shutil.copy(root / "trust.yaml", outside)
        self.job = {"CATALOG_TRUST": self.trust, "CATALOG_REGISTRY": root / ".catalog/registry"}
        server, path = {"github": ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")}.get(
            forge.name, ("CI_SERVER_URL", "CI_PROJECT_PATH")
        )
        self.cli = Cli(root, {server: forge.url, path: "Acme/catalog", f"{forge.name.upper()}_TOKEN": TOKEN} | self.job)
        git(root, "init", "-qb", "main")
        self.first = self.merge("First.")

    def commit(self, prompt, file="prompts/assistant.md"):
        (self.root / file).parent.mkdir(exist_ok=True)
        (self.root / file).write_text(prompt)
        git(self.root, "add", "-A")
        git(self.root, "commit", "-qm", "Edit")
        return git(self.root, "rev-parse", "HEAD")

    def merge(self, *prompts, file="prompts/assistant.md", **fields):
        return self.land([self.commit(prompt, file) for prompt in prompts][::-1], **fields)

    def land(self, landed, head=None, **fields):
        # The head of a squash or a rebase is not in the checkout.
        head = head or f"{len(self.forge.pulls):f>40}"
        parents = git(self.root, "rev-list", "--parents", "-1", landed[-1]).split()[1:]
        fields = {"base": parents[0]} | fields if parents else fields
        self.forge.pulls.append(Pull(len(self.forge.pulls) + 1, head, landed, **fields))
        return self.forge.pulls[-1]

    def witness(self, *arguments, key="evals", code=0, env=None):
        self.cli("push", "--key", "keys/ci.key")
        document = self.cli.json("attest", "--review", *arguments, "--key", f"keys/{key}.key", code=code, env=env)
        assert TOKEN not in json.dumps(document)
        return document["error"]["message"] if code else document["reviews"][0]

    def people(self):
        change = self.witness()["changes"][0]
        return change["writers"], change["approvers"]

    def promote(self, id="assistant", code=0):
        done = self.cli("promote", id, "--to", "production", "--key", "keys/release.key", code=code)
        return " ".join((done.out + done.err).split())
