"""Says what a bundle fixes in its engine besides the weights and the image. A change of it needs a restart."""

from collections.abc import Iterator
from typing import Any

import msgspec

from catalogctl.model.bundle import Bundle, PromptSettings
from catalogctl.model.canonical_json import canonical
from catalogctl.model.definitions import Agent, EngineSettings, Link, Model, Prompt, Serving
from catalogctl.model.digests import digest_of


def engine_digest(bundle: Bundle) -> str | None:
    """Sums up the model's names, `engine` and chat template. It is None if the bundle has no weights of its own.

    A gateway compares this with what `export vllm` wrote, which may be another release's, so the form never changes.
    """
    if not bundle.weight_digest:
        return None
    return digest_of(canonical(_settings(bundle, bundle.weight_digest, bundle.serving)))


def further_engine_digest(bundle: Bundle, weights: str, image: str, serving: Serving) -> str:
    """Sums up the engine of a fallback, a prompt or an agent. Nothing else checks its image, so that is part of it."""
    return digest_of(canonical(_settings(bundle, weights, serving) | {"image": image.rpartition("@")[2]}))


def engine_digests(bundle: Bundle, weights: str | None) -> set[str]:
    """Returns the digests of the engines that the bundle has for these weights, or for its own if none are given."""
    if weights is None or weights == bundle.weight_digest:
        return set(filter(None, [engine_digest(bundle)]))
    found = {}
    for link, serving in model_uses(bundle):
        # As in the export, a model's engine has the first serving config that it is used with.
        if link and link not in found and (model := bundle.follow(Model, link)).weight_digest == weights:
            image = model.serving_image or ""
            found[link] = further_engine_digest(bundle, weights, image, bundle.follow(Serving, serving))
    return set(found.values())


def model_uses(bundle: Bundle) -> Iterator[tuple[Link | None, Link]]:
    """Yields each model with the serving config that its requests have. None is the bundle's own weights."""
    spec = bundle.spec
    yield spec.model, spec.serving_config
    speakers: list[PromptSettings | Agent] = [*spec.prompt_settings.values(), *bundle.definitions(Agent).values()]
    for own in speakers:
        yield own.model or spec.model, own.serving_config or spec.serving_config
    for member in bundle.members:
        if isinstance(member.definition, Serving):
            for fallback in member.definition.fallbacks:
                yield fallback.model, fallback.serving_config or member.link


def served_names(bundle: Bundle, weights: str) -> tuple[str, ...]:
    """Returns the names by which the bundle's requests ask for these weights."""
    names = sorted(model.name for model in bundle.definitions(Model).values() if model.weight_digest == weights)
    if weights == bundle.weight_digest:
        names.insert(0, bundle.model.name if bundle.model else weights)
    return tuple(dict.fromkeys(names))


def chat_template_text(bundle: Bundle, serving: Serving) -> str | None:
    link = serving.chat_template
    return bundle.follow(Prompt, link).messages[0].content if link else None


def _settings(bundle: Bundle, weights: str, serving: Serving) -> dict[str, Any]:
    return {
        "names": list(served_names(bundle, weights)),
        "engine": msgspec.to_builtins(serving.engine or EngineSettings()),
        "chatTemplate": chat_template_text(bundle, serving),
    }
