"""Each role's key in turn, with write access and a loosened policy, against a fresh reader with the true one.

A trick sets the store up, and takes `honest` for the variant that differs only in the one thing that is wrong. What
other roles have signed is genuine. The holder signs the rest, and writes the record with none of a writer's checks.
"""

import copy
from datetime import timedelta

import pytest
from msgspec.structs import replace

from catalogctl.model.digests import short
from catalogctl.model.errors import BrokenHistory, GateClosed, Untrusted
from catalogctl.model.record import Canary
from catalogctl.model.statement import ApprovalPredicate, EvalPredicate
from catalogctl.publish.attach_statement import attach, signed_attachments
from tests.support.world import DOMAIN, PRODUCT, ROLES, START, US, World, bundle, tool

OLD = bundle("old")
NEW = bundle("new", tools=[tool("refund", "money", "payments")])
OTHER = bundle("other", tools=[tool("refund", "money", "payments")])
DISGUISED = bundle("disguised", tools=[tool("refund", "read", "payments")])
CANARY = "shop/us:canary"
NO_EVAL = "eval: no evaluator has attested an eval of this bundle"
NO_APPROVAL = "approvals: approvals for production are missing: 1 from security"


class Scene(World):
    def __init__(self, holder):
        reviewed = {"eval": True, "toolReview": "security"}
        super().__init__(
            labels={"canary": reviewed, "production": reviewed | {"approvals": {"security": 1}}},
            egress={"payments": {"sideEffects": ["money"]}},
        )
        self.holder = holder
        self.push(OLD, NEW, OTHER, DISGUISED)
        self.supply(OLD)
        self.promote(OLD)
        self.say("security", approval(OTHER), OTHER)

    def say(self, key, predicate, item, kind=None):
        subjects = [member.artifact.descriptor for member in (item, *item.members) if member.digest in _about(item)]
        attach(self.repo, signed_attachments(self.keys[key], subjects, kind or predicate.type, predicate))

    def supply(self, item):
        self.say("evaluator", evaluation(item), item)
        self.say("security", approval(item), item)

    def move(self, item=NEW, *, percent=None, expires=None, **options):
        change = self.change(item, canary=percent and Canary(percent, 1), expires=expires)
        return self.forge({"us": change}, key=self.holder, label="canary" if percent else "production", **options)


def _about(item):
    return item.digest, item.spec.toolset.digest


def evaluation(item):
    return EvalPredicate(DOMAIN, PRODUCT, START, "junit", 10, 10, item.digest, stamped=True)


def approval(item):
    return ApprovalPredicate(DOMAIN, PRODUCT, START, "production", "security", *_about(item))


def skipped_eval(scene, honest):
    scene.say("security", approval(NEW), NEW)
    if honest:
        scene.say("evaluator", evaluation(NEW), NEW)
    return scene.move(), GateClosed, NO_EVAL


def skipped_approval(scene, honest):
    scene.say("evaluator", evaluation(NEW), NEW)
    if honest:
        scene.say("security", approval(NEW), NEW)
    return scene.move(), GateClosed, NO_APPROVAL


def approval_without_the_role(scene, honest):
    scene.say("evaluator", evaluation(NEW), NEW)
    scene.say("security" if honest else scene.holder, approval(NEW), NEW)
    why = "its signer, releaser, does not have the role security"
    return scene.move(), GateClosed, f"{NO_APPROVAL} (not counted: {why})"


def self_approval(scene, honest):
    scene.set_policy(roles={"security": ["security", scene.holder]})
    record, kind, _ = approval_without_the_role(scene, honest)
    return record, kind, f"{NO_APPROVAL} (not counted: releaser is the one who moves the label)"


def the_mover_under_a_second_name(scene, honest):
    scene.set_policy(signers={"twin": {"key": scene.pem(scene.holder)}}, roles={"security": ["security", "twin"]})
    record, kind, _ = approval_without_the_role(scene, honest)
    return record, kind, f"{NO_APPROVAL} (not counted: releaser/twin is the one who moves the label)"


def the_author_under_a_second_name(scene, honest):
    scene.set_policy(signers={"twin": {"key": scene.pem("publisher")}}, roles={"security": ["security", "twin"]})
    scene.say("evaluator", evaluation(NEW), NEW)
    scene.say("security" if honest else "publisher", approval(NEW), NEW)
    return scene.move(), GateClosed, f"{NO_APPROVAL} (not counted: publisher/twin is an author of the bundle)"


def one_key_in_two_slots(scene, honest):
    second = "second" if honest else "security"
    scene.set_policy(
        signers={"twin": {"key": scene.pem(second)}},
        roles={"security": ["security", "twin"]},
        products={PRODUCT: {"labels": {"production": {"approvals": {"security": 2}}}}},
    )
    scene.supply(NEW)
    scene.say(second, replace(approval(NEW), reason="again"), NEW)
    return scene.move(), GateClosed, f"{NO_APPROVAL} (not counted: one signer fills only one slot)"


def evidence_of_another_bundle(scene, honest):
    scene.say("evaluator", evaluation(OTHER), OTHER)
    if honest:
        scene.supply(NEW)
    evidence = {*scene.change(NEW).evidence, *scene.change(OTHER).evidence}
    change = replace(scene.change(NEW), evidence=tuple(sorted(evidence)))
    return scene.forge({"us": change}, key=scene.holder), GateClosed, f"{NO_EVAL}; {NO_APPROVAL}"


def evidence_of_another(field):
    def trick(scene, honest):
        elsewhere = {} if honest else {field: "staging"}
        scene.say("security", replace(approval(NEW), **elsewhere), NEW)
        scene.say("evaluator", replace(evaluation(NEW), **({} if field == "label" else elsewhere)), NEW)
        return scene.move(), GateClosed, NO_APPROVAL if field == "label" else f"{NO_EVAL}; {NO_APPROVAL}"

    trick.__name__ = f"evidence_of_another_{field}"
    return trick


def one_type_for_another(scene, honest):
    scene.say("evaluator", evaluation(NEW), NEW, None if honest else ApprovalPredicate.type)
    scene.say("security", approval(NEW), NEW, None if honest else EvalPredicate.type)
    return scene.move(), GateClosed, f"{NO_EVAL}; {NO_APPROVAL}"


def a_canary_for_everyone(scene, honest):
    scene.say("evaluator", evaluation(NEW), NEW)
    why = "a canary past maxPercent needs the gates of production"
    return scene.move(percent=10 if honest else 100), GateClosed, f"{NO_APPROVAL} ({why})"


def a_money_tool_marked_read(scene, honest):
    item = NEW if honest else DISGUISED
    scene.supply(item)
    return scene.move(item), GateClosed, "egress: the egress class payments does not allow refund's side effect, read"


def a_rewritten_scope_map(scene, honest):
    scene.supply(NEW)
    record = scene.move(edit=None if honest else lambda value: value["entries"][0]["scopes"].append("us/acme"))
    what = f"record 2 ({short(record.digest)})"
    return (
        record,
        BrokenHistory,
        f"the scopes and holds in {what} are not the previous record's plus its declared changes",
    )


def a_long_break_glass(scene, honest):
    record = scene.move(expires=START + timedelta(hours=24 if honest else 25), action="break-glass", reason="outage")
    return record, GateClosed, "the break-glass lasts until 2030-01-02T01:00:00Z, more than 24h ahead"


TRICKS = [
    skipped_eval,
    skipped_approval,
    approval_without_the_role,
    self_approval,
    the_mover_under_a_second_name,
    the_author_under_a_second_name,
    one_key_in_two_slots,
    evidence_of_another_bundle,
    *map(evidence_of_another, ("product", "label", "domain")),
    one_type_for_another,
    a_canary_for_everyone,
    a_money_tool_marked_read,
    a_rewritten_scope_map,
    a_long_break_glass,
]


def mover_of(trick):
    return "on-call" if trick is a_long_break_glass else "releaser"


@pytest.mark.parametrize("trick", TRICKS)
def test_the_honest_variant_is_served(trick):
    scene = Scene(mover_of(trick))
    record, _, _ = trick(scene, honest=True)
    ref = f"shop/us:{record.header.label}"
    assert (scene.refusal(ref, history=True), scene.served(ref)) == (None, NEW)


@pytest.mark.parametrize("holder", ROLES)
@pytest.mark.parametrize("trick", TRICKS)
def test_no_key_gets_a_trick_past_a_fresh_reader(trick, holder):
    scene = Scene(holder)
    record, kind, message = trick(scene, honest=False)
    if holder != mover_of(trick):
        what = f"record {record.seq} ({record.header.action}, {short(record.digest)})"
        signer = scene.policy.identify(scene.keys[holder].principal)
        kind, message = (
            Untrusted,
            f"{what} is not trusted: its signer, {signer}, does not have the role {mover_of(trick)}",
        )
    ref = f"shop/us:{record.header.label}"
    error = scene.refusal(ref)
    assert (type(error), error.message) == (kind, message)
    with pytest.raises(kind):
        scene.resolve(ref)
    if ref == CANARY:
        assert scene.served(US, sticky="anyone") == OLD


@pytest.mark.parametrize("pipeline", [False, True], ids=["own move", "releaser's move"])
@pytest.mark.parametrize("holder", ROLES)
def test_one_key_in_every_role_convinces_only_its_own_policy(holder, pipeline):
    """With `pipeline`, a releaser who was handed the loosened policy makes the move."""
    scene, mine = Scene(holder), bundle("mine", tools=[tool("wire", "money", "payments")])
    true = copy.deepcopy(scene.document)
    scene.set_policy(
        roles={role: [role, holder] if role != holder else [role] for role in ROLES},
        labels={"production": {"eval": True}},
    )
    scene.push(mine, key=holder)
    scene.say(holder, evaluation(mine), mine)
    scene.say(holder, approval(mine), mine)
    scene.promote(mine, key="releaser" if pipeline else holder)
    assert scene.served() == mine
    scene.set_policy(**true)
    [result] = scene.verify()
    own = {"publisher": {"signature"}, "evaluator": {"eval"}}.get(holder, set())
    gates = {"signature", "eval", "toolReview", "approvals"} - own
    assert {check.name for check in result.checks if not check.ok} == (
        gates if pipeline or holder == "releaser" else {"record"}
    )
