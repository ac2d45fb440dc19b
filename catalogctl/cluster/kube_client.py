"""Talks to the Kubernetes API: makes a client, maps its failures, and keeps a watched cache of one kind of object."""

import logging
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import yaml

from catalogctl.cluster.manifests import KubeObject
from catalogctl.model.errors import Denied, InvalidInput, Unreachable, UsageError, missing_extra
from catalogctl.util.address import is_loopback

try:
    import httpx2
    from lightkube import ApiError, Client, ConfigError, KubeConfig, SingleConfig
    from lightkube.config import client_adapter
    from lightkube.core.resource import Resource, api_info
except ImportError:
    raise missing_extra("cluster", "talking to Kubernetes") from None

log = logging.getLogger("catalogctl")

TIMEOUT_SECONDS = 10
# The server ends each watch after this long. So a longer silence means that the connection is dead.
_WATCH_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 2
PAGE_SIZE = 500
_GONE = 410


def connect(kubeconfig: Path | None, context: str | None = None) -> Client:
    """Returns a client without sending anything. With no kubeconfig it uses the pod's service account."""
    if kubeconfig is None and context:
        raise UsageError("--context needs a kubeconfig", hint="Name one with --kubeconfig.")
    with _kubeconfig_errors(kubeconfig):
        config = KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_service_account()
        chosen = config.get(context)
        return Client(chosen, timeout=httpx2.Timeout(TIMEOUT_SECONDS), trust_env=_may_use_proxy(chosen))


def http_client(client: Client) -> httpx2.Client:
    """Returns a plain HTTP client with the same server and login."""
    timeout, trust_env = httpx2.Timeout(TIMEOUT_SECONDS), _may_use_proxy(client.config)
    return client_adapter.Client(client.config, client_adapter.ConnectionParams(timeout=timeout, trust_env=trust_env))


def _may_use_proxy(config: SingleConfig | None) -> bool:
    """As with kubectl, a server on loopback is never asked through HTTPS_PROXY."""
    return not (config and is_loopback(urlsplit(config.cluster.server).hostname or ""))


def contexts_in(kubeconfig: Path) -> list[str]:
    with _kubeconfig_errors(kubeconfig):
        return list(KubeConfig.from_file(kubeconfig).contexts)


@contextmanager
def _kubeconfig_errors(kubeconfig: Path | None) -> Iterator[None]:
    try:
        yield
        return
    except (ConfigError, OSError) as error:
        cause = str(error)
    # These errors are not quoted, because the parser's message could include a credential.
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, AssertionError):
        cause = "it is not a kubeconfig with a cluster and a user"
    if kubeconfig is None:
        raise UsageError("no kubeconfig is named, and this is not a pod", hint="Name one with --kubeconfig.") from None
    raise InvalidInput(
        f"the kubeconfig cannot be used: {cause}", path=str(kubeconfig), hint="Check it with `kubectl config view`."
    ) from None


@contextmanager
def kube_errors() -> Iterator[None]:
    """Turns the errors of lightkube and httpx into Denied or Unreachable."""
    try:
        yield
    except ApiError as error:
        cause = f"the cluster answered {error.status.code}: {error.status.message}".rstrip(". \n")
        if error.status.code in (401, 403):
            raise Denied(cause, hint="Check the account's credentials and roles.") from None
        raise Unreachable(cause, hint="Check the API server and what is installed in it.") from None
    except (httpx2.HTTPError, OSError) as error:
        cause = f"the cluster did not answer: {str(error) or type(error).__name__}".rstrip(".")
        raise Unreachable(cause, hint="Check the server's address, the network and HTTPS_PROXY.") from None
    except ConfigError:
        raise Denied("the kubeconfig gave no credentials", hint="Check that kubectl works with it.") from None


@contextmanager
def ignore_lost_race() -> Iterator[None]:
    """Ignores a write that fails because someone else changed or deleted the object first. A watch will show that."""
    try:
        yield
    except ApiError as error:
        if error.status.code not in (404, 409):
            raise


class Informer:
    """Caches every object of one lightkube resource class, in all namespaces, as dicts that callers must not change.

    It starts at once. While the server is away it keeps what it has, and `error` says why.
    `labels` is a label selector. `on_change` takes no arguments.
    """

    def __init__(
        self,
        client: Client,
        kind: type[Resource],
        *,
        labels: str | None = None,
        on_change: Callable[[], object] | None = None,
    ) -> None:
        self.synced = False
        self.error: Unreachable | None = None
        info = api_info(kind)
        group, version = info.resource.group, info.resource.version
        self.plural = info.plural
        self._path = f"apis/{group}/{version}/{info.plural}" if group else f"api/{version}/{info.plural}"
        self._selector = {"labelSelector": labels} if labels else {}
        self._on_change = on_change or (lambda: None)
        self._objects: dict[tuple[str, str], KubeObject] = {}
        self._stopped = threading.Event()
        # lightkube's own watch has no read timeout, so a dead connection would hang it for ever.
        self._http = http_client(client)
        threading.Thread(target=self._follow, name=f"watch-{info.plural}", daemon=True).start()

    def items(self) -> list[KubeObject]:
        return list(self._objects.copy().values())

    def get(self, namespace: str | None, name: str) -> KubeObject | None:
        return self._objects.get((namespace or "", name))

    def stop(self) -> None:
        """Returns at once. The thread ends with its present request."""
        self._stopped.set()

    def _follow(self) -> None:
        pause = 0.1
        with self._http:
            while not self._stopped.is_set():
                try:
                    with kube_errors():
                        version: str | None = self._list()
                        while version and not self._stopped.wait(0.05):
                            version = self._watch(version)
                            pause = 0.1
                except Unreachable as error:
                    if str(error) != str(self.error) and not self._stopped.is_set():
                        log.warning("%s are not followed: %s", self.plural, error)
                    self.error = error
                except Exception:
                    self.error = Unreachable("the cluster's answer could not be read")
                    log.exception("%s are not followed", self.plural)
                self._stopped.wait(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def _list(self) -> str:
        found: dict[tuple[str, str], KubeObject] = {}
        query = {**self._selector, "limit": str(PAGE_SIZE)}
        while True:
            page = msgspec.json.decode(checked(self._http.get(self._path, params=query)).content)
            found.update(map(_entry, page["items"] or ()))
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]
        self._objects, self.synced, self.error = found, True, None
        self._on_change()
        return str(page["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> str | None:
        """Applies one watch's events. Returns the version to watch from next, or None if a new list is needed."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        query |= {**self._selector, "resourceVersion": version}
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, read=_WATCH_SECONDS * 1.2)
        with self._http.stream("GET", self._path, params=query, timeout=timeout) as response:
            if response.status_code == _GONE:
                return None
            for event in _events(checked(response).iter_bytes()):
                if event["type"] == "ERROR" or self._stopped.is_set():
                    return None
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    key, item = _entry(event["object"])
                    if event["type"] == "DELETED":
                        self._objects.pop(key, None)
                    else:
                        self._objects[key] = item
                    self._on_change()
        return version


def checked(response: httpx2.Response) -> httpx2.Response:
    if not response.is_success:
        response.read()
        raise ApiError(request=response.request, response=response)
    return response


def _events(chunks: Iterable[bytes]) -> Iterator[Any]:
    """Yields one event for each line. httpx's `iter_lines` would also split at U+0085, which JSON strings may hold."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(msgspec.json.decode, lines)


def _entry(item: KubeObject) -> tuple[tuple[str, str], KubeObject]:
    metadata = item["metadata"]
    # This field is unused here, and is often half of an object's size.
    metadata.pop("managedFields", None)
    return (metadata.get("namespace", ""), metadata["name"]), item
