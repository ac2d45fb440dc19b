import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Annotated

import typer

from catalogctl.cli.options import (
    Directory,
    IdentityToken,
    InCluster,
    Json,
    Key,
    Keyless,
    Kubeconfig,
    KubeContext,
    Products,
    Registry,
    SigstoreConfig,
    Trust,
    Workers,
)
from catalogctl.cli.report import Document, Report
from catalogctl.cli.services import log_to_stderr
from catalogctl.cli.terminal import OK, Terminal
from catalogctl.cli.workspace import Workspace


class Output(Document):
    # Without the token.
    url: str
    read_only: bool


def command(
    ctx: typer.Context,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="On loopback. Port 0 is any.")] = "127.0.0.1:0",
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible API, for the playground.")
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Load no key, and change nothing.")] = False,
    products: Products = None,
    workers: Workers = None,
    cluster: InCluster = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    sigstore_config: SigstoreConfig = None,
    as_json: Json = False,
) -> Report:
    """It signs with your key, through the same lint and gates as the commands. With no key it is read-only. Whoever
    has the printed link can act as you until it stops.

    Example:
      catalogctl console --key keys/operator.key --endpoint http://127.0.0.1:8000/v1
    """
    from catalogctl.server.console.endpoint import Endpoint
    from catalogctl.server.console.routes import answer
    from catalogctl.server.console.server import ConsoleServer, loopback_address
    from catalogctl.server.console.visit import Launch

    workspace, address = Workspace(ctx), loopback_address(listen)
    if endpoint:
        Endpoint(endpoint)
    # As in a dry run, a missing key is no error. Anything else that is wrong shows now, and not in the page.
    workspace.dry_run = True
    _ = workspace.reader, workspace.fleet
    signer = None if read_only else workspace.signer
    who = f"signs as {workspace.policy.party(signer.principal)}" if signer else "is read-only"
    launch = Launch(workspace, signer, endpoint, products or [])

    with ConsoleServer(address, partial(answer, launch)) as server, TemporaryDirectory() as private:
        log_to_stderr()
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            stream = sys.stderr if as_json else sys.stdout
            Terminal(stream).line(f"The console {who}. Ctrl-C stops it.")
            print(server.link, file=stream, flush=True)
            if not no_browser:
                _open_browser(server.link, Path(private, "console.html"))
            server.run_until_signal()
        signal.signal(signal.SIGTERM, before)
    return Report(Output(server.url, signer is None), lambda out: out.line(OK, " Stopped."))


def _open_browser(link: str, page: Path) -> None:
    """Through a private file, as other users can read a browser's arguments."""
    import webbrowser

    page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
    Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
