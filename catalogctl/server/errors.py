"""Maps errors to HTTP statuses, for every front end."""

from collections.abc import Mapping

from catalogctl.model.errors import CatalogError, Conflict, InvalidInput, NotFound, UsageError

_STATUSES = {UsageError: 400, NotFound: 404, Conflict: 409, InvalidInput: 422}


class HttpError(CatalogError):
    """A failure that exists only over HTTP, such as a missing token. It carries its own status and code."""

    def __init__(
        self, status: int, code: str, message: str, hint: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message, hint=hint)
        self.status = status
        self.code = code  # type: ignore[misc]
        self.headers = headers


def status_of(error: CatalogError) -> int:
    if isinstance(error, HttpError):
        return error.status
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status
    # What is left is not the caller's fault: the registry is unreachable, or what it holds does not verify.
    return 503


def error_fields(error: CatalogError, default_hint: str) -> dict[str, str | None]:
    """Returns what a response says about an error."""
    return {"code": error.code, "message": error.message, "place": error.place, "hint": error.hint or default_hint}
