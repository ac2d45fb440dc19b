"""Finds the credentials for a registry in Docker's config.json, podman's auth.json and credential helpers."""

import base64
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from oras.defaults import registry as docker_hub

from catalogctl.model.errors import Denied
from catalogctl.model.pasted_private_keys import refuse_key_text
from catalogctl.util.files import disk_errors

T = TypeVar("T")

HELPER_SECONDS = 30.0

DOCKER_HUB_API: str = docker_hub.default_v2_registry["host"]
DOCKER_HUB_HOSTS = frozenset({docker_hub.index_name, docker_hub.index_hostname, DOCKER_HUB_API})


@dataclass(frozen=True, repr=False)
class Credentials:
    user: str = ""
    password: str = ""
    identity_token: str = ""  # The token service exchanges this for a token.
    registry_token: str = ""  # The registry takes this as it is.

    @classmethod
    def from_basic(cls, pair: bytes) -> Self:
        user, _, password = pair.decode().rstrip("\r\n\0").partition(":")
        return cls(user, password)

    @property
    def basic(self) -> str | None:
        """Returns the Authorization header for Basic authentication, or None if there is no password."""
        pair = f"{self.user}:{self.password}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}" if self.password else None


ANONYMOUS = Credentials()


class _DockerLogin(msgspec.Struct):
    auth: bytes | None = None
    username: str | None = None
    password: str | None = None
    identitytoken: str | None = None
    registrytoken: str | None = None


class _DockerConfig(msgspec.Struct):
    auths: dict[str, Any] | None = None
    credhelpers: dict[str, str] | None = None
    credsstore: str | None = None


class _HelperOutput(msgspec.Struct):
    secret: str
    username: str = ""


def config_files() -> list[Path]:
    """Returns the files that exist, in the order to search them: those that a variable names, Docker's, podman's."""
    environment, home = os.environ, Path(os.path.expanduser("~"))  # noqa: PTH111 (Path's raises with no home)
    for name in ("DOCKER_CONFIG", "REGISTRY_AUTH_FILE"):
        refuse_key_text(environment.get(name, ""), name)
    named = [Path(file)] if (file := environment.get("REGISTRY_AUTH_FILE")) else []
    podman = [Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json")]
    if runtime := environment.get("XDG_RUNTIME_DIR"):
        podman.insert(0, Path(runtime, "containers/auth.json"))
    elif hasattr(os, "getuid"):
        podman.insert(0, Path(f"/run/containers/{os.getuid()}/auth.json"))
    if folder := environment.get("DOCKER_CONFIG"):
        docker = Path(folder, "config.json")
        # A job that is given its own configuration must not fall back on the user's logins.
        paths = [docker, *named] if os.path.exists(docker) else [*named, *podman]  # noqa: PTH110
    else:
        paths = [*named, home / ".docker/config.json", *podman]
    return list(filter(os.path.exists, paths))  # Path's raises for a folder that belongs to another user.


def login_path(host: str, repository: str) -> str:
    """Returns the longest part of `repository` that has a login of its own. All with one such path share a login."""
    paths = [""]
    for file in config_files():
        with _reading(file, host) as config:
            paths += [path for path, _ in _logins_at(config, host) if _is_within(repository, path)]
    return max(paths, key=len)


def credentials_for(host: str, repository: str = "") -> Credentials | None:
    """Returns the credentials from the first file that has any for this repository."""
    elsewhere_on_host = []
    for file in config_files():
        with _reading(file, host) as config:
            if found := next(filter(None, _candidates(config, host, repository)), None):
                return found
            elsewhere_on_host += [_from_login(login) for _, login in _logins_at(config, host)]
    # Docker and crane ignore the path of a key, so `HOST/v2/` or another team's key serves when nothing else does.
    return next(filter(None, elsewhere_on_host), None)


def _candidates(config: _DockerConfig, host: str, repository: str) -> Iterator[Credentials | None]:
    """Yields what one file offers, best first, so that a helper runs only if it is needed."""
    server: str = docker_hub.index_server if host in DOCKER_HUB_HOSTS else host
    helpers = [name for key, name in (config.credhelpers or {}).items() if _split_key(key)[0] == _split_key(host)[0]]
    logins = [(path, login) for path, login in _logins_at(config, host) if _is_within(repository, path)]
    if helpers and helpers[0]:
        yield _ask_helper(helpers[0], server)
    yield from (_from_login(login) for path, login in logins if path)
    if config.credsstore and not helpers:
        yield _ask_helper(config.credsstore, server)
    yield from (_from_login(login) for path, login in logins if not path)


@contextmanager
def _reading(path: Path, host: str) -> Iterator[_DockerConfig]:
    """Reads a file. An entry is checked only when the block uses it, so that another host's cannot get in the way."""
    try:
        with disk_errors(path):
            text = path.read_text(encoding="utf-8-sig")
        yield _convert(msgspec.json.decode(text.strip() or "{}"), _DockerConfig)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
        raise Denied(
            f"Docker's configuration cannot be read: {cause}",
            place=str(path),
            hint=f"Repair the file, or remove it and run `docker login {host}`.",
        ) from None


def _convert(value: Any, struct: type[T]) -> T:
    """Converts a JSON object whose field names may be in any case, as they may for Go's decoder."""
    fields = msgspec.convert(value, dict[str, Any] | None) or {}
    return msgspec.convert({name.lower(): item for name, item in fields.items()}, struct)


def _logins_at(config: _DockerConfig, host: str) -> list[tuple[str, Any]]:
    """Returns the host's entries in `auths`, each with its path. Longer paths come first, then the exact key."""
    auths, exact = config.auths or {}, docker_hub.index_server if host in DOCKER_HUB_HOSTS else host
    keys = [key for key in auths if _split_key(key)[0] == _split_key(host)[0]]
    keys.sort(key=lambda key: (-len(_split_key(key)[1]), key != exact))
    return [(_split_key(key)[1], auths[key]) for key in keys]


def _split_key(key: str) -> tuple[str, str]:
    """Returns the host and the repository path of a key. A URL, such as `https://HOST/v1/`, names the whole host."""
    bare, is_url = re.subn(r"^https?://", "", key.lower())
    host, _, path = bare.partition("/")
    host = host.removesuffix(":443")
    return DOCKER_HUB_API if host in DOCKER_HUB_HOSTS else host, "" if is_url else path.strip("/")


def _is_within(repository: str, path: str) -> bool:
    return not path or f"{repository}/".startswith(f"{path}/")


def _from_login(entry: Any) -> Credentials | None:
    login = _convert(entry, _DockerLogin)
    basic = Credentials(login.username or "", login.password or "")
    if login.auth:
        basic = Credentials.from_basic(login.auth)
    if not (basic.password or login.identitytoken or login.registrytoken):
        return None
    if login.registrytoken and not is_usable_token(login.registrytoken):
        raise msgspec.ValidationError("`registrytoken` has spaces or control characters")
    return Credentials(basic.user, basic.password, login.identitytoken or "", login.registrytoken or "")


def is_usable_token(token: str) -> bool:
    """Returns whether a token can go in an HTTP header."""
    return bool(re.fullmatch(r"[!-~]+", token))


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
    # On Windows, only `which` finds a helper that is a .cmd file, as gcloud's is.
    command = [shutil.which(program) or program, "get"]
    try:
        done = subprocess.run(command, input=server.encode(), capture_output=True, timeout=HELPER_SECONDS)
    except subprocess.TimeoutExpired:
        raise failure(f"did not answer in {HELPER_SECONDS:g} s") from None
    except OSError as error:
        raise failure(f"cannot be run: {(error.strerror or '').lower()}") from None
    if done.returncode:
        if b"credentials not found" in done.stdout + done.stderr:
            return None
        raise failure(f"failed with exit code {done.returncode}")
    try:
        answer = _convert(msgspec.json.decode(done.stdout), _HelperOutput)
    except (msgspec.MsgspecError, UnicodeDecodeError):
        raise failure("did not print a user name and a secret") from None
    if not answer.secret:
        return None
    if answer.username == "<token>":
        return Credentials(identity_token=answer.secret)
    return Credentials(answer.username, answer.secret)
