"""`attest`, `approve` and `promote` with several bundles, and what `--pending` takes and leaves."""

import io
import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from catalogctl.model.errors import Unreachable
from catalogctl.model.times import utc_now
from catalogctl.release.record_writer import RecordWriter
from tests.support.cli import Cli
from tests.support.products import NAMES, Products

PROMOTE = ("promote", "--pending", "--to", "production")
EVALS = ("--key", "keys/evals.key")
SECURITY = ("--role", "security", "--for", "production", "--key", "keys/security-lead.key")
GATES = {"staging": {}, "production": {"eval": True, "toolReview": "security", "approvals": {"security": 1}}}


@pytest.fixture
def shop(tmp_path):
    return Products.with_names(tmp_path / "shop")


@pytest.fixture
def gated(tmp_path):
    return Products.with_names(tmp_path / "shop", labels=GATES)


def reasons(document):
    return {each["id"]: each["reason"] for each in document["passed_over"]}


def moved(document):
    return [move["ref"] for move in document["moves"] if move["changed"]]


def passing(shop, digests):
    return shop.junit("report.xml", *((digest, True) for digest in digests.values()))


def test_each_bundle_gets_only_its_own_cases(gated):
    digests = gated.push_all()
    billing, returns, search = digests.values()
    report = gated.junit("report.xml", (billing, True), (billing, True), (returns, False), (search, True), (None, True))
    document = gated.json("attest", *NAMES, "--eval", report, *EVALS)
    counts = {
        each["bundle_digest"]: (each["counts"]["passed"], each["counts"]["total"]) for each in document["bundles"]
    }
    assert counts == {billing: (2, 2), returns: (0, 1), search: (1, 1)}
    again = gated.json("attest", "--pending", "--eval", report, *EVALS)
    assert {each["bundle_digest"]: each["changed"] for each in again["bundles"]} == dict.fromkeys(counts, False)
    worse = gated.json("attest", "--pending", "--eval", gated.junit("worse.xml", (billing, False)), *EVALS)
    assert [(each["bundle_digest"], each["changed"]) for each in worse["bundles"]] == [(billing, True)]
    assert "opens the gate" in reasons(worse)["search"]


def test_no_product_stores_the_cases_of_another(gated):
    billing, returns, _ = gated.push_all().values()
    report = gated.junit("report.xml", (billing, True), (returns, False), (billing, False))
    gated("attest", "billing", "returns", "--eval", report, *EVALS)
    gated("pull", f"billing@{billing}", "--evals", "-o", "pulled")
    [stored] = [path.read_text() for path in (gated.cwd / "pulled/evals").rglob("*") if path.is_file()]
    assert [(case["id"], case["passed"]) for case in json.loads(stored)["cases"]] == [("t0", True), ("t2", False)]
    assert returns not in stored


def test_a_failure_with_no_stamp_counts_against_every_bundle(gated):
    billing, returns, _ = gated.push_all().values()
    report = gated.junit("report.xml", (billing, True), (returns, True), (None, False))
    document = gated.json("attest", "--pending", "--eval", report, *EVALS)
    assert [each["score"] for each in document["bundles"]] == [0.5, 0.5]
    assert reasons(document) == {"search": "no result is stamped for it"}


def test_results_that_cannot_be_shared_out_sign_nothing(gated):
    billing, returns, _ = gated.push_all().values()
    one, other = gated.junit("a.xml", (billing, True)), gated.junit("b.xml", (returns, True))
    bare, half = gated.junit("bare.xml", (None, True)), gated.junit("half.xml", (billing, False))
    before = gated.stored()
    for arguments, code, cause in [
        (["--pending", "--eval", bare], 1, "does not say which bundle"),
        (["billing", "returns", "--eval", bare, "--unstamped"], 2, "--unstamped is for one bundle"),
        (["billing", "returns", "--eval", one], 1, "no result is stamped for it"),
        (["billing", "--eval", one, "--eval", other], 1, "stamped for none of these"),
        (["--pending", "--eval", one, "--eval", half, "--eval", other], 1, "both a.xml and half.xml"),
        (["billing", "nothing", "--eval", one], 3, "no bundle"),
    ]:
        document = gated.json("attest", *arguments, *EVALS, code=code)
        assert cause in document["error"]["message"]
        assert document["bundles"] == []
    assert "does not have the role" in gated("attest", "--pending", "--eval", one, code=1).err
    assert gated.stored() == before
    assert len(gated.json("attest", "billing", "returns", "--eval", one, "--eval", other, *EVALS)["bundles"]) == 2


def test_one_refusal_stops_all_and_every_cause_is_listed(gated):
    digests = gated.push_all()
    gated("attest", "billing", "--eval", passing(gated, {"billing": digests["billing"]}), *EVALS)
    gated("approve", "billing", *SECURITY)
    before = gated.stored()
    message = gated.json("promote", *NAMES, "--to", "production", code=1)["error"]["message"]
    assert all(f"{name}:production: {gate}" in message for name in NAMES[1:] for gate in ("eval", "approvals"))
    assert "billing" not in message
    assert gated.json(*PROMOTE, code=1)["error"]["message"] == message
    assert gated.stored() == before


@pytest.mark.parametrize(("step", "has_moved"), [("write", False), ("move_label_tag", True)])
def test_a_failure_halfway_says_what_moved_and_a_second_run_finishes(shop, monkeypatch, step, has_moved):
    digests, real = shop.push_all(), getattr(RecordWriter, step)

    def failing(writer):
        if writer._plan.ref.product == "returns":
            raise Unreachable("the registry is down")
        return real(writer)

    with monkeypatch.context() as patch:
        patch.setattr(RecordWriter, step, failing)
        document = shop.json(*PROMOTE, code=5)
    assert [move["changed"] for move in document["moves"]] == [True, has_moved, True]
    assert ("returns:production" in document["error"]["hint"]) == has_moved
    assert moved(shop.json(*PROMOTE)) == ([] if has_moved else ["returns/us-east:production"])
    assert shop.served() == digests


def test_with_nothing_waiting_it_says_so(shop):
    assert "is not published" in reasons(shop.json(*PROMOTE))["billing"]
    shop.release_all()
    assert shop(*PROMOTE).out == "= Nothing waits for production.\n"


def test_a_held_bundle_or_change_stays_out(shop):
    first = shop.release_all()
    shop.release_all("Be brief.")
    shop("rollback", "billing:production")
    shop.add_bundle("billing-west", "billing", "us-west")
    assert set(reasons(shop.json(*PROMOTE))) == {"billing", "billing-west"}
    (shop.cwd / "bundles/billing-west.yaml").unlink()
    shop.add_bundle("billing", "billing", catalogVer="2")
    shop.push_all()
    document = shop.json(*PROMOTE)
    assert (moved(document), set(reasons(document))) == ([], {"billing"})
    assert shop.served()["billing"] == first["billing"]


def test_a_stale_checkout_moves_nothing_back(shop, monkeypatch):
    prompt = shop.cwd / "prompts/support-system.md"
    shop.release_all()
    served_once = prompt.read_text()
    with monkeypatch.context() as patch:
        patch.setattr("catalogctl.publish.push_predicates.utc_now", lambda: utc_now() - timedelta(minutes=1))
        shop.push_all("Never promoted.")
    only_pushed = prompt.read_text()
    newest = shop.release_all("Newest.")
    for text, reason in [(served_once, "has moved on"), (only_pushed, "was pushed later")]:
        prompt.write_text(text)
        assert reason in reasons(shop.json(*PROMOTE))["billing"]
        advice = shop.json("status", "billing")["products"][0]["next"]
        assert advice["kind"] == "check" and reason in advice["summary"]
    assert shop.served() == newest


def test_an_old_commit_that_is_pushed_late_moves_nothing_back(shop):
    shop.write({".gitignore": ".catalog\n"})
    shop.git("init")
    shop.git("add", ".")
    shop.git("commit", "-m", "Old")
    shop.edit_prompt("Newest.")
    shop.git("commit", "-am", "New")
    shop.release_all()
    shop.git("checkout", "HEAD~")
    shop.push_all()
    assert "this checkout is behind" in reasons(shop.json(*PROMOTE))["billing"]
    shop.git("checkout", "-")
    shop.edit_prompt("Newer still.")
    shop.git("commit", "-am", "Newer")
    assert shop.release_all() == shop.served()


def test_no_bundle_is_widened(shop):
    shop.add_bundle("returns", "returns", tenants=["acme"])
    shop.add_bundle("search", "search", cell=None)
    shop.add_bundle("help", "help", cell=None)
    shop.add_bundle("help-eu", "help", "eu-west", catalogVer="eu")
    shop.push_all()
    assert "--all-cells" in shop(*PROMOTE, code=2).err
    document = shop.json(*PROMOTE, "--all-cells")
    everywhere = [f"search/{cell}:production" for cell in ("us-east", "us-west", "eu-west")]
    assert moved(document) == ["billing/us-east:production", "returns/us-east/acme:production", *everywhere]
    assert set(reasons(document)) == {"help", "help-eu"}


def test_a_bundle_that_only_a_tenant_has_had_does_not_go_to_its_cell(shop):
    shop.push_all()
    shop("promote", "billing", "--to", "staging", "--tenant", "acme")
    document = shop.json(*PROMOTE)
    assert "only acme has had" in reasons(document)["billing"]
    assert moved(document) == ["returns/us-east:production", "search/us-east:production"]


def test_with_no_checkout_a_bundle_goes_to_the_scopes_that_staging_has_it_in(shop, tmp_path):
    shop.add_bundle("returns", "returns", tenants=["acme"])
    shop.release_all(to="staging")
    places = {"REGISTRY": ".catalog/registry", "TRUST": "trust.yaml", "KEY": "keys/release.key"}
    away = Cli(tmp_path, {f"CATALOG_{name}": shop.cwd / path for name, path in places.items()})
    scopes = ["billing/us-east", "returns/us-east/acme", "search/us-east"]
    assert moved(away.json(*PROMOTE)) == [f"{scope}:production" for scope in scopes]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["billing", "--pending"],
        ["billing", ""],
        ["billing", "returns", "--expect", "none"],
        ["--pending", "--lift-hold", "--reason", "Why not"],
        ["--pending", "--cell", "us-west"],
        ["--pending", "--tenant", "acme"],
        ["--pending", "--break-glass", "1h", "--reason", "Why not"],
    ],
)
def test_wrong_usage(shop, arguments):
    assert shop.json("promote", *arguments, "--to", "production", code=2)["moves"] == []


def test_a_shared_edit_takes_three_commands_and_is_shown_once(gated):
    def release(line):
        digests = gated.push_all(line)
        gated("attest", "--pending", "--eval", passing(gated, digests), *EVALS)
        shown = gated("approve", "--pending", *SECURITY).out
        gated(*PROMOTE)
        assert gated.served() == digests
        return shown

    release(None)
    gated.add_bundle("search", "search", catalogVer="its-own")
    shown = release("Quote the order number.")
    shared, own = shown.split("Only in search\n")
    assert "In all 3 bundles: billing, returns, search\n" in shared
    assert (shared.count("Quote the order number."), own.count("Quote the order number.")) == (1, 0)
    assert (shared.count("its-own"), own.count("its-own")) == (0, 1)
    assert "Nothing waits" in gated("approve", "--pending", *SECURITY).out


@pytest.mark.parametrize("answer", [True, False])
def test_approve_asks_once_and_signs_just_what_it_showed(gated, monkeypatch, answer):
    shown, questions = gated.push_all(), []

    def confirm(question):
        questions.append(question)
        gated.push_all("Pushed while the approver reads.")
        return answer

    terminal = SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True), stdout=io.StringIO())
    terminal.stdout.isatty = lambda: True
    with monkeypatch.context() as patch:
        patch.setattr("catalogctl.cli.commands.approve.sys", terminal)
        patch.setattr("typer.confirm", confirm)
        gated("approve", "--pending", *SECURITY, code=0 if answer else 1)
    assert questions == ["Approve 3 bundles for production?"]
    earlier = gated.json("approve", *(f"{name}@{shown[name]}" for name in NAMES), *SECURITY, "--dry-run")
    assert [each["changed"] for each in earlier["bundles"]] == [not answer] * 3
    assert len(gated.json("approve", "--pending", *SECURITY, "--dry-run")["bundles"]) == 3


def test_approve_leaves_what_this_signer_cannot_give(gated):
    gated.add_bundle("help", "help")
    own = {
        "returns": {"labels": {"production": {"approvals": {"security": 2}}}},
        "search": {"roles": {"security": ["eval-lead"]}},
        "help": {"roles": {"publisher": ["ci", "security-lead"]}},
    }
    gated.update("trust.yaml", products=own)
    gated("push", "help", "--key", "keys/security-lead.key")
    gated.push_all()
    first = gated.json("approve", "--pending", *SECURITY)
    assert [each["ref"].partition("@")[0] for each in first["bundles"]] == ["billing", "returns"]
    assert reasons(gated.json("approve", "--pending", *SECURITY)) == {
        "billing": "it needs nothing from security for production",
        "help": "this signer is its author, whose approval never counts",
        "returns": "this signer has approved it, and it waits for someone else in security",
        "search": "security-lead does not have the role security for search",
    }
    assert "does not have the role" in gated("approve", "--pending", *SECURITY[:4], code=1).err


def test_an_approver_needs_no_checkout(gated, tmp_path):
    digests = gated.release_all(to="staging")
    places = ["--registry", gated.cwd / ".catalog/registry", "--trust", gated.cwd / "trust.yaml"]
    document = Cli(tmp_path).json("approve", "--pending", *SECURITY[:5], gated.cwd / SECURITY[5], *places)
    assert [each["bundle_digest"] for each in document["bundles"]] == list(digests.values())


def test_an_author_is_pointed_to_a_second_signer(gated):
    gated.push_all()
    said = gated("approve", "billing", *SECURITY[:5], "keys/ci.key", code=1).err
    assert "catalogctl keygen" in said
    assert "add this signer" not in said.lower()
