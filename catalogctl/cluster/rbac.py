"""Exports the Kubernetes roles that say who may read and write the custom resources."""

from collections.abc import Collection, Sequence
from typing import Any

from catalogctl.cluster.crds import PLURALS
from catalogctl.cluster.manifests import KubeObject, kube_object
from catalogctl.cluster.placement import CONTROLLER, GROUP

_RBAC = "rbac.authorization.k8s.io"
_READ = ("get", "list", "watch")
_RELEASE_ROLE, _SERVING_ROLE = "catalogctl:release", "catalogctl:serving"


def controller_access(namespace: str) -> list[KubeObject]:
    """Returns the least access that the controller needs in every namespace. `namespace` is its own."""
    rules = [
        _rule("", ["namespaces"], *_READ),
        _rule("", ["pods"], "list", "watch", "patch"),
        _rule(GROUP, PLURALS.values(), "list", "watch", "create", "update", "delete"),
        _rule(GROUP, [f"{plural}/status" for plural in PLURALS.values()], "update"),
    ]
    return [_role(CONTROLLER, rules), _binding(CONTROLLER, [_account(namespace, CONTROLLER)])]


def rbac(namespaces: Collection[str], serving_accounts: Sequence[str], release_group: str) -> list[KubeObject]:
    """Returns the release and serving roles. With no `serving_accounts`, all of a namespace's accounts may read it."""
    return [
        _role(_RELEASE_ROLE, [_rule(GROUP, PLURALS.values(), *_READ, "create", "update", "patch", "delete")]),
        _binding(_RELEASE_ROLE, [_group(release_group)]),
        _role(_SERVING_ROLE, [_rule(GROUP, PLURALS.values(), *_READ)]),
        *(
            _binding(
                _SERVING_ROLE,
                [_account(namespace, name) for name in sorted(set(serving_accounts))]
                or [_group(f"system:serviceaccounts:{namespace}")],
                namespace,
            )
            for namespace in sorted(set(namespaces))
        ),
    ]


def _rule(group: str, resources: Collection[str], *verbs: str) -> dict[str, Any]:
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}


def _role(name: str, rules: list[dict[str, Any]]) -> KubeObject:
    return kube_object(f"{_RBAC}/v1", "ClusterRole", name) | {"rules": rules}


def _binding(role: str, subjects: list[dict[str, str]], namespace: str | None = None) -> KubeObject:
    binding = kube_object(f"{_RBAC}/v1", "RoleBinding" if namespace else "ClusterRoleBinding", role, namespace)
    return binding | {"roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role}, "subjects": subjects}


def _account(namespace: str, name: str) -> dict[str, str]:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def _group(name: str) -> dict[str, str]:
    return {"apiGroup": _RBAC, "kind": "Group", "name": name}
