"""A loopback proxy in front of one registry, which delays, logs and breaks requests.

As a process: `python -m tests.support.proxy http://127.0.0.1:PORT --delay 0.025` prints its own URL. Then
`GET /_proxy/log` gives the count, depth and list of the requests so far, and `DELETE /_proxy/log` forgets them.
"""

import argparse
import json
import select
import socket
from collections.abc import Mapping

import urllib3

from tests.support.http_server import Answer, Exchange, LoopbackServer, error

_HOP_BY_HOP = {"connection", "expect", "keep-alive", "proxy-authorization", "transfer-encoding"}
_LOG_PATH = "/_proxy/log"


class Proxy(LoopbackServer):
    """Every request and tunnel goes to `upstream`, whatever host it names."""

    # The variables that a client needs in order to trust this proxy and log in to it.
    client_environment: Mapping[str, str] = {}

    def __init__(self, upstream, **options):
        super().__init__(**options)
        self._upstream = urllib3.util.parse_url(upstream)
        self._pool = urllib3.HTTPConnectionPool(self._upstream.host, self._upstream.port, maxsize=128, timeout=60)

    def __exit__(self, *details):
        super().__exit__(*details)
        self._pool.close()

    def in_front_of(self, location):
        """The same location, reached through this proxy."""
        return location.replace(f"http://{self._upstream.netloc}", self.url)

    def admit(self, method, path, *rest):
        if path != _LOG_PATH:
            return super().admit(method, path, *rest)
        fields = ("method", "path", "status", "start", "end")
        requests = [{name: getattr(exchange, name) for name in fields} for exchange in self.log]
        report = {"count": len(requests), "depth": self.depth(), "requests": requests}
        if method == "DELETE":
            self.reset()
        return Exchange(0, method, path, *rest, 0.0), Answer(200, json.dumps(report).encode())

    def answer(self, exchange):
        if len(exchange.body) < int(exchange.headers.get("Content-Length", 0)):
            return error(400, "SIZE_INVALID", "the client went away")  # The registry would wait for the rest.
        # Host passes through, so the registry builds its absolute Locations on the proxy's address.
        headers = {name: value for name, value in exchange.headers.items() if name.lower() not in _HOP_BY_HOP}
        path = exchange.path if exchange.path.startswith("/") else urllib3.util.parse_url(exchange.path).request_uri
        try:
            reply = self._pool.urlopen(
                exchange.method,
                path,
                exchange.body or None,
                headers,
                retries=False,
                redirect=False,
                decode_content=False,
            )
        except urllib3.exceptions.HTTPError as failure:
            return error(502, "UNKNOWN", str(failure))
        headers = {name.title(): value for name, value in reply.headers.items() if name.lower() not in _HOP_BY_HOP}
        for name in headers.keys() & {"Location", "Link"}:
            headers[name] = self.in_front_of(headers[name])
        return Answer(reply.status, reply.data, headers)

    def tunnel(self, connection):
        with socket.create_connection((self._upstream.host, self._upstream.port)) as upstream:
            other = {connection: upstream, upstream: connection}
            while not self.stopping.is_set():
                for side in select.select(list(other), [], [], 0.1)[0]:
                    if not (data := side.recv(65536)):
                        return
                    other[side].sendall(data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upstream")
    parser.add_argument("--delay", type=float, default=0.0, help="seconds added to each request")
    parser.add_argument("--port", type=int, default=0)
    arguments = parser.parse_args()
    with Proxy(arguments.upstream, delay=arguments.delay, port=arguments.port) as proxy:
        print(proxy.url, flush=True)
        proxy.stopping.wait()
