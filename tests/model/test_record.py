from contextlib import suppress
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.model.errors import Malformed, VerificationError
from catalogctl.model.record import Change, Header, Hold, Pointer, Record
from catalogctl.store.artifact_io import put_artifact
from catalogctl.verify.chain import check_step, descends
from tests.support.world import DOMAIN, PRODUCT, START, A, B, World, record_artifact, record_json


def record(seq, previous=None, changes=None, action="promote"):
    header = Header(DOMAIN, PRODUCT, "production", seq, "move", action, START, A.digest)
    return Record.build(header, previous, changes or {}, frozenset())


def parsed(artifact):
    return Record.parse(artifact.manifest, artifact.blobs[1]).with_map(artifact.blobs[2])


def read(value):
    artifact = record_artifact(value)
    return parsed(artifact)


FIRST = record(1, None, {"us": Change(A.digest), "eu": Change(A.digest)})
SECOND = record(3, FIRST, {"us": Change(B.digest)})
THIRD = record(4, SECOND, {"us": Change(A.digest, set_by=FIRST.digest)}, "rollback")


def test_each_entry_names_the_record_that_made_it():
    entries = THIRD.state.entries
    assert (entries["eu"].seq, entries["eu"].changed_in, entries["eu"].set_by) == (1, FIRST.digest, None)
    assert (entries["us"].seq, entries["us"].changed_in, entries["us"].set_by) == (4, THIRD.digest, FIRST.digest)
    assert THIRD.state.holds == {("us", Hold("production", 4, B.digest))}


def test_a_large_record_is_a_blob_and_reads_back():
    large = record(1, None, {f"us/tenant-{number}": Change(A.digest) for number in range(10_000)})
    assert len(large.artifact.manifest) < 1000
    assert len(parsed(large.artifact).state.live_scopes) == 10_000


@pytest.mark.parametrize("scopes", [["us", "us"], ["US"], ["us/"], ["us/a/b"], [""]])
def test_a_repeated_or_invalid_scope_is_refused(scopes):
    value = record_json(FIRST)
    value["entries"][0]["scopes"] = scopes
    with pytest.raises(Malformed, match="names a scope twice, or one that is not valid"):
        read(value)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_junk_in_any_field_is_refused_or_changes_no_entry():
    value = record_json(THIRD)
    for holder, key in list(places(value)):
        genuine = holder[key]
        for holder[key] in (None, -1, 0, 2**53 - 1, 0.5, "", "x", [], {}, [{}], True, "0001-01-01T00:00:00+23:59"):
            with suppress(VerificationError):
                junk = read(value)
                check_step(junk, SECOND)
                assert junk.stored_state == THIRD.stored_state
        holder[key] = genuine


@settings(max_examples=25)
@given(st.lists(st.sampled_from([1, 1, 1, 2, 3, 40]), min_size=1, max_size=150), st.data())
def test_any_ancestor_is_a_logarithmic_number_of_reads_away(gaps, data):
    world, chain = World(), [None]
    for seq in accumulate(gaps):
        chain.append(record(seq, chain[-1]))
        put_artifact(world.repo, chain[-1].artifact)
    head, bits = chain[-1], chain[-1].seq.bit_length()
    assert len(head.ancestors) <= bits + 1

    def is_ancestor(pointer):
        world.store.requests.clear()
        found = world.reader().product(PRODUCT).run(descends, head, pointer)
        assert len(world.store.requests) <= 2 * bits
        return found

    assert all(is_ancestor(ancestor.pointer) for ancestor in chain[1:])
    assert not is_ancestor(Pointer(data.draw(st.integers(1, head.seq + 1)), A.digest))


def test_tenants_that_moved_one_by_one_are_verified_without_their_records_maps():
    world = World()
    world.release(A)
    world.promote(A, scopes=[f"us/crowd-{number:04}" for number in range(2_000)])
    for number in range(20):
        world.promote(A, f"shop/us/tenant-{number}:production")
    requests = world.requests_of(lambda: world.verify("shop:production"))
    maps = {digest for digest, blob in world.repo.blobs.items() if blob.startswith(b'{"entries"')}
    assert len(maps) > 20
    assert sum(request.reference in maps for request in requests) == 2
