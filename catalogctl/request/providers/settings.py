"""Gathers what a request asks for besides its messages, in terms that belong to no provider."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from catalogctl.model.definitions import Agent, JsonSchema, NamedTool, Prompt, Sampling, Serving, Skill


class ToolDeclaration(NamedTuple):
    """All that a model is told about a tool."""

    name: str
    description: str
    parameters: JsonSchema


@dataclass(frozen=True)
class RequestSettings:
    # The sampling settings go by their keys in a serving config.
    sampling: Mapping[str, float]
    stop: tuple[str, ...]
    output: JsonSchema | None
    output_name: str
    tools: Mapping[str, ToolDeclaration]
    tool_choice: str | NamedTool
    strict: bool | None
    # Keys that configure an engine, in a bundle that has no weights for one to load.
    needing_engine: tuple[str, ...]

    @classmethod
    def of(
        cls,
        serving: Serving,
        structured_output: JsonSchema | None,
        prompt: Prompt,
        tools: Mapping[str, ToolDeclaration],
        self_hosted: bool,
    ) -> "RequestSettings":
        """Returns the serving config's settings, with the prompt's own where the config has none."""
        link = serving.structured_output
        engine = {"chatTemplate": serving.chat_template, "engine": serving.engine}
        return cls(
            sampling=sampling_of(prompt.sampling) | sampling_of(serving.sampling),
            stop=serving.stop or prompt.stop,
            output=structured_output if link else prompt.output_schema,
            output_name=re.sub(r"[^A-Za-z0-9_-]", "_", link.id)[-64:] if link else "output",
            tools=tools,
            tool_choice=serving.tool_choice,
            strict=serving.strict,
            needing_engine=() if self_hosted else tuple(key for key, value in engine.items() if value),
        )


def sampling_of(sampling: Sampling | None) -> dict[str, float]:
    return dict(msgspec.to_builtins(sampling)) if sampling else {}


def tool_names(agent: Agent, skills: Iterable[Skill]) -> set[str]:
    """Returns the names of the tools that an agent has, directly or through its skills."""
    return {*agent.tools, *(name for skill in skills for name in skill.tools)}
