"""Exports vLLM's command line for a bundle, and a Deployment that changes only when the engine must restart."""

from catalogctl.cluster.images import Image
from catalogctl.cluster.manifests import KubeObject, from_template, kube_object
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import EngineSettings, Model, Prompt
from catalogctl.model.digests import digest_of, hex_of, is_digest
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MIB
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.value import Value

_WEIGHTS_PATH = "/weights"
_TEMPLATE_FOLDER, _TEMPLATE_FILE = "/chat-template", "template.jinja"
_PORT = 8000
# Linux takes no longer argument.
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1


class DeploymentOptions(Value):
    """The settings of a Deployment that are no part of a bundle. `claim` is the volume claim with the weights."""

    name: str
    namespace: str | None = None
    claim: str | None = None
    gpus: int = 1
    names_bundle: bool = False


def command_line(bundle: Bundle, weights: str, gpus: int) -> list[str]:
    """Returns the command for a shell, with the chat template as an argument."""
    text = _chat_template(bundle)
    # vLLM takes text without a brace or line break for the name of a file.
    if text is not None and (len(text.encode()) > _MAX_ARGUMENT_BYTES or "\0" in text or "{" not in text):
        raise InvalidInput("the chat template cannot be an argument", hint="Export the deployment, which has a file.")
    template = [] if text is None else [f"--chat-template={text}"]
    return ["vllm", "serve", *_arguments(bundle, weights, gpus), *template]


def engine_manifests(bundle: Bundle, options: DeploymentOptions) -> list[KubeObject]:
    weights, image = _weights_and_image(bundle)
    arguments = [*_arguments(bundle, _WEIGHTS_PATH, options.gpus), "--port", str(_PORT)]
    manifests: list[KubeObject] = []
    template_volume = template_mount = None
    if (text := _chat_template(bundle)) is not None:
        if len(text.encode()) > MIB:
            raise InvalidInput("the chat template is past a ConfigMap's limit of 1 MiB", hint="Shorten it.")
        # The ConfigMap is named by its content, so that a new template restarts the engine.
        name = f"chat-template-{hex_of(digest_of(text.encode()))}"
        content = {"immutable": True, "data": {_TEMPLATE_FILE: text}}
        manifests.append(kube_object("v1", "ConfigMap", name, options.namespace) | content)
        template_volume = {"name": "chat-template", "configMap": {"name": name}}
        template_mount = {"name": "chat-template", "mountPath": _TEMPLATE_FOLDER, "readOnly": True}
        arguments += ["--chat-template", f"{_TEMPLATE_FOLDER}/{_TEMPLATE_FILE}"]
    return manifests + from_template(
        "vllm.yaml",
        name=options.name,
        namespace=options.namespace,
        weight_digest=weights,
        bundle_digest=bundle.digest if options.names_bundle else None,
        image=image,
        # Kubernetes expands $(NAME), and reads $$ as $.
        arguments=[argument.replace("$", "$$") for argument in arguments],
        port=_PORT,
        resources={"limits": {"nvidia.com/gpu": str(options.gpus)}} if options.gpus else None,
        weights_path=_WEIGHTS_PATH,
        claim=options.claim or f"weights-{hex_of(weights)}",
        chat_template_mount=template_mount,
        chat_template_volume=template_volume,
    )


def lacks_tool_parser(bundle: Bundle) -> bool:
    """Returns whether a bundle has tools but names no parser. None is guessed, as a wrong one garbles calls."""
    parser = (bundle.serving.engine or EngineSettings()).tool_call_parser
    return bool(bundle.toolset.tools) and bundle.serving.tool_choice != "none" and not parser


def models_left_out(bundle: Bundle) -> list[str]:
    """Returns the ids of agents' models that have other weights, and so need an engine of their own."""
    return [id for id, model in _models(bundle).items() if model.weight_digest not in (None, bundle.weight_digest)]


def _arguments(bundle: Bundle, weights_path: str, gpus: int) -> list[str]:
    weights, _ = _weights_and_image(bundle)
    engine = bundle.serving.engine or EngineSettings()
    aliases = sorted(model.name for model in _models(bundle).values() if model.weight_digest == weights)
    names = dict.fromkeys([bundle.model.name if bundle.model else weights, *aliases])
    settings = {
        "--tool-call-parser": engine.tool_call_parser,
        "--max-model-len": engine.max_model_len,
        "--quantization": engine.quantization,
        "--dtype": engine.dtype,
        "--tensor-parallel-size": gpus if gpus > 1 else None,
    }
    arguments = [
        _checked_argument(weights_path),
        "--served-model-name",
        *map(_checked_argument, names),
        "--generation-config",
        "vllm",
    ]
    # This does not depend on `toolChoice`, which is set for each request and must not need a restart.
    if engine.tool_call_parser:
        arguments.append("--enable-auto-tool-choice")
    for flag, value in settings.items():
        if value is not None:
            arguments += [flag, _checked_argument(str(value))]
    return arguments


def _weights_and_image(bundle: Bundle) -> tuple[str, str]:
    weights, image = bundle.weight_digest, bundle.serving_image
    if not (weights and image):
        raise InvalidInput(
            "the bundle has no weights of its own, so there is no engine to run",
            hint="Give it weightDigest and servingImage.",
        )
    if not is_digest(Image.parse(image).digest):
        raise InvalidInput(f"the serving image {shown(image)} has no digest", hint="Write REPOSITORY@sha256:HEX.")
    return weights, image


def _models(bundle: Bundle) -> dict[str, Model]:
    return {member.id: model for member in bundle.members if isinstance(model := member.definition, Model)}


def _chat_template(bundle: Bundle) -> str | None:
    link = bundle.serving.chat_template
    return bundle.follow(Prompt, link).messages[0].content if link else None


def _checked_argument(text: str) -> str:
    if text.startswith("-") or not text.isprintable():
        raise InvalidInput(
            f"vLLM would not read {shown(text)} as a value", hint="Leave out a leading hyphen and control characters."
        )
    return text
