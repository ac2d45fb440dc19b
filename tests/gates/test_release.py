"""From push to production and back, on the command line."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest

from tests.gates.team import APPROVERS, CANARY, INSIDE, OUTSIDE, Clock, failed, key, ref
from tests.support.cli import COMMAND, Cli
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION

LABEL = f"{PRODUCT}:production"
GLASS = ("--break-glass", "1h", "--reason", "outage", *key("pager"))


def test_each_step_with_its_own_key(team):
    old = team.ship(None, "--all-cells")
    new = team.ready("Be brief.")
    team.promote(new, to="staging")
    team("promote", f"{PRODUCT}/us-east:staging", "--to", "canary")
    answer = team.outsider().json("resolve", PRODUCTION, "--sticky", OUTSIDE)
    assert (answer["bundle_digest"], answer["canary"]["percent"]) == (old, 5)
    assert team.gets(PRODUCTION, "--sticky", INSIDE) == new
    team("promote", CANARY, "--to", "production", "--all-cells")
    answer = team.outsider().json("resolve", PRODUCTION, "--sticky", OUTSIDE)
    assert (answer["bundle_digest"], answer["canary"], answer["promotion"]["signer"]) == (new, None, "release")
    assert {item["signer"] for item in answer["evidence"]} == {"ci", "evals", "eval-lead", "security-lead"}
    assert not any(item["not_counted"] for item in answer["evidence"])
    assert [result["bundle_digest"] for result in team.audit()["results"]] == [new, None, new, new, new]


@pytest.mark.parametrize(
    ("left_out", "closed"),
    [("eval", {"eval"}), ("eval-platform", {"approvals"}), ("security", {"approvals", "toolReview"})],
)
def test_without_any_one_step_the_gate_is_closed_and_its_hint_opens_it(team, left_out, closed):
    digest = team.push()
    if left_out != "eval":
        team.attest(digest)
    for role in APPROVERS.keys() - {left_out}:
        team.approve(digest, role)
    before = team.stored()
    error = team.promote(digest, code=1)["error"]
    assert (error["code"], team.stored()) == ("gate-closed", before)
    assert failed(team.json("verify", BUNDLE, "--for", "production", code=1)) == closed
    [command] = set(re.findall(r"`catalogctl (.*?)`", error["hint"]))
    if left_out == "eval":
        assert command == f"attest {ref(digest)} --eval RESULT"
        team.attest(digest)
    else:
        team(*shlex.split(command), *key(APPROVERS[left_out]))
    team.promote(digest)
    assert team.gets() == digest


def test_without_a_push_or_a_releaser_nothing_moves(team):
    assert team.json("promote", BUNDLE, "--to", "staging", code=3)["error"]["code"] == "not-found"
    digest = team.ready()
    for name in ("ci", "evals", "eval-lead", "security-lead", "pager"):
        error = team.promote(digest, *key(name), code=1)["error"]
        assert error["message"] == f"{name} does not have the role releaser for {PRODUCT}"


def test_the_score_that_each_label_asks_for(team, monkeypatch):
    clock = Clock(monkeypatch)
    team.ship()
    digest = team.push("Be brief.")
    for role in APPROVERS:
        team.approve(digest, role)
    team.attest(digest, passed=8)
    assert "8 of 10 cases passed, and 90% must" in team.promote(digest, code=1)["error"]["message"]
    clock.wait(seconds=1)
    team.attest(digest, passed=9)
    assert "9 of 10 cases passed, and 100% must" in team.promote(digest, to="canary", code=1)["error"]["message"]
    team.promote(digest)


def test_the_on_call_takes_8_of_40_cells_back_and_the_pipeline_cannot_undo_it(team):
    cells = ["us-east", *(f"cell-{n}" for n in range(39))]
    team.update("catalog.yaml", cells=cells, waves=[{"cells": cells}])
    team.update(
        "releases.yaml", releases=[{"product": PRODUCT, "label": "production", "bundle": BUNDLE, "cells": cells}]
    )
    good = team.ready()
    team("apply")
    bad = team.ready("Refund everything.")
    team("apply")

    def scopes():
        return {result["ref"]: result["bundle_digest"] for result in team.audit()["results"]}

    on_call, refs = team.outsider(), [f"{PRODUCT}/{cell}:production" for cell in cells]
    for scope in refs[:8]:
        on_call("rollback", scope, "--key", team.cwd / "keys/pager.key", "--reason", "Refunds doubled")
    assert scopes() == dict.fromkeys(refs[:8], good) | dict.fromkeys(refs[8:], bad)
    before = team.stored()
    assert team.json("apply", code=4)["error"]["code"] == "held"
    assert team.stored() == before


def test_rollback_from_and_to(team):
    first, second, bad = (team.ship(line, "--all-cells") for line in "ABC")
    tenant = f"{PRODUCT}/us-east/acme:production"
    team.promote(bad, "--tenant", "acme")
    team("rollback", PRODUCT, "--from", bad[:19], *key("pager"))
    assert team.gets(LABEL) == team.gets(tenant) == second
    team("rollback", PRODUCTION, *key("pager"))
    assert team.gets() == second
    team("rollback", PRODUCTION, "--to", bad, *key("pager"), code=4)
    team("rollback", PRODUCTION, "--to", first, *key("pager"))
    assert (team.gets(), team.gets(f"{PRODUCT}/eu-west:production")) == (first, second)
    team.audit()


def test_an_aborted_canary_is_held_until_a_reason_lifts_it(team):
    old, new = team.ship(), team.ship("Be brief.", to="canary")
    team("abort", CANARY, *key("pager"))
    assert team.gets(PRODUCTION, "--sticky", INSIDE) == old
    for label in ("canary", "production"):
        assert team.promote(new, to=label, code=4)["error"]["code"] == "held"
    team.promote(new, "--lift-hold", code=2)
    team.promote(new, "--lift-hold", "--reason", "A false alarm")
    assert team.gets() == new


def test_break_glass_expires_unless_the_gates_are_passed(team, clock):
    old, fix = team.ship(), team.push("Hot fix.")
    team.promote(fix, *GLASS, *key("release"), code=1)
    team.promote(fix, *GLASS, "--break-glass", "25h", code=2)
    team.promote(fix, *GLASS)
    assert team.gets() == fix
    clock.wait(minutes=61)
    assert (team.gets(), failed(team.audit(code=1))) == (old, {"break-glass"})
    team.promote(team.ready())
    assert (team.gets(), failed(team.audit())) == (fix, set())


def test_a_tenant_whose_break_glass_expires_goes_back_to_its_cell(team, clock):
    old, fix = team.ship(), team.push("Hot fix.")
    tenant = f"{PRODUCT}/us-east/acme:production"
    team.promote(fix, "--tenant", "acme", *GLASS)
    assert team.gets(tenant) == fix
    clock.wait(minutes=61)
    assert team.gets(tenant) == old
    team.update("trust.yaml", revoked=[old])
    team("resolve", tenant, code=1)


def test_a_ramp_passes_the_after_gates_of_canary_and_of_production(team, clock):
    team.ship()
    team.gate("canary", after={"label": "staging", "soak": "1h"})
    team.gate("production", after={"label": "canary", "soak": "1h"})
    new = team.ship("Be brief.", to="staging")
    for percent in (5, 50, 75):
        if percent != 75:
            assert "must for 1h" in team.promote(new, "--percent", percent, to="canary", code=1)["error"]["message"]
        clock.wait(minutes=61)
        team.promote(new, "--percent", percent, to="canary")
        team.outsider()("verify", CANARY)


@pytest.mark.parametrize(
    ("gate", "value"),
    [
        ("eval", True),
        ("approvals", {"security": 1}),
        ("toolReview", "security"),
        ("signedWeights", True),
        ("after", {"label": "canary"}),
        ("freeze", [{"from": "2000-01-01", "to": "2999-01-01"}]),
    ],
)
def test_a_product_adds_or_drops_each_gate_for_itself_alone(team, gate, value):
    team.push()

    def closed(everyones, product, own):
        team.update("trust.yaml", products={product: {"labels": {"staging": {gate: own}}}})
        team.gate("staging", **{gate: everyones})
        return failed(team.json("verify", BUNDLE, "--for", "staging", code=None))

    assert closed(False, PRODUCT, value) == closed(value, "other", False) == {gate}
    assert closed(False, "other", value) == closed(value, PRODUCT, False) == set()


def test_a_product_has_its_own_releasers_and_largest_canary(team):
    team.ship()
    new = team.push("Be brief.")
    team.attest(new)
    assert "past maxPercent" in team.promote(new, "--percent", 20, to="canary", code=1)["error"]["message"]
    own = {"roles": {"releaser": ["release", "pager"]}, "labels": {"canary": {"maxPercent": 20}}}
    team.update("trust.yaml", products={PRODUCT: own})
    team.promote(new, "--percent", 20, *key("pager"), to="canary")
    team.audit()


def test_max_age_and_min_seq(team, clock):
    team.gate("production", maxAge="1d")
    digest = team.ship()
    clock.wait(hours=25)
    assert (failed(team.audit(code=1)), team.gets()) == ({"maxAge"}, digest)
    assert team.json("verify", LABEL, "--min-seq", 2, code=1)["error"]["code"] == "rewound"
    team("renew", LABEL)
    team.outsider()("verify", LABEL, "--min-seq", 2)


def test_approve_shows_the_diff_and_signs_once(team):
    old = team.ship(None, "--all-cells")
    # Which attachment a search meets first depends on the signatures, so one bundle would prove little.
    for line in "ABCDEF":
        new = team.push(line)
        assert team.approve(new, "security", "--dry-run")["statement_digest"] is None
        first, before = team.approve(new, "security"), team.stored()
        [diff] = first["diffs"]
        assert (diff["bundle_digest"], diff["scopes"]) == (old, ["eu-west", "us-east", "us-west"])
        assert [change["class"] for change in diff["changes"]] == ["wording"]
        assert team.approve(new, "security") == first | {"changed": False}
        assert team.stored() == before


@pytest.mark.parametrize("attempt", range(6))
def test_the_first_review_of_a_toolset_is_signed_once_too(team, attempt):
    digest = team.push()
    assert [team.approve(digest, "security")["changed"] for _ in range(2)] == [True, False]


def test_approve_needs_the_role_and_a_label_that_exists(team):
    digest, before = team.push(), team.stored()
    error = team.approve(digest, "security", by="eval-lead", code=1)["error"]
    assert error["message"] == f"eval-lead does not have the role security for {PRODUCT}"
    team.approve(digest, "security", label="prod", code=3)
    assert team.stored() == before


def test_a_revoked_approval_can_be_given_again(team):
    digest = team.ship()
    team.update("trust.yaml", revoked=[team.approve(digest, "security")["statement_digest"]])
    assert failed(team.audit(code=1)) == {"approvals", "toolReview"}
    assert team.approve(digest, "security")["changed"]
    team.promote(digest)
    team.audit()


@pytest.mark.parametrize("what", ["statement_digest", "result_digest"])
def test_an_eval_is_withdrawn_by_its_statement_or_its_result(team, what):
    team.ship()
    [run] = [item for item in team.json("resolve", PRODUCTION)["evidence"] if item["kind"] == "eval"]
    team.update("trust.yaml", revoked=[run[what]])
    assert failed(team.audit(code=1)) == {"eval"}


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1), ("", 1), (None, 130)])
def test_on_a_terminal_approve_asks_after_the_diff(team, answer, code):
    team.ship()
    new, before = team.push("Refund everything."), team.stored()
    ours, theirs = pty.openpty()
    command = [*COMMAND, "approve", ref(new), "--role", "security", "--for", "production", *key("security-lead")]
    with subprocess.Popen(command, cwd=team.cwd, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"[y/N]" not in shown:
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 65536)
            os.write(ours, b"\x04" if answer is None else f"{answer}\n".encode())
            process.wait(60)
        finally:
            process.kill()
            os.close(ours)
    assert b"everything" in shown
    assert (process.returncode, team.stored() != before) == (code, code == 0)


@pytest.mark.slow
def test_init_team_gives_gates_that_need_every_key(tmp_path):
    Cli(tmp_path)("init", "new", "--team", env={"COSIGN_PASSWORD": ""})
    cli = Cli(tmp_path / "new", {"COSIGN_PASSWORD": ""})
    (tmp_path / "result.xml").write_text('<testsuite><testcase name="a"/></testsuite>')
    cli("push", *key("ci"))
    promote = ("promote", "assistant", "--to", "production", *key("release"))
    for step in (
        ("attest", "assistant", "--eval", tmp_path / "result.xml", "--unstamped", *key("evals")),
        *(("approve", "assistant", "--role", role, "--for", "production", *key(by)) for role, by in APPROVERS.items()),
    ):
        assert cli.json(*promote, code=1)["error"]["code"] == "gate-closed"
        cli(*step)
    cli(*promote)
    cli("verify", "--all", "--history")
