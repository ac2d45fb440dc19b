"""Lists the API's routes. Both the server and the OpenAPI description are made from this table."""

from typing import Any, NamedTuple

from catalogctl.runtime.status import Status
from catalogctl.server.api import schemas


class ApiRoute(NamedTuple):
    method: str
    path: str
    # This is the operation's id, and the name of the method of `ApiHandlers` that answers it.
    name: str
    summary: str
    output: Any
    # This is the query of a GET, or the body of a POST.
    input: type[schemas.ApiInput] | None = None
    failures: tuple[int, ...] = ()
    # A probe needs no token.
    is_probe: bool = False
    media_type: str = "application/json"


_QUERY_FAILURES = (400, 404, 413, 503)
_BODY_FAILURES = (400, 404, 413, 422, 503)

# fmt: off
ROUTES = (
    ApiRoute("GET", "/v1/resolve", "resolve", "The release for one request.",
             input=schemas.ResolveQuery, output=schemas.Resolved, failures=_QUERY_FAILURES),
    ApiRoute("POST", "/v1/request", "request", "The body of a provider's API call.",
             input=schemas.RequestQuestion, output=schemas.Assembled, failures=_BODY_FAILURES),
    ApiRoute("POST", "/v1/authorize", "authorize", "Whether a tool call may run.",
             input=schemas.AuthorizeQuestion, output=schemas.Authorized, failures=_BODY_FAILURES),
    ApiRoute("POST", "/v1/score", "score", "Record a score for the shadow comparison.",
             input=schemas.ScoreQuestion, output=schemas.Scored, failures=_BODY_FAILURES),
    ApiRoute("POST", "/v1/reload", "reload", "Read the policy and every label now. A failure is in `problems`.",
             output=Status),
    ApiRoute("GET", "/v1/status", "status", "What this worker serves, and why.",
             output=Status),
    ApiRoute("GET", "/metrics", "metrics", "Metrics for Prometheus.",
             output=str, media_type="text/plain; version=0.0.4; charset=utf-8"),
    ApiRoute("GET", "/healthz", "healthz", "Whether the process answers.",
             output=schemas.Health, is_probe=True),
    ApiRoute("GET", "/readyz", "readyz", "Whether a release is loaded.",
             output=schemas.Health, failures=(503,), is_probe=True),
    ApiRoute("GET", "/openapi.json", "openapi", "This description.",
             output=dict[str, Any]),
)
# fmt: on
