"""The routes, as both the server and the OpenAPI file read them."""

from typing import Any, NamedTuple

from catalogctl.runtime.status import Status
from catalogctl.server.api import shapes

JSON = "application/json"


class Route(NamedTuple):
    method: str
    path: str
    name: str
    summary: str
    answer: Any
    # The query of a GET, or the body of a POST.
    question: type[shapes.Question] | None = None
    failures: tuple[int, ...] = ()
    # It needs no token.
    is_probe: bool = False
    media_type: str = JSON


_OF_A_QUERY = (400, 404, 413, 503)
_OF_A_BODY = (400, 404, 413, 422, 503)

# fmt: off
ROUTES = (
    Route("GET", "/v1/resolve", "resolve", "The release for one request.",
          shapes.Resolved, shapes.ResolveQuery, _OF_A_QUERY),
    Route("POST", "/v1/request", "request", "The body of a provider's API call.",
          shapes.Assembled, shapes.RequestQuestion, _OF_A_BODY),
    Route("POST", "/v1/authorize", "authorize", "Whether a tool call may run.",
          shapes.Authorized, shapes.AuthorizeQuestion, _OF_A_BODY),
    Route("POST", "/v1/score", "score", "Record a score for the shadow comparison.",
          shapes.Scored, shapes.ScoreQuestion, _OF_A_BODY),
    Route("POST", "/v1/reload", "reload", "Read the policy and every label now. A failure is in `problems`.", Status),
    Route("GET", "/v1/status", "status", "What this worker serves, and why.", Status),
    Route("GET", "/metrics", "metrics", "Metrics for Prometheus.",
          str, media_type="text/plain; version=0.0.4; charset=utf-8"),
    Route("GET", "/healthz", "healthz", "Whether the process answers.", shapes.Health, is_probe=True),
    Route("GET", "/readyz", "readyz", "Whether a release is loaded.", shapes.Health, failures=(503,), is_probe=True),
    Route("GET", "/openapi.json", "openapi", "This description.", dict[str, Any]),
)
# fmt: on
