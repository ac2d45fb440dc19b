"""A bundle with a member of every kind, and ways to forge an operator's edit of it."""

from msgspec.structs import replace as altered

from catalogctl.fetch.evidence import tagged
from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.definitions import (
    Agent,
    Guardrail,
    Message,
    Model,
    Prompt,
    Router,
    Schema,
    Serving,
    Skill,
    Toolset,
)
from catalogctl.model.member import Member
from catalogctl.model.names import OWNERS
from catalogctl.model.record import Change
from catalogctl.release.ownership import own, with_operator_versions
from catalogctl.source.draft import Draft
from tests.support.world import PRODUCT, tool

WEIGHTS, OTHER = "sha256:" + "1" * 64, "sha256:" + "2" * 64


def prompt(id, text, **fields):
    return Member.of(id, Prompt((Message("system", text),), **fields))


SYSTEM, TEMPLATE = prompt("system", "Help."), prompt("template", "{{ messages }}", syntax="chat-template")
STRICT = Member.of("strict", Schema({"type": "object", "additionalProperties": False}))
LOOSE = Member.of("loose", Schema({"type": "object"}))
GUARD = Member.of("pii", Guardrail({"mask": True}))
LOCAL = Member.of("local", Model("vllm", "small", WEIGHTS, f"images.example/vllm@{WEIGHTS}"))
FAST, SLOW = Member.of("fast", Model("openai", "fast")), Member.of("slow", Model("openai", "slow"))
LOOKUP, REFUND = tool(), altered(tool("refund", "money"), parameters=None, schema=STRICT.link)
TOOLS = Member.of("tools", Toolset((LOOKUP, REFUND)))
SERVING = Member.of(
    "serving",
    Serving(
        structured_output=LOOSE.link,
        guardrails=GUARD.link,
        chat_template=TEMPLATE.link,
        router=Router(fallback_model=f"spare@{WEIGHTS}"),
    ),
)
SKILL = Member.of("faq", Skill("faq", "Answers.", "Answer."))
DESK = Member.of("desk", Agent(SYSTEM.link, FAST.link, (SKILL.link,), ("lookup",)))
AGENTS = [DESK, *(Member.of(f"on-{model.id}", Agent(SYSTEM.link, model.link)) for model in (FAST, SLOW))]
MEMBERS = [SYSTEM, TEMPLATE, STRICT, LOOSE, GUARD, LOCAL, FAST, SLOW, TOOLS, SERVING, SKILL, *AGENTS]
BASE = Bundle.of(
    BundleSpec(PRODUCT, SYSTEM.link, TOOLS.link, SERVING.link, LOCAL.link, agents=tuple(a.link for a in AGENTS)),
    lambda kind, link: next(member for member in MEMBERS if member.link == link),
)


def edit(member, **fields):
    return BASE.with_members([Member.of(member.id, altered(member.definition, **fields))])


REWORDED = BASE.with_members([prompt("system", "Help more.")])


def hand_over(world, member, base=BASE):
    world.release(base)
    own(world.context("publisher"), PRODUCT, member.kind, member.id, "operator", [])
    return world.head(OWNERS)


def signatures(world, item):
    return tuple(found.digest for found in tagged(world.reader().product(PRODUCT), [item.digest]))


def serve(world, member, edited, taken=None, **header):
    """Why readers refuse `edited` as an edit of `member`, or None."""
    taken = taken or hand_over(world, member)
    world.push(edited, key="operator", policy=None)
    change = Change(edited.digest, signatures(world, BASE), taken.digest, base=BASE.digest)
    world.forge({f"{member.kind}/{member.id}": change}, key="operator", label=OWNERS, action="edit", **header)
    world.forge({"us": Change(edited.digest, signatures(world, edited))})
    return world.refusal()


def pushed(world, item=BASE):
    return with_operator_versions(world.reader(), [Draft(PRODUCT, "bundles/shop.yaml", item)])[0]
