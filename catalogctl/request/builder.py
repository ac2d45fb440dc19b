"""Builds a bundle's messages, tools and request bodies."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Agent, JsonSchema, Model, Prompt, Schema, Skill, Tool
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.request.providers import provider_named
from catalogctl.request.providers.base import Body, Provider
from catalogctl.request.providers.messages import SYSTEM_ROLES, count_system
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration, tool_names
from catalogctl.request.requirements import provider_of
from catalogctl.templates.renderer import Renderer

T = TypeVar("T")

_MAX_OBJECTIONS = 10


class _PromptOrAgent(NamedTuple):
    """What one of the bundle's prompts, or one of its agents, puts into a request."""

    place: str
    renderer: Renderer
    model: Model | None
    tools: tuple[Tool, ...]
    # An agent's skills add one system message, which is made of these texts and prompts.
    skill_parts: Sequence[str | Renderer] = ()

    def render(self, variables: Mapping[str, Any], conversation: Sequence[Any]) -> list[dict[str, Any]]:
        messages = self.renderer.render(variables, conversation)
        if self.skill_parts:
            texts: list[str] = []
            for part in self.skill_parts:
                if isinstance(part, str):
                    texts.append(part)
                else:
                    texts += map(_as_text, part.render(variables))
            messages.insert(count_system(messages), {"role": "system", "content": "\n\n".join(filter(None, texts))})
        return messages


def _as_text(message: dict[str, Any]) -> str:
    role, content = message["role"], str(message["content"])
    return content if role in SYSTEM_ROLES else f"{role}: {content}"


class _PreparedRequest(NamedTuple):
    provider: Provider
    chosen: _PromptOrAgent
    model: str | None
    # This part of the body is the same in every request. Each caller gets a copy.
    fixed: Body


class RequestBuilder:
    """Builds the requests of one bundle. Threads may share it, and the caller may change whatever a method returns."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._main_prompt = bundle.spec.prompt.id
        self._tools = tuple(map(self._with_parameters, bundle.toolset.tools))
        self._prompts: dict[str, _PromptOrAgent] = {}
        for member in bundle.members:
            if isinstance(prompt := member.definition, Prompt) and prompt.syntax != "chat-template":
                place = f"prompt {member.id}"
                self._prompts[member.id] = _PromptOrAgent(place, Renderer(prompt), bundle.model, self._tools)
        self._agents = {link.id: self._agent(link.id, bundle.follow(Agent, link)) for link in bundle.spec.agents}
        # This cache is filled on first use. Threads that race store equal values, and only valid names get an entry.
        self._prepared: dict[tuple[str | None, str | None, str | None], _PreparedRequest] = {}

    def render(
        self,
        variables: Mapping[str, Any] | None = None,
        conversation: Sequence[Any] = (),
        *,
        prompt: str | None = None,
        agent: str | None = None,
    ) -> list[dict[str, Any]]:
        """Returns the messages of an agent, of another prompt, or by default of the bundle's main prompt."""
        return self._prompt_or_agent(prompt, agent).render(variables or {}, conversation)

    def request(
        self,
        provider: str | None = None,
        conversation: Sequence[Any] = (),
        *,
        variables: Mapping[str, Any] | None = None,
        prompt: str | None = None,
        agent: str | None = None,
        model: str | None = None,
    ) -> Body:
        """Returns the body of the provider's API call. `provider` defaults to that of the model."""
        prepared = self._prepared.get((provider, prompt, agent)) or self._prepare(provider, prompt, agent)
        messages = prepared.chosen.render(variables or {}, conversation)
        # `to_builtins` is the quickest deep copy, as it shares the strings.
        body = prepared.provider.with_messages(messages, msgspec.to_builtins(prepared.fixed))
        key, name = prepared.provider.model_key, model or prepared.model
        return {key: name, **body} if key and name else body

    def tools(self, agent: str | None = None) -> list[Tool]:
        """Returns the tools of the bundle or an agent in the toolset's order, each with its `parameters`."""
        tools = self._tools if agent is None else _pick("agent", agent, self._agents).tools
        return msgspec.json.decode(msgspec.json.encode(tools), type=list[Tool])

    def variables(self, *, prompt: str | None = None, agent: str | None = None) -> dict[str, JsonSchema]:
        """Returns the variables with their schemas, which are empty for those that a template uses undeclared."""
        chosen = self._prompt_or_agent(prompt, agent)
        renderers = [part for part in (*chosen.skill_parts, chosen.renderer) if isinstance(part, Renderer)]
        schemas: dict[str, JsonSchema] = {name: {} for renderer in renderers for name in renderer.used}
        for renderer in renderers:
            schemas |= renderer.prompt.variables
        return dict(msgspec.to_builtins(schemas))

    def provider(self, agent: str | None = None) -> str | None:
        """Returns the name of the provider of the bundle's or an agent's model, or None if there is no model."""
        return provider_of(self._bundle, None if agent is None else _pick("agent", agent, self._agents).model)

    def _prompt_or_agent(self, prompt: str | None, agent: str | None) -> _PromptOrAgent:
        if agent is None:
            id = self._main_prompt if prompt is None else prompt
            # Every rendering comes here, so `_pick` is called only for its error.
            return self._prompts.get(id) or _pick("prompt", id, self._prompts)
        if prompt is not None:
            raise UsageError("an agent has its own prompt", hint="Name a prompt or an agent, not both.")
        return _pick("agent", agent, self._agents)

    def _with_parameters(self, tool: Tool) -> Tool:
        if tool.schema is None:
            return tool
        return msgspec.structs.replace(tool, parameters=self._bundle.follow(Schema, tool.schema).schema)

    def _agent(self, id: str, agent: Agent) -> _PromptOrAgent:
        own = _pick("prompt", agent.prompt.id, self._prompts)
        skills = [self._bundle.follow(Skill, link) for link in agent.skills]
        names = tool_names(agent, skills)
        tools = tuple(tool for tool in self._tools if tool.name in names)
        if missing := names - {tool.name for tool in tools}:
            message = f"the agent {shown(id)} names the tool {shown(min(missing))}, which the bundle's toolset lacks"
            raise InvalidInput(message, hint="Add the tool, or take its name out.")
        model = self._bundle.follow(Model, agent.model) if agent.model else self._bundle.model
        skill_parts: list[str | Renderer] = []
        for skill in skills:
            # A digest stands for what the model is told, so this wording must never change.
            skill_parts += [f"# Skill: {skill.name}", skill.description, skill.instructions]
            skill_parts += [_pick("prompt", link.id, self._prompts).renderer for link in skill.prompts]
        return _PromptOrAgent(f"agent {id}", own.renderer, model, tools, skill_parts)

    def _prepare(self, asked: str | None, prompt: str | None, agent: str | None) -> _PreparedRequest:
        """Checks the settings against the provider, and caches the part of the request that never varies."""
        chosen, bundle = self._prompt_or_agent(prompt, agent), self._bundle
        name = self.provider(agent) if asked is None else asked
        if name is None:
            raise UsageError("there is no model to say which provider is meant", hint="Name a provider.")
        provider, link = provider_named(name), bundle.serving.structured_output
        settings = RequestSettings(
            bundle.serving,
            bundle.follow(Schema, link).schema if link else None,
            chosen.renderer.prompt,
            {tool.name: ToolDeclaration(tool.name, tool.description, tool.parameters or {}) for tool in chosen.tools},
            self_hosted=bool(bundle.weight_digest or any(_has_weights(each.model) for each in self._agents.values())),
        )
        to_tools = (provider.tool_objections(tool, settings.strict) for tool in settings.tools.values())
        if objections := list(chain(provider.objections(settings), *to_tools)):
            causes = [objection.message(name) for objection in objections[:_MAX_OBJECTIONS]]
            if len(objections) > len(causes):
                causes.append(f"and {len(objections) - len(causes):,} more")
            raise InvalidInput("; ".join(causes), path=chosen.place, hint=objections[0].hint)
        model = chosen.model.name if chosen.model else bundle.weight_digest
        prepared = _PreparedRequest(provider, chosen, model, provider.fixed_body(settings))
        self._prepared[asked, prompt, agent] = prepared
        return prepared


def _has_weights(model: Model | None) -> bool:
    return bool(model and model.weight_digest)


def _pick(kind: str, id: str, known: Mapping[str, T]) -> T:
    if id not in known:
        listed = f"It has {', '.join(map(shown, list(known)[:10]))}." if known else "It has none."
        raise NotFound(f"the bundle has no {kind} {shown(id)} to render", hint=suggestion(id, known) or listed)
    return known[id]
