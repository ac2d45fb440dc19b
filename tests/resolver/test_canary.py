import math
import re
import subprocess
import sys

import pytest

from catalogctl.model.record import bucket
from tests.support.cli import ROOT
from tests.support.stage import gets, problems
from tests.support.world import A, B, C, bundle, tool

KEYS = [f"conversation-{number}" for number in range(100_000)]
OTHER_PROCESS = """
import sys
from catalogctl import Resolver

resolver = Resolver(sys.argv[1], trust=sys.argv[2])
print(*(n for n in range(100_000) if resolver.resolve("shop", "us", sticky=f"conversation-{n}").label == "canary"))
"""


def test_the_share_is_right_the_same_everywhere_and_only_grows(stage_at, tmp_path):
    def chosen():
        resolver.reload()
        return {key for key in KEYS if resolver.resolve("shop", "us", sticky=key).bundle_digest == B.digest}

    stage = stage_at(str(tmp_path / "registry"))
    stage.set_policy(labels={"canary": {"maxPercent": 20}})
    stage.release(A)
    stage.canary(B, 5)
    resolver = stage.started()
    five = chosen()
    command = [sys.executable, "-c", OTHER_PROCESS, stage.location, stage.trust]
    assert {KEYS[int(number)] for number in subprocess.check_output(command).split()} == five
    stage.canary(B, 20)
    twenty = chosen()
    assert five < twenty
    for keys, share in ((five, 0.05), (twenty, 0.2)):
        assert abs(len(keys) - len(KEYS) * share) < 3 * math.sqrt(len(KEYS) * share * (1 - share))


def test_the_documented_vectors():
    page = (ROOT / "docs/reference/canary-traffic.md").read_text()
    rows = re.findall(r"^\| `(\S+)` \| `(\S+)` \| `([0-9a-f]{8})` \| ([0-9.]+) \|$", page, re.MULTILINE)
    assert len(rows) == 4
    for product, key, first_bytes, place in rows:
        assert bucket(product, key) == int(first_bytes, 16) * 100 / 2**32 == pytest.approx(float(place), abs=1e-4)


@pytest.fixture
def stage(stage):
    stage.set_policy(labels={"canary": {"maxPercent": 100}})
    stage.release(A)
    return stage


def test_who_is_outside_a_canary_and_when_it_ends(stage):
    stage.release(C, ref="shop/us/acme:production")
    stage.canary(B, 100)
    resolver = stage.started()
    requests = [{"sticky": "key"}, {"sticky": "key", "tenant": "new"}, {}, {"sticky": ""}]
    assert [gets(resolver, **request)[0] for request in requests] == ["B", "B", "A", "A"]
    assert gets(resolver, sticky="key", tenant="acme")[0] == "C"
    assert gets(resolver, label="canary")[0] == "B"
    assert gets(resolver, label="canary", tenant="acme") == "not-found"
    stage.promote(C)
    resolver.reload()
    assert (gets(resolver, sticky="key")[0], gets(resolver, label="canary")) == ("C", "not-found")


@pytest.mark.parametrize("code", ["missing-handler", "revoked", "untrusted"])
def test_a_canary_that_fails_means_production(stage, code):
    candidate = bundle("B", tools=[tool("refund")])
    stage.canary(candidate, 100, shadow=1)
    resolver = stage.started(handlers=[] if code == "missing-handler" else None)
    if code == "revoked":
        stage.set_policy(revoked=[candidate.digest])
    if code == "untrusted":
        stage.forge(label="canary", key="stranger")
    resolver.reload()
    assert (gets(resolver, sticky="key"), problems(resolver)) == (("A", "published"), {code})
    assert resolver.shadow(resolver.resolve("shop", "us"), "id") is None


def test_shadow_takes_a_steady_sample_and_only_reads(stage):
    effects = ("read", "write", "money", "admin")
    candidate = bundle("B", tools=[tool(effect, effect) for effect in effects])
    stage.canary(candidate, 5, shadow=0.25)
    resolver, other = stage.started(), stage.started()
    samples = [
        [key for key in KEYS[:4000] if each.shadow(each.resolve("shop", "us"), key)] for each in (resolver, other)
    ]
    assert samples[0] == samples[1]
    assert 900 < len(samples[0]) < 1100
    shadow = resolver.shadow(resolver.resolve("shop", "us"), samples[0][0])
    assert (shadow.bundle_digest, shadow.span_attributes["catalog.shadow"]) == (candidate.digest, True)
    assert [shadow.authorize(effect, {}).outcome for effect in effects] == ["allow", "stub", "stub", "stub"]
    assert not shadow.authorize("write", {})
    assert resolver.shadow(shadow, samples[0][0]) is None
