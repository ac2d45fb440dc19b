"""Makes the pod that runs a bundle's engine behind its gateway. `export vllm` prints it, and admission expects it."""

from collections.abc import Collection

from catalogctl.cluster.manifests import KubeObject, from_template
from catalogctl.cluster.namespace_labels import CONTROLLER_NAMESPACE, Placement
from catalogctl.cluster.vllm import BundleEngine, engine_arguments
from catalogctl.model.digests import digest_of, hex_of, short
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MIB
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value
from catalogctl.runtime.calls.upstream_settings import KEY_VARIABLES, upstream_provider

# These are names of containers and of volumes in templates/vllm-pod.yaml.
ENGINE, GATEWAY, WEIGHTS_CHECK = "vllm", "gateway", "verify-weights"
WEIGHTS, TRUST, STATE = "weights", "trust", "state"

# Admission checks the content of each ConfigMap whose name starts with one of these.
TEMPLATE_MAP_PREFIX, TRUST_MAP_PREFIX = "chat-template-", "catalog-trust-"
TEMPLATE_FILE, TRUST_FILE = "template.jinja", "trust.yaml"
TOKEN_SECRET, REGISTRY_SECRET = "catalogctl-gateway", "catalogctl-registry"

# The template has these too.
_ENGINE_HOST, _ENGINE_PORT = "127.0.0.1", "8000"
_TEMPLATE_PATH = f"/chat-template/{TEMPLATE_FILE}"


class PodOptions(Value, kw_only=True):
    """The settings of an engine's pod that are no part of a bundle."""

    name: str
    # The gateway serves this, and reads it from `registry`.
    placement: Placement
    registry: str
    # The gateway is then ready if it can serve this tenant, whose weights may not be the cell's.
    tenant: str | None = None
    # This is catalogctl's image, which also runs the checks.
    gateway_image: str
    gpus: int = 1
    # These are volume claims, for the weights and for the gateway's last known good.
    claim: str | None = None
    state_claim: str | None = None
    # This is an OCI artifact with the weights' digest, to mount in place of a claim.
    weights_image: str | None = None
    token_secret: str = TOKEN_SECRET
    registry_secret: str | None = None
    settle: float = 0
    names_bundle: bool = False


def engine_manifests(
    engine: BundleEngine, options: PodOptions, trust: str, namespace: str | None, callers: Collection[str] = ()
) -> list[KubeObject]:
    """Returns the manifests in the order to apply them. `callers` are further namespaces that may reach the gateway."""
    template = engine.chat_template
    for what, text in (("chat template", template or ""), ("trust policy", trust)):
        if len(text.encode()) > MIB:
            raise InvalidInput(f"the {what} is past a ConfigMap's limit of 1 MiB", hint="Shorten it.")
    return from_template(
        "vllm.yaml",
        name=options.name,
        namespace=namespace,
        template_map=engine.chat_template_digest and template_map_name(engine.chat_template_digest),
        chat_template=template,
        trust_map=TRUST_MAP_PREFIX + options.name,
        trust=trust,
        callers=sorted({CONTROLLER_NAMESPACE, *callers}),
        pod=pod_template(engine, options),
    )


def pod_template(engine: BundleEngine, options: PodOptions) -> KubeObject:
    """Returns the pod's metadata and spec."""
    template, artifact = engine.chat_template_digest, options.weights_image or engine.weights_image
    more = ["--host", _ENGINE_HOST, "--port", _ENGINE_PORT, *(["--chat-template", _TEMPLATE_PATH] if template else [])]
    (pod,) = from_template(
        "vllm-pod.yaml",
        name=options.name,
        weight_digest=engine.weights,
        bundle_digest=engine.bundle.digest if options.names_bundle else None,
        image=engine.image,
        engine_arguments=_unexpanded(engine_arguments(engine, "/weights", options.gpus, more)),
        gpus=str(options.gpus) if options.gpus else None,
        weights_image=artifact,
        weights_claim=None if artifact else options.claim or f"weights-{hex_of(engine.weights)}",
        template_map=template and template_map_name(template),
        # `digest --weights` hashes the file's hash.
        template_file_digest=template and digest_of(bytes.fromhex(hex_of(template))),
        gateway_image=options.gateway_image,
        gateway_arguments=_unexpanded(_gateway_arguments(engine, options)),
        token_secret=options.token_secret,
        state_folder=f"/var/lib/catalogctl/{_state_name(engine)}",
        state_claim=options.state_claim,
        state_ends_with_pod=not options.state_claim,
        settle=str(options.settle) if options.settle else None,
        trust_map=TRUST_MAP_PREFIX + options.name,
        registry_secret=options.registry_secret or REGISTRY_SECRET,
        registry_secret_is_optional=options.registry_secret is None,
    )
    return pod


def template_map_name(digest: str) -> str:
    """Names a chat template's ConfigMap by its content, so that a new template restarts the engine."""
    return TEMPLATE_MAP_PREFIX + hex_of(digest)


def _state_name(engine: BundleEngine) -> str:
    """Engines that run other bundles may share a claim, and must not replace each other's last known good."""
    return hex_of(short(digest_of(f"{engine.weights} {engine.image} {engine.digest}".encode())))


def _gateway_arguments(engine: BundleEngine, options: PodOptions) -> list[str]:
    providers = sorted(set(map(upstream_provider, engine.providers)))
    if others := [name for name in providers if name not in KEY_VARIABLES]:
        raise InvalidInput(f"the gateway does not call the provider {shown(others[0])}", hint="Give the model `vllm`.")
    place = options.placement
    scope = f"{place.cell}/{options.tenant}" if options.tenant else place.cell
    arguments = [
        "serve",
        "--listen=0.0.0.0:8470",
        f"--trust=/etc/catalogctl/trust/{TRUST_FILE}",
        f"--registry={options.registry}",
        f"--preload={LabelRef(place.product, place.label, scope)}",
        *(f"--upstream={name}=http://{_ENGINE_HOST}:{_ENGINE_PORT}" for name in providers),
        f"--upstream-weights={engine.weights}",
    ]
    if engine.is_main:
        arguments += [f"--weight-digest={engine.weights}", f"--serving-image={engine.image}"]
    return [*arguments, f"--engine-digest={engine.digest}"]


def _unexpanded(arguments: list[str]) -> list[str]:
    """Escapes the arguments for Kubernetes, which expands $(NAME) and reads $$ as $."""
    return [argument.replace("$", "$$") for argument in arguments]
