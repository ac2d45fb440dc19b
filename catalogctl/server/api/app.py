"""The ASGI application: check who asks, find the route, read the question, send the answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from catalogctl.model.errors import CatalogError
from catalogctl.server.api.access import Access
from catalogctl.server.api.openapi import openapi_text
from catalogctl.server.api.reading import Receive, parse_body, parse_query, read_body
from catalogctl.server.api.refusals import SEE_OPENAPI, Refusal
from catalogctl.server.api.routes import JSON, ROUTES
from catalogctl.server.api.service import Service

log = logging.getLogger("catalogctl")

Send = Callable[[dict[str, Any]], Awaitable[None]]

# A cached answer would hide a rollback.
_NO_STORE = (b"cache-control", b"no-store")


class App:
    def __init__(self, service: Service, access: Access) -> None:
        self._access = access
        self._routes = {route.path: route for route in ROUTES}
        self._handlers: dict[str, Callable[..., Awaitable[bytes]]] = {
            route.name: _openapi if route.name == "openapi" else getattr(service, route.name) for route in ROUTES
        }

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        try:
            body, media_type = await self._answer(scope, receive)
            status, headers = 200, [(b"content-type", media_type.encode())]
        except (Exception, asyncio.CancelledError) as error:
            refusal = _refusal(error)
            body, status, headers = refusal.body, refusal.status, [(b"content-type", JSON.encode()), *refusal.headers]
        headers += ((b"content-length", b"%d" % len(body)), _NO_STORE)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Mapping[str, Any], receive: Receive) -> tuple[bytes, str]:
        route, method = self._routes.get(scope["path"]), scope["method"]
        self._access.check(scope["headers"], route is not None and route.is_probe)
        if route is None:
            raise Refusal(404, "no-route", "there is no such route", SEE_OPENAPI)
        if method != route.method and (method, route.method) != ("HEAD", "GET"):
            allowed = (b"allow", route.method.encode())
            raise Refusal(405, "wrong-method", f"{route.path} takes {route.method}", SEE_OPENAPI, allowed)
        handler = self._handlers[route.name]
        if route.question is None:
            return await handler(), route.media_type
        if method != "POST":
            return await handler(parse_query(scope["query_string"], route.question)), route.media_type
        if scope["query_string"]:
            raise Refusal(400, "usage", f"{route.path} takes no query", "Put the fields in the body.")
        return await handler(parse_body(await read_body(receive), route.question)), route.media_type


async def _openapi() -> bytes:
    return openapi_text().encode()


def _refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, CatalogError):
        return Refusal.of(error)
    if isinstance(error, asyncio.CancelledError):
        return Refusal(503, "stopping", "the server is stopping", "Ask again.")
    log.error("A request failed", exc_info=error)
    return Refusal(500, "internal", "the server failed", "This is a bug. Report it with the server's log.")
