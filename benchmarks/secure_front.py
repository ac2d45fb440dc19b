"""Makes a registry on loopback look as a hosted one does: behind TLS and a token service."""

import ssl
from pathlib import Path

from tests.support.fake_registry import FakeRegistry, write_docker_config
from tests.support.private_ca import server_context
from tests.support.proxy import Proxy


class SecureFront(Proxy, FakeRegistry):
    """Asks for tokens and issues them as the fake registry does, and passes on each request that has a good one."""

    def __init__(self, upstream, folder):
        super().__init__(upstream, tls=server_context(folder))
        self.auth = "token"
        write_docker_config(folder, auths={self.host: {"auth": self.basic}})
        # A client of a hosted registry loads all of the system's authorities, which takes time.
        system = ssl.get_default_verify_paths().cafile
        authorities = folder / "authorities.pem"
        authorities.write_bytes((Path(system).read_bytes() if system else b"") + (folder / "ca.pem").read_bytes())
        self.client_environment = {"DOCKER_CONFIG": str(folder), "SSL_CERT_FILE": str(authorities)}

    def answer(self, exchange):
        if exchange.path.startswith("/token"):
            return FakeRegistry.answer(self, exchange)
        # The registry builds its Locations with this scheme.
        exchange.headers["X-Forwarded-Proto"] = "https"
        return self.challenge_for(exchange) or super().answer(exchange)
