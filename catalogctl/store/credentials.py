"""Finds the credentials for a registry in Docker's config.json and its credential helpers."""

import base64
import os
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
from oras.defaults import registry as docker_hub

from catalogctl.model.errors import Denied
from catalogctl.model.pasted_private_keys import refuse_key_text
from catalogctl.util.files import disk_errors

HELPER_SECONDS = 30.0

DOCKER_HUB_API: str = docker_hub.default_v2_registry["host"]
DOCKER_HUB_HOSTS = frozenset({docker_hub.index_name, docker_hub.index_hostname, DOCKER_HUB_API})


@dataclass(frozen=True, repr=False)
class Credentials:
    user: str = ""
    password: str = ""
    identity_token: str = ""

    @property
    def basic(self) -> str | None:
        """Returns the Authorization header for Basic authentication, or None if there is no password."""
        pair = f"{self.user}:{self.password}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}" if self.password else None


class _DockerLogin(msgspec.Struct):
    auth: bytes | None = None
    username: str | None = None
    password: str | None = None
    identitytoken: str | None = None


class _DockerConfig(msgspec.Struct, rename="camel"):
    auths: dict[str, msgspec.Raw] | None = None
    cred_helpers: dict[str, str] | None = None
    creds_store: str | None = None


class _HelperOutput(msgspec.Struct, rename="pascal"):
    secret: str
    username: str = ""


def credentials_for(host: str) -> Credentials | None:
    """Returns the credentials from the host's own helper or else the default one, and failing that from `auths`."""
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")  # noqa: PTH111
    refuse_key_text(folder, "DOCKER_CONFIG")
    path = Path(folder, "config.json")
    server: str = docker_hub.index_server if host in DOCKER_HUB_HOSTS else host
    try:
        with disk_errors(path):
            text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        config = msgspec.json.decode(text.strip() or "{}", type=_DockerConfig)
        helpers = [name for key, name in (config.cred_helpers or {}).items() if _host_in(key) == _host_in(server)]
        helper = helpers[0] if helpers else config.creds_store
        if helper and (found := _ask_helper(helper, server)):
            return found
        auths = config.auths or {}
        keys = sorted((key for key in auths if _host_in(key) == _host_in(server)), key=lambda key: key != server)
        for key in keys:
            if found := _from_login(msgspec.json.decode(auths[key], type=_DockerLogin)):
                return found
        return None
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
        raise Denied(
            f"Docker's configuration cannot be read: {cause}",
            place=str(path),
            hint=f"Repair the file, or remove it and run `docker login {host}`.",
        ) from None


def _host_in(key: str) -> str:
    host = re.sub(r"^https?://", "", key.lower()).partition("/")[0].removesuffix(":443")
    return DOCKER_HUB_API if host in DOCKER_HUB_HOSTS else host


def _from_login(login: _DockerLogin) -> Credentials | None:
    user, password = login.username or "", login.password or ""
    if login.auth:
        user, _, password = login.auth.decode().rstrip("\r\n").partition(":")
    return Credentials(user, password, login.identitytoken or "") if password or login.identitytoken else None


def _ask_helper(name: str, server: str) -> Credentials | None:
    """Runs a credential helper. Its output can hold the secret, so no error message quotes it."""
    import subprocess  # Few commands need it, and it is slow to import.

    program = f"docker-credential-{name}"

    def failure(cause: str) -> Denied:
        return Denied(
            f"the credential helper {program!r} {cause}",
            hint=f"Check it with `echo {server} | {program} get`, or take it out of Docker's config.json.",
        )

    if not re.fullmatch(r"[\w.-]+", name):
        raise Denied(f"{name!r} is not the name of a credential helper", hint="Correct it in Docker's config.json.")
    try:
        done = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=HELPER_SECONDS)
    except subprocess.TimeoutExpired:
        raise failure(f"did not answer in {HELPER_SECONDS:g} s") from None
    except OSError as error:
        raise failure(f"cannot be run: {(error.strerror or '').lower()}") from None
    if done.returncode:
        if b"credentials not found" in done.stdout + done.stderr:
            return None
        raise failure(f"failed with exit code {done.returncode}")
    try:
        answer = msgspec.json.decode(done.stdout, type=_HelperOutput)
    except (msgspec.MsgspecError, UnicodeDecodeError):
        raise failure("did not print a user name and a secret") from None
    if not answer.secret:
        return None
    if answer.username == "<token>":
        return Credentials(identity_token=answer.secret)
    return Credentials(answer.username, answer.secret)
