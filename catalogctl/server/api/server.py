"""Runs the HTTP API of `catalogctl serve`."""

from collections.abc import Callable

from catalogctl.model.errors import missing_extra
from catalogctl.runtime.resolver import Resolver
from catalogctl.server.address import Address
from catalogctl.server.api.preload import Preloader
from catalogctl.server.guards import Access

try:
    from catalogctl.server.api.handlers import api_app
    from catalogctl.server.listener import Listener
except ImportError:
    raise missing_extra("serve", "serving over HTTP") from None

# A cached answer would hide a rollback.
_HEADERS = {"Cache-Control": "no-store"}


def serve(
    resolver: Resolver, preloader: Preloader, address: Address, access: Access, announce: Callable[[str], None]
) -> str:
    """Serves until SIGTERM or SIGINT, and returns the URL that it listened on."""
    with Listener(api_app(resolver, preloader, access), address, headers=_HEADERS) as listener:

        def on_start() -> None:
            announce(listener.url)
            preloader.start()

        try:
            listener.run_until_signal(on_start)
        finally:
            preloader.stop()
    return listener.url
