"""The commands that listen until they are stopped: `serve`, `controller` and `console`."""

import logging
import os
import signal
import webbrowser
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Annotated, Any

import msgspec
import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import MovingSession, Products, ServiceSession, WorkerOptions
from catalogctl.cli.print_result import Report
from catalogctl.cli.server_log import log_to_stderr
from catalogctl.cli.server_memory import collect_garbage_regularly, share_one_heap
from catalogctl.cli.terminal import OK
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.model.errors import Unreachable, UsageError, missing_extra
from catalogctl.runtime.resolver import Resolver
from catalogctl.runtime.resolver_arguments import WorkerArguments, open_fallback
from catalogctl.server.api.preload import Preloader, tenants_named
from catalogctl.server.guards import Access
from catalogctl.server.span_export import exporting_spans
from catalogctl.session.json_documents import JsonDocument
from catalogctl.session.session import Session
from catalogctl.session.settings import Locations
from catalogctl.util.address import Address, is_loopback

log = logging.getLogger("catalogctl")

Ttl = Annotated[float, typer.Option(metavar="SECONDS", help="How often labels and policy are read again.")]


class ServeOutput(JsonDocument):
    url: str


def serve_command(
    invocation: Invocation,
    session: ServiceSession,
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="With --draft: the catalog; else the one here.")
    ] = None,
    draft: Annotated[
        bool, typer.Option("--draft", help="Serve the catalog's files, unsigned, with no key, registry or policy.")
    ] = False,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 takes a free one.")] = "127.0.0.1:8470",
    ttl: Ttl = 10,
    preload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REF",
            help="Serve only PRODUCT, or PRODUCT/CELL:LABEL, and be ready once it is loaded. May be repeated.",
        ),
    ] = None,
    upstreams: Annotated[
        list[str] | None,
        typer.Option(
            "--upstream", metavar="URL", help="Be a gateway to this model API, or PROVIDER=URL. May be repeated."
        ),
    ] = None,
    upstream_weights: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Skip each self-hosted model that has other weights.")
    ] = None,
    observe: Annotated[
        bool, typer.Option("--observe", help="Forward model calls unchanged, and only count how they differ.")
    ] = False,
    handlers: Annotated[
        list[str] | None,
        typer.Option("--handler", metavar="NAME", help="A tool handler that the application has. May be repeated."),
    ] = None,
    variables: Annotated[
        list[str] | None,
        typer.Option("--variable", metavar="NAME", help="A variable that the application supplies. May be repeated."),
    ] = None,
    weight_digest: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="The weights that the engine has.")
    ] = None,
    serving_image: Annotated[str | None, typer.Option(metavar="IMAGE", help="The image that the engine runs.")] = None,
    engine_digest: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="The engine's settings, as `export vllm` sums them up.")
    ] = None,
    app_image: Annotated[
        str | None, typer.Option(metavar="IMAGE", envvar="CATALOG_APP_IMAGE", help="The application's image.")
    ] = None,
    engine: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting that the engine has. May be repeated.")
    ] = None,
    fallback: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A copy of the registry, for a first start while it is down.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The token that callers must send; else CATALOG_SERVE_TOKEN.")
    ] = None,
    grace: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=3600,
            help="How long requests may go on after SIGTERM: 5, or 25 with --upstream.",
        ),
    ] = None,
) -> Report[ServeOutput]:
    """Without --preload it loads every product that is in production. A bundle that needs other handlers, weights or
    another image than those named is not served. Off loopback it needs a token. An upstream's key comes from
    OPENAI_API_KEY, ANTHROPIC_API_KEY or VLLM_API_KEY.

    Example:
      catalogctl serve --trust trust.yaml --preload support-agent/us-east --ttl 5
      catalogctl serve --trust trust.yaml --preload support-agent/us-east --upstream http://127.0.0.1:8000
      catalogctl serve --draft --upstream https://api.openai.com
    """
    # This needs the extra `serve`.
    from catalogctl.server.api.server import serve
    from catalogctl.server.gateway.options import gateway_options

    share_one_heap()
    address = Address.parse(listen)
    token = token_file.read_text("utf-8-sig", "replace") if token_file else os.environ.get("CATALOG_SERVE_TOKEN")
    access = Access(address, token and token.strip())
    if folder and not draft:
        raise UsageError(f"serve takes the folder {folder} only with --draft", hint="Add --draft, or take it out.")
    if draft and fallback:
        raise UsageError("a draft is never served from a --fallback", hint="Take out --draft or --fallback.")
    catalog = Session(Locations(folder or session.locations.directory)).require_catalog() if draft else None
    # An author need not name the products, as a draft is the same in every cell unless its files say otherwise.
    products = preload or (catalog.products() if catalog else [])
    options = gateway_options(
        upstreams or (), products, only_observes=observe, listen=address, weights=upstream_weights
    )
    tenants = tenants_named(preload or ())
    if options and preload:
        preload = [str(cell) for cell in options.cells]
    # Only a gateway makes spans, so other servers are not stopped by variables that a platform sets in every pod.
    if options:
        invocation.cleanup.enter_context(exporting_spans())
    worker = WorkerArguments(
        handlers=handlers or None,
        variables=variables or None,
        weight_digest=weight_digest,
        serving_image=serving_image,
        engine_digest=engine_digest,
        engine_weights=upstream_weights,
        app_image=app_image,
        engine=dict(map(_setting, engine)) if engine else None,
    )

    def announce(url: str) -> None:
        collect_garbage_regularly()
        log_to_stderr()
        invocation.announce(f"Listening on {url}")
        if catalog:
            log.warning(
                "This is a draft: it serves the files in %s as they are saved, unsigned and ungated", catalog.root
            )

    if catalog:
        resolver = Resolver.from_source(catalog.root, **worker)
    else:
        trust = _named_policy(session.locations.trust, ttl)
        location, settle = session.store.location, session.settle_seconds()
        resolver = Resolver(location, trust=trust, ttl=ttl, fallback=fallback, settle=settle, **worker)
    with resolver:
        if catalog:
            preloader = Preloader(resolver, preload or (), products, lambda: None)
        else:
            known = () if preload else _known_products(session, fallback)
            preloader = Preloader(resolver, preload or (), known, partial(_listed_products, session, resolver), tenants)
        url = serve(resolver, preloader, address, access, announce, options=options, grace_seconds=grace)
    return Report(ServeOutput(url), lambda out: out.line(OK, " Stopped."))


def _setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if not (key and value):
        raise UsageError(f"--engine {text} is not KEY=VALUE", hint="Write it like --engine maxModelLen=8192.")
    try:
        return key, msgspec.json.decode(value)
    except ValueError:
        return key, value


def _known_products(session: Session, fallback: Path | None) -> set[str]:
    """Returns the products that are known even while the registry is down, or will not list its repositories."""
    shipped = open_fallback(fallback)
    in_fallback = shipped.products() if shipped else None
    in_policy = session.policy_file.document.get("products", ()) if session.policy_file else ()
    return {*session.memory.products(), *in_policy, *(in_fallback or ())}


def _listed_products(session: Session, resolver: Resolver) -> list[str]:
    """Returns the products that the published policy names, and those that the registry lists."""
    published = resolver._feed.published_products()
    try:
        return [*published, *(session.store.products() or ())]
    except Unreachable:
        if not published:
            raise
        return published


class ControllerOutput(JsonDocument):
    webhook_url: str
    metrics_url: str


def controller_command(
    invocation: Invocation,
    session: ServiceSession,
    # These two are lists only so that a second value is refused, and does not replace the first.
    kubeconfig: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The cluster; else the pod's service account.")
    ] = None,
    context: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A context of the kubeconfig.")] = None,
    ttl: Ttl = 10,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For the webhook. Off loopback it needs TLS.")
    ] = "127.0.0.1:8443",
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The webhook's certificate, read again when it changes.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    metrics_listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8471",
    worker_token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The workers' status token, or their token.")
    ] = None,
) -> Report[ControllerOutput]:
    """It serves every namespace that has the label catalog.corp/product. Several replicas may run at once.

    Example:
      catalogctl controller --trust trust.yaml --kubeconfig ~/.kube/config --tls-cert tls.crt --tls-key tls.key
    """
    try:
        from catalogctl.cluster.controller import Controller
        from catalogctl.cluster.drift.ask_workers import checked_token
        from catalogctl.cluster.kube_client import connect
        from catalogctl.server.controller import Certificate, serve
    except ImportError:
        raise missing_extra("cluster", "the controller") from None

    if len(kubeconfig or ()) > 1 or len(context or ()) > 1:
        raise UsageError("a controller serves one cluster, and several are named", hint="Run one in each cluster.")
    share_one_heap()
    address, metrics_address = Address.parse(listen), Address.parse(metrics_listen)
    trust = _named_policy(session.locations.trust, ttl)
    if bool(tls_cert) != bool(tls_key):
        raise UsageError("--tls-cert and --tls-key go together", hint="Give both.")
    if not tls_cert and not is_loopback(address.host):
        raise UsageError(f"{address} is not on loopback, so it needs TLS", hint="Give --tls-cert and --tls-key.")
    token = checked_token(worker_token_file.read_text("utf-8-sig", "replace") if worker_token_file else None)
    certificate = Certificate(tls_cert, tls_key) if tls_cert and tls_key else None
    labels = LabelCache(session.store, trust, session.memory, session.settle_seconds())
    client = connect(kubeconfig[0] if kubeconfig else None, context[0] if context else None)

    def announce(webhook: str, metrics: str) -> None:
        collect_garbage_regularly()
        invocation.announce(f"Listening on {webhook}\nMetrics on {metrics}")

    log_to_stderr()
    controller = Controller(client, labels, ttl, token)
    try:
        urls = serve(controller, address, metrics_address, certificate, announce)
    finally:
        controller.stop()
    return Report(ControllerOutput(*urls), lambda out: out.line(OK, " Stopped."))


class ConsoleOutput(JsonDocument):
    # The URL leaves out the token.
    url: str
    read_only: bool


def console_command(
    invocation: Invocation,
    session: MovingSession,
    workers: WorkerOptions,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="On loopback. Port 0 is any.")] = "127.0.0.1:0",
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="The model's API, for the playground.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Load no key, and change nothing.")] = False,
    products: Products = None,
) -> Report[ConsoleOutput]:
    """It signs with your key, through the same lint and gates as the commands. With no key it is read-only. Whoever
    has the printed link can act as you until it stops.

    Example:
      catalogctl console --key keys/operator.key --endpoint http://127.0.0.1:8000/v1
    """
    # These need the extra `serve`, and load the linter and much else that the other servers do without.
    from catalogctl.server.console.context import ConsoleConfig
    from catalogctl.server.console.playground.endpoint import Endpoint
    from catalogctl.server.console.server import ConsoleServer, loopback_address

    address = loopback_address(listen)
    if endpoint:
        Endpoint(endpoint)  # This raises for a malformed URL.
    # The policy, store and workers are opened now, so that a mistake shows in the terminal and not in the page.
    session.expect_undo()
    _ = session.reader, workers.fleet
    signer = None if read_only else session.signer
    who = f"signs as {session.policy.identify(signer.principal)}" if signer else "is read-only"
    config = ConsoleConfig(session, signer, endpoint, products or [], workers, canaries={})

    with ConsoleServer(address, config) as server, TemporaryDirectory() as private:
        collect_garbage_regularly()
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


def _named_policy(trust: Path | None, ttl: float) -> Path:
    """Checks --trust and --ttl, and returns the policy. A service never takes one from its working folder."""
    if trust is None:
        raise UsageError("no trust policy is named", hint="Name one with --trust or CATALOG_TRUST.")
    if not 0 < ttl <= 86_400:
        raise UsageError("--ttl is not a number of seconds above 0, up to a day", hint="Try --ttl 10.")
    return trust
