"""Builds the OpenAPI description of the API from its table of routes."""

import json
from functools import cache
from typing import Any

import msgspec

from catalogctl.server.api.routes import ROUTES, ApiRoute
from catalogctl.server.api.schemas import Failed, ResolveQuery

_FAILURES = {
    400: "The query or body is malformed.",
    401: "The server has a token, and the request does not.",
    403: "The server has no token, and the request names another host or comes from a web page.",
    404: "Nothing is promoted there, or that digest is not being served.",
    413: "The query or body is past its limit.",
    422: "The request does not fit the release.",
    503: "No verified release can be served.",
}
_NAMES_A_RELEASE = [
    {"required": [name], "properties": {name: {"type": "string"}}} for name in ("bundle_digest", "product")
]


@cache
def openapi_text() -> str:
    """Returns the content of schemas/openapi.json."""
    types = [Failed, *(kind for route in ROUTES for kind in (route.input, route.output) if kind)]
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    schemas[ResolveQuery] = components.pop(ResolveQuery.__name__)
    for route in ROUTES:
        if route.input and route.method == "POST":
            components[route.input.__name__]["anyOf"] = _NAMES_A_RELEASE
    document = {
        "openapi": "3.1.0",
        "info": {"title": "catalogctl serve", "version": "1", "description": "Verified releases, over HTTP."},
        "security": [{"token": []}, {}],
        "paths": {route.path: {route.method.lower(): _operation(route, schemas)} for route in ROUTES},
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
    return json.dumps(document, indent=2) + "\n"


def _operation(route: ApiRoute, schemas: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    def content(kind: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type.partition(";")[0]: {"schema": schemas[kind]}}}

    operation: dict[str, Any] = {"operationId": route.name, "summary": route.summary}
    if route.is_probe:
        operation["security"] = []
    if route.input and route.method == "GET":
        query = schemas[route.input]
        operation["description"] = query["description"]
        operation["parameters"] = [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    elif route.input:
        operation["requestBody"] = {"required": True, **content(route.input)}
    failures = sorted((*route.failures, 403) if route.is_probe else (*route.failures, 401, 403))
    operation["responses"] = {
        "200": {"description": "Done.", **content(route.output, route.media_type)},
        **{str(status): {"description": _FAILURES[status], **content(Failed)} for status in failures},
    }
    return operation
