"""Bundles built in memory."""

import msgspec

from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.definitions import Message, Model, Prompt, Schema, Serving, Tool, ToolSandbox, Toolset
from catalogctl.model.member import Member
from catalogctl.request.builder import RequestBuilder

BE_BRIEF = Prompt((Message("system", "Be brief."),))


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def tool(name="look_up", parameters=None, description="Looks it up."):
    schema = closed(id={"type": "string"}) if parameters is None else parameters
    return Tool(
        name, description, "money", ToolSandbox("secret-egress", "secret-identity"), schema, handler="secret.run"
    )


def builtin(name="search", **entries):
    by_provider = {provider.replace("_", "-"): entry for provider, entry in entries.items()}
    return Tool(name, "Searches the web.", "read", ToolSandbox("internet"), builtin=by_provider)


def assemble(**parts):
    return RequestBuilder(bundle_of(**parts))


def bundle_of(
    *,
    prompt=BE_BRIEF,
    tools=(),
    output=None,
    provider="openai",
    members=(),
    model="the-model",
    cache_tools=False,
    spec=None,
    **serving,
):
    """`serving` is written as in a file. `members` are more prompts, agents, and what they link to."""
    schema = Member.of("answers/v1.2", Schema(output or {}))
    if output is not None:
        serving["structuredOutput"] = msgspec.to_builtins(schema.link)
    own = [
        Member.of("main", prompt),
        Member.of("tools", Toolset(tuple(tools), cache=cache_tools)),
        Member.of("serving", msgspec.convert(serving, Serving)),
        Member.of("model", Model(provider, model)),
    ]
    known = {(member.kind, member.id): member for member in (*own, schema, *members)}
    prompts, agents = (tuple(each.link for each in members if each.kind == kind) for kind in ("prompt", "agent"))
    spec = BundleSpec("shop", *(member.link for member in own), prompts=prompts, agents=agents, **spec or {})
    return Bundle.of(spec, lambda kind, link: known[kind, link.id])
