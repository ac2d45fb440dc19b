"""`forget catalog-policy` reaches a running worker, and nothing else takes its policy back."""

import shutil

import pytest

from catalogctl.fetch.seen_records import SeenRecords
from tests.support.published_stage import policy_problems, tick
from tests.support.stage import gets
from tests.support.world import A, B


@pytest.fixture
def stage(published_stage, monkeypatch):
    """The policy is at version 2, and `backup` has the tags of version 1."""
    monkeypatch.setattr("catalogctl.fetch.policy_chain.MIN_SETTLE_SECONDS", 0)
    stage = published_stage
    stage.release(A)
    stage.backup = dict(stage.policy_repo.tag_map)
    stage.set_policy(signers={"new": {"key": stage.pem("new")}})
    stage.publish()
    return stage


def restore(stage):
    stage.policy_repo.tag_map.clear()
    stage.policy_repo.tag_map.update(stage.backup)


def forget(stage):
    SeenRecords(stage.state, stage.location).forget("catalog-policy", "policy")


def policy_of(resolver):
    return resolver.reload().policy_version, policy_problems(resolver)


def test_a_forget_reaches_each_worker_of_the_state_folder_at_its_next_poll(stage):
    workers = [stage.started(), stage.started()]
    restore(stage)
    assert [policy_of(worker) for worker in workers] == [(2, ["rewound"])] * 2
    forget(stage)
    for worker in workers:
        tick(worker)
        assert (worker.status().policy_version, policy_problems(worker)) == (1, [])
        assert gets(worker) == ("A", "published")
    assert policy_of(stage.started()) == (1, [])


def test_a_read_that_was_under_way_does_not_save_the_lost_policy_again(stage):
    worker = stage.started()
    restore(stage)

    def forget_once():
        stage.store.before_request = None
        forget(stage)

    stage.on_policy_request(forget_once)
    worker.reload()
    assert policy_of(worker) == policy_of(stage.started()) == (1, [])


def test_an_emptied_state_folder_is_no_forget(stage):
    worker = stage.started()
    restore(stage)
    worker.reload()
    shutil.rmtree(stage.state)
    assert policy_of(worker) == (2, ["rewound"])
    forget(stage)
    assert policy_of(worker) == (1, [])


def test_an_earlier_forget_does_not_let_the_registry_take_a_worker_back(stage):
    running = stage.started()
    forget(stage)
    assert policy_of(running) == (2, [])
    later = stage.started()
    restore(stage)
    shutil.rmtree(stage.state / "releases")
    assert policy_of(running) == policy_of(later) == (2, ["rewound"])


def test_a_forget_waits_for_a_registry_that_is_down(stage):
    worker = stage.started()
    restore(stage)
    stage.down()
    forget(stage)
    assert policy_of(worker) == (2, ["unreachable"])
    stage.up()
    assert policy_of(worker) == (1, [])


def test_a_forget_does_not_go_below_the_root_and_revocations_still_count(stage):
    first_root = stage.root
    stage.pin_root()
    worker = stage.started()
    lost = stage.published().place.last.digest
    restore(stage)
    del stage.policy_repo.manifests[lost]
    forget(stage)
    assert policy_of(worker) == (2, ["rewound"])
    stage.root = first_root
    stage.revoke(A.digest, B.digest)
    assert (policy_of(worker)[0], gets(worker)) == (2, "revoked")
