"""Mends the imported settings that a prompt's provider would refuse, by the same rules that lint applies."""

import msgspec

from catalogctl.model.definitions import Prompt, Sampling, Serving
from catalogctl.request.providers import PROVIDERS
from catalogctl.request.providers.base import OUTPUT, Provider
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration
from catalogctl.source.importers.enforceable_schema import enforceable_schema
from catalogctl.source.importers.notes import Notes
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.prompt_config import PromptConfig
from catalogctl.source.importers.safe_names import tool_name

_TOKENS_FOR_THE_ANSWER = 4096


def fitted_config(written: InputNode, default_provider: str | None, notes: Notes) -> PromptConfig:
    """Returns a prompt's config, changed until its provider has no objection that can be met. Each change is noted."""
    own_notes = Notes()
    config = PromptConfig(written, default_provider, own_notes)
    # Some models take tools together with reasoning only on the Responses API.
    if config.provider == "openai" and any(PROVIDERS["openai"].model_objections(config.model or "", _settings(config))):
        own_notes = Notes()
        config = PromptConfig(written, default_provider, own_notes, responses=True)
    if config.target is not None:
        provider = PROVIDERS[config.target]
        _leave_room_for_the_answer(config, own_notes)
        _fit_output_schema(config, provider, own_notes)
        # One change can end other objections, so they are worked out again after each.
        while any(
            config.set_aside(each.at, each.message(provider.name)) for each in provider.objections(_settings(config))
        ):
            pass
        for objection in provider.objections(_settings(config)):
            own_notes.review(objection.message(provider.name))
    notes.include(own_notes)
    return config


def _leave_room_for_the_answer(config: PromptConfig, notes: Notes) -> None:
    """Sets `maxTokens` where Claude needs it: Anthropic has no default, and it must exceed a thinking budget."""
    options = config.serving.get("options", {}).get(config.target, {})
    thinking = options.get("additionalModelRequestFields", options).get("thinking", {})
    budget = thinking.get("budget_tokens") if isinstance(thinking.get("budget_tokens"), int) else 0
    limit = config.sampling.get("maxTokens")
    if limit is None and (config.target == "anthropic" or budget):
        config.sampling["maxTokens"] = budget + _TOKENS_FOR_THE_ANSWER
        notes.review(f"{config.target} needs a token limit, so maxTokens is now {config.sampling['maxTokens']}")
    elif limit and limit <= budget:
        config.sampling["maxTokens"] = budget + limit
        notes.review(f"the token limit counts the thinking too, so maxTokens is now {budget + limit}, not {limit}")


def _fit_output_schema(config: PromptConfig, provider: Provider, notes: Notes) -> None:
    """Mends an output schema that the provider would refuse. One that cannot be mended is left to `set_aside`."""
    schema = config.output_schema
    if schema is None or all(each.at[0] != OUTPUT for each in provider.objections(_settings(config))):
        return
    if provider.name == "gemini":
        config.serving["strict"] = False
        notes.review("gemini cannot enforce all of the output schema, so the serving config has strict: false")
    elif provider.name in ("anthropic", "bedrock") and (mended := enforceable_schema(schema)):
        config.output_schema = mended
        notes.review(
            f"{provider.name} would refuse the output schema as it was: now its objects are closed, oneOf is anyOf, "
            "and limits that cannot be enforced are in descriptions"
        )


def _settings(config: PromptConfig) -> RequestSettings:
    prompt = Prompt(
        (),
        sampling=msgspec.convert(config.sampling, Sampling),
        stop=tuple(config.stop),
        output_schema=config.output_schema,
    )
    # Lint checks each tool's schema, so only the names matter here.
    tools = {}
    for tool in config.tools:
        name, builtin = tool_name(tool.name), tool.builtin
        entries = {builtin.provider: builtin.entry} if builtin else None
        tools[name] = ToolDeclaration(name, "", {"type": "object"}, entries)
    serving = msgspec.convert(config.serving, Serving)
    return RequestSettings(serving, None, prompt, tools, self_hosted=False, cache_tools=False)
