"""Lists the providers, whose rules both lint and requests use, and warns of what a request leaves to its sender.

To add one, subclass `base.Provider` and list it here. `export promptfoo` also needs it in both
publish/evals/promptfoo_provider.py and provider.cjs.
"""

from collections.abc import Iterator

from catalogctl.model.errors import UsageError
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.request.providers.anthropic import Anthropic
from catalogctl.request.providers.base import Body, Provider
from catalogctl.request.providers.bedrock import Bedrock
from catalogctl.request.providers.gemini import Gemini
from catalogctl.request.providers.openai import OpenAI, Vllm
from catalogctl.request.providers.responses import OpenAIResponses

PROVIDERS: dict[str, Provider] = {
    provider.name: provider for provider in (OpenAI(), OpenAIResponses(), Anthropic(), Vllm(), Gemini(), Bedrock())
}


def provider_named(name: str) -> Provider:
    if name not in PROVIDERS:
        known = f"The providers are {', '.join(PROVIDERS)}; a compatible API goes by the name of the one it follows."
        raise UsageError(f"{shown(name)} is not a provider", hint=suggestion(name, PROVIDERS) or known)
    return PROVIDERS[name]


def request_warnings(name: str, request: Body, named_for: str | None) -> Iterator[str]:
    """Yields the warnings about a request for the provider `name`. `named_for` is the provider of its model's name."""
    provider = PROVIDERS[name]
    if provider.model_key and provider.model_key not in request:
        yield "The request names no model. Give one with --model."
    # An API that follows OpenAI's takes the same names.
    elif named_for and named_for != name and not {named_for, name} <= {"openai", "openai-responses", Vllm.name}:
        yield f"The model's name is the one for {named_for}. Give the one for {name} with --model."
    if isinstance(provider, Vllm) and (unset := provider.unset_sampling(request)):
        yield (
            f"Nothing sets {', '.join(unset)}: vLLM takes them from the weights' generation_config.json, "
            "unless it runs with --generation-config vllm."
        )
