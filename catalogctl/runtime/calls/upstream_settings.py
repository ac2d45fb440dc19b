"""Reads an upstream's URL and key, by the same rules for the gateway and for the in-process clients."""

import os
import re

from urllib3.util import Url, parse_url

from catalogctl.model.errors import UsageError
from catalogctl.request.wire.apis import PATHS

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "vllm": "VLLM_API_KEY"}
_PROVIDERS_BY_DOMAIN = {"api.openai.com": "openai", "api.anthropic.com": "anthropic"}


def upstream_provider(provider: str) -> str:
    """Returns the name under which a bundle's provider has its upstream and its key. OpenAI's two APIs share them."""
    return "openai" if provider == "openai-responses" else provider


def provider_key(provider: str) -> str | None:
    """Returns the key in the provider's usual variable, if that is set."""
    variable = KEY_VARIABLES[provider]
    return checked_key(os.environ.get(variable, ""), variable)


def provider_at(url: Url) -> str | None:
    """Returns the provider whose own host this is. That includes a region's, such as eu.api.openai.com."""
    host = f".{(url.host or '').rstrip('.')}"
    return next((name for domain, name in _PROVIDERS_BY_DOMAIN.items() if host.endswith(f".{domain}")), None)


def key_for(provider: str, url: Url) -> str | None:
    """Returns the provider's key for a URL that was named for it. Raises if the host is another provider's."""
    key, owner = provider_key(provider), provider_at(url)
    if key and owner and key != provider_key(owner):
        raise UsageError(
            f"{KEY_VARIABLES[provider]} would be sent to a host of {owner}",
            place=origin_of(url),
            hint=f"Name that URL for {owner}. To use its compatible API, set both variables to the key of {owner}.",
        )
    return key


def checked_key(key: str, name: str) -> str | None:
    """Returns a key that is fit for a header, or None for an empty one. Errors call it `name`."""
    key = key.strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise UsageError(f"{name} is not one word of printable ASCII", hint="Set it to the key alone, or unset it.")
    return key or None


def origin_of(url: Url) -> str:
    """Returns as much of an upstream's URL as may be shown. Some proxies take a key in the path."""
    return url._replace(path=None).url


def upstream_url(address: str, option: str, url_hint: str) -> Url:
    """Returns the URL to which each API's path is added. Errors name `option`, as `address` may hold a key."""
    try:
        url = parse_url(address)
    except ValueError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host or url.port == 0 or re.search(r"\s", address):
        raise UsageError(f"{option} is not an http or https URL", hint=url_hint)
    if url.auth or url.query or url.fragment:
        hint = f"Take it out. The key comes from {', '.join(KEY_VARIABLES.values())}."
        raise UsageError(f"{option} has a login, a query or a fragment", hint=hint)
    path = (url.path or "").rstrip("/")
    if path.endswith(tuple(PATHS.values())):
        raise UsageError(f"{option} is the URL of one route, and not of the API", hint=url_hint)
    # Compatible APIs also have paths such as /v1beta/openai and /api/v4.
    if not re.search(r"/v\d[a-z\d]*(/openai)?$", path):
        path += "/v1"
    return url._replace(path=path, query=None, fragment=None)
