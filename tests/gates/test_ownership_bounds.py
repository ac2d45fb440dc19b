"""What an operator's key can and cannot get served, on a directory store and with none of a writer's checks."""

import pytest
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
from catalogctl.model.errors import Conflict, Revoked, Untrusted, WrongName
from catalogctl.model.member import Member
from catalogctl.model.names import OWNERS
from catalogctl.model.record import Change
from catalogctl.release.key_rotation import with_key_retired
from catalogctl.release.operator_edits import publish_edit
from catalogctl.release.ownership import own, with_operator_versions
from catalogctl.source.draft import Draft
from catalogctl.store.open import open_store
from tests.support.world import PRODUCT, World, bundle, tool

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


@pytest.fixture
def world(tmp_path):
    world = World(open_store(str(tmp_path / "registry")))
    names = ["operator", "colleague"]
    world.set_policy(signers={name: {"key": world.pem(name)} for name in names}, roles={"operator": names})
    return world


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


ALLOWED = {
    "a prompt": (SYSTEM, REWORDED),
    "a hosted model": (FAST, edit(FAST, name="faster")),
    "a tool goes, with its schema": (TOOLS, edit(TOOLS, tools=(LOOKUP,))),
    "an agent loses a tool": (DESK, edit(DESK, tools=())),
    "stop words": (SERVING, edit(SERVING, stop=("END",))),
}
UNCHECKED = altered(tool("pay", "money"), handler="refund")
REFUSED = {
    "weights": (LOCAL, edit(LOCAL, weight_digest=OTHER), "weights"),
    "image": (LOCAL, edit(LOCAL, serving_image=f"images.example/vllm@{OTHER}"), "image"),
    "image's repository": (LOCAL, edit(LOCAL, serving_image=f"other.example/vllm@{WEIGHTS}"), "image"),
    "hosted in place of weights": (LOCAL, edit(LOCAL, provider="openai", name="fast"), "weights"),
    "fallback's name": (SERVING, edit(SERVING, router=Router(fallback_model=f"other@{WEIGHTS}")), "weights"),
    "agent onto weights": (DESK, edit(DESK, model=None), "weights"),
    "agent's model": (DESK, edit(DESK, model=SLOW.link), "model/fast"),
    "no guardrail": (SERVING, edit(SERVING, guardrails=None), "guardrail/pii"),
    "chat template": (SERVING, edit(SERVING, chat_template=SYSTEM.link), "prompt/system"),
    "output schema": (SERVING, edit(SERVING, structured_output=None), "schema/loose"),
    "tool's schema": (TOOLS, edit(TOOLS, tools=(LOOKUP, altered(REFUND, schema=LOOSE.link))), "schema/strict"),
    "handler by another name": (TOOLS, edit(TOOLS, tools=(LOOKUP, REFUND, UNCHECKED)), "schema/strict"),
    "agent's tools": (DESK, edit(DESK, tools=("lookup", "refund")), "who may call refund"),
    "skill's tools": (SKILL, edit(SKILL, tools=("refund",)), "who may call refund"),
    "a linked schema": (TOOLS, edit(STRICT, schema={"type": "object"}), "schema/strict"),
}


@pytest.mark.parametrize("name", ALLOWED)
def test_an_edit_within_bounds_is_served_and_kept(world, name):
    member, edited = ALLOWED[name]
    assert serve(world, member, edited) is None
    assert pushed(world).bundle == edited


@pytest.mark.parametrize("name", REFUSED)
def test_an_edit_out_of_bounds_is_neither_served_nor_kept(world, name):
    member, edited, cause = REFUSED[name]
    refusal = serve(world, member, edited)
    assert type(refusal) is Untrusted and cause in refusal.message
    assert not world.verify(edited)[0].ok
    assert pushed(world).bundle == BASE


def test_an_edit_adds_no_member(world):
    extra = Member.of("extra", Schema({"type": "string"}))
    tools = Member.of("tools", Toolset((LOOKUP, REFUND, altered(REFUND, name="more", schema=extra.link))))
    edited = Bundle.of(
        altered(BASE.spec, toolset=tools.link),
        lambda kind, link: next(member for member in (extra, tools, *MEMBERS) if member.link == link),
    )
    assert "schema/extra" in serve(world, TOOLS, edited).message


@pytest.mark.parametrize("field", ["product", "domain"])
def test_an_edit_counts_only_where_it_was_made(world, field):
    assert type(serve(world, SYSTEM, REWORDED, **{field: "other"})) is WrongName


def test_an_operator_of_another_product_edits_nothing_here(world):
    world.set_policy(products={PRODUCT: {"roles": {"operator": ["colleague"]}}})
    assert type(serve(world, SYSTEM, REWORDED)) is Untrusted


@pytest.mark.parametrize("revoked", [BASE, DESK], ids=["the base", "an agent that links to the prompt"])
def test_an_edit_undoes_no_revocation(world, revoked):
    assert serve(world, SYSTEM, REWORDED) is None
    world.set_policy(revoked=[revoked.digest])
    assert type(world.refusal()) is Revoked
    with pytest.raises(Revoked):
        publish_edit(world.context("operator"), BASE, [prompt("system", "Again.")])


def test_an_edit_may_replace_a_revoked_version(world):
    assert serve(world, SYSTEM, REWORDED) is None
    world.set_policy(revoked=[SYSTEM.digest])
    assert world.refusal() is None


@pytest.mark.parametrize("what", ["hand-over", "edit", "signature"])
def test_revoking_what_an_edit_rests_on_stops_it(world, what):
    taken = hand_over(world, SYSTEM)
    assert serve(world, SYSTEM, REWORDED, taken) is None
    digests = {"hand-over": [taken.digest], "edit": [world.head(OWNERS).digest]}
    world.set_policy(revoked=digests.get(what) or list(signatures(world, REWORDED)))
    assert type(world.refusal()) is Untrusted
    assert what == "signature" or pushed(world).bundle == BASE


def test_a_retired_operators_edits_stand_and_new_ones_do_not(world):
    taken = hand_over(world, SYSTEM)
    serve(world, SYSTEM, REWORDED, taken)
    world.document = with_key_retired(world.reader(), world.keys["operator"].principal, [])
    world.set_policy()
    assert world.refusal(history=True) is None and pushed(world).bundle == REWORDED
    world.release(bundle("Next."))
    world.rollback()
    assert world.served() == REWORDED
    assert "retired key" in serve(world, SYSTEM, BASE.with_members([prompt("system", "Late.")]), taken).message


def test_a_removed_operator_does_not_stop_pushes_for_good(world):
    serve(world, SYSTEM, REWORDED)
    world.renew(f"{PRODUCT}:{OWNERS}", key="publisher")
    world.set_policy(roles={"operator": ["colleague"]})
    assert type(world.refusal()) is Untrusted
    with pytest.raises(Untrusted) as refusal:
        pushed(world)
    assert "prompt/system --by code --discard" in refusal.value.hint
    own(world.context("publisher"), PRODUCT, "prompt", "system", "code", [], discard=True)
    assert pushed(world).bundle == BASE


def test_an_operator_stays_an_author_after_the_return(world):
    serve(world, SYSTEM, REWORDED)
    own(world.context("operator"), PRODUCT, "prompt", "system", "code", [], discard=True)
    assert pushed(world, REWORDED.with_members([Member.of("fast", Model("openai", "new"))])).editors == {"operator"}
    assert not pushed(world).editors


def test_a_push_keeps_no_version_that_would_drop_what_git_has_since_added(world):
    serve(world, SKILL, edit(SKILL, tools=("lookup",)))
    with pytest.raises(Conflict, match="who may call lookup"):
        pushed(world, edit(DESK, tools=()))
