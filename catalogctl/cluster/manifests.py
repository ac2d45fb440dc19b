"""Fills in the YAML files in templates/, and writes manifests as YAML with the same bytes for the same input."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from catalogctl.source.yaml_text import yaml_text

KubeObject = dict[str, Any]

_PLACEHOLDER = re.compile(r"\$[a-z][a-z0-9_]*")


def from_template(template: str, /, **values: Any) -> list[KubeObject]:
    """Returns the documents of a file in templates/, with `values["name"]` wherever a whole value is `$name`.

    If that is None, the key or list item is left out. Values are set after parsing, so none can be read as YAML.
    """

    def is_placeholder(node: Any) -> bool:
        return isinstance(node, str) and bool(_PLACEHOLDER.fullmatch(node))

    def is_kept(node: Any) -> bool:
        return not is_placeholder(node) or values[node[1:]] is not None

    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: filled(item) for key, item in node.items() if is_kept(item)}
        if isinstance(node, list):
            return [filled(item) for item in node if is_kept(item)]
        return values[node[1:]] if is_placeholder(node) else node

    return [filled(document) for document in _parsed(template)]


def kube_object(api_version: str, kind: str, name: str, namespace: str | None = None) -> KubeObject:
    """Returns an object's type and metadata. The caller adds its other fields with `|`."""
    labels = {"app.kubernetes.io/managed-by": "catalogctl"}
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def manifests_text(manifests: Iterable[Mapping[str, Any]]) -> str:
    return "---\n".join(map(yaml_text, manifests))


@cache
def _parsed(template: str) -> list[KubeObject]:
    return list(yaml.load_all((Path(__file__).parent / "templates" / template).read_bytes(), yaml.CSafeLoader))
