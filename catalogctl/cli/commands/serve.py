import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import ServiceSession
from catalogctl.cli.report import Report
from catalogctl.cli.server_setup import log_to_stderr, named_policy
from catalogctl.cli.terminal import OK
from catalogctl.model.errors import UsageError
from catalogctl.runtime.resolver import Resolver
from catalogctl.runtime.resolver_arguments import open_fallback
from catalogctl.server.api.preload import Preloader
from catalogctl.server.guards import Access
from catalogctl.session.json_documents import JsonDocument
from catalogctl.session.session import Session
from catalogctl.util.address import Address


class ServeOutput(JsonDocument):
    url: str


def command(
    invocation: Invocation,
    session: ServiceSession,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 takes a free one.")] = "127.0.0.1:8470",
    ttl: Annotated[float, typer.Option(metavar="SECONDS", help="How often labels and policy are read again.")] = 10,
    preload: Annotated[
        list[str] | None,
        typer.Option(metavar="REF", help="Be ready once PRODUCT, or PRODUCT/CELL:LABEL, is loaded. May be repeated."),
    ] = None,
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
) -> Report[ServeOutput]:
    """Without --preload it loads every product that is in production. A bundle that needs other handlers, weights or
    another image than those named is not served. Off loopback it needs a token.

    Example:
      catalogctl serve --trust trust.yaml --preload support-agent/us-east --ttl 5
    """
    # This needs the extra `serve`.
    from catalogctl.server.api.server import serve

    address = Address.parse(listen)
    token = token_file.read_text("utf-8-sig", "replace") if token_file else os.environ.get("CATALOG_SERVE_TOKEN")
    access = Access(address, token and token.strip())
    trust = named_policy(session.locations.trust, ttl)

    def announce(url: str) -> None:
        log_to_stderr()
        invocation.announce(f"Listening on {url}")

    with Resolver(
        session.store.location,
        trust=trust,
        ttl=ttl,
        handlers=handlers or None,
        variables=variables or None,
        weight_digest=weight_digest,
        serving_image=serving_image,
        app_image=app_image,
        engine=dict(map(_setting, engine)) if engine else None,
        fallback=fallback,
        settle=session.reader.settle,
    ) as resolver:
        known = () if preload else _known_products(session, fallback)
        preloader = Preloader(resolver, preload or (), known, session.store.products)
        url = serve(resolver, preloader, address, access, announce)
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
    return {*session.memory.products(), *session.policy.document.get("products", ()), *(in_fallback or ())}
