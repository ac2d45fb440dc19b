"""The guard, `pin`, `held`, `aresolve` and the release itself."""

import asyncio
import enum
import json
import math
import threading

import pytest

from catalogctl import NotFound
from catalogctl.model.definitions import Allowlist
from catalogctl.model.errors import Revoked, Untrusted, UsageError
from catalogctl.model.value import replace
from catalogctl.request.tool_guard import ToolGuard
from tests.support.stage import gets, metric
from tests.support.world import A, B, C, bundle, tool

REFUND = replace(tool("refund", "money"), roles=("agent",), requires_human_approval_above_usd=50, amount_argument="usd")
NUMBER = {"type": "object", "properties": {"usd": {"type": "number"}}, "required": ["usd"]}
TYPED = replace(REFUND, name="typed", parameters=NUMBER)
BLIND = replace(REFUND, name="blind", amount_argument=None)
GUARD = ToolGuard([REFUND, TYPED, BLIND, tool()], Allowlist("shop", ("agent", "viewer")))


@pytest.mark.parametrize(
    ("name", "arguments", "role", "outcome"),
    [
        *[("refund", {"usd": usd}, "agent", "allow") for usd in (0, 49.99, 50, 50.0)],
        *[
            ("refund", {"usd": usd}, "agent", "needs_approval")
            for usd in (math.nextafter(50, 51), 10**400, -1, -0.01, "5", None, True, [5])
        ],
        *[("refund", {"usd": usd}, "agent", "deny") for usd in (math.nan, math.inf, b"5")],
        ("refund", {}, "agent", "needs_approval"),
        ("blind", {"usd": 1}, "agent", "needs_approval"),
        ("refund", '{"usd": 50}', "agent", "allow"),
        *[
            ("refund", text, "agent", "deny")
            for text in ('{"usd": 99, "usd": 1}', '{"usd": NaN}', '{"usd": 1e999}', "[]", "{", None, "[" * 100_000)
        ],
        ("typed", {"usd": "5"}, "agent", "deny"),
        ("typed", {}, "agent", "deny"),
        *[(name, {}, "agent", "deny") for name in ("unknown", "Refund", None, ["refund"])],
        *[("refund", {"usd": 1}, role, "deny") for role in ("viewer", "stranger", "", None)],
        ("lookup", {}, "viewer", "allow"),
        ("lookup", {}, "stranger", "deny"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_guard_at_its_edges(name, arguments, role, outcome):
    decision = GUARD.decide(name, arguments, role, False, None)
    assert (decision.outcome, bool(decision)) == (outcome, outcome == "allow")
    in_shadow = outcome if outcome == "deny" or name == "lookup" else "stub"
    assert GUARD.decide(name, arguments, role, True, None).outcome == in_shadow


def test_denials_are_counted_and_quote_no_value(stage):
    stage.release(bundle("A", tools=[TYPED]))
    resolver = stage.started()
    release = resolver.resolve("shop", "us")
    assert "private" not in release.authorize("typed", {"usd": "private"}, role="agent").reason
    assert not release.authorize("typed", {"usd": 1}, role="agent", agent="unknown")
    assert release.authorize("typed", {"usd": 1}, role="agent")
    assert metric(resolver, "tool_side_effect_denied_total") == 2


def test_a_caller_cannot_change_a_release(stage):
    stage.release(bundle("A", tools=[TYPED]))
    release = stage.started(app_image="app:1").resolve("shop", "us")
    before = json.dumps(release.request())
    release.request()["tools"][0]["function"]["parameters"].clear()
    release.tools[0].parameters.clear()
    release.render()[0].clear()
    with pytest.raises(AttributeError):
        release.source = "code"
    assert json.dumps(release.request()) == before
    assert json.loads(json.dumps(release.replay))["app_image"] == "app:1"
    assert release.judge_cache_key != stage.started(app_image="app:2").resolve("shop", "us").judge_cache_key


def test_a_tenant_of_another_type_does_not_fall_to_its_cell(stage):
    tenants = enum.Enum("Tenants", {"ACME": "acme"}, type=str)
    stage.release(A)
    stage.release(B, scopes=["us/acme", "us/7"])
    resolver = stage.started()
    assert gets(resolver, tenant=tenants.ACME) == gets(resolver, tenant=7) == ("B", "published")
    assert gets(resolver, tenant=b"acme") == "usage"


def test_a_pin_is_signed_and_unrevoked_but_passes_no_gate(stage):
    stage.set_policy(labels={"production": {"eval": True}})
    stage.push(A)
    stage.push(B, key="stranger", policy=None)
    resolver = stage.resolver()
    pinned = resolver.pin("shop", A.digest)
    assert (pinned.render()[0]["content"], pinned.label, pinned.seq) == ("A", None, None)
    assert stage.requests_of(lambda: resolver.pin("shop", A.digest)) == []
    stage.set_policy(revoked=[A.digest])
    resolver.reload()
    for digest, error in ((A.digest, Revoked), (B.digest, Untrusted), (C.digest, NotFound), ("latest", UsageError)):
        with pytest.raises(error):
            resolver.pin("shop", digest)


def test_a_replaced_release_is_held_until_it_is_revoked(stage):
    stage.release(A)
    resolver = stage.started()
    stage.release(B)
    resolver.reload()
    assert resolver.held(A.digest).render()[0]["content"] == "A"
    stage.down()
    stage.set_policy(revoked=[A.digest])
    resolver.reload()
    assert resolver.held(B.digest).bundle_digest == B.digest
    for item in (A, C):
        with pytest.raises(NotFound):
            resolver.held(item.digest)


def test_aresolve_leaves_the_loop_free_during_a_first_load(stage, gate):
    stage.release(A)
    resolver, asked = stage.resolver(), threading.Event()
    stage.store.before_request = lambda *request: (asked.set(), gate.wait())

    async def main():
        loading = asyncio.create_task(resolver.aresolve("shop", "us"))
        await asyncio.to_thread(asked.wait)
        assert not loading.done()
        gate.set()
        assert await loading is await resolver.aresolve("shop", "us")
        return await loading

    assert asyncio.run(main()).bundle_digest == A.digest
