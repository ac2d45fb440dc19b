import signal
import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Annotated

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import (
    Products,
    SigningSession,
    WorkerOptions,
)
from catalogctl.cli.report import Report
from catalogctl.cli.server_setup import log_to_stderr
from catalogctl.cli.terminal import OK
from catalogctl.server.console.context import ConsoleConfig
from catalogctl.server.console.playground import Endpoint
from catalogctl.session.json_documents import JsonDocument


class ConsoleOutput(JsonDocument):
    # The URL leaves out the token.
    url: str
    read_only: bool


def command(
    invocation: Invocation,
    session: SigningSession,
    workers: WorkerOptions,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="On loopback. Port 0 is any.")] = "127.0.0.1:0",
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible API, for the playground.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Load no key, and change nothing.")] = False,
    products: Products = None,
) -> Report[ConsoleOutput]:
    """It signs with your key, through the same lint and gates as the commands. With no key it is read-only. Whoever
    has the printed link can act as you until it stops.

    Example:
      catalogctl console --key keys/operator.key --endpoint http://127.0.0.1:8000/v1
    """
    # This needs the extra `serve`.
    from catalogctl.server.console.server import ConsoleServer, loopback_address

    address = loopback_address(listen)
    if endpoint:
        Endpoint(endpoint)  # This raises for a malformed URL.
    # The policy, store and workers are opened now, so that a mistake shows in the terminal and not in the page.
    _ = session.reader, workers.fleet
    signer = None if read_only else session.signer
    who = f"signs as {session.policy.identify(signer.principal)}" if signer else "is read-only"
    config = ConsoleConfig(session, signer, endpoint, products or [], workers)

    with ConsoleServer(address, config) as server, TemporaryDirectory() as private:
        log_to_stderr()
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            invocation.announce(f"The console {who}. Ctrl-C stops it.\n{server.link}")
            if not no_browser:
                _open_browser(server.link, Path(private, "console.html"))
            server.run_until_signal()
        signal.signal(signal.SIGTERM, before)
    return Report(ConsoleOutput(server.url, signer is None), lambda out: out.line(OK, " Stopped."))


def _open_browser(link: str, page: Path) -> None:
    """Opens the link through a private file, as other users can read a browser's arguments."""
    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
    Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
