"""Writes Kubernetes objects as YAML, with the same bytes for the same input."""

from collections.abc import Iterable, Mapping
from typing import Any

from catalogctl.source.yaml_text import yaml_text

Manifest = dict[str, Any]

MANAGED_BY = {"app.kubernetes.io/managed-by": "catalogctl"}


def manifests_text(manifests: Iterable[Mapping[str, Any]]) -> str:
    return "---\n".join(map(yaml_text, manifests))
