"""Mends the imported settings that a prompt's provider would refuse, by the same rules that lint applies."""

import msgspec

from catalogctl.model.definitions import Prompt, Sampling, Serving
from catalogctl.request.providers import PROVIDERS
from catalogctl.request.providers.base import Objection
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration
from catalogctl.source.importers.notes import Notes
from catalogctl.source.importers.prompt_config import PromptConfig
from catalogctl.source.importers.safe_names import tool_name

_TOKENS_FOR_THE_ANSWER = 4096


def fit_to_provider(config: PromptConfig, notes: Notes) -> None:
    """Changes `config` until its provider has no objection that can be met. Each change gets a note."""
    if config.target is None:
        return
    _leave_room_for_the_answer(config, notes)
    # One change can end other objections, so they are worked out again after each.
    while any(config.set_aside(each.at, each.message(config.target)) for each in _objections(config, config.target)):
        pass
    for objection in _objections(config, config.target):
        notes.review(objection.message(config.target))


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


def _objections(config: PromptConfig, provider: str) -> list[Objection]:
    prompt = Prompt(
        (),
        sampling=msgspec.convert(config.sampling, Sampling),
        stop=tuple(config.stop),
        output_schema=config.output_schema,
    )
    # Lint checks each tool's schema, so only the names matter here.
    names = [tool_name(tool.name) for tool in config.tools if not tool.builtin]
    tools = {name: ToolDeclaration(name, "", {"type": "object"}) for name in names}
    settings = RequestSettings(msgspec.convert(config.serving, Serving), None, prompt, tools, self_hosted=False)
    return list(PROVIDERS[provider].objections(settings))
