"""What each kind of member holds, as it is stored and served."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from catalogctl.model.digests import Digest
from catalogctl.model.stored import Stored

SideEffect = Literal["read", "write", "money", "admin"]
JsonSchema = dict[str, Any]


class Link(Stored):
    """A reference to a member. The empty toolset and serving config have the id ""."""

    id: str
    digest: Digest


class Definition(Stored):
    kind: ClassVar[str]
    # Key paths of the JSON Schemas in the stored form; "*" is every item or value.
    schema_paths: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def links(self) -> Iterator[tuple[str, Link]]:
        """The members that this one references, each with its kind."""
        return iter(())


class Message(Stored):
    role: str
    content: str


class Prompt(Definition):
    kind = "prompt"
    schema_paths = (("variables", "*"),)

    messages: tuple[Message, ...]
    variables: dict[str, JsonSchema] = {}
    syntax: Literal["plain", "literal"] = "plain"


class Sandbox(Stored):
    egress: str
    identity: str | None = None


class Tool(Stored, rename=None):
    name: str
    description: str
    side_effect: SideEffect
    sandbox: Sandbox
    parameters: JsonSchema | None = None
    schema: Link | None = None
    handler: str | None = None
    roles: tuple[str, ...] | None = None
    requires_human_approval_above_usd: float | None = None
    amount_argument: str | None = None


class Allowlist(Stored):
    product: str
    roles: tuple[str, ...] | None = None


class Toolset(Definition):
    kind = "toolset"
    schema_paths = (("tools", "*", "parameters"),)

    tools: tuple[Tool, ...]
    allowlist: Allowlist | None = None

    def links(self) -> Iterator[tuple[str, Link]]:
        return (("schema", tool.schema) for tool in self.tools if tool.schema)


class Sampling(Stored):
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_tokens: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None


class Router(Stored):
    policy: str | None = None
    fallback_model: str | None = None


class Serving(Definition):
    kind = "serving"

    sampling: Sampling | None = None
    stop: tuple[str, ...] = ()
    structured_output: Link | None = None
    router: Router | None = None
    guardrails: Link | None = None

    def links(self) -> Iterator[tuple[str, Link]]:
        if self.structured_output:
            yield "schema", self.structured_output
        if self.guardrails:
            yield "guardrail", self.guardrails


class Schema(Definition):
    kind = "schema"
    schema_paths = (("schema",),)

    schema: JsonSchema


class Guardrail(Definition):
    kind = "guardrail"

    config: Any


class Model(Definition):
    kind = "model"

    provider: str
    name: str
    weight_digest: Digest | None = None
    serving_image: str | None = None


DEFINITIONS: dict[str, type[Definition]] = {
    shape.kind: shape for shape in (Prompt, Toolset, Serving, Schema, Guardrail, Model)
}
