"""Finds the OIDC token that a keyless signer shows to the certificate authority. It never opens a browser."""

import os
import re
from pathlib import Path

from catalogctl.model.errors import Denied

TOKEN_HINT = (
    "Give a fresh OIDC token for the audience `sigstore` with --identity-token or SIGSTORE_ID_TOKEN. "
    "A GitHub Actions job needs `permissions: id-token: write` instead."
)

_JWT = re.compile(r"eyJ[\w-]*\.[\w-]+\.[\w-]*", re.ASCII)
_MAX_TOKEN_BYTES = 64 * 1024


def find_token(given: str | None) -> str:
    """Returns the current token. It is read each time, since CI and Kubernetes renew their tokens.

    `given` may be the token itself, so no error message quotes it.
    """
    if given is not None:
        token = _read_token(given).strip()
    else:
        token = (os.environ.get("SIGSTORE_ID_TOKEN") or _token_from_ci()).strip()
    if not _JWT.fullmatch(token):
        raise Denied("the identity token is not a JWT in UTF-8", hint=TOKEN_HINT)
    return token


def without_token(text: str, token: str) -> str:
    """Returns `text` with the token hidden, since a server's error may quote what it was sent."""
    for part in filter(None, token.split(".")):
        text = text.replace(part, "***")
    return text


def _read_token(given: str) -> str:
    if given.startswith("env://"):
        if not (value := os.environ.get(given.removeprefix("env://"))):
            raise Denied("the variable that --identity-token names is empty or not set", hint=TOKEN_HINT)
        return value
    if _JWT.fullmatch(given.strip()):
        return given
    try:
        with Path(given).open("rb") as file:
            return file.read(_MAX_TOKEN_BYTES).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise Denied(
            f"--identity-token is neither a JWT nor a file that can be read: {error.strerror}", hint=TOKEN_HINT
        ) from None


def _token_from_ci() -> str:
    from id import detect_credential

    try:
        token = detect_credential("sigstore")
    except Exception as error:  # The error's text can hold a token, so only its type is shown.
        raise Denied(f"CI gave no identity token ({type(error).__name__})", hint=TOKEN_HINT) from None
    if not token:
        raise Denied("there is no identity token to sign with", hint=TOKEN_HINT)
    return token
