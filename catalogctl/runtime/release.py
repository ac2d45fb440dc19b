"""One verified bundle, as a request holds it from start to end."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

from catalogctl.model.bundle import Bundle
from catalogctl.model.canonical import canonical
from catalogctl.model.definitions import Guardrail, Skill, Tool
from catalogctl.model.digests import digest_of
from catalogctl.model.replay_attributes import bundle_fields
from catalogctl.model.value import Value
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.tool_guard import Decision, ToolGuard

Source = Literal["published", "last-known-good", "code"]

# Calls that were not allowed, by product, side effect and cause.
Denials = Counter[tuple[str, str, str]]

_REPLAY_FIELDS = (
    "product",
    "catalog_ver",
    "bundle_digest",
    "prompt_digest",
    "toolset_digest",
    "serving_config_digest",
    "weight_digest",
    "serving_image",
    "agent_digests",
    "skill_digests",
    "model",
    "eval_dataset",
    "app_image",
    "label",
    "seq",
    "source",
)


class PreparedBundle:
    """A bundle with all the work done that does not depend on a request. Its releases share it."""

    def __init__(self, bundle: Bundle, denials: Denials) -> None:
        self.bundle = bundle
        self.builder = RequestBuilder(bundle)
        self.guard = ToolGuard(self.builder.tools(), bundle.toolset.allowlist)
        self.denials = denials
        self.agent_tools = {
            link.id: frozenset(tool.name for tool in self.builder.tools(link.id)) for link in bundle.spec.agents
        }

    def release(self, label: str | None, seq: int | None, source: Source, app_image: str | None) -> "Release":
        bundle = self.bundle
        return Release(
            **bundle_fields(bundle),
            agent_digests=MappingProxyType(bundle.digests_of("agent")),
            skill_digests=MappingProxyType(bundle.digests_of("skill")),
            provider=self.builder.provider(),
            app_image=app_image,
            label=label,
            seq=seq,
            source=source,
            _prepared=self,
        )


class Release(Value, eq=False):
    """Immutable, and usable for as long as it is held. What its methods return is the caller's to change."""

    product: str
    catalog_ver: str | None
    bundle_digest: str
    prompt_digest: str
    toolset_digest: str
    serving_config_digest: str
    weight_digest: str | None
    serving_image: str | None
    agent_digests: Mapping[str, str]
    skill_digests: Mapping[str, str]
    model: str | None
    provider: str | None
    eval_dataset: str | None
    app_image: str | None
    # None for a pinned release.
    label: str | None
    seq: int | None
    source: Source
    _prepared: PreparedBundle
    is_shadow: bool = False
    # The canary's shadow release, and the percent of requests that are compared with it.
    _shadow: "tuple[Release, float] | None" = None

    def render(
        self,
        variables: Mapping[str, Any] | None = None,
        conversation: Sequence[Any] = (),
        *,
        prompt: str | None = None,
        agent: str | None = None,
    ) -> list[dict[str, Any]]:
        """The messages of the bundle's prompt, or of another prompt or an agent in it."""
        return self._prepared.builder.render(variables, conversation, prompt=prompt, agent=agent)

    def request(
        self,
        provider: str | None = None,
        conversation: Sequence[Any] = (),
        *,
        variables: Mapping[str, Any] | None = None,
        prompt: str | None = None,
        agent: str | None = None,
        model: str | None = None,
    ) -> dict[str, Any]:
        """The body of the provider's API call. With no `provider`, it is the model's own."""
        builder = self._prepared.builder
        return builder.request(provider, conversation, variables=variables, prompt=prompt, agent=agent, model=model)

    def authorize(self, tool: str, arguments: Any, *, role: str | None = None, agent: str | None = None) -> Decision:
        """Whether a tool call may run. `arguments` is a mapping or JSON text; with `agent`, only its tools exist."""
        prepared = self._prepared
        among = None if agent is None else prepared.agent_tools.get(agent, frozenset())
        decision = prepared.guard.decide(tool, arguments, role, self.is_shadow, among)
        if decision.outcome == "deny":
            prepared.denials[self.product, decision.side_effect or "unknown", decision.cause] += 1
        return decision

    @property
    def tools(self) -> list[Tool]:
        return self._prepared.builder.tools()

    @property
    def skills(self) -> dict[str, Skill]:
        bundle = self._prepared.bundle
        return {m.id: copy.deepcopy(m.definition) for m in bundle.members if isinstance(m.definition, Skill)}

    @property
    def guardrails(self) -> Any:
        """The config for the guardrail engine, or None."""
        bundle = self._prepared.bundle
        link = bundle.serving.guardrails
        return copy.deepcopy(bundle.follow(Guardrail, link).config) if link else None

    @property
    def router(self) -> dict[str, str]:
        router = self._prepared.bundle.serving.router
        fields = {"policy": router.policy, "fallback_model": router.fallback_model} if router else {}
        return {name: value for name, value in fields.items() if value}

    @property
    def replay(self) -> dict[str, Any]:
        """What to store with an attempt, as JSON values. `Resolver.pin(product, bundle_digest)` brings it back."""
        values = ((name, getattr(self, name)) for name in _REPLAY_FIELDS)
        return {name: dict(value) if isinstance(value, Mapping) else value for name, value in values}

    @property
    def span_attributes(self) -> dict[str, str | int | bool]:
        """For OpenTelemetry, whose own names have no place for a digest."""
        own = {f"catalog.{name}": value for name, value in self.replay.items() if isinstance(value, str | int)}
        standard = {"gen_ai.prompt.name": self._prepared.bundle.spec.prompt.id, "gen_ai.request.model": self.model}
        return {**own, "catalog.shadow": self.is_shadow, **{name: value for name, value in standard.items() if value}}

    @property
    def judge_cache_key(self) -> str:
        """The bundle's digest covers every other, so this changes with anything that could change an answer."""
        return digest_of(canonical({"bundle": self.bundle_digest, "appImage": self.app_image}))

    def __repr__(self) -> str:
        return f"<Release {self.product}@{self.bundle_digest} {self.label or 'pinned'} {self.source}>"
