"""Errors as HTTP answers."""

import msgspec

from catalogctl.model.errors import CatalogError, InvalidInput, NotFound, UsageError
from catalogctl.server.api.shapes import Failed, Failure

# Any other error means that this worker has no verified release to give.
_STATUSES = ((UsageError, 400), (NotFound, 404), (InvalidInput, 422))
_HINTS = {503: "See /v1/status and the server's log."}
SEE_OPENAPI = "/openapi.json describes each route."


class Refusal(Exception):
    """A failure that only HTTP has."""

    def __init__(self, status: int, code: str, message: str, hint: str, *headers: tuple[bytes, bytes]) -> None:
        self.status = status
        self.failure = Failure(code, message, None, hint)
        self.headers = headers

    @classmethod
    def of(cls, error: CatalogError) -> "Refusal":
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 503)
        refusal = cls(status, error.code, error.message, error.hint or _HINTS.get(status, SEE_OPENAPI))
        refusal.failure.place = error.place
        return refusal

    @property
    def body(self) -> bytes:
        return msgspec.json.encode(Failed(self.failure))
