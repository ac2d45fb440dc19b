"""Warns of what a request leaves for its sender to fill in."""

from collections.abc import Iterator

from catalogctl.request.providers import PROVIDERS
from catalogctl.request.providers.base import Body
from catalogctl.request.providers.vllm import Vllm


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
