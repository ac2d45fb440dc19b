"""Decides which pods are workers, and at which URL each is asked."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any

from catalogctl.cluster.drift.report import EngineSpec, WorkerTarget
from catalogctl.cluster.placement import (
    CLASS_LABEL,
    INFERENCE,
    NO_PORT,
    ROLE_LABEL,
    SHADOW_LABEL,
    STATUS_PORT,
    TOOL_RUNNER,
    WEIGHT_DIGEST,
    Placement,
)

Pod = dict[str, Any]

DEFAULT_PORT = 8470


def pod_name(pod: Pod) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def pod_target(pod: Pod, placements: Mapping[str, Placement]) -> WorkerTarget | None:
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
