"""Lists the providers, whose rules both lint and requests use.

To add one, subclass `base.Provider` and list it here. `export promptfoo` also needs it in publish/evals/provider.cjs.
"""

from catalogctl.model.errors import UsageError
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.request.providers.anthropic import Anthropic
from catalogctl.request.providers.base import Provider
from catalogctl.request.providers.bedrock import Bedrock
from catalogctl.request.providers.gemini import Gemini
from catalogctl.request.providers.openai import OpenAI
from catalogctl.request.providers.openai_responses import OpenAIResponses
from catalogctl.request.providers.vllm import Vllm

PROVIDERS: dict[str, Provider] = {
    provider.name: provider for provider in (OpenAI(), OpenAIResponses(), Anthropic(), Vllm(), Gemini(), Bedrock())
}


def provider_named(name: str) -> Provider:
    if name not in PROVIDERS:
        known = f"The providers are {', '.join(PROVIDERS)}; a compatible API goes by the name of the one it follows."
        raise UsageError(f"{shown(name)} is not a provider", hint=suggestion(name, PROVIDERS) or known)
    return PROVIDERS[name]
