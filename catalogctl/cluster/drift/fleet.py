"""Finds and asks the workers that a command was pointed at: URLs, the pods of a cluster, or both."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from catalogctl.cluster.drift.pods import pod_target
from catalogctl.cluster.drift.report import WorkerReport, WorkerTarget
from catalogctl.cluster.drift.worker_client import TIMEOUT_SECONDS, ask
from catalogctl.cluster.placement import PRODUCT_LABEL, Placement, placement_of
from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value
from catalogctl.util.concurrency import gather

if TYPE_CHECKING:
    from lightkube import Client

_URL = re.compile(r"https?://(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(?::([0-9]{1,5}))?(?:/[A-Za-z0-9._~%:/-]*)?")


class WorkerReports(Value):
    """The reports from asking every worker once."""

    reports: Sequence[WorkerReport]
    # These are what the cluster's namespaces serve, whether or not they have pods.
    placements: frozenset[Placement] = frozenset()


class Fleet:
    def __init__(
        self,
        urls: Sequence[str] = (),
        cluster: "Client | None" = None,
        token: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._urls = list(dict.fromkeys(map(_worker_url, urls)))
        self._cluster = cluster
        self._token = token
        self._timeout = timeout

    def ask(self, products: Collection[str] | None = None) -> WorkerReports:
        """Asks every worker for its status now. In a cluster, only the pods of `products` are asked."""
        placements, pods = _in_cluster(self._cluster, products) if self._cluster else (frozenset(), [])
        named = [WorkerTarget(name=url, url=url) for url in self._urls]
        return WorkerReports(ask([*named, *pods], self._token, self._timeout), placements)


def _worker_url(text: str) -> str:
    match = _URL.fullmatch(text)
    if not match or not 0 < int(match[1] or 80) <= 65_535:
        # What stands before an @ or after a ? may be a credential.
        shown = "a worker's URL" if re.search("[@?#]", text) else repr(text)
        hint = "Write it like http://10.0.0.7:8470. The token goes in CATALOG_SERVE_TOKEN."
        raise UsageError(f"{shown} is not http://HOST:PORT or https://HOST:PORT", hint=hint)
    return text.rstrip("/").removesuffix("/v1/status")


def _in_cluster(client: "Client", products: Collection[str] | None) -> tuple[frozenset[Placement], list[WorkerTarget]]:
    from lightkube.operators import exists
    from lightkube.resources.core_v1 import Namespace, Pod

    from catalogctl.cluster.kube import kube_errors

    def targets(namespace: str) -> list[WorkerTarget]:
        pods = (pod.to_dict() for pod in client.list(Pod, namespace=namespace, chunk_size=500))
        return [target for pod in pods if (target := pod_target(pod, placements))]

    with kube_errors():
        namespaces = (item.to_dict()["metadata"] for item in client.list(Namespace, labels={PRODUCT_LABEL: exists()}))
        placements = {
            metadata["name"]: placement
            for metadata in namespaces
            if (placement := placement_of(metadata.get("labels")))
            and (products is None or placement.product in products)
        }
        # Pods are listed by namespace, so that a product's team needs no right to list anyone else's pods.
        found = gather(partial(targets, namespace) for namespace in placements)
    return frozenset(placements.values()), [target for some in found for target in some]
