"""What a request asks for besides its messages, in no provider's terms."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from catalogctl.model.definitions import Agent, JsonSchema, NamedTool, Prompt, Sampling, Serving, Skill


class Function(NamedTuple):
    """All that a model learns of a tool."""

    name: str
    description: str
    parameters: JsonSchema


@dataclass(frozen=True)
class Settings:
    # By their keys in a serving config.
    sampling: Mapping[str, float]
    stop: tuple[str, ...]
    output: JsonSchema | None
    output_name: str
    tools: Mapping[str, Function]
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
        tools: Mapping[str, Function],
        self_hosted: bool,
    ) -> "Settings":
        """The prompt's own settings count where the serving config has none."""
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
    return {*agent.tools, *(name for skill in skills for name in skill.tools)}
