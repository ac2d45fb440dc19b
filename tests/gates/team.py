"""examples/shop under its own policy, as the people who each hold one of its keys use it."""

import uuid
from datetime import datetime, timedelta
from itertools import count
from types import SimpleNamespace

from catalogctl.model import times
from catalogctl.model.record import bucket
from tests.support.cli import Cli
from tests.support.shop import PRODUCT, PRODUCTION, Shop

APPROVERS = {"security": "security-lead", "eval-platform": "eval-lead"}
CANARY = f"{PRODUCT}/us-east:canary"
# Sticky keys that a 5% canary gets, and that it does not.
INSIDE = next(key for key in map(str, count()) if bucket(PRODUCT, key) < 5)
OUTSIDE = next(key for key in map(str, count()) if bucket(PRODUCT, key) > 50)


def key(name):
    return "--key", f"keys/{name}.key"


def ref(digest):
    return f"{PRODUCT}@{digest}"


def failed(document):
    return {check["name"] for result in document["results"] for check in result["checks"] if not check["ok"]}


class Clock:
    """The real one, plus what `wait` has added."""

    def __init__(self, monkeypatch):
        self.ahead = timedelta()
        shifted = SimpleNamespace(
            now=lambda zone: datetime.now(zone) + self.ahead, fromisoformat=datetime.fromisoformat
        )
        monkeypatch.setattr(times, "datetime", shifted)

    def wait(self, **duration):
        self.ahead += timedelta(**duration)

    def mark(self):
        """An instant that is a minute from the moves on either side."""
        self.wait(minutes=1)
        instant = times.format_instant(times.utc_now())
        self.wait(minutes=1)
        return instant


class Team(Shop):
    def attest(self, digest, passed=10, by="evals"):
        cases = "".join(f'<testcase name="case {n}">{"<failure/>" * (n >= passed)}</testcase>' for n in range(10))
        result = self.cwd.parent / "result.xml"
        result.write_text(f'<testsuite name="{uuid.uuid4().hex}">{cases}</testsuite>')
        return self.json("attest", ref(digest), "--eval", result, "--unstamped", *key(by))

    def approve(self, digest, role, *options, label="production", by=None, code=0):
        signer = key(by or APPROVERS[role])
        return self.json("approve", ref(digest), "--role", role, "--for", label, *signer, *options, code=code)

    def ready(self, line=None):
        """A new bundle that passes the example's gates."""
        digest = self.push(line)
        self.attest(digest)
        for role in APPROVERS:
            self.approve(digest, role)
        return digest

    def promote(self, digest, *options, to="production", code=0):
        return self.json("promote", ref(digest), "--to", to, *options, code=code)

    def ship(self, line=None, *options, to="production"):
        digest = self.ready(line)
        self.promote(digest, *options, to=to)
        return digest

    def gate(self, label, **gates):
        labels = self.read("trust.yaml")["labels"]
        self.update("trust.yaml", labels=labels | {label: labels[label] | gates})

    def new_key(self, name):
        self("keygen", name, env={"COSIGN_PASSWORD": ""})
        return f"keys/{name}.pub"

    def outsider(self):
        """Has the exported policy and the registry: no checkout, no key and no memory."""
        home = self.cwd.parent / uuid.uuid4().hex
        home.mkdir()
        self("export", "trust", "-o", home / "policy.yaml")
        registry = self.cwd / ".catalog" / "registry"
        return Cli(home, {"CATALOG_TRUST": "policy.yaml", "CATALOG_REGISTRY": registry, "CATALOG_STATE_DIR": home})

    def gets(self, scope=PRODUCTION, *options):
        return self.outsider().json("resolve", scope, *options)["bundle_digest"]

    def audit(self, code=0):
        return self.outsider().json("verify", "--all", "--history", code=code)
