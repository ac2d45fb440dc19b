"""Defines what prompts, toolsets, serving configs and the other members of a bundle hold, as they are stored."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from msgspec.structs import force_setattr

from catalogctl.model.digests import Digest
from catalogctl.model.value import Stored

SideEffect = Literal["read", "write", "money", "admin"]
JsonSchema = dict[str, Any]
# Whether there is a prompt-cache marker. "1h" is one that lasts an hour, in place of the provider's default time.
Cache = bool | Literal["1h"]


class Link(Stored):
    """A reference to a member. The empty toolset and serving config have the id ""."""

    id: str
    digest: Digest


class Definition(Stored):
    """The base of the content of each kind of member."""

    kind: ClassVar[str]
    # Key paths of what is or may hold a JSON Schema that a model sees; "*" is every item or value.
    schema_paths: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def links(self) -> Iterator[tuple[str, Link]]:
        """Yields the kind of each member that this one references, and the link to it."""
        return iter(())


class ToolCall(Stored):
    """A call in a few-shot example. Its arguments are data, and no template."""

    id: str
    name: str
    arguments: dict[str, Any] = {}


class Message(Stored):
    role: str
    content: str
    # Whether the provider's prompt-cache marker goes after this message.
    cache: Cache = False
    # In a few-shot example, an assistant's message may call tools, and a message of the role `tool` answers one call.
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None


class Sampling(Stored):
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_tokens: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    reasoning_effort: str | None = None


class Prompt(Definition):
    kind = "prompt"
    schema_paths = (("variables", "*"), ("outputSchema",))

    messages: tuple[Message, ...]
    variables: dict[str, JsonSchema] = {}
    # A chat template is for the serving engine: its one message is pinned, and never rendered here.
    syntax: Literal["plain", "literal", "jinja", "handlebars", "chat-template"] = "plain"
    # The index in `messages` at which the caller's conversation goes, unless that is the end.
    conversation_at: int | None = None
    # What the prompt's own header sets. The bundle's serving config comes first.
    sampling: Sampling | None = None
    stop: tuple[str, ...] = ()
    output_schema: JsonSchema | None = None
    # Variables that may be left out, besides those whose schema has a `default`.
    optional: tuple[str, ...] = ()
    # The text of each partial or include, by the name that the templates use.
    partials: dict[str, str] = {}
    # In Prompty's dialect a line such as `user:` starts a message, and Handlebars is read as Mustache.
    dialect: Literal["prompty"] | None = None
    # The name that a template prints where the caller's conversation goes.
    thread: str | None = None
    # Whether Jinja's `tojson` keeps text readable and keys in their order. Without this, it escapes and sorts them.
    readable_json: bool = False

    def __post_init__(self) -> None:
        """Normalises the fields, so that prompts with the same meaning have the same digest."""
        has_no_braces = self.syntax == "literal" and not any("{{" in message.content for message in self.messages)
        # msgspec leaves out a default only if it is the very same object, which a parsed "plain" is not.
        if has_no_braces or self.syntax == "plain":
            force_setattr(self, "syntax", "plain")
        if self.conversation_at == len(self.messages):
            force_setattr(self, "conversation_at", None)
        if self.sampling == Sampling():
            force_setattr(self, "sampling", None)
        if self.optional:
            force_setattr(self, "optional", tuple(sorted(set(self.optional))))


class ToolSandbox(Stored):
    egress: str
    identity: str | None = None


class ApprovalCondition(Stored):
    """A call needs a person's approval if its arguments fit this schema."""

    when: JsonSchema


class Tool(Stored, rename=None):
    name: str
    description: str
    side_effect: SideEffect
    sandbox: ToolSandbox
    parameters: JsonSchema | None = None
    schema: Link | None = None
    handler: str | None = None
    roles: tuple[str, ...] | None = None
    requires_human_approval_above_usd: float | None = None
    amount_argument: str | None = None
    approval: Literal["always"] | ApprovalCondition | None = None
    # For a tool that the provider runs, such as web search: its entry in the request's tools, by provider.
    builtin: dict[str, dict[str, Any]] | None = None


class Allowlist(Stored):
    product: str
    roles: tuple[str, ...] | None = None


class Toolset(Definition):
    kind = "toolset"
    schema_paths = (("tools", "*", "parameters"), ("tools", "*", "builtin"))

    tools: tuple[Tool, ...]
    allowlist: Allowlist | None = None
    # Whether the provider's prompt-cache marker goes after the last tool.
    cache: Cache = False

    def links(self) -> Iterator[tuple[str, Link]]:
        return (("schema", tool.schema) for tool in self.tools if tool.schema)


class Router(Stored):
    policy: str | None = None
    fallback_model: str | None = None


class EngineSettings(Stored):
    """Settings of a self-hosted engine, which change only when it restarts."""

    tool_call_parser: str | None = None
    max_model_len: int | None = None
    quantization: str | None = None
    dtype: str | None = None
    # Further words of the engine's command line.
    args: tuple[str, ...] = ()


class NamedTool(Stored):
    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool


class Fallback(Stored):
    """Another model to try. Without a serving config of its own, it has the settings of the one that lists it."""

    model: Link
    serving_config: Link | None = None


class Serving(Definition):
    kind = "serving"
    schema_paths = (("options",),)

    sampling: Sampling | None = None
    stop: tuple[str, ...] = ()
    structured_output: Link | None = None
    router: Router | None = None
    guardrails: Link | None = None
    tool_choice: ToolChoice = "auto"
    # Whether providers must enforce the tool and output schemas; left out, wherever a schema meets their rules.
    strict: bool | None = None
    chat_template: Link | None = None
    engine: EngineSettings | None = None
    parallel_tool_calls: bool | None = None
    # Further fields of the request's body, by provider. `model.options` says which are allowed.
    options: dict[str, dict[str, Any]] = {}
    # The fields of a request that a caller may set.
    caller_may: tuple[str, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()

    @property
    def outside_fallback(self) -> str | None:
        """Returns the router's fallback model, unless it is one of `fallbacks`, whose models the bundle holds."""
        name = self.router.fallback_model if self.router else None
        return None if any(name in (each.model.id, each.model.digest) for each in self.fallbacks) else name

    def links(self) -> Iterator[tuple[str, Link]]:
        if self.structured_output:
            yield "schema", self.structured_output
        if self.guardrails:
            yield "guardrail", self.guardrails
        if self.chat_template:
            yield "prompt", self.chat_template
        for fallback in self.fallbacks:
            yield "model", fallback.model
            if fallback.serving_config:
                yield "serving", fallback.serving_config


class Schema(Definition):
    kind = "schema"
    schema_paths = (("schema",),)

    schema: JsonSchema


class Guardrail(Definition):
    kind = "guardrail"

    config: Any


class Config(Definition):
    """Settings of the application itself, such as those of retrieval. No request has them."""

    kind = "config"

    value: Any


class Model(Definition):
    kind = "model"

    provider: str
    name: str
    weight_digest: Digest | None = None
    serving_image: str | None = None


class Resource(Stored):
    """A file of a skill: `text` if it is UTF-8, else `data`."""

    text: str | None = None
    data: bytes | None = None


class Skill(Definition):
    kind = "skill"

    name: str
    description: str
    instructions: str
    prompts: tuple[Link, ...] = ()
    # Names in the bundle's toolset.
    tools: tuple[str, ...] = ()
    resources: dict[str, Resource] = {}
    # The rest of its front matter, which other tools act on.
    header: dict[str, Any] = {}

    def links(self) -> Iterator[tuple[str, Link]]:
        return (("prompt", link) for link in self.prompts)


class Agent(Definition):
    kind = "agent"

    prompt: Link
    # Left out, it is the bundle's.
    model: Link | None = None
    skills: tuple[Link, ...] = ()
    # Names in the bundle's toolset. It gets these and its skills' tools, and no others.
    tools: tuple[str, ...] = ()
    description: str | None = None
    # Left out, it is the bundle's.
    serving_config: Link | None = None

    def links(self) -> Iterator[tuple[str, Link]]:
        yield "prompt", self.prompt
        yield from (("skill", link) for link in self.skills)
        if self.model:
            yield "model", self.model
        if self.serving_config:
            yield "serving", self.serving_config


DEFINITIONS: dict[str, type[Definition]] = {
    shape.kind: shape for shape in (Prompt, Toolset, Serving, Schema, Guardrail, Config, Model, Skill, Agent)
}
