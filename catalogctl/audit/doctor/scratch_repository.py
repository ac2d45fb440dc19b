"""Sends plain requests to the scratch repository, without the waits and retries by which the store hides a fault."""

import time
from collections.abc import Callable
from typing import TypeVar

from oras.defaults import default_manifest_accepted_media_types
from urllib3.util import Url

from catalogctl.audit.doctor.diagnosis import SCRATCH_NAME
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Unreachable
from catalogctl.model.limits import MAX_MANIFEST_BYTES
from catalogctl.model.manifest import MANIFEST_TYPE
from catalogctl.model.value import replace
from catalogctl.store.auth import TokenScope
from catalogctl.store.location import RegistryLocation
from catalogctl.store.registry_api import RegistryApi
from catalogctl.store.response import RegistryResponse, parse_http_url
from catalogctl.store.transport import RegistryRequest, RetryPolicy

T = TypeVar("T")

_ACCEPT = {"Accept": ", ".join([*default_manifest_accepted_media_types, "application/json"])}
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0


class ScratchRepository:
    """Reaches only `PREFIX/catalogctl_doctor`, with the credentials and the network settings of every other command."""

    def __init__(self, registry: RegistryLocation, actions: str) -> None:
        self.registry = registry
        self.location = replace(registry, prefix=f"{registry.prefix}/{SCRATCH_NAME}".removeprefix("/"))
        # The transport still waits and repeats a request that gets 429, and this says that it had to.
        self.was_throttled = False
        self._api = RegistryApi(registry, RetryPolicy.from_environment())
        self._api.transport.on_response = self._note_throttling
        self._session = self._api.session
        self._scope = TokenScope(f"repository:{self.location.prefix}", actions, self.location.prefix)

    def close(self) -> None:
        self._api.transport.close()

    def ping(self) -> RegistryResponse:
        return self._session.send(RegistryRequest("GET", parse_http_url(f"{self._api.root}/v2/")), self._scope)

    def get(self, path: str) -> RegistryResponse:
        request = RegistryRequest("GET", self._url(path), _ACCEPT, limit=MAX_MANIFEST_BYTES)
        return self._session.send(request, self._scope)

    def has(self, reference: str, manifest: bytes) -> bool:
        response = self.get(f"manifests/{reference}")
        if response.status not in (200, 403, 404):  # Some registries answer 403 for a tag that they do not have.
            raise self.error_for(response)
        return response.ok and response.body == manifest

    def lists_tag(self, tag: str) -> bool:
        return self._lists(tag, self._url("tags/list"), self._scope)

    def is_listed(self) -> bool:
        scope = TokenScope("registry:catalog", "*", self.registry.prefix)
        return self._lists(self.location.prefix, parse_http_url(f"{self._api.root}/v2/_catalog"), scope)

    def _lists(self, name: str, url: Url, scope: TokenScope) -> bool:
        """Returns whether a list has the name, and reads no page past the one that has it."""
        pages = self._api.pages(self._api.page(url, scope), scope)
        return any(f'"{name}"'.encode() in page.replace(b"\\/", b"/") for page in pages)

    def put_manifest(self, manifest: bytes, reference: str) -> RegistryResponse:
        request = RegistryRequest("PUT", self._url(f"manifests/{reference}"), {"Content-Type": MANIFEST_TYPE}, manifest)
        return self._session.send(request, self._scope)

    def put_blob(self, data: bytes) -> RegistryResponse:
        opened = self._session.send(RegistryRequest("POST", self._url("blobs/uploads/"), body=b""), self._scope)
        if not opened.ok:
            return opened
        if "Location" not in opened.headers:
            raise self.error_for(opened)
        url = opened.resolve(opened.headers["Location"])
        url = url._replace(query=f"{url.query or ''}&digest={digest_of(data)}".removeprefix("&"))
        request = RegistryRequest("PUT", url, {"Content-Type": "application/octet-stream"}, data)
        return self._session.send(request, self._scope)

    def require(self, response: RegistryResponse) -> RegistryResponse:
        if not response.ok:
            raise self.error_for(response)
        return response

    def error_for(self, response: RegistryResponse) -> Unreachable:
        return self._api.error_for(response, self._scope)

    def _url(self, path: str) -> Url:
        return parse_http_url(f"{self._api.root}/v2/{self.location.prefix}/{path}")

    def _note_throttling(self, response: RegistryResponse) -> None:
        if response.status == 429:
            self.was_throttled = True


def answer_when(ask: Callable[[], T], is_final: Callable[[T], bool], limit: float) -> tuple[T, float]:
    """Asks with back-off for up to `limit` seconds. Returns the last answer, and the wait, which is 0 for the first."""
    started, waited = time.monotonic(), 0.0
    answer = ask()
    while not is_final(answer) and waited < limit:
        time.sleep(min(max(_FIRST_PAUSE_SECONDS, waited / 4), _LONGEST_PAUSE_SECONDS))
        waited = time.monotonic() - started
        answer = ask()
    return answer, waited


def seconds_until(is_there: Callable[[], bool], limit: float) -> float | None:
    """Returns how long `is_there` took to become true, or None if it did not within `limit` seconds."""
    found, waited = answer_when(is_there, bool, limit)
    return waited if found else None
