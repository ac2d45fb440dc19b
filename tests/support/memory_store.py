"""A store in memory, whose state a test edits and whose requests it watches, fails or holds up."""

import threading
from contextlib import nullcontext, suppress
from typing import NamedTuple

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import Malformed, TagRefused
from catalogctl.model.manifest import Descriptor, parse_manifest
from catalogctl.model.names import POLICY_REPOSITORY, dns_label
from catalogctl.store import content_checks


class Request(NamedTuple):
    operation: str  # the name of the method
    reference: str  # a tag or a digest; empty for `tags` and `products`
    product: str


class MemoryStore:
    """`before_request(operation, reference)` runs before each request, under no lock, and may raise or block."""

    def __init__(self, *, immutable_tags=False, referrers_api=False, location="memory.test/catalog"):
        self.location = location
        self.immutable_tags = immutable_tags
        self.referrers_api = referrers_api
        self.requests = []
        self.before_request = None
        self.repositories = {}

    def repository(self, product):
        return self.repository_at(dns_label(product, "product"))

    def repository_at(self, name):
        """A repository under any name, as a registry has them."""
        return self.repositories.setdefault(name, MemoryRepository(self, name))

    def products(self):
        self.note("products", "", "")
        names = (name for name, repo in list(self.repositories.items()) if repo.blobs or repo.manifests)
        return sorted(name for name in names if name != POLICY_REPOSITORY)

    def gather(self, calls):
        return [call() for call in calls]

    def expect(self, product, tag):
        pass

    def expect_products(self, products):
        pass

    def expect_writes(self):
        pass

    def close(self):
        pass

    def note(self, operation, reference, product):
        if self.before_request:
            self.before_request(operation, reference)
        self.requests.append(Request(operation, reference, product))


def _of_the_store(name):
    return property(lambda repo: getattr(repo.store, name), lambda repo, value: setattr(repo.store, name, value))


class MemoryRepository:
    immutable_tags = _of_the_store("immutable_tags")
    referrers_api = has_referrers_api = _of_the_store("referrers_api")
    requests = _of_the_store("requests")

    def __init__(self, store, product):
        self.store = store
        self.product = product
        self.blobs = {}  # digest to bytes
        self.manifests = {}  # digest to bytes
        self.tag_map = {}  # tag to digest
        self._writing = threading.Lock()

    def get_manifest(self, reference):
        digest = self._resolve("get_manifest", reference)
        data = self.manifests.get(digest)
        return None if data is None else content_checks.checked_manifest(data, reference, digest)

    def has_manifest(self, reference):
        return self._resolve("has_manifest", reference) in self.manifests

    def get_blob(self, digest, size):
        self._note("get_blob", content_checks.valid_digest(digest))
        data = self.blobs.get(digest)
        return None if data is None else content_checks.checked_blob(data, digest, size)

    def tags(self, prefix=""):
        self._note("tags", "")
        return sorted(self.tag_map)

    def referrers(self, digest):
        if not self.referrers_api:
            return None
        self._note("referrers", content_checks.valid_digest(digest))
        found = []
        for own_digest, data in list(self.manifests.items()):
            with suppress(Malformed):
                manifest = parse_manifest(data)
                if manifest.subject and manifest.subject.digest == digest:
                    media_type = content_checks.media_type_of(manifest)
                    found.append(
                        Descriptor(media_type, own_digest, len(data), manifest.artifact_type, manifest.annotations)
                    )
        return found

    def gather(self, calls):
        return self.store.gather(calls)

    def expect_blobs(self, count):
        pass

    def batch(self, *, exclusive=False):
        return nullcontext()

    def put_blob(self, data):
        self._note("put_blob", digest_of(data))
        self.blobs[digest_of(data)] = data

    def put_manifest(self, data, tag=None):
        manifest, digest = content_checks.check_manifest_to_store(data, tag), digest_of(data)
        self._note("put_manifest", tag or digest)
        missing = [blob for blob in content_checks.blobs_of(manifest) if blob not in self.blobs]
        missing += [child.digest for child in manifest.manifests or () if child.digest not in self.manifests]
        if missing:
            raise content_checks.MissingContent(missing[0], place=self.product)
        with self._writing:
            if self.immutable_tags and self.tag_map.get(tag, digest) != digest:
                raise TagRefused(f"the tag {tag} is immutable", place=self.product)
            self.manifests[digest] = data
            if tag:
                self.tag_map[tag] = digest

    def _resolve(self, operation, reference):
        self._note(operation, content_checks.valid_reference(reference))
        return reference if is_digest(reference) else self.tag_map.get(reference)

    def _note(self, operation, reference):
        self.store.note(operation, reference, self.product)
