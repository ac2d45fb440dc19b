"""Exports the ValidatingWebhookConfiguration, which tells the API server what to send to the admission webhook."""

from collections.abc import Iterator
from typing import Any

from catalogctl.cluster.admission.pod_claims import BINDING, CONTAINER_LISTS, DIGESTS, POD, WORKLOADS
from catalogctl.cluster.admission.webhook import LABELLED_PATH, PATH
from catalogctl.cluster.manifests import KubeObject, kube_object
from catalogctl.cluster.namespace_labels import CONTROLLER, GROUP, INFERENCE, PRODUCT_LABEL, ROLE_LABEL

SERVICE_PORT = 443
_POD_ROUTES = ("pods", "pods/status", "pods/ephemeralcontainers", "pods/resize", "pods/binding", "bindings")
_TEMPLATES = {POD: (), **{kind: workload.template_at for kind, workload in WORKLOADS.items()}}


def webhook_configuration(namespace: str, url: str | None, ca_bundle: str | None) -> KubeObject:
    """Returns the configuration. `namespace` is the controller's, `url` has no path, and `ca_bundle` is base64."""

    def webhook(name: str, path: str, product_label: str, conditions: dict[str, str]) -> dict[str, Any]:
        service = {"namespace": namespace, "name": CONTROLLER, "port": SERVICE_PORT, "path": path}
        client: dict[str, Any] = {"url": url + path} if url else {"service": service}
        excluded = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", namespace]}
        return {
            "name": f"{name}.admission.{GROUP}",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "timeoutSeconds": 5,
            "clientConfig": client | ({"caBundle": ca_bundle} if ca_bundle else {}),
            "namespaceSelector": {"matchExpressions": [{"key": PRODUCT_LABEL, "operator": product_label}, excluded]},
            "rules": list(_rules()),
            "matchConditions": [{"name": name, "expression": text} for name, text in conditions.items()],
        }

    webhooks = [
        webhook("labelled", LABELLED_PATH, "Exists", _changes_a_claim()),
        webhook("elsewhere", PATH, "DoesNotExist", {"inference": _is_inference(), **_changes_a_claim()}),
    ]
    configuration = kube_object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", CONTROLLER)
    return configuration | {"webhooks": webhooks}


def _rules() -> Iterator[dict[str, Any]]:
    resources = {"": list(_POD_ROUTES)}
    for workload in WORKLOADS.values():
        resources.setdefault(workload.group, []).append(workload.resource)
    for group, names in resources.items():
        yield {
            "apiGroups": [group],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE"],
            "resources": names,
            "scope": "Namespaced",
        }


def _changes_a_claim() -> dict[str, str]:
    """Returns CEL conditions that skip the requests that the webhook would always allow.

    So pods still get scheduled, report their status and end while the webhook is down.
    """
    binding = " || ".join(f"{claim}.hasValue()" for claim in _metadata_claims("object"))
    conditions = {"binding": f"request.kind.kind != '{BINDING}' || {binding}"}
    for path, kinds in _kinds_by_template().items():
        pairs = zip(_claims(f"object{path}"), _claims(f"oldObject{path}"), strict=True)
        changed = " || ".join(f"{new} != {old}" for new, old in pairs)
        conditions[kinds[0].lower()] = f"request.operation != 'UPDATE' || !(request.kind.kind in {kinds}) || {changed}"
    return conditions


def _is_inference() -> str:
    """Returns CEL that matches inference pods. An objectSelector would not see the labels of a pod template."""
    kinds = _kinds_by_template()
    kinds[""].append(BINDING)
    return " || ".join(
        f"(request.kind.kind in {names} && {_role(f'object{path}')}.orValue('') == '{INFERENCE}')"
        for path, names in kinds.items()
    )


def _kinds_by_template() -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {}
    for kind, keys in _TEMPLATES.items():
        kinds.setdefault("".join(f".?{key}" for key in keys), []).append(kind)
    return kinds


def _claims(pod: str) -> list[str]:
    """Returns a CEL expression for each field of `Claims`."""
    images = [f"{pod}.?spec.?{key}.orValue([]).map(c, c.?image)" for key in CONTAINER_LISTS]
    return [*_metadata_claims(pod), *images, f"{pod}.?spec.?volumes.orValue([]).map(v, v.?image)"]


def _metadata_claims(pod: str) -> list[str]:
    return [_role(pod), *(f"{pod}.?metadata.?annotations[?'{key}']" for key in DIGESTS)]


def _role(pod: str) -> str:
    return f"{pod}.?metadata.?labels[?'{ROLE_LABEL}']"
