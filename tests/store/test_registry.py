"""The registry client against the habits and faults of registries."""

import json
import multiprocessing
from email.utils import formatdate
from functools import partial

import pytest

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Denied, Malformed, TagRefused, Tampered, Unreachable
from catalogctl.model.manifest import MANIFEST_TYPE
from catalogctl.store import registry_api, transport
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.content_checks import MissingContent
from catalogctl.store.open import open_store
from catalogctl.store.registry import SMALL_BLOB_BYTES
from catalogctl.store.transport import MAX_CONNECTIONS, Connections
from tests.support.artifacts import hasty_store, note
from tests.support.http_server import Answer, error
from tests.support.registry import free_port

ONE, TWO = note("one"), note("two")


def methods(server):
    return [exchange.method for exchange in server.log]


@pytest.mark.parametrize(("single_post", "expected"), [(True, ["POST"]), (False, ["POST", "PUT"])])
def test_a_blob_goes_up_once_in_the_fewest_requests(fake_registry, client, single_post, expected):
    fake_registry.single_post, fake_registry.delay = single_post, 0.02
    client.gather([partial(client.put_blob, b"same")] * 8)
    client.put_blob(b"same")
    assert methods(fake_registry) == expected


def test_a_registry_that_refuses_a_single_post_gets_two_steps(fake_registry, client, stored):
    fake_registry.inject(400, when=lambda exchange: exchange.method == "POST" and exchange.body, times=None)
    client.put_blob(b"a")
    client.put_blob(b"b")
    assert methods(fake_registry) == ["POST", "POST", "PUT", "POST", "PUT"]
    assert sorted(stored.blobs.values()) == [b"a", b"b"]


def test_a_large_blob_that_is_there_is_not_sent(fake_registry, client, stored):
    large = b"x" * (SMALL_BLOB_BYTES + 1)
    stored.put_blob(large)
    client.put_blob(large)
    assert methods(fake_registry) == ["HEAD"]


def test_a_blob_that_was_collected_is_sent_again_on_the_rerun(client, stored):
    client.put_blob(b"one")
    stored.blobs.clear()
    with pytest.raises(MissingContent):
        put_artifact(client, ONE, "v1")
    put_artifact(client, ONE, "v1")
    assert client.get_manifest("v1") == ONE.manifest


def test_reads_reuse_one_connection_and_never_ping(fake_registry, client, stored):
    put_artifact(stored, ONE, "v1")
    assert client.has_manifest("v1") and client.get_manifest("v1") and client.get_blob(digest_of(b"one"), 3)
    assert not client.get_manifest("v2") and not client.has_manifest("v2") and client.tags()
    assert len(fake_registry.log) == 6
    assert len({exchange.client for exchange in fake_registry.log}) == 1


def test_connections_are_bounded(fake_registry, client):
    fake_registry.delay = 0.05
    client.gather([partial(client.gather, [partial(client.has_manifest, "v1")] * 10)] * 10)
    assert 1 < len({exchange.client for exchange in fake_registry.log}) <= MAX_CONNECTIONS


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_uses_connections_of_its_own(fake_registry, client):
    put_artifact(client, ONE, "v1")
    parents = {exchange.client for exchange in fake_registry.log}
    fake_registry.reset()
    child = multiprocessing.get_context("fork").Process(target=put_artifact, args=(client, TWO, "v1"), daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    assert not parents & {exchange.client for exchange in fake_registry.log}
    assert client.get_manifest("v1") == TWO.manifest


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "TAG_INVALID"), (401, "IMMUTABLE_TAG"), (403, "DENIED"), (409, "X"), (412, "PRECONDITION")],
)
def test_immutable_tags(fake_registry, client, status, code):
    put_artifact(client, ONE, "v1")
    refusal = error(status, code, "no overwriting")
    fake_registry.inject(refusal, when=lambda each: each.method == "PUT" and "/manifests/" in each.path, times=None)
    put_artifact(client, ONE, "v1")
    with pytest.raises(TagRefused, match=f"{status} {code}: no overwriting"):
        put_artifact(client, TWO, "v1")
    with pytest.raises(Unreachable) as caught:
        put_artifact(client, TWO, "new")
    assert type(caught.value) is (Denied if status in (401, 403) else Unreachable)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_paged_list_gives_every_tag_once(fake_registry, client, stored, absolute):
    fake_registry.page_size, fake_registry.absolute_links = 3, absolute
    for number in range(10):
        put_artifact(stored, ONE, f"t{number}")
    assert client.tags() == [f"t{number}" for number in range(10)]
    fake_registry.reset()
    fake_registry.inject(404, at=2)
    with pytest.raises(Unreachable, match="404"):
        client.tags()


def test_endless_lists_are_refused(fake_registry, client, monkeypatch):
    def serve(body, link):
        fake_registry.reset()
        fake_registry.inject(lambda each: Answer(200, body, {"Link": f"<{link(each)}>; rel=next"}), times=None)

    monkeypatch.setattr(registry_api, "MAX_PAGES", 20)
    serve(b'{"tags":null}', lambda _: "?again")
    with pytest.raises(Malformed, match="leads back"):
        client.tags()
    serve(b'{"tags":[]}', lambda exchange: f"?page={exchange.number}")
    with pytest.raises(Malformed, match="limit of 20 pages"):
        client.tags()
    entries = [{"mediaType": MANIFEST_TYPE, "digest": ONE.digest, "size": 1}] * 6_000
    serve(json.dumps({"manifests": entries}).encode(), lambda exchange: f"?page={exchange.number}")
    with pytest.raises(Malformed, match="limit of 20,000"):
        client.referrers(ONE.digest)


def test_endless_bodies_are_refused(fake_registry, client, stored):
    put_artifact(stored, ONE, "v1")
    fake_registry.inject("endless", times=None)
    with pytest.raises(Unreachable, match="does not end within its limit of 4,194,304 bytes"):
        client.get_manifest("v1")
    with pytest.raises(Unreachable, match="does not end within its limit of 3 bytes"):
        client.get_blob(digest_of(b"one"), 3)
    with pytest.raises(Unreachable, match="does not end within its limit of 67,108,864 bytes"):
        client.tags()
    fake_registry.reset()
    fake_registry.inject("endless")
    assert client.get_manifest("v1") == ONE.manifest


def test_a_cut_answer_without_a_length_is_not_taken_for_damaged_content(client, stored, monkeypatch):
    put_artifact(stored, ONE, "v1")
    answers = iter([(200, {"Docker-Content-Digest": ONE.digest}, ONE.manifest[:50])])
    exchange = Connections.exchange
    monkeypatch.setattr(Connections, "exchange", lambda *request: next(answers, None) or exchange(*request))
    assert client.get_manifest("v1") == ONE.manifest


@pytest.mark.parametrize("fault", ["stall", "drip", "drip-headers"])
def test_a_slow_answer_times_out(fake_registry, stored, fault):
    put_artifact(stored, ONE, "v1")
    fake_registry.inject(fault, times=None)
    with pytest.raises(Unreachable, match="timed out"):
        hasty_store(fake_registry.url, timeout=0.15).repository("shop").get_manifest("v1")


@pytest.mark.parametrize(
    ("fault", "words"),
    [(500, "answered 500"), (503, "answered 503"), ("reset", "connection failed"), ("cut", "cut short")],
)
def test_a_lasting_fault_is_named_and_is_never_absence(fake_registry, client, fault, words):
    fake_registry.inject(fault, times=None)
    with pytest.raises(Unreachable, match=words):
        client.get_manifest("v1")
    assert len(fake_registry.log) == 8


def test_retry_after_is_obeyed_unless_it_is_too_long(fake_registry, client, monkeypatch):
    pauses = []
    monkeypatch.setattr(transport.time, "sleep", pauses.append)
    fake_registry.inject(error(429, "TOOMANYREQUESTS", headers={"Retry-After": "7"}))
    assert not client.has_manifest("v1")
    assert [int(pause) for pause in pauses] == [7]
    for far in ("3600", formatdate(2**33, usegmt=True)):
        fake_registry.inject(error(429, "TOOMANYREQUESTS", headers={"Retry-After": far}))
        with pytest.raises(Unreachable, match="asks for a pause"):
            client.has_manifest("v1")
    assert len(pauses) == 1


def test_a_refused_connection_is_named():
    with pytest.raises(Unreachable, match=r"cannot connect: connection refused \(4 attempts\)"):
        open_store(f"http://127.0.0.1:{free_port()}").repository("shop").tags()


def test_altered_bytes_are_refused(client, stored):
    put_artifact(stored, ONE, "v1")
    stored.manifests[ONE.digest], stored.blobs[digest_of(b"one")] = TWO.manifest, b"two"
    for reference in ("v1", ONE.digest):
        with pytest.raises(Tampered):
            client.get_manifest(reference)
    with pytest.raises(Tampered):
        client.get_blob(digest_of(b"one"), 3)


@pytest.mark.parametrize(("target", "words"), [("/v2/again", "redirects"), ("file:///x", "not an HTTP URL")])
def test_bad_redirects_are_refused(fake_registry, client, target, words):
    fake_registry.inject(Answer(307, headers={"Location": target}), times=None)
    with pytest.raises(Unreachable, match=words):
        client.get_manifest("v1")


def test_the_registry_cannot_steer_the_terminal(fake_registry, client):
    fake_registry.inject(error(403, "DENIED", "\x1b[2Jno\r\n::error::\u202e" + "x" * 5000), times=None)
    with pytest.raises(Denied, match="DENIED") as caught:
        client.get_manifest("v1")
    assert str(caught.value).isprintable() and len(str(caught.value)) < 600


@pytest.mark.parametrize("status", [401, 403, 404, 405])
def test_products_are_unknown_without_a_catalog(fake_registry, status):
    fake_registry.inject(status)
    assert hasty_store(fake_registry.url).products() is None
