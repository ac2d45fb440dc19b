"""The pages for application developers work as written, and do what they say."""

import os
import runpy
from functools import partial

import pytest
from starlette.testclient import TestClient

from catalogctl import Resolver, status_token
from tests.support.cli import Cli
from tests.support.tools import tool

pytestmark = pytest.mark.slow


@pytest.fixture
def desk_with_jq(desk):
    desk.env["PATH"] += f"{os.pathsep}{tool('jq').parent}"
    return desk


def test_serve(desk_with_jq):
    assert "support/default:production serves" in desk_with_jq.follow("docs/reference/serve.md")


def test_gateway(desk_with_jq):
    upstream = desk_with_jq.values["https://api.openai.com/v1"] = desk_with_jq.env["OPENAI_BASE_URL"]
    printed = desk_with_jq.follow("docs/guides/gateway.md")
    assert f"Model calls for openai go to {upstream.removesuffix('/v1')}" in printed


def test_the_routes_that_an_application_adds_take_a_nudge(desk, monkeypatch):
    desk.follow("docs/reference/refresh.md")
    monkeypatch.chdir(desk.folder)
    monkeypatch.setenv("CATALOG_SERVE_TOKEN", "a-token-for-this-test")
    worker = runpy.run_path("worker.py")
    bearer = {"Authorization": f"Bearer {status_token('a-token-for-this-test')}"}
    with worker["resolver"], TestClient(worker["app"]) as client:
        assert client.get("/v1/status").status_code == client.post("/v1/nudge").status_code == 401
        assert client.get("/v1/status", headers=bearer).json()["cells"][0]["seq"] == 1
        (desk.folder / "prompts/assistant.md").write_text("Answer in French.")
        Cli(desk.folder)("push", "--to", "production")
        # A busy machine may need more than the usual second for the read.
        worker["resolver"].nudge = partial(worker["resolver"].nudge, wait=30)
        nudged = client.post("/v1/nudge?product=assistant&label=production&seq=2", headers=bearer)
        assert nudged.json()["cells"][0]["seq"] == 2


def test_the_scoring_function_makes_a_pair(desk):
    desk.follow("docs/reference/canary-traffic.md")
    catalog = Cli(desk.folder / "catalog")
    catalog.cwd.mkdir()
    catalog("init")
    catalog("push", "--to", "production")
    (catalog.cwd / "prompts/assistant.md").write_text("Answer in French.")
    with (catalog.cwd / "bundles/assistant.yaml").open("a") as bundle:
        bundle.write("  canary: {percent: 5, shadowCompare: {sampleRate: 1}}\n")
    catalog("push", "--to", "canary")

    answer_and_score = runpy.run_path(desk.folder / "scoring.py")["answer_and_score"]
    with Resolver(catalog.cwd / ".catalog/registry", trust=catalog.cwd / "trust.yaml") as resolver:
        release = resolver.resolve("assistant")
        answer = answer_and_score(
            resolver,
            release,
            "request-1",
            run=lambda each: str(each.render()),
            judge=lambda text: float("French" in text),
        )
        assert "French" not in answer
        assert [(each.count, each.delta) for each in resolver.comparisons()] == [(1, 1)]
