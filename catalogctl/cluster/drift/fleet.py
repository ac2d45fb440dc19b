"""Finds and asks the workers that a command was pointed at: URLs, the pods of a cluster, or both."""

import ipaddress
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from catalogctl.cluster.drift.worker_client import EngineSpec, WorkerReport, WorkerTarget, ask
from catalogctl.cluster.manifests import KubeObject
from catalogctl.cluster.placement import (
    CLASS_LABEL,
    INFERENCE,
    NO_PORT,
    PRODUCT_LABEL,
    ROLE_LABEL,
    SHADOW_LABEL,
    STATUS_PORT,
    TOOL_RUNNER,
    WEIGHT_DIGEST,
    Placement,
    placement_of,
)
from catalogctl.model.errors import UsageError
from catalogctl.model.value import Value
from catalogctl.util.concurrency import gather

if TYPE_CHECKING:
    from lightkube import Client

DEFAULT_PORT = 8470
_URL = re.compile(r"https?://(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(?::([0-9]{1,5}))?(?:/[A-Za-z0-9._~%:/-]*)?")


class WorkerReports(Value):
    """The reports from asking every worker once."""

    reports: Sequence[WorkerReport]
    # These are what the cluster's namespaces serve, whether or not they have pods.
    placements: frozenset[Placement] = frozenset()


class Fleet:
    def __init__(self, urls: Sequence[str], cluster: "Client | None", token: str | None) -> None:
        self._urls = list(dict.fromkeys(map(_worker_url, urls)))
        self._cluster = cluster
        self._token = token

    def ask(self, products: Collection[str] | None = None) -> WorkerReports:
        """Asks every worker for its status now. In a cluster, only the pods of `products` are asked."""
        placements, pods = _in_cluster(self._cluster, products) if self._cluster else (frozenset(), [])
        named = [WorkerTarget(name=url, url=url) for url in self._urls]
        return WorkerReports(ask([*named, *pods], self._token), placements)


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


def pod_name(pod: KubeObject) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def pod_target(pod: KubeObject, placements: Mapping[str, Placement]) -> WorkerTarget | None:
    """Returns the target for a ready worker in a configured namespace, and None for any other pod.

    A pod's author can choose the port that is asked, but never the host or the path.
    """
    metadata, status = pod["metadata"], pod.get("status") or {}
    placement = placements.get(metadata["namespace"])
    default_port = NO_PORT if _is_tool_runner(metadata.get("labels") or {}) else str(DEFAULT_PORT)
    annotations = metadata.get("annotations") or {}
    port = annotations.get(STATUS_PORT, default_port)
    ready = any((item.get("type"), item.get("status")) == ("Ready", "True") for item in status.get("conditions") or ())
    if not (placement and ready) or metadata.get("deletionTimestamp"):
        return None
    if port == NO_PORT:
        if WEIGHT_DIGEST not in annotations or metadata.get("labels", {}).get(ROLE_LABEL) != INFERENCE:
            return None
        images = tuple(container.get("image", "") for container in pod["spec"]["containers"])
        return WorkerTarget(pod_name(pod), None, placement, engine=EngineSpec(annotations[WEIGHT_DIGEST], images))
    if not (re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) <= 65_535):
        return WorkerTarget(pod_name(pod), None, placement, fault=f"its annotation {STATUS_PORT} is not a port")
    if not (host := _host(status.get("podIP") or "")):
        return WorkerTarget(pod_name(pod), None, placement, fault="it has no pod IP that may be asked")
    return WorkerTarget(pod_name(pod), f"http://{host}:{port}", placement)


def _is_tool_runner(labels: Mapping[str, str]) -> bool:
    role = labels.get(ROLE_LABEL)
    return role != INFERENCE and (role == TOOL_RUNNER or CLASS_LABEL in labels or SHADOW_LABEL in labels)


def _host(pod_ip: str) -> str | None:
    """Returns the address as a URL's host, or None if it is one that no pod has, such as a link-local one."""
    try:
        address = ipaddress.ip_address(pod_ip)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address.scope_id):
        return None
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        return None
    return f"[{address}]" if address.version == 6 else str(address)
