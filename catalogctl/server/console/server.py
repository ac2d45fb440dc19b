"""HTTP on loopback: who may ask, and the headers that confine the page."""

import json
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec

from catalogctl.model.errors import CatalogError, Conflict, Unreachable, UsageError
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.server.api.access import Access, Address, is_loopback
from catalogctl.server.api.refusals import Refusal
from catalogctl.session.documents import Failure

_MAX_BODY_BYTES = 2 * MAX_FILE_BYTES
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_USE_THE_LINK = "Open the link that `catalogctl console` printed when it started."


def loopback_address(text: str) -> Address:
    address = Address.parse(text)
    if not is_loopback(address.host):
        raise UsageError(
            f"the console signs with your key, so it listens only on loopback, and {address} is not",
            hint="Listen on 127.0.0.1, and reach it from elsewhere with `ssh -L`.",
        )
    return address


class Server(ThreadingTCPServer):
    """`answer` takes a route's name and a request's body."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: Address, answer: Callable[[str, bytes], Any]) -> None:
        token = secrets.token_urlsafe(32)
        self.answer = answer
        self.same_origin, self.bearer = Access(address, None), Access(address, token)
        self.pages = {
            f"/{file.name}": (kind, file.read_bytes())
            for file in (files(__package__) / "static").iterdir()
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }
        self.pages["/"] = self.pages["/index.html"]
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            cause = (error.strerror or str(error)).lower()
            raise CatalogError(cause, place=str(address), hint="Choose another address to listen on.") from None
        self.origin = f"http://{address._replace(port=self.server_address[1])}"
        # A browser sends no fragment, so the token is in no request line and no log.
        self.link = f"{self.origin}/#token={token}"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self._respond(self._page)

    def do_POST(self) -> None:
        self._respond(self._call)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal keeps showing the link."""

    def _page(self) -> tuple[str, bytes]:
        # The files hold nothing of the catalog, and a link to them may be followed from anywhere.
        self._check(self.server.same_origin, "host")
        if self.path not in self.server.pages:
            raise Refusal(404, "not-found", "there is no such page", _USE_THE_LINK)
        return self.server.pages[self.path]

    def _call(self) -> tuple[str, bytes]:
        self._check(self.server.same_origin, "host", "origin", "sec-fetch-site")
        self._check(self.server.bearer, "authorization")
        length = self.headers.get("content-length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MAX_BODY_BYTES):
            raise Refusal(413, "too-large", f"a request holds at most {_MAX_BODY_BYTES:,} bytes", "Send less.")
        answer = self.server.answer(self.path.removeprefix("/api/"), self.rfile.read(int(length)))
        return "application/json", _encoded(answer)

    def _check(self, access: Access, *names: str) -> None:
        headers = [(name.encode(), self.headers[name].encode("latin-1")) for name in names if name in self.headers]
        try:
            access.check(headers, is_probe=False)
        except Refusal as refusal:
            refusal.failure.hint = _USE_THE_LINK
            raise

    def _respond(self, work: Callable[[], tuple[str, bytes]]) -> None:
        status, kind = 200, "application/json"
        try:
            kind, body = work()
        except Refusal as refusal:
            status, body = refusal.status, refusal.body
        except CatalogError as error:
            status = 503 if isinstance(error, Unreachable) else 409 if isinstance(error, Conflict) else 422
            body = _encoded({"error": Failure.of(error)})
        except Exception:
            logging.getLogger("catalogctl").exception("A request failed")
            status, body = 500, Refusal(500, "bug", "the console failed", "See its terminal, and report it.").body
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _encoded(value: Any) -> bytes:
    return json.dumps(msgspec.to_builtins(value)).encode()
