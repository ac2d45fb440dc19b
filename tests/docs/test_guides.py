"""The README, the quick start and the guides work as written, and do what they say."""

import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
import yaml

from catalogctl.model.digests import short
from tests.docs.scenes import COMMIT, save_files_of
from tests.support.cli import Cli
from tests.support.products import NAMES, Products
from tests.support.shop import NO_GATES

CELLS = ("us-east", "us-west", "eu-west")


def test_readme(desk):
    assert "Answer briefly" in desk.follow("README.md")


def test_quickstart(desk):
    assert "Answer briefly" in desk.follow("docs/tutorial/quickstart.md").split("--- the block")[2]

    catalog = Cli(desk.folder / "my-catalog")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "app.py"], cwd=catalog.cwd, env=desk.env, **pipes) as app:

        def ask():
            print("Hello", file=app.stdin, flush=True)
            return app.stdout.readline()

        assert "Answer briefly" in ask()
        catalog("push", "--to", "production", code=4)
        (catalog.cwd / "prompts/assistant.md").write_text("Answer in Dutch.")
        catalog("push", "--to", "production")
        deadline = time.monotonic() + 30
        while "Dutch" not in ask():
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_clients(desk):
    catalog = Cli(desk.folder)
    catalog("init", "--model", "openai/gpt-4.1-mini-2025-04-14")
    catalog("push", "--to", "production")
    output = desk.follow("docs/guides/clients.md")
    assert "Answer briefly" in output
    assert catalog("digest", "assistant", "-q").out.strip() in output


@pytest.mark.slow
def test_release_engineers(desk, team_in):
    team = team_in(desk.folder)
    team.release("The first release.")
    team.write("The merged change.")
    (desk.folder / "smoke.sh").write_text('#!/bin/sh\necho "smoke: $CATALOG_CELLS"\n')
    desk.run(f"chmod +x smoke.sh && {COMMIT}")
    assert "smoke: us-west eu-west" in desk.follow("docs/guides/release-engineers.md")
    assert {team.serves(cell) for cell in CELLS} == {team("digest", "assistant", "-q").out.strip()}


@pytest.mark.slow
def test_the_policy_page(desk, team_in):
    team = team_in(desk.folder)
    team.release("The first release.")
    output = desk.follow("docs/guides/policy.md")
    assert "Put version 3 in force" in output
    assert team.json("verify", "--all", "--history", "--trust", "root.yaml")["ok"]


def test_on_call(desk, team):
    good = team.release("Good.")
    bad = desk.values["sha256:7ab1474b9960"] = short(team.release("Bad."))
    desk.values["sha256:1472ff0779ae"] = short(team.json("resolve", "assistant:production")["prompt_digest"])
    team.evaluate(team.publish("A canary."))
    team("promote", "assistant", "--to", "canary", "--cell", "eu-west", "--percent", "5")
    fix = team.publish("A fix.")
    team("promote", "assistant", "--to", "staging", "--all-cells")
    team.hand_out(desk.folder, "pager.key")
    for admin in ("admin-1", "admin-2"):
        team("policy", "publish", "--key", f"keys/{admin}.key")
    (desk.folder / "root.yaml").write_text(team("export", "root").out)
    printed = desk.follow("docs/guides/on-call.md")
    assert f"`catalogctl rollback assistant --from {bad}`" in printed and "is revoked in assistant" in printed
    assert [team.serves(cell) for cell in CELLS] == [fix, good, good]


@pytest.mark.slow
def test_auditors(desk, team):
    for admin in yaml.safe_load((team.cwd / "trust.yaml").read_text())["admins"]["signers"]:
        team("policy", "publish", "--key", f"keys/{admin}.key")
    desk.values["--from 2027-01-01 --to 2027-03-31"] = "--from 2000-01-01 --to 2999-12-31"
    team.release("What was served then.")
    desk.values["2027-01-04T14:08:33Z"] = datetime.now(UTC).isoformat()
    team.release("What came later.")
    team("export", "root", "-o", desk.folder / "root.yaml")
    assert "approved it for production, as security" in desk.follow("docs/guides/auditors.md")
    assert "What came later." in (desk.folder / "audit/report.html").read_text()
    assert (desk.folder / "released/prompts/assistant.md").read_text().endswith("What was served then.\n")
    assert list((desk.folder / "released/evals").iterdir())


@pytest.mark.slow
def test_application_developers(desk, team_in):
    team = team_in(desk.folder)
    save_files_of("docs/guides/authors.md", desk.folder)
    digest = team.release("Be kind.")
    for admin in ("admin-1", "admin-2"):
        team("policy", "publish", "--key", f"keys/{admin}.key")
    output = desk.follow("docs/guides/application-developers.md")
    assert team("digest", "assistant", "-q").out.strip() == digest
    assert "1 passed" in output
    assert output.count("Cancelled A-17.\n") == 2


def test_several_bundles(desk):
    gates = {"production": {"eval": True, "approvals": {"security": 1}}}
    shop = Products.with_names(desk.folder / "shop")
    shop.release_all()
    shop.edit_prompt("Quote the order number.")
    shop.update("trust.yaml", labels=NO_GATES | gates)
    marker = f"@pytest.mark.catalog_release(*{NAMES})"
    shop.write({"evals/test_all.py": f"import pytest\n\n{marker}\ndef test_it(catalog_release):\n    assert True\n"})
    shutil.copytree(shop.cwd, desk.folder, dirs_exist_ok=True)
    assert "In all 3 bundles: billing, returns, search" in desk.follow("docs/guides/several-bundles.md")
    released = Products(desk.folder)
    assert released.served() == {name: released("digest", name, "-q").out.strip() for name in NAMES}
