"""Says what a model call needs of an HTTP library. The gateway and the in-process clients each provide it."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value
from catalogctl.request.wire.apis import Api


class UpstreamFailed(CatalogError):
    """The upstream gave no whole answer. Its message goes to the caller, so it must not hold a key."""

    status: ClassVar[int] = 502
    code = "upstream-failed"


class UpstreamUnreachable(UpstreamFailed):
    """No connection was made, so the model has not seen the request and a fallback may be tried."""

    code = "upstream-unreachable"


class UpstreamDoesNotStream(UpstreamFailed):
    """The upstream answered a streamed request with something other than an event stream."""


class UpstreamTimedOut(UpstreamFailed):
    """The upstream took the request, and then was silent for too long."""

    status = 504
    code = "upstream-timeout"


class NoUpstream(UpstreamFailed):
    """Nothing says where the provider of the release's model is."""

    code = "no-upstream"


class UpstreamRequest(Value):
    """A POST to the path of `api`. Its headers have lower-case names, and the upstream adds only the host and key."""

    api: Api
    body: bytes
    headers: Mapping[str, str]
    # This is None for a request that is only observed, and must go where its caller sent it.
    model: str | None = None
    # A shadow request ends at this `time.monotonic()`. An upstream that blocks must keep to it; others are cancelled.
    deadline: float | None = None


class UpstreamReply(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Returns a mapping that ignores the case of names, as those of HTTP libraries do."""

    async def read(self) -> bytes:
        """Returns the next part of the body, decompressed, or b"" at its end. Raises UpstreamFailed if it breaks."""

    async def close(self) -> None:
        """Gives the connection back if the body was read to its end, and otherwise drops it."""


class Upstream(Protocol):
    @property
    def keys(self) -> Sequence[str]:
        """Returns the secrets that `send` adds to a request, which are taken out of every reply."""

    async def send(self, request: UpstreamRequest) -> UpstreamReply:
        """Returns once the headers have come. It follows no redirect, and raises UpstreamFailed or a subclass."""


class UpstreamFinder(Protocol):
    @property
    def weights(self) -> str | None:
        """Returns the digest of the only self-hosted weights that the upstreams have, or None if any may be there."""

    def find(self, provider: str, is_main: bool) -> Upstream | None:
        """Returns the upstream for a provider, or None if there is none.

        `is_main` says that the served release's own model has this provider, so a URL that names no provider applies.
        """

    def find_for_observed(self, api: Api, provider: str | None) -> Upstream | None:
        """Returns the upstream for a request that is only observed. `provider` is its release's, if it has one."""
