"""Release 0.1 follows what this code writes, and this code opens what release 0.1 wrote."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from catalogctl.model.errors import Unreachable
from tests.gates.team import INSIDE
from tests.support.released import unpack_released
from tests.support.shop import BUNDLE, PRODUCT, PROMPT
from tests.support.worker import Worker
from tests.undo.desk import LIFT, PAGER, Desk, at, ref, refusal

# Answers each line of its input, so that one process and one resolver last through a whole test.
DRIVER = """
import contextlib, io, json, sys
import catalogctl
from catalogctl.cli.main import main

print(json.dumps(catalogctl.__file__), flush=True)
running = None

def open_resolver(**options):
    return catalogctl.Resolver(sys.argv[1], trust="trust.yaml", ttl=3600, **options)

for line in sys.stdin:
    kind, *arguments = json.loads(line)
    if kind == "command":
        with contextlib.redirect_stdout(io.StringIO()) as out:
            main([*arguments, "--json"])
        answer = json.loads(out.getvalue())
    else:
        product, scope, sticky, empty_folder = arguments
        running = running or open_resolver()
        running.reload()
        with open_resolver(state_dir=empty_folder) as new:
            releases = [each.resolve(product, *scope.split("/"), sticky=sticky) for each in (running, new)]
        answer = [[release.bundle_digest, release.source] for release in releases]
    print(json.dumps(answer), flush=True)
"""


@pytest.fixture(scope="module")
def released_code(tmp_path_factory):
    return unpack_released(tmp_path_factory.mktemp("released"))


class Released:
    """A process of release 0.1 in the same checkout, with a state folder of its own."""

    def __init__(self, process, desk, state):
        self.process, self.desk, self.state = process, desk, state

    def ask(self, *question):
        print(json.dumps([*map(str, question)]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __call__(self, *arguments, ok=True):
        document = self.ask("command", *arguments)
        assert document["ok"] == ok, document
        return document

    def gets(self, scope="us-east", sticky=""):
        """What its running resolver and a new one both serve."""
        empty = self.state.with_name("empty")
        shutil.rmtree(empty, ignore_errors=True)
        running, new = self.ask("resolve", PRODUCT, scope, sticky, empty)
        assert running == new and new[1] == "published"
        return new[0]

    def audit(self):
        """It verifies the whole history, and so does this code on the copy that it makes."""
        mirror = self.state.with_name("mirror")
        self("verify", "--all", "--history")
        self("copy", "--to", mirror)
        self("verify", "--all", "--history", "--registry", mirror)
        self.desk("verify", "--all", "--history", "--registry", mirror)


@pytest.fixture
def released(released_code, desk, tmp_path):
    state = tmp_path / "state of 0.1"
    with subprocess.Popen(
        [sys.executable, "-c", DRIVER, desk.registry],
        cwd=desk.cwd,
        env=os.environ | desk.env | {"PYTHONPATH": str(released_code), "CATALOG_STATE_DIR": str(state)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert json.loads(process.stdout.readline()).startswith(str(released_code))
        yield Released(process, desk, state)


def test_it_follows_promotions_rollbacks_and_lifted_holds(desk, released):
    assert released.gets() == desk.first
    bad = desk.release("Refund everything.")
    assert released.gets() == bad
    desk("rollback", at())
    assert released.gets() == desk.first
    desk.edit_something_else()
    same_change = desk.release(None, *LIFT)
    assert released.gets() == same_change
    desk.promote(bad, *LIFT)
    assert released.gets() == bad
    canary = desk.release("But ask first.", to="canary")
    assert released.gets(sticky=INSIDE) == canary
    desk("abort", at(label="canary"))
    assert released.gets(sticky=INSIDE) == bad
    released.audit()


def test_it_follows_pinned_tenants_and_their_lifted_holds(desk, released):
    desk.release("An old pilot.", "--tenant", "acme")
    desk("retire", at("us-east/acme"))
    pilot = desk.release("Refund everything.", "--tenant", "acme", "--cell", "us-east", "--cell", "us-west")
    assert released.gets("us-east/acme") == pilot
    desk("rollback", PRODUCT, "--from", pilot)
    assert released.gets("us-east/acme") == desk.first
    desk.promote(pilot, "--keep-tenants")
    assert (released.gets(), released.gets("us-east/acme")) == (pilot, desk.first)
    desk.promote(pilot, "--cell", "us-west", *LIFT)
    assert released.gets("us-west/acme") == pilot
    released.audit()


def test_it_follows_break_glasses_and_the_two_records_of_an_undo_after_expiry(desk, released, clock):
    bad = desk.release("Refund everything.")
    clock.wait(seconds=-2)
    desk.break_glass(desk.push("A hot fix."), "1s")
    clock.wait(seconds=2)
    assert released.gets() == bad
    desk("rollback", at(), *PAGER)
    assert released.gets() == desk.first
    assert released("promote", ref(bad), "--to", "production", ok=False)["error"]["code"] == "held"
    desk.break_glass(bad, "24h", "--lift-hold")
    assert released.gets() == bad
    released.audit()
    desk("rollback", at(), *PAGER)
    assert released.gets() == desk.first
    released.audit()


WAVES = [{"cells": ["us-east"], "percent": 5}, {"cells": ["us-west", "eu-west"]}]
LOG_WAVE = "echo $CATALOG_WAVE $CATALOG_LABEL >> checked"


def test_it_follows_a_rollout(desk, released):
    desk.update("catalog.yaml", waves=WAVES)
    new = desk.push("Be brief.")
    desk("rollout", BUNDLE, "--soak", "0s", "--check", "true")
    assert [released.gets(cell) for cell in ("us-east", "us-west", "eu-west")] == [new] * 3
    newer = desk.push("Be kind.")
    desk("rollout", BUNDLE, "--soak", "0s", "--check", "test $CATALOG_WAVE = 1", code=1)
    assert [released.gets(cell) for cell in ("us-east", "us-west", "eu-west")] == [newer, new, new]
    released.audit()


def test_a_rollout_that_it_began_resumes_at_the_wave_that_was_not_checked(desk, released):
    desk.update("catalog.yaml", waves=WAVES)
    new = desk.push("Be brief.")
    check = f"{LOG_WAVE}; if test $CATALOG_WAVE = 2 && mkdir killed; then kill -9 {released.process.pid}; fi"
    with pytest.raises(json.JSONDecodeError):
        released("rollout", BUNDLE, "--soak", "0s", "--check", check)
    (desk.cwd / "checked").unlink()
    desk("rollout", BUNDLE, "--soak", "0s", "--check", check)
    assert (desk.cwd / "checked").read_text() == "2 production\n"
    assert [desk.gets(cell) for cell in ("us-east", "us-west", "eu-west")] == [new] * 3


# Scores forty requests as the docs of release 0.1 say to. The canary's score is the second argument.
SCORER = """
import json, sys
from urllib.request import Request, ProxyHandler, build_opener

def ask(path, **body):
    request = Request(sys.argv[1] + path, json.dumps(body).encode() if body else None)
    return json.load(build_opener(ProxyHandler({})).open(request))

scored = 0
for number in range(10_000):
    release = ask(f"/v1/resolve?product=support-agent&cell=us-east&request_id={number}")
    if scored < 40 and release["shadow_bundle_digest"]:
        for key, score in (("bundle_digest", 0.5), ("shadow_bundle_digest", float(sys.argv[2]))):
            scored += ask("/v1/score", bundle_digest=release[key], request_id=str(number), score=score)["paired"]
    elif release["shadow_bundle_digest"]:
        ask("/v1/score", bundle_digest=release["bundle_digest"], request_id=str(number), score=0.5)
        break
"""


@pytest.mark.slow
def test_its_rollout_and_drift_read_the_scores_of_a_new_worker(desk, released):
    desk.update("catalog.yaml", waves=WAVES[:1])
    (desk.cwd / "score.py").write_text(SCORER)
    with Worker(desk, f"--preload={PRODUCT}/us-east", "--ttl=0.1") as worker:

        def roll_out(score, ok):
            check = shlex.join([sys.executable, "score.py", worker.url, str(score)])
            options = ("--soak=0s", "--min-delta=-0.02", "--check", check, "--worker", worker.url)
            return released("rollout", BUNDLE, *options, ok=ok)

        good = desk.push("Be brief.")
        roll_out(0.75, ok=True)
        desk.push("Be rude.")
        assert "is -0.25 over 40 pairs" in roll_out(0.25, ok=False)["error"]["message"]
        assert released.gets() == good

        desk.release("Be kind.", to="canary")
        worker.post("/v1/reload")
        subprocess.run([sys.executable, "score.py", worker.url, "1"], cwd=desk.cwd, check=True)
        (counted,) = worker.get("/v1/status").json["canaries"]
        assert counted["pairs"] and counted["unpaired"]
        released("drift", at(), "--worker", worker.url)


def start_in_outage(desk, released, monkeypatch, *scopes, sticky=None):
    """What this code serves from the state folder of release 0.1."""

    def refuse(*arguments):
        raise Unreachable("the registry answered 503")

    with monkeypatch.context() as patch:
        for operation in ("get_manifest", "has_manifest", "get_blob"):
            patch.setattr(f"catalogctl.store.directory.DirectoryRepository.{operation}", refuse)
        with desk.resolver(state_dir=released.state) as resolver:
            releases = [resolver.resolve(PRODUCT, *scope.split("/"), sticky=sticky) for scope in scopes]
    assert {release.source for release in releases} == {"last-known-good"}
    return [release.bundle_digest for release in releases]


def release_with(released, line, *options, to="production"):
    released.desk.edit_prompt(line)
    return released("push", "--to", to, *options)["bundles"][0]["digest"]


def test_its_snapshot_opens_with_a_tenant_and_a_canary(desk, released, monkeypatch):
    pilot = release_with(released, "A pilot.", "--tenant", "acme")
    canary = release_with(released, "A canary.", to="canary")
    assert released.gets() == desk.first
    assert start_in_outage(desk, released, monkeypatch, "us-east", "us-east/acme") == [desk.first, pilot]
    assert start_in_outage(desk, released, monkeypatch, "us-east", sticky=INSIDE) == [canary]


def test_its_snapshot_opens_after_a_rollback(desk, released, monkeypatch):
    release_with(released, "Refund everything.")
    released("rollback", at())
    assert released.gets() == desk.first
    assert start_in_outage(desk, released, monkeypatch, "us-east") == [desk.first]


def test_its_snapshot_opens_with_a_break_glass_before_and_after_expiry(desk, released, monkeypatch, clock):
    fix = desk.push("A hot fix.")
    released("promote", ref(fix), "--to", "production", "--break-glass", "1h", "--reason", "Outage", *PAGER)
    assert released.gets() == fix
    assert start_in_outage(desk, released, monkeypatch, "us-east") == [fix]
    clock.wait(hours=2)
    assert start_in_outage(desk, released, monkeypatch, "us-east") == [desk.first]


def test_its_snapshot_opens_with_an_operators_bundle(desk, released, monkeypatch):
    released("own", PRODUCT, "prompt/support-system", "--by", "operator")
    desk.replace(PROMPT, "late or damaged", "late or lost")
    edited = released("push", "--key", "keys/eval-lead.key")["bundles"][0]["digest"]
    released("promote", ref(edited), "--to", "production")
    assert released.gets() == edited != desk.first
    assert start_in_outage(desk, released, monkeypatch, "us-east") == [edited]


def test_its_memory_still_refuses_a_registry_that_went_back(desk, released, tmp_path):
    backup = shutil.copytree(desk.registry, tmp_path / "backup")
    second = release_with(released, "Be brief.")
    released("resolve", at())
    upgraded = Desk(desk.cwd, desk.env | {"CATALOG_STATE_DIR": shutil.copytree(released.state, tmp_path / "kept")})
    assert upgraded.serves() == second
    shutil.rmtree(desk.registry)
    backup.rename(desk.registry)
    upgraded.env["CATALOG_STATE_DIR"] = released.state
    assert refusal(upgraded.json("resolve", at(), code=1)) == ("rewound", 1)


@pytest.mark.parametrize("later_promotions", [0, 1])
def test_a_hold_that_its_break_glass_lifted_still_stands(desk, released, clock, later_promotions):
    bad = release_with(released, "Refund everything.")
    released("rollback", at())
    released("promote", ref(bad), "--to", "production", "--break-glass", "3s", *LIFT, *PAGER)
    clock.wait(seconds=10)
    served = desk.first
    for _ in range(later_promotions):
        served = desk.release("But ask first.")
    assert refusal(desk.promote(bad, code=4)) == ("held", 4)
    assert desk.gets() == served
