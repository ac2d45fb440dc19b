"""Which events `watch` finds, and which it never sends."""

import json
import shutil
from datetime import timedelta

import pytest

from catalogctl.model.times import utc_now
from catalogctl.notify import watcher as watcher_module
from catalogctl.notify.delivery import EventDelivery
from catalogctl.notify.positions import StateFile, WatchState
from catalogctl.notify.watcher import FULL_READ_EVERY, LabelWatcher
from catalogctl.session.session import Session
from catalogctl.session.settings import Locations
from tests.notify.watching import LiveWorld, bundles, kinds
from tests.support.proxy import Proxy
from tests.support.registry import RealRegistry
from tests.support.world import A, B, C, D, bundle

GLASS = {"key": "on-call", "break_glass": timedelta(hours=1), "reason": "outage"}
APPROVED = {"production": {"approvals": {"security": 1}}}


@pytest.fixture
def started(live):
    assert live.printed() == []
    return live


def running_watcher(live, location=None):
    """A watcher that has polled once and keeps running, and the list of what it sends."""
    sent = []
    session = Session(Locations(None, location or live.store.location, live.cli.cwd / "root.json"))
    delivery = EventDelivery(WatchState([], utc_now()), StateFile("a", "b"), sent.append)
    watcher = LabelWatcher(session, delivery, interval=30)
    assert watcher.poll() == []
    return watcher, sent


def restore_point(live):
    """Returns a function that puts the registry back to how it is now."""
    copy = shutil.copytree(live.store.location, live.cli.cwd / "backup")

    def restore():
        shutil.rmtree(live.store.location)
        shutil.copytree(copy, live.store.location)

    return restore


def test_every_move_between_two_polls_is_sent_once_in_order(started):
    started.release(B, C, reason="new tone")
    started.renew()
    started.rollback()
    events = started.printed()
    assert bundles(events) == [B.digest, C.digest, B.digest]
    logged = started.cli.json("log", "shop:production")["records"]
    assert events[-1]["data"]["move"] == {"record": logged[0], "previous_digests": [C.digest]}
    assert events[0]["data"]["summary"] == (
        f"shop:production, promote by releaser: us to {B.digest[:19]} (was {A.digest[:19]})"
    )
    assert started.printed() == []


def test_history_is_sent_only_when_asked_and_with_the_same_ids(started):
    started.release(B)
    [move] = started.printed()
    replayed = started.printed("--name", "all", "--from", "2020-01-01")
    assert kinds(replayed) == ["policy.published", "label.moved", "label.moved"]
    assert replayed[-1] == move
    assert started.printed("--name", "all", "--from", "2020-01-01") == []


def test_a_new_product_is_found_and_named_products_narrow_the_watch(started):
    assert started.printed("--name", "one", "--product", "shop") == []
    first, second = bundle("1", product="other"), bundle("2", product="other")
    started.release(first, second, ref="other/us:production")
    assert bundles(started.printed(), "other:production") == [first.digest, second.digest]
    assert started.printed("--name", "one", "--product", "shop") == []
    started.release(B)
    wider = started.printed("--name", "one", "--product", "shop", "--product", "other")
    assert (len(wider), bundles(wider)) == (1, [B.digest])
    assert "No label of shopp has moved" in started.cli("watch", "--once", "--product", "shopp").err


def test_a_break_glass_is_sent_when_it_starts_and_when_it_expires(started, clock):
    started.release(B, **GLASS)
    assert kinds(started.printed()) == ["break-glass.started"]
    assert started.printed("--name", "began later") == []
    clock.wait(minutes=59)
    assert started.printed() == []
    clock.wait(minutes=2)
    [expiry] = started.printed()
    assert (kinds([expiry]), expiry["data"]["expiry"]["served"]) == (["break-glass.expired"], {"us": A.digest})
    assert started.printed("--name", "began later") == [expiry]
    assert started.printed() == started.printed("--name", "began after it") == []


def test_an_expiry_keeps_its_place_between_moves_and_an_ended_break_glass_has_none(started, clock):
    started.release(B, **GLASS)
    clock.wait(hours=2)
    started.release(C)
    started.release(D, **GLASS)
    started.rollback()
    clock.wait(hours=2)
    events = started.printed()
    assert kinds(events) == [
        *("break-glass.started", "break-glass.expired", "label.moved"),
        *("break-glass.started", "label.moved"),
    ]
    assert events[1]["data"]["expiry"]["served"] == {"us": A.digest}


def test_a_running_watcher_notices_an_expiry_of_a_scope_with_nothing_to_go_back_to(live, clock):
    live.release(B, ref="shop/eu:production", **GLASS)
    watcher, sent = running_watcher(live)
    clock.wait(hours=2)
    watcher.poll()
    assert [event.data.expiry.served for event in sent] == [{"eu": None}]


def test_versions_and_revocations_of_the_policy(started):
    started.set_policy(roles={"releaser": ["releaser", "builder"]})
    started.publish(reason="a second releaser")
    started.renew_policy()
    started.revoke(D.digest)
    version, revocation = events = started.printed()
    assert kinds(events) == ["policy.published", "digest.revoked"]
    assert version["data"]["warnings"] == ["builder gains the role releaser"]
    assert version["data"]["policy"]["changes"][0].startswith("roles.releaser: ")
    assert revocation["data"]["policy"]["record"]["revoked"] == [D.digest]
    assert revocation["data"]["policy"]["products"] == ["shop"]
    assert started.printed() == []


def test_a_move_is_judged_by_the_policy_of_its_day(started):
    started.release(B)
    started.set_policy(labels=APPROVED)
    started.publish()
    _, move = started.printed()
    assert bundles([move]) == [B.digest]
    assert move["data"]["warnings"][0].startswith("readers refuse it today")


def test_a_version_that_comes_during_a_poll_raises_no_false_alarm(live, monkeypatch):
    watcher, sent = running_watcher(live)
    read = watcher_module.policy_news

    def read_and_race(*arguments):
        monkeypatch.setattr(watcher_module, "policy_news", read)
        live.set_policy(roles={"releaser": ["releaser", "builder"]})
        live.publish()
        live.release(B, key="builder")
        return read(*arguments)

    monkeypatch.setattr(watcher_module, "policy_news", read_and_race)
    assert watcher.poll() == watcher.poll() == []
    assert [event.type for event in sent] == ["corp.catalog.policy.published.v1", "corp.catalog.label.moved.v1"]


@pytest.mark.parametrize("key", ["stranger", "publisher", None])
def test_a_forged_record_gives_one_event_and_no_move(started, key):
    good = started.head()
    started.push(B)
    started.forge({"us": started.change(B)}, key=key, reason="all is well")
    started.release(C, ref="shop/us:staging")
    events = started.printed(code=1)
    assert sorted(kinds(events)) == ["label.moved", "verification.failed"]
    assert bundles(events) == [] and "all is well" not in json.dumps(events)
    assert started.printed(code=1) == []

    started.renew(repair=good.digest)
    started.release(D)
    repair, move = started.printed()
    assert "replaces the record" in repair["data"]["summary"]
    assert bundles([move]) == [D.digest]


def test_a_signed_move_past_a_gate_is_no_move_also_under_a_later_one(started):
    started.set_policy(labels=APPROVED)
    started.publish()
    started.push(B)
    started.forge({"us": started.change(B)})
    events = started.printed(code=1)
    assert kinds(events) == ["policy.published", "verification.failed"]
    assert events[1]["data"]["error"]["code"] == "gate-closed"
    started.release(C, **GLASS)
    assert kinds(started.printed(code=1)) == ["break-glass.started"]
    assert kinds(started.printed("--name", "all", "--from", "2020-01-01", code=1))[-2:] == [
        *("verification.failed", "break-glass.started")
    ]
    assert started.printed() == []


def test_a_rewound_label_gives_one_event_until_a_person_accepts_it(started):
    restore = restore_point(started)
    started.release(B)
    started.printed()
    restore()
    assert kinds(started.printed(code=1)) == ["history.rewound"]
    started.release(C, D)
    assert started.printed(code=1) == []
    started.cli("forget", "shop:production")
    events = started.printed()
    assert (len(events), bundles(events)) == (2, [C.digest, D.digest])


def test_a_rewind_that_was_forgotten_before_the_next_poll_is_still_told(started):
    restore = restore_point(started)
    started.release(B)
    started.printed()
    restore()
    started.cli("forget", "shop:production")
    assert kinds(started.printed()) == ["history.rewound"]
    assert started.printed() == []


def test_a_running_watcher_finds_a_rewind_at_its_next_full_read(live):
    restore = restore_point(live)
    live.release(B)
    watcher, sent = running_watcher(live)
    restore()
    for _ in range(FULL_READ_EVERY):
        watcher.poll()
    assert [event.type for event in sent] == ["corp.catalog.history.rewound.v1"]


def test_a_rewound_policy_gives_one_event_and_labels_go_on(started):
    restore = restore_point(started)
    started.revoke(D.digest)
    started.printed()
    restore()
    started.release(B)
    events = started.printed(code=1)
    assert [event["subject"] for event in events] == ["catalog-policy:policy", "shop:production"]
    assert kinds(events) == ["history.rewound", "label.moved"]
    assert started.printed(code=1) == []


def test_a_record_that_loses_its_race_is_never_announced(started):
    base = started.head()
    started.push(B, C)
    started.open_door("production", 3)
    started.forge({"us": started.change(B)}, on=base)
    assert started.printed() == []
    started.forge({"us": started.change(C)}, on=base, seq=3)
    events = started.printed()
    assert (len(events), bundles(events)) == (1, [C.digest])


def test_a_record_that_stays_unsettled_is_reported_as_that(started, clock):
    started.release(B)
    started.open_door("production", 3)
    assert started.printed() == []
    clock.wait(minutes=6)
    assert kinds(started.printed(code=4)) == ["label.unsettled"]
    assert started.printed(code=4) == []
    started.renew()
    assert bundles(started.printed()) == [B.digest]


def test_an_undo_of_a_tenant_and_a_canary(started):
    started.release(B, ref="shop/us/acme:production")
    started.rollback("shop/us/acme:production")
    started.release(C, ref="shop/us:canary", percent=5)
    started.abort()
    summaries = [event["data"]["summary"] for event in started.printed()]
    assert len(summaries) == 4 and "at 5%" in summaries[0] and "abort by releaser" in summaries[1]
    assert "rollback by releaser: us/acme" in summaries[3]


def test_with_a_policy_file_it_prints_text_and_no_prompt(shop):
    assert "has moved yet" in shop("watch", "--once", "--name", "early").err
    shop.release()
    assert shop("watch", "--once").out == ""
    digest = shop.release("Never mention the pelican.", "--reason", "one\nforged line")
    out = shop("watch", "--once").out
    assert digest[:19] in out and out.splitlines()[1:] == ["  Reason: one\\nforged line"]
    everything = shop("watch", "--once", "--json", "--name", "all", "--from", "2020-01-01").out
    assert digest in everything and "pelican" not in everything


def test_a_denied_product_stops_no_other(real_registry, registry_location, tmp_path):
    live = LiveWorld(registry_location, tmp_path)
    first, second = bundle("1", product="other"), bundle("2", product="other")
    live.release(first, ref="other/us:production")
    with Proxy(real_registry.url) as proxy:
        watcher, sent = running_watcher(live, proxy.in_front_of(registry_location))
        live.release(second, ref="other/us:production")
        live.release(B)
        proxy.inject(403, when=lambda exchange: "/other/" in exchange.path, times=None)
        assert {problem.code for problem in watcher.poll()} == {"denied"}
        assert [event.subject for event in sent] == ["shop:production"]
        proxy.reset()
        assert watcher.poll() == []
        assert [event.subject for event in sent] == ["shop:production", "other:production"]


@pytest.mark.slow
def test_the_requests_of_an_idle_poll_of_40_products(tmp_path):
    with RealRegistry(tmp_path) as registry, Proxy(registry.url) as proxy:
        live = LiveWorld(f"{registry.url}/catalog", tmp_path)
        for name in (f"p{number}" for number in range(39)):
            live.release(bundle("1", product=name), ref=f"{name}/us:production")
        watcher, sent = running_watcher(live, proxy.in_front_of(live.store.location))
        counts = []
        for _ in range(FULL_READ_EVERY):
            proxy.reset()
            assert watcher.poll() == sent == []
            counts.append(len(proxy.log))
        live.release(A, ref="shop/us:staging")
        assert [watcher.poll() for _ in range(3)] == [[]] * 3
    # Each product's production and canary are asked every time, and its staging and `owners` every third time. The
    # policy takes three requests, and the list of products one.
    assert sum(counts[:-1]) == (FULL_READ_EVERY - 1) * (40 * 2 + 4) + (FULL_READ_EVERY - 1) // 3 * 40 * 2
    assert counts[-1] == 404
    assert [event.subject for event in sent] == ["shop:staging"]
