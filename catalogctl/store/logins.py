"""Keeps the credentials for one registry, and looks them up again when the registry refuses them."""

import time
from contextlib import suppress

from urllib3.util import Url

from catalogctl.model.errors import CatalogError
from catalogctl.store.cloud_identity import cloud_credentials
from catalogctl.store.credentials import ANONYMOUS, Credentials, config_files, credentials_for, login_path
from catalogctl.store.transport import Transport
from catalogctl.util.concurrency import SingleFlight

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 30.0


class _Login:
    """The credentials that some repositories share, and when they may be looked up again."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.pause = 0.0
        self.reloaded_at = 0.0  # This is wall-clock time, because the monotonic clock stops while a machine sleeps.


class Logins:
    """A lookup can run a program or call a cloud, so those that do not help come ever more seldom."""

    def __init__(self, transport: Transport, root: Url, host: str) -> None:
        self._transport = transport
        self._root = root
        self._host = host
        self._paths: dict[str, str] = {}  # This has the `login_path` of each repository.
        self._by_path: dict[str, _Login] = {}
        self._file_versions: list[tuple[int, int, int]] | None = None
        self._cloud_error: CatalogError | None = None
        self._loading = SingleFlight[_Login]()
        self._reloading = SingleFlight[Credentials | None]()

    def credentials(self, repository: str) -> Credentials:
        """Returns the credentials to try first. A public repository needs no cloud identity, so none is asked for."""
        return self._login(repository).credentials

    def reload(self, repository: str, refused: Credentials) -> Credentials | None:
        """Returns what a new lookup finds, which may be `refused` again, or None if it is too soon for one."""
        if (versions := _file_versions()) != self._file_versions:
            self._paths, self._by_path, self._file_versions = {}, {}, versions
        login = self._login(repository)

        def look_up() -> Credentials | None:
            if login.credentials not in (refused, ANONYMOUS):
                return login.credentials
            if 0 <= time.time() - login.reloaded_at < login.pause:
                return None
            self._cloud_error = None
            try:
                login.credentials = credentials_for(self._host, repository) or self._from_cloud() or login.credentials
            finally:
                login.reloaded_at = time.time()
                login.pause = min(2 * login.pause or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            return login.credentials

        return self._reloading.run((login, refused), look_up)

    def note_accepted(self, repository: str) -> None:
        """Notes that a new lookup has helped, so that the next need not wait."""
        self._login(repository).pause = 0.0

    def hint(self, repository: str) -> str:
        """Returns what to do about a refusal."""
        login = self._by_path.get(self._paths.get(repository, ""))
        if error := self._cloud_error:
            return f"Docker has no credentials for {self._host}, and {error} Or run `docker login {self._host}`."
        if login and login.credentials == ANONYMOUS:
            return f"Docker has no credentials for {self._host}: run `docker login {self._host}`."
        return f"Check that the repository exists and that your account may use it, or run `docker login {self._host}`."

    def _login(self, repository: str) -> _Login:
        if self._file_versions is None:
            self._file_versions = _file_versions()
        path = self._paths.get(repository)
        if path is None:
            path = self._paths[repository] = login_path(self._host, repository)
        logins = self._by_path

        def load() -> _Login:
            if path not in logins:
                logins[path] = _Login(credentials_for(self._host, repository) or ANONYMOUS)
            return logins[path]

        return logins.get(path) or self._loading.run(path, load)

    def _from_cloud(self) -> Credentials | None:
        try:
            return cloud_credentials(self._root, self._transport)
        except CatalogError as error:
            self._cloud_error = error
            return None


def _file_versions() -> list[tuple[int, int, int]]:
    versions = []
    for path in config_files():
        with suppress(OSError):
            status = path.stat()
            versions.append((status.st_ino, status.st_mtime_ns, status.st_size))
    return versions
