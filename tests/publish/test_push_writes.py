"""What a push and a move write, and in which order."""

import itertools

import pytest

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.digests import digest_of
from catalogctl.model.manifest import parse_manifest
from catalogctl.model.member import Member
from catalogctl.model.value import replace
from tests.support.memory_store import MemoryStore
from tests.support.world import A, B, World


def with_prompts(texts):
    prompts = [Member.of(f"p{number:03}", Prompt((Message("system", text),))) for number, text in enumerate(texts)]
    members = {member.digest: member for member in (*A.members, *prompts)}
    spec = replace(A.spec, prompts=tuple(prompt.link for prompt in prompts))
    return Bundle.of(spec, lambda kind, link: members[link.digest])


def count(requests, operation):
    return sum(request.operation == operation for request in requests)


@pytest.mark.parametrize(("referrers_api", "writes"), [(False, 10), (True, 8)])
def test_one_edited_prompt_among_forty_costs_the_same_as_one_alone(referrers_api, writes):
    world, texts = World(MemoryStore(referrers_api=referrers_api)), [f"Text {number}" for number in range(39)]
    world.push(with_prompts(texts))
    edited, blobs = with_prompts(["Edited", *texts[1:]]), set(world.repo.blobs)
    requests = world.requests_of(lambda: world.push(edited))
    assert count(requests, "put_manifest") == writes
    assert not blobs & {each.reference for each in requests if each.operation == "put_blob"}
    assert world.served(edited) == edited


def test_a_rerun_writes_only_the_manifests_that_are_left():
    whole = World()
    writes = count(whole.requests_of(lambda: whole.push(A)), "put_manifest")
    for step in itertools.count():
        world = World()
        killed = world.killed_at(step, lambda world=world: world.push(A))
        world.push(A)
        assert count(world.store.requests, "put_manifest") == writes
        assert len(world.repo.tag_map) == len(whole.repo.tag_map)
        if not killed:
            break


def test_a_new_bundle_mends_a_member_that_it_shares(world):
    world.push(A)
    shared = next(member for member in A.members if member.kind == "model")
    world.repo.blobs[digest_of(shared.content)] = b"junk"
    del world.repo.tag_map[f"model_{shared.digest.removeprefix('sha256:')}"]
    world.push(B)
    assert world.refusal(B) is None
    assert shared.digest in world.repo.tag_map.values()


def test_a_subject_goes_up_before_its_statements_and_its_tag_after_them(world, monkeypatch):
    repo, put_manifest, signed, checked = world.repo, world.repo.put_manifest, set(), set()

    def strict(data, tag=None):
        manifest = parse_manifest(data)
        if manifest.subject:
            assert manifest.subject.digest in repo.manifests
            signed.add(manifest.subject.digest)
        elif tag and not tag.startswith("sha256-") and not tag.endswith((".claim", ".door")):
            assert digest_of(data) in signed
            checked.add(tag.partition("_")[0])
        return put_manifest(data, tag)

    monkeypatch.setattr(repo, "put_manifest", strict)
    world.release(A, B)
    world.rollback()
    assert checked >= {"bundle", "prompt", "toolset", "production.1", "production.3", "production"}
