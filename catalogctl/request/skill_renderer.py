"""Renders an agent's prompt with its skills as one more system message."""

from collections.abc import Mapping, Sequence
from typing import Any

from catalogctl.model.definitions import Skill
from catalogctl.request.providers.messages import SYSTEM_ROLES, count_system
from catalogctl.templates.renderer import Renderer


class SkillRenderer:
    """Renders like a `Renderer`. The wording of the added message is part of what a digest serves, so it is fixed."""

    def __init__(self, own: Renderer, skills: Sequence[Skill], renderers: Mapping[str, Renderer]) -> None:
        self._own = own
        self._parts: list[str | Renderer] = []
        for skill in skills:
            self._parts += [f"# Skill: {skill.name}", skill.description, skill.instructions]
            self._parts += [renderers[link.id] for link in skill.prompts]

    def render(self, variables: Mapping[str, Any], conversation: Sequence[Any]) -> list[dict[str, Any]]:
        messages = self._own.render(variables, conversation)
        texts: list[str] = []
        for part in self._parts:
            if isinstance(part, str):
                texts.append(part)
            else:
                texts += map(_as_text, part.render(variables, ()))
        messages.insert(count_system(messages), {"role": "system", "content": "\n\n".join(filter(None, texts))})
        return messages


def _as_text(message: dict[str, Any]) -> str:
    role, content = message["role"], str(message["content"])
    return content if role in SYSTEM_ROLES else f"{role}: {content}"
