"""Says what calling a bundle takes: a provider, and values for its variables."""

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model, Prompt
from catalogctl.templates.renderer import Renderer

# The provider of a bundle that has weights and no model file.
SELF_HOSTED = "vllm"


def provider_of(bundle: Bundle, agent_model: Model | None = None) -> str | None:
    """Returns the name of the bundle's provider, or None if it has neither a model file nor weights.

    An agent that has a model of its own passes it as `agent_model`.
    """
    if model := agent_model or bundle.model:
        return model.provider
    return SELF_HOSTED if bundle.weight_digest else None


def required_variables(bundle: Bundle) -> set[str]:
    """Returns the variables without which some prompt or agent of the bundle cannot be rendered.

    It compiles the prompts, and so raises `InvalidInput` for a template or a variable's schema that is not valid.
    """
    prompts = (member.definition for member in bundle.members)
    return {name for prompt in prompts if isinstance(prompt, Prompt) for name in Renderer(prompt).required}
