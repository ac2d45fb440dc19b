"""Stores artifacts in a registry, over the OCI distribution protocol."""

import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar

import msgspec
from oras.container import Container
from oras.defaults import default_manifest_accepted_media_types
from urllib3.util import Url

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import Denied, TagRefused, UsageError
from catalogctl.model.limits import MAX_MANIFEST_BYTES, MAX_STATEMENTS
from catalogctl.model.manifest import Descriptor
from catalogctl.model.names import dns_label, is_product
from catalogctl.model.value import decode
from catalogctl.store import content_checks
from catalogctl.store.auth import TokenScope
from catalogctl.store.credentials import DOCKER_HUB_HOSTS
from catalogctl.store.location import RegistryLocation
from catalogctl.store.referrers import descriptors_in, index_entries, too_many_referrers
from catalogctl.store.registry_api import RegistryApi
from catalogctl.store.response import RegistryResponse, origin_of, parse_http_url, place_of
from catalogctl.store.tag_list import TagList
from catalogctl.store.transport import RegistryRequest, RetryPolicy
from catalogctl.util import concurrency

T = TypeVar("T")

SMALL_BLOB_BYTES = 256 * 1024

# Without a stored manifest's type in Accept, distribution answers as if it were absent.
_ACCEPT_MANIFESTS = {"Accept": ", ".join(default_manifest_accepted_media_types)}
# A tag can move, and one that is missing can appear.
_NOT_FROM_A_CACHE = {"Cache-Control": "no-cache", "Pragma": "no-cache"}
_OCTETS = {"Content-Type": "application/octet-stream"}
_NO_SUCH_API = frozenset({400, 404, 405, 406, 501})
_WRITE_ATTEMPTS = 4


class _RepositoryList(msgspec.Struct):
    repositories: list[str] | None


class RegistryStore:
    """A `Store` in a registry, with one repository for each product below the location's prefix."""

    def __init__(self, location: RegistryLocation, retry_policy: RetryPolicy | None = None) -> None:
        self.location = str(location)
        self._prefix = f"{location.prefix}/" if location.prefix else ""
        self._is_docker_hub = location.host in DOCKER_HUB_HOSTS
        self._api = RegistryApi(location, retry_policy or RetryPolicy.from_environment())
        self._repositories: dict[str, RegistryRepository] = {}

    def repository(self, product: str) -> "RegistryRepository":
        if product not in self._repositories:  # With setdefault, threads that race get the same object.
            name = self._prefix + dns_label(product, "product")
            if self._is_docker_hub and name.count("/") != 1:
                raise UsageError(
                    f"Docker Hub names a repository ACCOUNT/NAME, so it cannot hold {name}",
                    place=self.location,
                    hint="Write the registry as docker.io/ACCOUNT.",
                )
            self._repositories.setdefault(product, RegistryRepository(self._api, name))
        return self._repositories[product]

    def expect(self, product: str, tag: str) -> None:
        self.repository(product).expect(tag)

    def expect_writes(self) -> None:
        session = self._api.session
        if self._api.root.scheme == "https" and not session.writing:
            # Nothing waits for this. If it fails, the first real request meets the same fault and reports it.
            concurrency.in_background(session.find_challenge)
        session.writing = True

    def expect_products(self, products: Sequence[str]) -> None:
        self._api.session.share_tokens([self.repository(product).pull_scope for product in products])

    def own_repository(self) -> "RegistryRepository":
        """Returns the repository that the location itself names, as for an image."""
        return RegistryRepository(self._api, self._prefix.removesuffix("/"))

    def products(self) -> list[str] | None:
        try:
            as_stranger = not self._api.session.has_challenge
            names = self._repository_names()
            # Quay gives a stranger an empty list, and no challenge.
            if names == set() and as_stranger and self._api.session.find_challenge():
                names = self._repository_names()
        except Denied:
            return None
        if names is None:
            return None
        return sorted(filter(is_product, (name.removeprefix(self._prefix) for name in names)))

    def _repository_names(self) -> set[str] | None:
        scope = TokenScope("registry:catalog", "*", self._prefix.removesuffix("/"))
        first = self._api.page(parse_http_url(f"{self._api.root}/v2/_catalog"), scope)
        if first.status in _NO_SUCH_API:
            return None
        catalogs = [decode(page, _RepositoryList, "the list of repositories") for page in self._api.pages(first, scope)]
        return {name for catalog in catalogs for name in catalog.repositories or () if name.startswith(self._prefix)}

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return concurrency.gather(calls)

    def close(self) -> None:
        self._api.transport.close()


class RegistryRepository:
    """One product's `Repository` in a registry."""

    def __init__(self, api: RegistryApi, name: str) -> None:
        self._api = api
        # oras takes a host without a dot or a port for part of the name, and leaves the scheme to its caller.
        self._urls = Container(f"{api.root.host}:{origin_of(api.root)[2]}/{name}")
        self._urls.registry = api.root.url
        self._upload_url = parse_http_url(self._urls.upload_blob_url())
        self._manifests_url = parse_http_url(f"{self._urls.registry}/v2/{self._urls.api_prefix}/manifests/")
        self.pull_scope = TokenScope(f"repository:{name}", "pull", name)
        self._push = TokenScope(f"repository:{name}", "pull,push", name)
        self._tags = TagList(api, parse_http_url(self._urls.tags_url()), self.pull_scope)
        self._prefetched: dict[str, Callable[[], bytes | None]] = {}
        self._open_uploads: list[Url] = []
        self._uploaded_blobs: set[str] = set()
        self._uploads = concurrency.SingleFlight[None]()
        self.has_referrers_api: bool | None = None
        # Readers stop calling the referrers API only once it has refused. A missing OCI-Subject header is not enough.
        self._refused_referrers = False
        self._forbids_missing_tags = False
        self._assumed_empty = False
        # These are the tags whose last answer came from a cache, with its age in seconds as the cache gave it.
        self.cached_ages: dict[str, int] = {}

    def assume_empty(self) -> None:
        """Makes all reads find nothing. It is for an unpushed product, where a missing repository gives 401."""
        self._assumed_empty = True

    def expect(self, tag: str) -> None:
        if tag not in self._prefetched:
            self._prefetched[tag] = concurrency.in_background(lambda: self._fetch_manifest(tag))

    def get_manifest(self, reference: str) -> bytes | None:
        prefetched = self._prefetched.pop(reference, None)
        return prefetched() if prefetched else self._fetch_manifest(reference)

    def _fetch_manifest(self, reference: str) -> bytes | None:
        response = self._read_manifest("GET", reference)
        if response is None:
            return None
        digest = reference if is_digest(reference) else response.headers.get("Docker-Content-Digest", "")
        return content_checks.checked_manifest(response.body, reference, digest if is_digest(digest) else None)

    def has_manifest(self, reference: str) -> bool:
        return self._read_manifest("HEAD", reference) is not None

    def _read_manifest(self, method: str, reference: str) -> RegistryResponse | None:
        if self._assumed_empty:
            return None
        headers = _ACCEPT_MANIFESTS if is_digest(reference) else _ACCEPT_MANIFESTS | _NOT_FROM_A_CACHE
        request = RegistryRequest(method, self._manifest_url(reference), headers, limit=MAX_MANIFEST_BYTES)
        response = self._api.session.send(request, self.pull_scope)
        if re.fullmatch("[0-9]{1,10}", age := response.headers.get("Age", "")) and not is_digest(reference):
            self.cached_ages[reference] = int(age)
        else:
            self.cached_ages.pop(reference, None)
        if response.status == 403 and not is_digest(reference):
            return self._after_forbidden_tag(reference, request, response)
        return None if response.status == 404 else self._api.require_200(response, self.pull_scope)

    def _after_forbidden_tag(
        self, tag: str, request: RegistryRequest, response: RegistryResponse
    ) -> RegistryResponse | None:
        """Tells a denial from the 403 that a virtual repository of Artifactory gives for a tag that it lacks.

        A tag counts as missing only if the list of tags can be read and lacks it, and the 403 is the registry's habit.
        """
        tags = self._tags.read_if_allowed()
        if tags is not None:
            if tag not in tags and self._forbids_missing_tags:
                return None
            again = self._api.session.send(request, self.pull_scope)
            if again.status == 200:  # The tag has come since the first answer.
                return again
            if again.status == 404 and tag not in tags:
                return None
            if again.status == 403 and tag not in tags and self._forbids_a_made_up_tag():
                self._forbids_missing_tags = True
                return None
        raise self._api.error_for(response, self.pull_scope)

    def _forbids_a_made_up_tag(self) -> bool:
        """A list may leave out the tags that an account is denied, so only a tag that cannot exist shows the habit."""
        request = RegistryRequest("HEAD", self._manifest_url(f"absent_{os.urandom(8).hex()}"), _ACCEPT_MANIFESTS)
        return self._api.session.send(request, self.pull_scope).status == 403

    def get_blob(self, digest: str, size: int) -> bytes | None:
        response = self._read_blob("GET", digest, max(size, 0))
        return None if response is None else content_checks.checked_blob(response.body, digest, size)

    def tags(self, prefix: str = "") -> list[str]:
        return [] if self._assumed_empty else self._tags.read(prefix)

    def referrers(self, digest: str) -> list[Descriptor] | None:
        if self._refused_referrers or self._assumed_empty:
            return None
        url = f"{self._urls.registry}/v2/{self._urls.api_prefix}/referrers/{content_checks.valid_digest(digest)}"
        first = self._api.page(parse_http_url(url), self.pull_scope)
        if first.status in _NO_SUCH_API:
            if not first.codes & {"NAME_UNKNOWN", "MANIFEST_UNKNOWN"}:  # These say nothing about the API.
                self.has_referrers_api, self._refused_referrers = False, True
            return None
        entries: list[msgspec.Raw] = []
        for page in self._api.pages(first, self.pull_scope):
            entries += index_entries(page)
            if len(entries) > MAX_STATEMENTS:
                raise too_many_referrers(MAX_STATEMENTS)
        self.has_referrers_api = True
        return descriptors_in(entries)

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return concurrency.gather(calls)

    def put_blob(self, data: bytes) -> None:
        digest = digest_of(data)

        def upload_once() -> None:
            if digest not in self._uploaded_blobs:
                self._upload(data, digest)
                self._uploaded_blobs.add(digest)

        self._uploads.run(digest, upload_once)

    def put_manifest(self, data: bytes, tag: str | None = None) -> bool:
        manifest, digest = content_checks.check_manifest_to_store(data, tag), digest_of(data)
        headers = {"Content-Type": content_checks.media_type_of(manifest)}
        url = self._manifest_url(tag or digest)
        # While another process stores the same blob, distribution can briefly take it for missing.
        response = self._write_with_retries(
            lambda: self._write("PUT", url, headers, data), lambda response: response.lacks_content
        )
        if response.ok:
            if manifest.subject and "OCI-Subject" in response.headers:
                self.has_referrers_api, self._refused_referrers = True, False
            elif manifest.subject and self.has_referrers_api is None:
                self.has_referrers_api = False
            return response.resent
        if response.lacks_content:
            self._uploaded_blobs.difference_update(content_checks.blobs_of(manifest))
            raise content_checks.MissingContent(response.explain(), place=place_of(response.url))
        stored = self._manifest_at(tag) if tag and 400 <= response.status < 500 else None
        if stored is None:
            raise self._api.error_for(response, self._push)
        if stored != data:
            raise TagRefused(
                f"the tag {tag} may not be overwritten: {response.explain()}",
                place=place_of(response.url),
                hint="Check the registry's rules for immutable tags, and your right to push.",
            )
        return response.resent

    def expect_blobs(self, count: int) -> None:
        def open_upload() -> None:
            opened = self._write("POST", self._upload_url, {}, b"")
            if opened.status == 202 and "Location" in opened.headers:
                self._open_uploads.append(opened.resolve(opened.headers["Location"]))

        concurrency.gather([open_upload] * (count - len(self._open_uploads)))

    def batch(self, *, exclusive: bool = False) -> AbstractContextManager[object]:
        return nullcontext()

    def _manifest_at(self, tag: str) -> bytes | None:
        try:
            return self.get_manifest(tag)
        except Denied:  # The caller reports the refused write, which says more.
            return None

    def _upload(self, data: bytes, digest: str) -> None:
        """Uploads a blob in as few requests as this registry allows."""
        small = len(data) <= SMALL_BLOB_BYTES
        if not small and self._read_blob("HEAD", digest):
            return

        def upload() -> RegistryResponse:
            with suppress(IndexError):  # This uses an upload that `expect_blobs` has opened, if one is left.
                return self._write("PUT", _with_digest(self._open_uploads.pop(), digest), _OCTETS, data)
            at_once = small and self._api.takes_blobs_in_one_request
            if at_once:
                opened = self._write("POST", _with_digest(self._upload_url, digest), _OCTETS, data)
                if opened.status == 201:
                    return opened
                self._api.takes_blobs_in_one_request = False
            if not at_once or opened.status not in (202, 401, 403):
                opened = self._write("POST", self._upload_url, {}, b"")
            if opened.status != 202 or "Location" not in opened.headers:
                raise self._api.error_for(opened, self._push)
            target = _with_digest(opened.resolve(opened.headers["Location"]), digest)
            return self._write("PUT", target, _OCTETS, data)

        # A PUT that is sent again after a lost answer finds its upload closed or partly filled, so it opens another.
        response = self._write_with_retries(upload, lambda response: response.status in (400, 404, 416))
        if not response.ok:
            raise self._api.error_for(response, self._push)

    def _write_with_retries(
        self, write: Callable[[], RegistryResponse], is_transient: Callable[[RegistryResponse], bool]
    ) -> RegistryResponse:
        """Repeats a write while its refusal is transient. The transport has already retried network errors and 5xx."""
        for attempt in range(1, _WRITE_ATTEMPTS):
            response = write()
            if response.ok or not is_transient(response):
                return response
            time.sleep(self._api.retry_policy.pause(attempt))
        return write()

    def _read_blob(self, method: str, digest: str, limit: int = 0) -> RegistryResponse | None:
        if self._assumed_empty:
            return None
        response = self._api.session.send(RegistryRequest(method, self._blob_url(digest), limit=limit), self.pull_scope)
        return None if response.status == 404 else self._api.require_200(response, self.pull_scope)

    def _write(self, method: str, url: Url, headers: dict[str, str], body: bytes) -> RegistryResponse:
        return self._api.session.send(RegistryRequest(method, url, headers, body), self._push)

    def _manifest_url(self, reference: str) -> Url:
        folder = self._manifests_url
        return folder._replace(path=f"{folder.path}{content_checks.valid_reference(reference)}")

    def _blob_url(self, digest: str) -> Url:
        return parse_http_url(self._urls.get_blob_url(content_checks.valid_digest(digest)))


def _with_digest(url: Url, digest: str) -> Url:
    return url._replace(query=f"{url.query}&digest={digest}" if url.query else f"digest={digest}")
