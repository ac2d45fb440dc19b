"""Exports the manifests that install the controller and its webhook, in the order in which to apply them."""

from typing import Any

from catalogctl.cluster.admission.webhook_configuration import SERVICE_PORT, webhook_configuration
from catalogctl.cluster.manifests import MANAGED_BY, KubeObject, kube_object
from catalogctl.cluster.placement import CONTROLLER
from catalogctl.cluster.rbac import controller_access
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MIB
from catalogctl.model.value import Value

SELECTOR = {"app.kubernetes.io/name": CONTROLLER}
LABELS = SELECTOR | MANAGED_BY
POLICY_MAP, POLICY_FILE = f"{CONTROLLER}-trust", "trust.yaml"
TLS_SECRET = f"{CONTROLLER}-tls"
REGISTRY_SECRET = f"{CONTROLLER}-registry"
# Where the controller looks for a registry that is a directory.
REGISTRY_FOLDER = "/srv/catalog"
WEBHOOK_PORT, METRICS_PORT = 8443, 8471
# This must match the user in the Dockerfile.
USER = 65532

_CERT_MANAGER = "cert-manager.io"
_CONFIG = "/etc/catalogctl"
_STATE = "/var/lib/catalogctl"


class ControllerSettings(Value):
    image: str
    registry: str
    settle: float = 0
    tls_secret: str = TLS_SECRET
    registry_secret: str | None = None
    worker_token_secret: str | None = None


def outside_cluster(namespace: str, url: str, ca_bundle: str | None) -> list[KubeObject]:
    """Returns the manifests for a controller that runs elsewhere and answers at `url`."""
    return [*_account(namespace), webhook_configuration(namespace, url, ca_bundle)]


def inside_cluster(
    namespace: str, settings: ControllerSettings, policy: str, ca_bundle: str | None, cert_manager: bool
) -> list[KubeObject]:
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
        _object("apps/v1", "Deployment", namespace, spec=_deployment_spec(settings)),
        _object("policy/v1", "PodDisruptionBudget", namespace, spec=budget),
        _object("v1", "Service", namespace, spec={"selector": SELECTOR, "ports": ports}),
        configuration,
    ]


def _account(namespace: str) -> list[KubeObject]:
    labels = MANAGED_BY | {"pod-security.kubernetes.io/enforce": "restricted"}
    return [
        kube_object("v1", "Namespace", namespace, labels=labels),
        _object("v1", "ServiceAccount", namespace),
        *controller_access(namespace),
    ]


def _certificates(namespace: str, secret: str) -> list[KubeObject]:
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


def _object(version: str, kind: str, namespace: str, name: str = CONTROLLER, **fields: Any) -> KubeObject:
    return kube_object(version, kind, name, namespace, LABELS) | fields


def _deployment_spec(settings: ControllerSettings) -> dict[str, Any]:
    """Returns the spec of the controller's Deployment, with the least privileges that it can run with."""
    pod = {
        "serviceAccountName": CONTROLLER,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [
            {
                "maxSkew": 1,
                "topologyKey": key,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": SELECTOR},
            }
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ],
        "containers": [_container(settings)],
        "volumes": [
            *({"name": name, **source} for name, source in _config_volumes(settings).items()),
            {"name": "state", "emptyDir": {"sizeLimit": "1Gi"}},
            {"name": "tmp", "emptyDir": {"sizeLimit": "64Mi"}},
        ],
    }
    return {
        "replicas": 2,
        "selector": {"matchLabels": SELECTOR},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }


def _container(settings: ControllerSettings) -> dict[str, Any]:
    environment = {"CATALOG_STATE_DIR": _STATE, "DOCKER_CONFIG": f"{_CONFIG}/docker"}
    if settings.settle:
        environment["CATALOG_SETTLE"] = str(settings.settle)
    return {
        "name": "controller",
        "image": settings.image,
        "args": [
            "controller",
            f"--trust={_CONFIG}/trust/{POLICY_FILE}",
            f"--registry={settings.registry}",
            f"--listen=0.0.0.0:{WEBHOOK_PORT}",
            f"--tls-cert={_CONFIG}/tls/tls.crt",
            f"--tls-key={_CONFIG}/tls/tls.key",
            f"--metrics-listen=0.0.0.0:{METRICS_PORT}",
            *([f"--worker-token-file={_CONFIG}/worker/token"] if settings.worker_token_secret else ()),
        ],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "ports": [
            {"name": "webhook", "containerPort": WEBHOOK_PORT},
            {"name": "metrics", "containerPort": METRICS_PORT},
        ],
        "startupProbe": _probe("/healthz", period=2, failures=60),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=5, failures=3),
        # The API server goes on calling a pod for a moment after it has left the Service.
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        # Whole folders are mounted. A file mounted by subPath is never updated, so a revocation would not arrive.
        "volumeMounts": [
            *({"name": name, "mountPath": f"{_CONFIG}/{name}", "readOnly": True} for name in _config_volumes(settings)),
            {"name": "state", "mountPath": _STATE},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }


def _probe(path: str, period: int, failures: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": min(period, 5),
        "failureThreshold": failures,
    }


def _config_volumes(settings: ControllerSettings) -> dict[str, dict[str, Any]]:
    """Returns the read-only volumes, by name."""
    credentials = {
        "secretName": settings.registry_secret or REGISTRY_SECRET,
        "optional": settings.registry_secret is None,
        "items": [{"key": ".dockerconfigjson", "path": "config.json"}],
        "defaultMode": 0o440,
    }
    volumes: dict[str, dict[str, Any]] = {
        "trust": {"configMap": {"name": POLICY_MAP}},
        "tls": {"secret": {"secretName": settings.tls_secret, "defaultMode": 0o440}},
        "docker": {"secret": credentials},
    }
    if settings.worker_token_secret:
        volumes["worker"] = {"secret": {"secretName": settings.worker_token_secret, "defaultMode": 0o440}}
    return volumes
