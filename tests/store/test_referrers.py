import json

import pytest

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Malformed, Unreachable
from catalogctl.model.limits import MAX_REFERRERS
from catalogctl.model.manifest import MANIFEST_TYPE
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.referrers import fallback_tag, index_referrers, list_referrers
from tests.support.artifacts import note

SUBJECT = note("subject")
TAG = fallback_tag(SUBJECT.digest)
FIRST, SECOND = note("first", SUBJECT), note("second", SUBJECT)


def attach(repo, artifact):
    put_artifact(repo, artifact)
    return index_referrers(repo, SUBJECT.digest, [artifact.descriptor])


def plant(stored, data):
    stored.manifests[digest_of(data)] = data
    stored.tag_map[TAG] = digest_of(data)


def listed(repo):
    return [descriptor.digest for descriptor in list_referrers(repo, SUBJECT.digest)]


@pytest.mark.parametrize(("api", "methods"), [(True, []), (False, ["GET", "PUT"])])
def test_a_put_shows_whether_there_is_an_api(fake_registry, client, api, methods):
    fake_registry.store.referrers_api = api
    put_artifact(client, FIRST)
    fake_registry.reset()
    assert index_referrers(client, SUBJECT.digest, [FIRST.descriptor])
    assert [exchange.method for exchange in fake_registry.log] == methods
    assert listed(client) == [FIRST.digest]


def test_a_missing_api_is_asked_for_once(fake_registry, client):
    assert listed(client) == listed(client) == []
    assert sum("/referrers/" in exchange.path for exchange in fake_registry.log) == 1


def test_nothing_is_written_when_all_are_listed(stored):
    attach(stored, FIRST)
    stored.requests.clear()
    assert index_referrers(stored, SUBJECT.digest, [FIRST.descriptor])
    assert [request.operation for request in stored.requests] == ["get_manifest"]


@pytest.mark.parametrize("junk", [SUBJECT.manifest, b"", b"\xff", b'{"manifests":null}', b'{"manifests":[1,{}]}'])
def test_junk_at_the_fallback_tag_means_none_and_is_replaced(stored, junk):
    plant(stored, junk)
    assert listed(stored) == []
    assert attach(stored, FIRST)
    assert listed(stored) == [FIRST.digest]


def test_entries_of_other_tools_keep_their_fields(stored):
    put_artifact(stored, FIRST)
    entry = {"mediaType": MANIFEST_TYPE, "digest": FIRST.digest, "size": len(FIRST.manifest), "platform": {"os": "x"}}
    plant(stored, json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
    attach(stored, SECOND)
    assert json.loads(stored.get_manifest(TAG))["manifests"][0] == entry


def test_dead_entries_are_dropped(client, stored):
    attach(client, FIRST)
    del stored.manifests[FIRST.digest]
    assert attach(client, SECOND)
    assert listed(client) == [SECOND.digest]


def test_an_immutable_fallback_tag_is_no_error(client, stored):
    stored.immutable_tags = True
    assert [attach(client, FIRST), attach(client, SECOND)] == [True, False]
    assert listed(client) == [FIRST.digest]


def test_a_failure_is_not_an_empty_list(fake_registry, client):
    fake_registry.inject(503, times=None)
    with pytest.raises(Unreachable):
        listed(client)


def test_the_limit_holds_for_readers_and_writers(stored):
    def plant_entries(count):
        entries = [{"mediaType": MANIFEST_TYPE, "digest": f"sha256:{n:064x}", "size": 1} for n in range(count)]
        plant(stored, json.dumps({"manifests": entries}).encode())

    plant_entries(MAX_REFERRERS)
    assert not attach(stored, FIRST)
    assert len(listed(stored)) == MAX_REFERRERS
    plant_entries(MAX_REFERRERS + 1)
    with pytest.raises(Malformed, match="limit of 1,000"):
        listed(stored)
