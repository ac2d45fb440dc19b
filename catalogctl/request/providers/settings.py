"""Gathers what a request asks for besides its messages, in terms that belong to no provider."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from catalogctl.model.definitions import Agent, Cache, JsonSchema, Prompt, Sampling, Serving, Skill


class ToolDeclaration(NamedTuple):
    """All that a model is told about a tool."""

    name: str
    description: str
    parameters: JsonSchema
    # For a tool that the provider runs: its entry in the request, by provider.
    builtin: Mapping[str, Any] | None = None


class RequestSettings:
    """The serving config's settings, with the prompt's own where the config has none."""

    def __init__(
        self,
        serving: Serving,
        structured_output: JsonSchema | None,
        prompt: Prompt,
        tools: Mapping[str, ToolDeclaration],
        *,
        self_hosted: bool,
        cache_tools: Cache,
    ) -> None:
        # The sampling settings go by their keys in a serving config. The one that is not a number is kept apart.
        self.sampling = _sampling_of(prompt.sampling) | _sampling_of(serving.sampling)
        self.reasoning_effort: str | None = self.sampling.pop("reasoningEffort", None)
        self.stop = serving.stop or prompt.stop
        link = serving.structured_output
        self.output = structured_output if link else prompt.output_schema
        self.output_name = re.sub(r"[^A-Za-z0-9_-]", "_", link.id)[-64:] if link else "output"
        self.tools = tools
        self.cache_tools = cache_tools
        self.tool_choice = serving.tool_choice
        # This setting means nothing without tools, and OpenAI refuses it there.
        self.parallel_tool_calls = serving.parallel_tool_calls if tools else None
        self.strict = serving.strict
        self.options = serving.options
        # These keys configure an engine, in a bundle that has no weights for one to load.
        engine = {"chatTemplate": serving.chat_template, "engine": serving.engine}
        self.needing_engine = [] if self_hosted else [key for key, value in engine.items() if value]

    @property
    def functions(self) -> list[ToolDeclaration]:
        """Returns the tools that the application runs."""
        return [tool for tool in self.tools.values() if tool.builtin is None]

    def builtin_entries(self, provider: str) -> dict[str, Any]:
        """Returns the provider's entry for each tool that it runs itself, by the tool's name in the toolset."""
        return {
            name: tool.builtin[provider]
            for name, tool in self.tools.items()
            if tool.builtin and provider in tool.builtin
        }


def _sampling_of(sampling: Sampling | None) -> dict[str, Any]:
    return dict(msgspec.to_builtins(sampling)) if sampling else {}


def tool_names(agent: Agent, skills: Iterable[Skill]) -> set[str]:
    """Returns the names of the tools that an agent has, directly or through its skills."""
    return {*agent.tools, *(name for skill in skills for name in skill.tools)}
