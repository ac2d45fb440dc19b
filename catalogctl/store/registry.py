"""The registry back end, which speaks the OCI distribution protocol."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar

import msgspec
from oras.container import Container
from oras.defaults import default_manifest_accepted_media_types
from urllib3.util import Url

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import Denied, TagRefused, Unreachable
from catalogctl.model.limits import MAX_MANIFEST_BYTES, MAX_REFERRERS
from catalogctl.model.manifest import INDEX_TYPE, Descriptor
from catalogctl.model.names import dns_label, is_dns_label
from catalogctl.model.stored import decode
from catalogctl.store import content, paging
from catalogctl.store.auth import Scope, Session
from catalogctl.store.credentials import DOCKER_HUB_API, DOCKER_HUB_HOSTS
from catalogctl.store.location import RegistryLocation
from catalogctl.store.patience import Patience
from catalogctl.store.referrers import descriptors_in, index_entries, too_many_referrers
from catalogctl.store.reply import Reply, origin_of, place_of, web_url
from catalogctl.store.transport import Request, Transport
from catalogctl.util import concurrency

T = TypeVar("T")

SMALL_BLOB_BYTES = 256 * 1024

# Without a stored manifest's type in Accept, distribution answers as if it were absent.
_ACCEPT_MANIFESTS = {"Accept": ", ".join(default_manifest_accepted_media_types)}
_OCTETS = {"Content-Type": "application/octet-stream"}
_NO_SUCH_API = frozenset({400, 404, 405, 406, 501})
_MISSING_CONTENT = frozenset({"BLOB_UNKNOWN", "MANIFEST_BLOB_UNKNOWN", "MANIFEST_UNKNOWN"})
_WRITE_ATTEMPTS = 4


class _Tags(msgspec.Struct):
    tags: list[str] | None


class _Catalog(msgspec.Struct):
    repositories: list[str] | None


class _Api:
    """What the repositories of one registry share."""

    def __init__(self, location: RegistryLocation, patience: Patience) -> None:
        host = DOCKER_HUB_API if location.host in DOCKER_HUB_HOSTS else location.host
        self.root = web_url(f"{'https' if location.secure else 'http'}://{host}")
        self.patience = patience
        self.transport = Transport(patience, secure=location.secure)
        self.session = Session(self.transport, self.root, location.host)
        self.takes_blobs_in_one_request = True  # until it shows otherwise

    def endpoints(self, name: str) -> Container:
        """Returns oras's reference to a repository, which builds the URLs of its manifests, blobs and tags."""
        # oras takes a host without a dot or a port for part of the name, and leaves the scheme to its caller.
        reference = Container(f"{self.root.host}:{origin_of(self.root)[2]}/{name}")
        reference.registry = self.root.url
        return reference

    def page(self, url: Url, scope: Scope) -> Reply:
        accept = {"Accept": f"application/json, {INDEX_TYPE}"}
        return self.session.send(Request("GET", url, accept, limit=paging.MAX_LIST_BYTES), scope)

    def pages(self, first: Reply, scope: Scope) -> Iterator[bytes]:
        return paging.pages(self.expect_content(first), lambda url: self.expect_content(self.page(url, scope)))

    def expect_content(self, reply: Reply) -> Reply:
        if reply.status != 200:
            raise self.refusal(reply)
        return reply

    def refusal(self, reply: Reply) -> Unreachable:
        place = place_of(reply.url)
        if reply.status in (401, 403):
            return Denied(f"access is denied: {reply.explain()}", place=place, hint=self.session.login_hint())
        return Unreachable(
            f"the registry answered {reply.explain()}",
            place=place,
            hint="Check the location, and that this registry takes OCI artifacts.",
        )


class RegistryStore:
    def __init__(self, location: RegistryLocation, patience: Patience | None = None) -> None:
        self._location = location
        self._prefix = f"{location.prefix}/" if location.prefix else ""
        self._api = _Api(location, patience or Patience.from_environment())
        self._repositories: dict[str, RegistryRepository] = {}

    @property
    def location(self) -> str:
        return str(self._location)

    def repository(self, product: str) -> "RegistryRepository":
        return self._repositories.get(product) or self._repositories.setdefault(
            product, RegistryRepository(self._api, self._prefix + dns_label(product, "product"))
        )

    def expect(self, product: str, tag: str) -> None:
        self.repository(product).expect(tag)

    def own_repository(self) -> "RegistryRepository":
        """The repository that the location itself names."""
        return RegistryRepository(self._api, self._location.prefix)

    def products(self) -> list[str] | None:
        scope = Scope("registry:catalog", "*")
        try:
            first = self._api.page(web_url(f"{self._api.root}/v2/_catalog"), scope)
            if first.status in _NO_SUCH_API:
                return None
            catalogs = [decode(page, _Catalog, "the list of repositories") for page in self._api.pages(first, scope)]
        except Denied:
            return None
        names = {name for catalog in catalogs for name in catalog.repositories or () if name.startswith(self._prefix)}
        return sorted(filter(is_dns_label, (name.removeprefix(self._prefix) for name in names)))

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return concurrency.gather(calls)

    def close(self) -> None:
        self._api.transport.close()


class RegistryRepository:
    def __init__(self, api: _Api, name: str) -> None:
        self._api = api
        self._urls = api.endpoints(name)
        self._pull = Scope(f"repository:{name}", "pull")
        self._push = Scope(f"repository:{name}", "pull,push")
        self._expected: dict[str, Callable[[], bytes | None]] = {}
        self._open_uploads: list[Url] = []
        self._stored: set[str] = set()
        self._uploads = concurrency.SingleFlight[None]()
        self.has_referrers_api: bool | None = None
        # A missing OCI-Subject header tells a writer to keep the fallback index; only a refusal stops readers asking.
        self._refused_referrers = False

    def expect(self, tag: str) -> None:
        if tag not in self._expected:
            self._expected[tag] = concurrency.in_background(lambda: self._fetch_manifest(tag))

    def get_manifest(self, reference: str) -> bytes | None:
        early = self._expected.pop(reference, None)
        return early() if early else self._fetch_manifest(reference)

    def _fetch_manifest(self, reference: str) -> bytes | None:
        reply = self._read("GET", self._manifest_url(reference), _ACCEPT_MANIFESTS, MAX_MANIFEST_BYTES)
        if reply is None:
            return None
        digest = reference if is_digest(reference) else reply.headers.get("Docker-Content-Digest", "")
        return content.checked_manifest(reply.body, reference, digest if is_digest(digest) else None)

    def has_manifest(self, reference: str) -> bool:
        return self._read("HEAD", self._manifest_url(reference), _ACCEPT_MANIFESTS) is not None

    def get_blob(self, digest: str, size: int) -> bytes | None:
        reply = self._read("GET", self._blob_url(digest), {}, max(size, 0))
        return None if reply is None else content.checked_blob(reply.body, digest, size)

    def tags(self) -> list[str]:
        first = self._api.page(web_url(self._urls.tags_url()), self._pull)
        if first.status == 404:
            return []
        lists = (decode(page, _Tags, "the list of tags").tags or () for page in self._api.pages(first, self._pull))
        return sorted({tag for tags in lists for tag in tags if content.is_tag(tag)})

    def referrers(self, digest: str) -> list[Descriptor] | None:
        if self._refused_referrers:
            return None
        url = f"{self._urls.registry}/v2/{self._urls.api_prefix}/referrers/{content.valid_digest(digest)}"
        first = self._api.page(web_url(url), self._pull)
        if first.status in _NO_SUCH_API:
            if not first.codes & {"NAME_UNKNOWN", "MANIFEST_UNKNOWN"}:  # Those say nothing about the API.
                self.has_referrers_api, self._refused_referrers = False, True
            return None
        entries: list[msgspec.Raw] = []
        for page in self._api.pages(first, self._pull):
            entries += index_entries(page)
            if len(entries) > MAX_REFERRERS:
                raise too_many_referrers()
        self.has_referrers_api = True
        return descriptors_in(entries)

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return concurrency.gather(calls)

    def put_blob(self, data: bytes) -> None:
        digest = digest_of(data)

        def upload_once() -> None:
            if digest not in self._stored:
                self._upload(data, digest)
                self._stored.add(digest)

        self._uploads.run(digest, upload_once)

    def put_manifest(self, data: bytes, tag: str | None = None) -> bool:
        manifest, digest = content.storable(data, tag), digest_of(data)
        headers = {"Content-Type": content.media_type_of(manifest)}
        request = Request("PUT", self._manifest_url(tag or digest), headers, data)
        # While another process stores the same blob, distribution can briefly take it for missing.
        reply = self._insist(lambda: self._write(request), lambda reply: bool(reply.codes & _MISSING_CONTENT))
        if reply.ok:
            if manifest.subject and "OCI-Subject" in reply.headers:
                self.has_referrers_api, self._refused_referrers = True, False
            elif manifest.subject and self.has_referrers_api is None:
                self.has_referrers_api = False
            return reply.resent
        if reply.codes & _MISSING_CONTENT:
            self._stored.difference_update(content.blobs_of(manifest))
            raise content.MissingContent(reply.explain(), place=place_of(reply.url))
        held = self._held_at(tag) if tag and 400 <= reply.status < 500 else None
        if held is None:
            raise self._api.refusal(reply)
        if held != data:
            raise TagRefused(
                f"the tag {tag} may not be overwritten: {reply.explain()}",
                place=place_of(reply.url),
                hint="Check the registry's rules for immutable tags, and your right to push.",
            )
        return reply.resent

    def expect_blobs(self, count: int) -> None:
        def open_upload() -> None:
            opened = self._write(Request("POST", web_url(self._urls.upload_blob_url()), body=b""))
            if opened.status == 202 and "Location" in opened.headers:
                self._open_uploads.append(opened.resolve(opened.headers["Location"]))

        concurrency.gather([open_upload] * (count - len(self._open_uploads)))

    def batch(self) -> AbstractContextManager[object]:
        return nullcontext()

    def _held_at(self, tag: str) -> bytes | None:
        try:
            return self.get_manifest(tag)
        except Denied:  # The refusal of the write says more.
            return None

    def _upload(self, data: bytes, digest: str) -> None:
        small = len(data) <= SMALL_BLOB_BYTES
        if not small and self._read("HEAD", self._blob_url(digest), {}):
            return
        start = web_url(self._urls.upload_blob_url())

        def upload() -> Reply:
            with suppress(IndexError):
                return self._write(Request("PUT", _with_digest(self._open_uploads.pop(), digest), _OCTETS, data))
            at_once = small and self._api.takes_blobs_in_one_request
            if at_once:
                opened = self._write(Request("POST", _with_digest(start, digest), _OCTETS, data))
                if opened.status == 201:
                    return opened
                self._api.takes_blobs_in_one_request = False
            if not at_once or opened.status not in (202, 401, 403):
                opened = self._write(Request("POST", start, body=b""))
            if opened.status != 202 or "Location" not in opened.headers:
                raise self._api.refusal(opened)
            target = _with_digest(opened.resolve(opened.headers["Location"]), digest)
            return self._write(Request("PUT", target, _OCTETS, data))

        # A PUT that is sent again after a lost answer finds its upload closed or partly filled: open another.
        reply = self._insist(upload, lambda reply: reply.status in (400, 404, 416))
        if not reply.ok:
            raise self._api.refusal(reply)

    def _insist(self, write: Callable[[], Reply], may_pass: Callable[[Reply], bool]) -> Reply:
        for attempt in range(1, _WRITE_ATTEMPTS):
            reply = write()
            if reply.ok or not may_pass(reply):
                return reply
            time.sleep(self._api.patience.pause(attempt))
        return write()

    def _read(self, method: str, url: Url, headers: dict[str, str], limit: int = 0) -> Reply | None:
        reply = self._api.session.send(Request(method, url, headers, limit=limit), self._pull)
        return None if reply.status == 404 else self._api.expect_content(reply)

    def _write(self, request: Request) -> Reply:
        return self._api.session.send(request, self._push)

    def _manifest_url(self, reference: str) -> Url:
        return web_url(self._urls.manifest_url(content.valid_reference(reference)))

    def _blob_url(self, digest: str) -> Url:
        return web_url(self._urls.get_blob_url(content.valid_digest(digest)))


def _with_digest(url: Url, digest: str) -> Url:
    return url._replace(query=f"{url.query}&digest={digest}" if url.query else f"digest={digest}")
