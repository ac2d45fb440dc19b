"""Builds toolsets, serving configs, schemas, guardrails, models and agents from their valid YAML or JSON files.

Differences that are only spelling are dropped here, so that they change no digest.
"""

from typing import Any

import msgspec

from catalogctl.model.definitions import (
    Agent,
    Allowlist,
    EngineSettings,
    Guardrail,
    Link,
    Model,
    Router,
    Sampling,
    Schema,
    Serving,
    Tool,
    ToolChoice,
    ToolSandbox,
    Toolset,
)
from catalogctl.model.member import Member
from catalogctl.model.schema_validation import key_name
from catalogctl.source.source_file import SourceFile

_WHOLE_NUMBERS = (
    *(("spec", "sampling", key) for key in ("topK", "maxTokens", "seed")),
    ("spec", "engine", "maxModelLen"),
)


def build_schema(source: SourceFile) -> Member:
    return Member.of(source.id, Schema(source.document.value))


def build_guardrail(source: SourceFile) -> Member:
    return Member.of(source.id, Guardrail(source.document.value))


def build_model(source: SourceFile) -> Member:
    return Member.of(source.id, msgspec.convert(source.document.value, Model))


def build_toolset(source: SourceFile) -> Member:
    tools = tuple(_tool(tool, source.link(*at, "schema")) for at, tool in source.document.select("tools", "*"))
    allowlist = source.document.get("allowlist")
    return Member.of(
        source.id, Toolset(tools, Allowlist(allowlist["product"], _roles(allowlist)) if allowlist else None)
    )


def build_serving(source: SourceFile) -> Member:
    spec = source.document.get("spec") or {}
    for at in _WHOLE_NUMBERS:
        # JSON Schema calls 1e30 an integer.
        if isinstance(source.document.get(*at), float):
            raise source.error(at, f"{key_name(at)} is too large", "Write up to 15 digits.")
    stop = spec.get("stop") or ()
    serving = Serving(
        sampling=msgspec.convert(spec.get("sampling") or None, Sampling | None),
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        structured_output=source.link("spec", "structuredOutput"),
        router=msgspec.convert(spec.get("router") or None, Router | None),
        guardrails=source.link("spec", "guardrails"),
        # Decoding gives the default's own object, and only that is left out of the bytes.
        tool_choice=msgspec.convert(spec.get("toolChoice", "auto"), ToolChoice),
        strict=spec.get("strict"),
        chat_template=source.link("spec", "chatTemplate"),
        engine=msgspec.convert(spec.get("engine") or None, EngineSettings | None),
    )
    return Member.of(source.id, serving)


def build_agent(source: SourceFile) -> Member:
    agent = Agent(
        prompt=source.targets["prompt",].member().link,
        model=source.link("model"),
        skills=source.links("skills"),
        tools=tuple(sorted(set(source.document.get("tools") or ()))),
        description=source.document.get("description") or None,
    )
    return Member.of(source.id, agent)


def _tool(written: dict[str, Any], schema: Link | None) -> Tool:
    return Tool(
        name=written["name"],
        description=written["description"],
        side_effect=written["side_effect"],
        sandbox=msgspec.convert(written["sandbox"], ToolSandbox),
        parameters=written.get("parameters"),
        schema=schema,
        handler=None if written.get("handler") == written["name"] else written.get("handler"),
        roles=_roles(written),
        requires_human_approval_above_usd=written.get("requires_human_approval_above_usd"),
        amount_argument=written.get("amount_argument"),
    )


def _roles(written: dict[str, Any]) -> tuple[str, ...] | None:
    """Returns the sorted roles. None means that anyone may call, and an empty list that nobody may."""
    return tuple(sorted(set(written["roles"]))) if "roles" in written else None
