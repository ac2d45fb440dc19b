"""Finds the engines that a bundle needs, and gives vLLM's command line for each."""

from collections.abc import Sequence

from catalogctl.cluster.images import Image
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import EngineSettings, Link, Model, Serving
from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.engine_args import refused_arguments, shares_out_gpus
from catalogctl.model.engine_digest import (
    chat_template_text,
    engine_digest,
    further_engine_digest,
    model_uses,
    served_names,
)
from catalogctl.model.errors import InvalidInput, NotFound
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.value import Value, cached_property
from catalogctl.request.requirements import provider_of

# Linux takes no longer argument.
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1


class BundleEngine(Value):
    """One engine that a bundle needs: its weights and image, and the serving config that has its settings."""

    bundle: Bundle
    weights: str
    image: str
    serving: Serving
    # Requests name the model by one of these.
    names: tuple[str, ...]

    @property
    def settings(self) -> EngineSettings:
        return self.serving.engine or EngineSettings()

    @property
    def chat_template(self) -> str | None:
        return chat_template_text(self.bundle, self.serving)

    @cached_property
    def digest(self) -> str | None:
        """Returns what its gateway compares with each bundle."""
        if self.is_main:
            return engine_digest(self.bundle)
        return further_engine_digest(self.bundle, self.weights, self.image, self.serving)

    @cached_property
    def chat_template_digest(self) -> str | None:
        """Returns the digest of the template's text. It is cached, as every admission needs it."""
        return None if (text := self.chat_template) is None else digest_of(text.encode())

    @cached_property
    def providers(self) -> tuple[str, ...]:
        """Returns the providers in whose form requests reach this engine."""
        found = {
            model.provider for model in self.bundle.definitions(Model).values() if model.weight_digest == self.weights
        }
        if self.is_main and (own := provider_of(self.bundle)):
            found.add(own)
        return tuple(sorted(found))

    @cached_property
    def identity(self) -> str:
        """Returns a text that is the same for two engines only if their pods are."""
        parts = (self.weights, self.image, self.names, self.settings, self.chat_template_digest)
        return repr((*parts, self.providers, self.is_main, self.weights_image))

    @property
    def weights_image(self) -> str | None:
        """Returns the OCI artifact that the weights are, or None if their digest is that of a folder."""
        uri = self.bundle.spec.weight_uri
        return uri if uri and Image.parse(uri).digest == self.weights else None

    @property
    def is_main(self) -> bool:
        """Returns whether it has the bundle's own weights, and not those of a fallback, a prompt or an agent."""
        return self.weights == self.bundle.weight_digest


def engine_of(bundle: Bundle, model_id: str | None = None) -> BundleEngine:
    """Returns the engine of the bundle's own weights, or that of the model of a fallback, a prompt or an agent."""
    models = bundle.definitions(Model)
    weights, image, serving = bundle.weight_digest, bundle.serving_image, bundle.serving
    if model_id is not None:
        if model_id not in models:
            hint = f"Its models are {', '.join(models)}." if models else "Leave out --model."
            raise NotFound(f"the bundle has no model {shown(model_id)}", hint=hint)
        link = next(link for link, _ in model_uses(bundle) if link and link.id == model_id)
        if link != bundle.spec.model and (not weights or _weights_of(bundle, link) != weights):
            weights, image = models[model_id].weight_digest, models[model_id].serving_image
            serving = bundle.follow(Serving, next(of for model, of in model_uses(bundle) if model == link))
    if not (weights and image):
        whose = f"the model {model_id}" if model_id else "the bundle"
        others = [id for id, model in models.items() if model.weight_digest and model.serving_image]
        hint = f"Add --model {others[0]} for that model's." if others else "Give it weightDigest and servingImage."
        raise InvalidInput(f"{whose} has no weights of its own, so there is no engine to run", hint=hint)
    if not is_digest(Image.parse(image).digest):
        raise InvalidInput(f"the serving image {shown(image)} has no digest", hint="Write REPOSITORY@sha256:HEX.")
    return BundleEngine(bundle, weights, image, serving, served_names(bundle, weights))


def command_line(engine: BundleEngine, weights_path: str, gpus: int) -> list[str]:
    """Returns the command for a shell, with the chat template as an argument."""
    text = engine.chat_template
    # vLLM takes text without a brace or line break for the name of a file.
    if text is not None and (len(text.encode()) > _MAX_ARGUMENT_BYTES or "\0" in text or "{" not in text):
        raise InvalidInput("the chat template cannot be an argument", hint="Export the deployment, which has a file.")
    template = [] if text is None else [f"--chat-template={text}"]
    return ["vllm", "serve", *engine_arguments(engine, weights_path, gpus, template)]


def engine_arguments(engine: BundleEngine, weights_path: str, gpus: int, more: Sequence[str]) -> list[str]:
    """Returns the arguments of `vllm serve`. `more` says where it listens and what its chat template is."""
    return [*_arguments(engine, weights_path, gpus), *more, *_further_arguments(engine)]


def lacks_tool_parser(engine: BundleEngine) -> bool:
    """Returns whether a bundle has tools but names no parser. None is guessed, as a wrong one garbles calls."""
    has_tools = any(tool.builtin is None for tool in engine.bundle.toolset.tools)
    return has_tools and engine.serving.tool_choice != "none" and not engine.settings.tool_call_parser


def models_left_out(engine: BundleEngine) -> list[str]:
    """Returns the ids of the bundle's models that have other weights, and so need an engine of their own."""
    models = engine.bundle.definitions(Model)
    return [id for id, model in models.items() if model.weight_digest not in (None, engine.weights)]


def settings_left_out(engine: BundleEngine) -> list[str]:
    """Returns the ids of the other serving configs for these weights whose `engine` or `chatTemplate` differs."""
    bundle, ours = engine.bundle, engine.serving
    links = dict.fromkeys(
        serving for model, serving in model_uses(bundle) if _weights_of(bundle, model) == engine.weights
    )
    servings = {link.id: bundle.follow(Serving, link) for link in links}
    return [
        id
        for id, serving in servings.items()
        if serving.engine not in (None, ours.engine) or serving.chat_template not in (None, ours.chat_template)
    ]


def _weights_of(bundle: Bundle, model: Link | None) -> str | None:
    if model is None or model == bundle.spec.model:
        return bundle.weight_digest
    return bundle.follow(Model, model).weight_digest


def _arguments(engine: BundleEngine, weights_path: str, gpus: int) -> list[str]:
    settings = engine.settings
    flags = {
        "--tool-call-parser": settings.tool_call_parser,
        "--max-model-len": settings.max_model_len,
        "--quantization": settings.quantization,
        "--dtype": settings.dtype,
        "--tensor-parallel-size": gpus if gpus > 1 and not shares_out_gpus(settings.args) else None,
    }
    arguments = [
        _checked_argument(weights_path),
        "--served-model-name",
        *map(_checked_argument, engine.names),
        "--generation-config",
        "vllm",
    ]
    # This does not depend on `toolChoice`, which is set for each request and must not need a restart.
    if settings.tool_call_parser:
        arguments.append("--enable-auto-tool-choice")
    for flag, value in flags.items():
        if value is not None:
            arguments += [flag, _checked_argument(str(value))]
    return arguments


def _further_arguments(engine: BundleEngine) -> tuple[str, ...]:
    """Returns `engine.args`. They must go last, or a flag that lacks its value could take one of ours for it."""
    if refused := next(refused_arguments(engine.settings.args), None):
        raise InvalidInput(f"in engine.args, {refused.cause}", hint=refused.hint)
    return engine.settings.args


def _checked_argument(text: str) -> str:
    if text.startswith("-") or not text.isprintable():
        raise InvalidInput(
            f"vLLM would not read {shown(text)} as a value", hint="Leave out a leading hyphen and control characters."
        )
    return text
