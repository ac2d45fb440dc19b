"""Says what calling a bundle takes: a provider, and values for its variables."""

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Agent, Model, Prompt
from catalogctl.templates.renderer import Renderer

# The provider of a bundle that has weights and no model file.
SELF_HOSTED = "vllm"


def provider_of(bundle: Bundle, own_model: Model | None = None) -> str | None:
    """Returns the name of the bundle's provider, or None if it has neither a model file nor weights.

    A prompt, an agent or a fallback that has a model of its own passes it as `own_model`.
    """
    if model := own_model or bundle.model:
        return model.provider
    return SELF_HOSTED if bundle.weight_digest else None


def added_variables(served: Bundle, candidate: Bundle) -> set[str]:
    """Returns the variables that a call which works with `served` would have to start supplying for `candidate`.

    A prompt or an agent that is new adds none, since no caller asks for it yet.
    """
    before, added = _prompts_by_caller(served), set()
    for name, prompt in _prompts_by_caller(candidate).items():
        if name in before and prompt != before[name]:
            added |= set(Renderer(prompt).required) - set(Renderer(before[name]).required)
    return added


def required_variables(bundle: Bundle) -> set[str]:
    """Returns the variables without which some prompt or agent of the bundle cannot be rendered."""
    return {name for prompt in _prompts_by_caller(bundle).values() for name in Renderer(prompt).required}


def _prompts_by_caller(bundle: Bundle) -> dict[tuple[str, str], Prompt]:
    """Returns each prompt under every name by which a caller can ask for it."""
    spec = bundle.spec
    links = {("default", ""): spec.prompt} | {("prompt", link.id): link for link in (spec.prompt, *spec.prompts)}
    links |= {("agent", link.id): bundle.follow(Agent, link).prompt for link in spec.agents}
    return {name: bundle.follow(Prompt, link) for name, link in links.items()}
