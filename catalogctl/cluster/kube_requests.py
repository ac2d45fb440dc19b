"""Sends plain JSON requests to a Kubernetes API server. Unlike lightkube's calls, they also give the server's time."""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import httpx2
import msgspec
from lightkube import Client

from catalogctl.cluster.kube_client import PAGE_SIZE, checked, http_client
from catalogctl.cluster.manifests import KubeObject
from catalogctl.model.errors import Unreachable

_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_HINT = "Check the server's address, and any proxy in front of it."


class KubeAnswer(NamedTuple):
    body: Any
    # This is by the server's clock, rounded down to a whole second.
    sent_at: datetime


class KubeRequests:
    """Its methods raise what `kube_errors` and `ignore_lost_race` expect. Threads may share it."""

    def __init__(self, client: Client) -> None:
        self._http = http_client(client)

    def get(self, path: str) -> KubeAnswer:
        return _answer(self._http.get(path))

    def list(self, path: str, query: Mapping[str, str] | None = None, *, only_metadata: bool = False) -> KubeAnswer:
        """Returns the items of all pages, and the time of the last."""
        items: list[KubeObject] = []
        params = {**(query or {}), "limit": str(PAGE_SIZE)}
        while True:
            page, sent_at = _answer(
                self._http.get(path, params=params, headers=_ONLY_METADATA if only_metadata else None)
            )
            items += page.get("items") or ()
            if not page["metadata"].get("continue"):
                return KubeAnswer(items, sent_at)
            params["continue"] = page["metadata"]["continue"]

    def write(self, path: str, item: KubeObject, manager: str) -> None:
        """Creates the item in the collection at `path`, or replaces exactly the `resourceVersion` that it names."""
        metadata = item["metadata"]
        method, url = ("PUT", f"{path}/{metadata['name']}") if "resourceVersion" in metadata else ("POST", path)
        checked(self._http.request(method, url, json=item, params={"fieldManager": manager}))


def _answer(response: httpx2.Response) -> KubeAnswer:
    try:
        body = msgspec.json.decode(checked(response).content)
        sent_at = parsedate_to_datetime(response.headers["Date"]).astimezone(UTC)
        if isinstance(body["metadata"], dict):
            return KubeAnswer(body, sent_at)
    except (ValueError, LookupError, TypeError):
        pass
    raise Unreachable("the cluster's answer is not that of an API server", hint=_HINT)
