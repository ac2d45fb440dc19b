"""Defines catalogctl's labels and annotations, and reads which product, cell and label a namespace serves."""

from collections.abc import Iterable, Mapping
from typing import Any

from catalogctl.model.names import DEFAULT_CELL, PRODUCTION
from catalogctl.model.value import Value

GROUP = "catalog.corp"
API_VERSION = f"{GROUP}/v1"

# These are labels of a namespace. Only those who may edit the namespace itself can set them.
PRODUCT_LABEL = f"{GROUP}/product"
CELL_LABEL = f"{GROUP}/cell"
LABEL_LABEL = f"{GROUP}/label"

ROLE_LABEL = "platform.example.com/role"
INFERENCE = "inference"
# That role or either of these labels makes a pod a tool runner.
TOOL_RUNNER = "tool-runner"
CLASS_LABEL = "tool.corp/class"
SHADOW_LABEL = "tool.corp/shadow"

# These are annotations of a pod, since a digest is one character too long for a label.
WEIGHT_DIGEST = f"{GROUP}/weight-digest"
BUNDLE_DIGEST = f"{GROUP}/bundle-digest"
PROMPT_DIGEST = f"{GROUP}/prompt-digest"
TOOLSET_DIGEST = f"{GROUP}/toolset-digest"
SERVING_CONFIG_DIGEST = f"{GROUP}/serving-config-digest"
# This gives the port of a pod's /v1/status, or `none` if it is not a worker.
STATUS_PORT = f"{GROUP}/status-port"
NO_PORT = "none"
# The controller writes what a pod's worker reports under this prefix. Admission takes nothing from there.
REPORTED_PREFIX = f"reported.{GROUP}/"

CONTROLLER = "catalogctl-controller"
CONTROLLER_NAMESPACE = "catalog-system"


class Placement(Value):
    product: str
    cell: str
    label: str

    def __str__(self) -> str:
        return f"{self.product}/{self.cell}:{self.label}"


def placement_of(namespace_labels: Mapping[str, str] | None) -> Placement | None:
    labels = namespace_labels or {}
    if PRODUCT_LABEL not in labels:
        return None
    return Placement(labels[PRODUCT_LABEL], labels.get(CELL_LABEL, DEFAULT_CELL), labels.get(LABEL_LABEL, PRODUCTION))


def placements_of(namespaces: Iterable[Mapping[str, Any]]) -> dict[str, Placement]:
    """Returns what each labelled namespace serves, by the namespace's name."""
    found = (namespace["metadata"] for namespace in namespaces)
    return {each["name"]: placement for each in found if (placement := placement_of(each.get("labels")))}
