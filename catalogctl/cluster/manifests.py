"""Builds Kubernetes objects, and writes them as YAML with the same bytes for the same input."""

from collections.abc import Iterable, Mapping
from typing import Any

from catalogctl.source.yaml_text import yaml_text

KubeObject = dict[str, Any]

MANAGED_BY = {"app.kubernetes.io/managed-by": "catalogctl"}


def kube_object(
    api_version: str, kind: str, name: str, namespace: str | None = None, labels: dict[str, str] = MANAGED_BY
) -> KubeObject:
    """Returns an object's type and metadata. The caller adds its other fields with `|`."""
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(labels)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def manifests_text(manifests: Iterable[Mapping[str, Any]]) -> str:
    return "---\n".join(map(yaml_text, manifests))
