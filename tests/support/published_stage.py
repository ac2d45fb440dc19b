"""A Stage whose policy is published, and whose resolvers have a trust root."""

import json
from datetime import UTC, datetime

import pytest

from catalogctl.model.names import POLICY_REPOSITORY
from catalogctl.store.open import open_store
from tests.support.published import ADMINS, PublishedWorld
from tests.support.stage import Stage


class PublishedStage(Stage):
    """`trust` is the policy's file, and `root_file` pins its first version."""

    policy_repo = PublishedWorld.policy_repo
    set_admins, publish, revoke = PublishedWorld.set_admins, PublishedWorld.publish, PublishedWorld.revoke
    renew_policy, chain, published = PublishedWorld.renew_policy, PublishedWorld.chain, PublishedWorld.published

    def __init__(self, folder, store=None, location=None):
        super().__init__(folder, store, location)
        self.root, self.root_file, self.now = None, folder / "root.json", datetime.now(UTC)
        self.set_admins(*ADMINS)
        self.publish()
        self.pin_root()

    def pin_root(self):
        self.root = self.published().root
        self.write_root(json.dumps(self.root.document))

    def write_root(self, text):
        (self.folder / "root.new").write_text(text)
        (self.folder / "root.new").replace(self.root_file)

    def resolver(self, **options):
        return super().resolver(**{"trust": self.root_file, **options})

    def on_policy_request(self, action):
        """Calls `action` before each request for a tag of the policy's chain."""
        self.store.before_request = lambda _, reference: action() if reference.startswith("policy") else None

    def ship(self):
        folder = super().ship()
        target, source = open_store(str(folder)).repository(POLICY_REPOSITORY), self.policy_repo
        for data in source.blobs.values():
            target.put_blob(data)
        for data in source.manifests.values():
            target.put_manifest(data)
        for tag, digest in source.tag_map.items():
            target.put_manifest(source.manifests[digest], tag)
        return folder


def tick(resolver, times=1):
    for _ in range(times):
        for refresh in resolver._feed.pool._refresh_all():
            assert refresh.done.wait(30)


def policy_problems(resolver):
    return [problem.code for problem in resolver.status().policy_problems]


@pytest.fixture
def published_stage(tmp_path, monkeypatch):
    stage = PublishedStage(tmp_path)
    monkeypatch.setattr("catalogctl.runtime.registry_feed.open_store", lambda location, base: stage.store)
    yield stage
    for resolver in stage.resolvers:
        resolver.close()


@pytest.fixture
def published_on_disk(tmp_path):
    """The same on a directory, which other processes can read."""
    location = str(tmp_path / "registry")
    stage = PublishedStage(tmp_path, open_store(location), location)
    yield stage
    for closable in (*stage.resolvers, stage.store):
        closable.close()
