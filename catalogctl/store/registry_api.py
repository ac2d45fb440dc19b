"""Sends requests to one registry for all of its repositories, follows pages, and turns refusals into errors."""

import re
from collections.abc import Iterator

from urllib3.util import Url

from catalogctl.model.errors import Malformed, Unreachable
from catalogctl.model.limits import MIB
from catalogctl.model.manifest import INDEX_TYPE
from catalogctl.store.auth import AuthSession, TokenScope
from catalogctl.store.credentials import DOCKER_HUB_API, DOCKER_HUB_HOSTS
from catalogctl.store.location import RegistryLocation
from catalogctl.store.response import RegistryResponse, parse_http_url, place_of
from catalogctl.store.transport import RegistryRequest, RetryPolicy, Transport

MAX_LIST_BYTES = 64 * MIB
MAX_PAGES = 10_000

_LARGE_PAGE = 1000  # ECR refuses to list more tags at once.


class RegistryApi:
    """The connections and the authentication that all repositories of one registry share."""

    def __init__(self, location: RegistryLocation, retry_policy: RetryPolicy) -> None:
        host = DOCKER_HUB_API if location.host in DOCKER_HUB_HOSTS else location.host
        self.root = parse_http_url(f"{'https' if location.secure else 'http'}://{host}")
        self.retry_policy = retry_policy
        self.transport = Transport(retry_policy, secure=location.secure)
        self.session = AuthSession(self.transport, self.root, location.host)
        self.takes_blobs_in_one_request = True  # This turns false when the registry first declines.

    def page(self, url: Url, scope: TokenScope) -> RegistryResponse:
        accept = {"Accept": f"application/json, {INDEX_TYPE}"}
        return self.session.send(RegistryRequest("GET", url, accept, limit=MAX_LIST_BYTES), scope)

    def pages(self, first: RegistryResponse, scope: TokenScope) -> Iterator[bytes]:
        """Yields the body of `first` and of each page that the `Link` headers lead to, up to a limit."""

        def unbounded(cause: str) -> Malformed:
            return Malformed(f"the list {cause}", place=place_of(first.url), hint="Check the registry.")

        response, seen, size = first, {first.url}, 0
        while True:
            size += len(self.require_200(response, scope).body)
            if size > MAX_LIST_BYTES:
                raise unbounded(f"passes the limit of {MAX_LIST_BYTES // MIB} MiB")
            yield response.body
            following = response.next_page()
            if following is None:
                return
            if following in seen:
                raise unbounded("leads back to one of its own pages")
            if len(seen) >= MAX_PAGES:
                raise unbounded(f"passes the limit of {MAX_PAGES:,} pages")
            seen.add(following)
            response = self._larger_page(following, scope)

    def _larger_page(self, url: Url, scope: TokenScope) -> RegistryResponse:
        """Follows a link, with a larger `n` if it has one. A first request has none, as some cut the list silently."""
        query = re.sub(r"(?<![^&])n=[0-9]{1,3}(?![^&])", f"n={_LARGE_PAGE}", url.query or "")
        if url.query and query != url.query:
            response = self.page(url._replace(query=query), scope)
            if response.status == 200:
                return response
        return self.page(url, scope)

    def require_200(self, response: RegistryResponse, scope: TokenScope) -> RegistryResponse:
        if response.status != 200:
            raise self.error_for(response, scope)
        return response

    def error_for(self, response: RegistryResponse, scope: TokenScope) -> Unreachable:
        if response.status in (401, 403):
            return self.session.denial(response, scope)
        return Unreachable(
            f"the registry answered {response.explain()}", place=place_of(response.url), hint=response.refusal_hint()
        )
