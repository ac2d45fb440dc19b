"""Exports every manifest that a cluster needs for admission, in the order in which to apply them."""

from typing import Any

from catalogctl.cluster.admission.deployment import (
    LABELS,
    METRICS_PORT,
    POLICY_FILE,
    POLICY_MAP,
    SELECTOR,
    ControllerSettings,
    deployment_spec,
)
from catalogctl.cluster.admission.webhook_configuration import SERVICE_PORT, webhook_configuration
from catalogctl.cluster.manifests import MANAGED_BY, Manifest
from catalogctl.cluster.placement import CONTROLLER
from catalogctl.cluster.rbac import controller_access
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MIB

_CERT_MANAGER = "cert-manager.io"


def outside_cluster(namespace: str, url: str, ca_bundle: str | None) -> list[Manifest]:
    """Returns the manifests for a controller that runs elsewhere and answers at `url`."""
    return [*_account(namespace), webhook_configuration(namespace, url, ca_bundle)]


def inside_cluster(
    namespace: str, settings: ControllerSettings, policy: str, ca_bundle: str | None, cert_manager: bool
) -> list[Manifest]:
    """Returns the manifests that run the controller in the cluster, with `policy` as its trust policy."""
    if len(policy.encode()) > MIB:
        raise InvalidInput("the trust policy is past a ConfigMap's limit of 1 MiB", hint="Shorten it.")
    configuration = webhook_configuration(namespace, None, ca_bundle)
    if cert_manager:
        configuration["metadata"]["annotations"] = {f"{_CERT_MANAGER}/inject-ca-from": f"{namespace}/{CONTROLLER}"}
    budget = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": SELECTOR}}
    ports = [
        {"name": "webhook", "port": SERVICE_PORT, "targetPort": "webhook"},
        {"name": "metrics", "port": METRICS_PORT, "targetPort": "metrics"},
    ]
    return [
        *_account(namespace),
        _object("v1", "ConfigMap", namespace, POLICY_MAP, data={POLICY_FILE: policy}),
        *(_certificates(namespace, settings.tls_secret) if cert_manager else ()),
        _object("apps/v1", "Deployment", namespace, spec=deployment_spec(settings)),
        _object("policy/v1", "PodDisruptionBudget", namespace, spec=budget),
        _object("v1", "Service", namespace, spec={"selector": SELECTOR, "ports": ports}),
        configuration,
    ]


def _account(namespace: str) -> list[Manifest]:
    labels = MANAGED_BY | {"pod-security.kubernetes.io/enforce": "restricted"}
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}},
        _object("v1", "ServiceAccount", namespace),
        *controller_access(namespace),
    ]


def _certificates(namespace: str, secret: str) -> list[Manifest]:
    """Returns cert-manager resources with their own authority, so that a renewal keeps the API server's trust."""
    version, root, authority = f"{_CERT_MANAGER}/v1", f"{CONTROLLER}-root", f"{CONTROLLER}-ca"
    own = {"isCA": True, "commonName": authority, "duration": "87600h", "secretName": authority}
    served = {"dnsNames": [f"{CONTROLLER}.{namespace}.svc"], "secretName": secret, "issuerRef": {"name": authority}}
    return [
        _object(version, "Issuer", namespace, root, spec={"selfSigned": {}}),
        _object(version, "Certificate", namespace, authority, spec=own | {"issuerRef": {"name": root}}),
        _object(version, "Issuer", namespace, authority, spec={"ca": {"secretName": authority}}),
        _object(version, "Certificate", namespace, spec=served),
    ]


def _object(version: str, kind: str, namespace: str, name: str = CONTROLLER, **fields: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "labels": LABELS}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
