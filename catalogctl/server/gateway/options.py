"""Reads the gateway's options, so that a mistake stops `serve` before it listens."""

import re
from collections.abc import Sequence

from urllib3.util import Url

from catalogctl.model.digests import is_digest
from catalogctl.model.errors import UsageError
from catalogctl.model.names import DEFAULT_CELL
from catalogctl.model.value import Value
from catalogctl.runtime.calls.upstream_settings import (
    KEY_VARIABLES,
    origin_of,
    provider_at,
    upstream_provider,
    upstream_url,
)
from catalogctl.runtime.refresh_attempt import EVERY_CELL
from catalogctl.runtime.resolver_arguments import preloaded
from catalogctl.server.api.preload import LoadedCell
from catalogctl.util.address import Address, is_loopback

_URL_HINT = "Write it like http://127.0.0.1:8000/v1, or openai=https://api.openai.com/v1."


class GatewayOptions(Value, kw_only=True):
    # These are by provider. The URL under None is for the provider of each release's own model.
    urls: dict[str | None, Url]
    # Each product has one.
    cells: Sequence[LoadedCell]
    only_observes: bool
    # If this is set, a self-hosted model with other weights counts as out of reach.
    weights: str | None = None


def gateway_options(
    upstreams: Sequence[str],
    products: Sequence[str],
    *,
    only_observes: bool,
    listen: Address,
    weights: str | None = None,
) -> GatewayOptions | None:
    """Returns what --upstream and --observe ask for, or None for no gateway. `products` are as for --preload."""
    if weights is not None and not (upstreams and is_digest(weights)):
        raise UsageError("--upstream-weights takes a whole digest, beside --upstream", hint="Write sha256:HEX.")
    if not upstreams:
        if only_observes:
            raise UsageError("--observe needs an upstream to forward to", hint="Add --upstream URL.")
        return None
    urls: dict[str | None, Url] = {}
    for text in upstreams:
        provider, url = _parse_upstream(text)
        if urls.setdefault(provider, url) != url:
            cause = f"--upstream gives two URLs for {provider}" if provider else "two --upstream URLs name no provider"
            raise UsageError(cause, hint="Give one for each provider, as PROVIDER=URL.")
        if _leads_to(url, listen):
            raise UsageError(
                f"--upstream {origin_of(url)} is this server itself", hint="Give the URL of the model's API."
            )
    return GatewayOptions(urls=urls, cells=_one_cell_each(products), only_observes=only_observes, weights=weights)


def _one_cell_each(preload: Sequence[str]) -> list[LoadedCell]:
    """Returns the one cell and label of each product. A model call names only its product, so there is no choice."""
    cells: dict[str, LoadedCell] = {}
    for product, cell, label in preloaded(preload):
        wanted = LoadedCell(product, DEFAULT_CELL if cell == EVERY_CELL else cell, label)
        if cells.setdefault(product, wanted) != wanted:
            raise UsageError(
                f"--preload names both {cells[product]} and {wanted}, and a model call cannot say which it means",
                hint="With --upstream, name each product once. Run another gateway for another cell or label.",
            )
    if not cells:
        raise UsageError("--upstream needs to know what to serve", hint="Add --preload PRODUCT/CELL.")
    return list(cells.values())


def _leads_to(url: Url, listen: Address) -> bool:
    host = "127.0.0.1" if url.host == "localhost" else (url.host or "").strip("[]")
    listens_everywhere = listen.host in ("0.0.0.0", "::")
    return url.port == listen.port and (host == listen.host or (listens_everywhere and is_loopback(host)))


def _parse_upstream(text: str) -> tuple[str | None, Url]:
    """Returns the provider, if one is named, and the URL to which each API's path is added."""
    named = re.fullmatch(r"([^:/=]*)=(.*)", text, re.DOTALL)
    provider, address = (upstream_provider(named[1]), named[2]) if named else (None, text)
    # No message here quotes the text, which may hold a key.
    if provider is not None and provider not in KEY_VARIABLES:
        hint = f"Write one of {', '.join(KEY_VARIABLES)} before the `=`. A compatible API goes by the one it follows."
        raise UsageError("--upstream names a provider that the gateway does not call", hint=hint)
    url = upstream_url(address, "--upstream", _URL_HINT)
    owner = provider_at(url)
    if owner and not provider and url.scheme != "https":
        raise UsageError(f"--upstream would send the key of {owner} in clear", hint="Write https://.")
    return provider or owner, url
