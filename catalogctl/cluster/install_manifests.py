"""Exports what an operator installs in a cluster: the CRDs, the roles, the controller with its webhook, and alerts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from catalogctl.cluster.admission import LABELLED_PATH, PATH
from catalogctl.cluster.manifests import KubeObject, from_template, kube_object
from catalogctl.cluster.namespace_labels import CONTROLLER
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.limits import MIB
from catalogctl.model.value import Value

TLS_SECRET = f"{CONTROLLER}-tls"
# The controller looks here for a registry that is a directory.
REGISTRY_FOLDER = "/srv/catalog"

_WORKER_TOKEN_FOLDER = "/etc/catalogctl/worker"
_REGISTRY_CA_FILE = "/etc/catalogctl/trust/registry-ca.crt"


class ControllerSettings(Value):
    image: str
    registry: str
    settle: float
    tls_secret: str
    registry_secret: str | None
    worker_token_secret: str | None
    registry_ca: str | None = None  # This is PEM.
    environment: Mapping[str, str] = {}
    account_annotations: Mapping[str, str] = {}


def crds() -> list[KubeObject]:
    return from_template("crds.yaml")


def rbac(namespaces: Collection[str], serving_accounts: Sequence[str], release_group: str) -> list[KubeObject]:
    """Returns the release and serving roles. With no `serving_accounts`, all of a namespace's accounts may read it."""
    manifests = from_template("rbac.yaml", release_group=release_group)
    accounts = sorted(set(serving_accounts))
    for namespace in sorted(set(namespaces)):
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace} for name in accounts]
        if not subjects:
            group = f"system:serviceaccounts:{namespace}"
            subjects = [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}]
        manifests += from_template("rbac-namespace.yaml", namespace=namespace, subjects=subjects)
    return manifests


def outside_cluster(namespace: str, url: str, ca_bundle: str | None) -> list[KubeObject]:
    """Returns the manifests for a controller that runs elsewhere and answers at `url`."""
    account = from_template("controller-account.yaml", namespace=namespace, annotations=None)
    return account + _webhook(namespace, ca_bundle, url=url)


def inside_cluster(
    namespace: str, settings: ControllerSettings, policy: str, ca_bundle: str | None, cert_manager: bool
) -> list[KubeObject]:
    """Returns the manifests that run the controller with `policy` as its trust policy, in the order to apply them."""
    if len(policy.encode()) > MIB:
        raise InvalidInput("the trust policy is past a ConfigMap's limit of 1 MiB", hint="Shorten it.")
    policy_map, *workload = _controller(namespace, settings, policy)
    account_annotations = dict(settings.account_annotations) or None
    account = from_template("controller-account.yaml", namespace=namespace, annotations=account_annotations)
    manifests = [*account, policy_map]
    annotations = None
    if cert_manager:
        annotations = {"cert-manager.io/inject-ca-from": f"{namespace}/{CONTROLLER}"}
        manifests += from_template(
            "controller-certificates.yaml",
            namespace=namespace,
            service_host=f"{CONTROLLER}.{namespace}.svc",
            tls_secret=settings.tls_secret,
        )
    return manifests + workload + _webhook(namespace, ca_bundle, annotations=annotations)


def rule_file() -> dict[str, Any]:
    """Returns the alerts as a Prometheus rule file."""
    return from_template("alerts.yaml")[0]


def prometheus_rule(namespace: str) -> KubeObject:
    """Returns the alerts as a resource for the Prometheus Operator."""
    return kube_object("monitoring.coreos.com/v1", "PrometheusRule", "catalogctl", namespace) | {"spec": rule_file()}


def dashboard() -> dict[str, Any]:
    return from_template("dashboard.yaml")[0]


def _controller(namespace: str, settings: ControllerSettings, policy: str) -> list[KubeObject]:
    token_argument = token_mount = token_volume = None
    if secret := settings.worker_token_secret:
        token_argument = f"--worker-token-file={_WORKER_TOKEN_FOLDER}/token"
        token_mount = {"name": "worker", "mountPath": _WORKER_TOKEN_FOLDER, "readOnly": True}
        token_volume = {"name": "worker", "secret": {"secretName": secret, "defaultMode": 0o440}}
    manifests = from_template(
        "controller.yaml",
        namespace=namespace,
        trust_policy=policy,
        registry_ca=settings.registry_ca,
        registry_ca_variable={"name": "SSL_CERT_FILE", "value": _REGISTRY_CA_FILE} if settings.registry_ca else None,
        image=settings.image,
        registry_argument=f"--registry={settings.registry}",
        settle_variable={"name": "CATALOG_SETTLE", "value": str(settings.settle)} if settings.settle else None,
        tls_secret=settings.tls_secret,
        registry_secret=settings.registry_secret or f"{CONTROLLER}-registry",
        registry_secret_is_optional=settings.registry_secret is None,
        worker_token_argument=token_argument,
        worker_token_mount=token_mount,
        worker_token_volume=token_volume,
    )
    pod = next(item for item in manifests if item["kind"] == "Deployment")["spec"]["template"]
    variables = pod["spec"]["containers"][0]["env"]
    if taken := [variable["name"] for variable in variables if variable["name"] in settings.environment]:
        raise UsageError(f"the export sets {taken[0]} itself", hint="Leave it out of --env.")
    variables += [{"name": name, "value": value} for name, value in sorted(settings.environment.items())]
    if "azure.workload.identity/client-id" in settings.account_annotations:
        pod["metadata"]["labels"]["azure.workload.identity/use"] = "true"  # Azure gives a token only to such pods.
    return manifests


def _webhook(
    namespace: str, ca_bundle: str | None, url: str | None = None, annotations: dict[str, str] | None = None
) -> list[KubeObject]:
    """Returns the webhook's configuration. `namespace` is the controller's, and `ca_bundle` is base64."""

    def client(path: str) -> dict[str, Any]:
        service = {"namespace": namespace, "name": CONTROLLER, "port": 443, "path": path}
        address: dict[str, Any] = {"url": url + path} if url else {"service": service}
        return address | ({"caBundle": ca_bundle} if ca_bundle else {})

    return from_template(
        "webhook.yaml",
        namespace=namespace,
        annotations=annotations,
        labelled_client=client(LABELLED_PATH),
        elsewhere_client=client(PATH),
    )
