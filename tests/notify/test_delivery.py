"""How events reach a receiver that fails, and what is kept secret. Slack is played by a loopback server."""

import base64
import json
import os
import re
import signal
import time

import pytest
from slack_sdk.models.blocks import Block
from standardwebhooks import Webhook, WebhookVerificationError

from catalogctl.fetch.seen_records import state_dir
from catalogctl.notify.webhook import WebhookUrl
from tests.notify.watching import Receiver, bundles, kinds
from tests.support.http_server import Answer
from tests.support.private_ca import server_context
from tests.support.world import B, C, D, bundle


@pytest.fixture
def run(live, receiver):
    """Runs one poll, after the first. No output and no saved file may have the URL's secret."""

    def run(*options, code=0, env=None):
        env = {"CATALOG_WEBHOOK": receiver.webhook, "CATALOG_TIMEOUT": 0.3, **(env or {})}
        outcome = live.cli("watch", "--once", *options, code=code, env=env)
        saved = [f"{path} {path.read_bytes()}" for path in state_dir().rglob("*") if path.is_file()]
        assert receiver.token not in "".join([outcome.out, outcome.err, *saved])
        return outcome

    run()
    return run


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def about(item):
    """Picks the requests whose event moves to this bundle."""
    return lambda exchange: f'"bundle_digest": "{item.digest}"'.encode() in exchange.body


def test_each_destination_has_its_own_position(live, receiver, run):
    with Receiver() as other:
        live.cli("watch", "--once", "--webhook", other.webhook)
        live.release(B)
        run()
        live.release(C)
        assert live.cli.json("watch", "--once", "--webhook", other.webhook)["delivered"] == 2
        assert (bundles(receiver.events), bundles(other.events)) == ([B.digest], [B.digest, C.digest])
        assert other.events[0] == receiver.events[0]


def test_a_name_keeps_the_position_when_the_url_changes(live, receiver, run):
    run("--name", "releases")
    live.release(B)
    run("--name", "releases", "--webhook", f"{receiver.url}/rotated")
    assert bundles(receiver.events) == [B.digest]


@pytest.mark.parametrize("fault", [500, 404, 401, 400, "reset", "stall", "drip-headers"])
def test_a_failed_event_is_sent_again_before_later_ones(live, receiver, run, fault):
    live.release(B, C, D)
    receiver.inject(fault, at=2, times=None)
    assert "webhook" in run(code=5).err
    refused = receiver.log[1]
    assert not any(map(about(D), receiver.log))
    receiver.reset()
    run()
    assert bundles(receiver.events) == [C.digest, D.digest]
    assert receiver.log[0].body == refused.body


def test_a_short_retry_after_is_waited_out(live, receiver, run):
    live.release(B, C)
    receiver.inject(429)
    run()
    assert bundles(receiver.events) == [B.digest, C.digest]
    assert receiver.log[1].start - receiver.log[0].end >= 1


def test_a_long_retry_after_holds_for_all_labels_and_later_runs(live, receiver, run, clock):
    live.release(B, ref="shop/us:staging")
    live.release(C)
    receiver.inject(Answer(429, headers={"Retry-After": "600"}))
    run(code=5)
    assert "a pause until" in run(code=5).err
    assert len(receiver.log) == 1
    clock.wait(minutes=11)
    run()
    assert len(receiver.events) == 2


def test_an_event_that_is_always_refused_gives_way_to_a_notice_and_is_kept(live, receiver, run):
    live.release(B, C)
    receiver.inject(400, when=about(B), times=None)
    assert "took a notice in its place" in run(code=5).err
    notice, _ = receiver.events
    assert (kinds([notice]), bundles(receiver.events)) == (["event.refused"], [C.digest])
    assert not any(event["data"]["late"] for event in receiver.events)
    run(code=5)
    receiver.reset()
    run()
    [late] = receiver.events
    assert (late["id"], late["data"]["late"]) == (notice["data"]["refused_id"], True)
    assert late["data"]["summary"].startswith("Late, from ")


def test_an_event_that_always_breaks_the_receiver_holds_only_its_label_and_not_for_ever(live, receiver, run, clock):
    live.release(B, C, ref="shop/us:staging")
    live.release(D)
    receiver.inject(500, when=about(B), times=None)
    run(code=5)
    assert [event["subject"] for event in receiver.events] == ["shop:production"]
    clock.wait(minutes=16)
    run(code=5)
    assert kinds(receiver.events[1:]) == ["event.refused", "label.moved"]
    clock.wait(days=4)
    assert "It is not tried again" in run(code=5).err
    run()


def test_a_long_outage_sets_nothing_aside(live, receiver, run, clock):
    live.release(B, C)
    receiver.inject(502, times=4)
    for _ in range(2):
        run(code=5)
        clock.wait(days=2)
    # The receiver comes back between the event and its notice.
    run()
    assert bundles(receiver.events) == [B.digest, C.digest]


def test_labels_that_fail_do_not_starve_the_others(live, receiver, run):
    for name in "abcd":
        live.release(bundle("1", product=name), ref=f"{name}/us:production")
    live.release(B)
    receiver.inject(500, when=lambda exchange: not about(B)(exchange), times=None)
    run(code=5)
    assert len(receiver.log) == 3
    run(code=5)
    assert bundles(receiver.events) == [B.digest]


def test_a_killed_watcher_repeats_only_the_event_that_was_under_way(live, receiver, run):
    live.release(B, C, D)
    receiver.inject("stall", at=2)
    arguments = ("watch", "--webhook", receiver.webhook, "--interval", "1s")
    with live.cli.spawn(*arguments) as process:
        try:
            wait_until(lambda: len(receiver.log) == 2)
            assert "another watch has this destination" in run(code=4).err
        finally:
            process.kill()
    with live.cli.spawn(*arguments) as process:
        try:
            wait_until(lambda: len(receiver.events) == 3)
            receiver.inject(500)
            live.rollback()
            wait_until(lambda: len(receiver.events) == 4)
            assert "the webhook answered 500" in process.stderr.readline()
            assert "delivered again" in process.stderr.readline()
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert bundles(receiver.events) == [B.digest, C.digest, D.digest, C.digest]
    assert receiver.log[1].body == receiver.log[2].body


def test_no_redirect_is_followed_and_no_answer_is_repeated(live, receiver, run):
    live.release(B)
    with Receiver() as other:
        receiver.inject(Answer(307, receiver.webhook.encode(), {"Location": other.webhook}))
        assert "No redirect is followed" in run("--json", code=5).err
        assert other.log == []
    receiver.inject(Answer(410, b"channel_is_archived"))
    assert "410 channel_is_archived" in run(code=5).err


@pytest.mark.parametrize(
    "arguments",
    [
        ["{url}"],
        ["--webhok", "{url}"],
        ["--webhok={url}"],
        ["--format", "{url}"],
        ["--webhook", "'{url}'"],
        ["--webhook", "{url} x"],
        ["--webhook", "127.0.0.1/{token}"],
        ["--webhook", "http://127.0.0.1:port/{token}"],
    ],
)
def test_a_mistake_does_not_show_the_url(receiver, run, arguments):
    run(*(each.format(url=receiver.webhook, token=receiver.token) for each in arguments), "--json", code=2)


def test_empty_variables_and_a_damaged_position_are_errors(live, run):
    assert "CATALOG_WEBHOOK is empty" in run(code=2, env={"CATALOG_WEBHOOK": ""}).err
    for secret in ("", "hunter2", "not base64 " * 5):
        assert "base64 of 24 bytes" in run(code=2, env={"CATALOG_WEBHOOK_SECRET": secret}).err
    [position] = state_dir().glob("watch/*.json")
    position.write_text("{")
    assert "--from" in run(code=1).err
    assert position.read_text() == "{"


def test_https_with_a_private_authority_and_a_login(live, tmp_path):
    with Receiver(tls=server_context(tmp_path)) as receiver:
        url = receiver.webhook.replace("//", "//me:p%40ss@") + "\n"
        arguments = ("watch", "--once", "--from", "2020-01-01", "--webhook", url)
        refusal = live.cli(*arguments, code=5).err
        assert "certificate is not trusted" in refusal and receiver.token not in refusal
        live.cli(*arguments, env={"SSL_CERT_FILE": tmp_path / "ca.pem"})
        assert len(receiver.events) == 2
        assert receiver.log[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_the_signature_passes_the_library_of_standard_webhooks(live, receiver, run):
    secret = f"whsec_{base64.b64encode(os.urandom(32)).decode()}"
    live.release(B, reason="größer")
    run(env={"CATALOG_WEBHOOK_SECRET": f"{secret}\n"})
    [request] = receiver.log
    assert Webhook(secret).verify(request.body, dict(request.headers)) == receiver.events[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(request.body.replace(b"promote", b"retire"), dict(request.headers))


def test_in_slack_users_text_stays_text(live, receiver, run):
    markup = "<!channel> @here <https://a.example|runbook> *bold*"
    live.release(B, ref="shop/us/<!here>:production", reason=f"{markup}\n{' ' * 99}rollback by ann\u2028\u202e")
    live.release(C, reason="&" * 2000)
    live.revoke(D.digest, reason=markup)
    run("--format", "slack")
    messages = [json.loads(each.body) for each in receiver.log]
    assert [message["text"] for message in messages] == [
        *("catalog-policy:policy · digest revoked", "shop:production · promote", "shop:production · promote")
    ]
    lines = []
    for block in (block for message in messages for block in message["blocks"]):
        assert Block.parse(block).to_dict() == block
        [text] = block.get("elements") or [block["text"]]
        assert text["type"] == "plain_text" and 0 < len(text["text"]) <= 3000 and text["text"].isprintable()
        assert not re.search("[<>]|  |&(?!amp;|lt;|gt;)", text["text"])
        lines.append(text["text"])
    assert "Reason: &lt;!channel&gt; @here &lt;https://a.example|runbook&gt; *bold*" in lines


def test_slacks_own_host_chooses_its_format():
    assert WebhookUrl("https://hooks.slack.com/x").is_slack
    assert not WebhookUrl("https://hooks.slack.com.example/x").is_slack
