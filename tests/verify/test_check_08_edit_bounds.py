"""Check 8, for an operator's edit: it changes only what operators own."""

import pytest

from catalogctl.model.definitions import (
    Agent,
    EngineSettings,
    Fallback,
    Guardrail,
    Model,
    Router,
    Schema,
    Serving,
    Skill,
)
from catalogctl.model.member import Member
from catalogctl.verify.edit_bounds import forbidden_change
from tests.verify.scene import IMAGE, WEIGHTS, A, B, bundle, prompt, tool

ENGINE = "the weights or the image"
GUARD = Member.of("pii", Guardrail({}))
ORDER, USER = (Member.of(id, Schema({"title": id})) for id in ("order", "user"))
HOSTED, OTHER_HOSTED = (Member.of(id, Model("openai", id)) for id in ("default", "other"))


def change(base, edited, *owned):
    return forbidden_change(base, edited, {tuple(name.split("/")) for name in owned})


def use_of(name, by):
    return f"the use that {by} makes of {name}, which code owns"


def agent(id="helper", **fields):
    return Member.of(id, Agent(prompt("Help.", "help").link, **fields))


def with_agents(*others, **fields):
    return bundle(others=[prompt("Help.", "help"), *others], **fields)


def serving(**fields):
    return Member.of("chat", Serving(**fields))


def test_an_owned_definition_may_change_and_no_other():
    assert change(A, B, "prompt/system") is None
    assert change(A, B, "toolset/tools") == "prompt/system, which code owns"
    both = bundle("B", tools=[tool()])
    assert change(A, both, "prompt/system") == "toolset/tools, which code owns"
    assert change(A, both) == "prompt/system, toolset/tools, which code owns"
    assert change(A, bundle("B", eval_dataset="other"), "prompt/system") == "the bundle's own fields"


def test_what_links_to_an_edited_definition_follows_it():
    base = with_agents(agent())
    assert change(base, base.with_members([prompt("Help more.", "help")]), "prompt/help") is None


def test_no_member_may_be_added_even_if_operators_own_it():
    base, edited = bundle(serving=serving()), bundle(serving=serving(guardrails=GUARD.link), others=[GUARD])
    assert change(base, edited, "serving/chat", "guardrail/pii") == "guardrail/pii, which code owns"


def test_a_reference_may_be_dropped_only_if_operators_own_both_ends():
    base, edited = bundle(serving=serving(guardrails=GUARD.link), others=[GUARD]), bundle(serving=serving())
    assert change(base, edited, "serving/chat") == use_of("guardrail/pii", by="serving/chat")
    assert change(base, edited, "serving/chat", "guardrail/pii") is None


def test_a_reference_to_what_code_owns_may_not_be_added():
    base, edited = (bundle(serving=serving(chat_template=link)) for link in (None, A.spec.prompt))
    assert change(base, edited, "serving/chat") == use_of("prompt/system", by="serving/chat")


@pytest.mark.parametrize(
    ("before", "after", "of_bundle", "forbidden"),
    [
        ({}, {"name": "new"}, {}, None),
        ({}, {"name": "new"}, {"weight_digest": WEIGHTS}, ENGINE),
        ({}, {"name": "new"}, {"serving_image": IMAGE}, ENGINE),
        ({"weight_digest": WEIGHTS}, {"weight_digest": IMAGE}, {}, ENGINE),
        ({}, {"serving_image": IMAGE}, {}, ENGINE),
    ],
)
def test_only_a_hosted_model_may_change(before, after, of_bundle, forbidden):
    base, edited = (
        bundle(model=Member.of("default", Model(**{"provider": "vllm", "name": "old"} | fields)), **of_bundle)
        for fields in (before, after)
    )
    assert change(base, edited, "model/default") == forbidden


def test_the_bundles_own_weights_may_not_change():
    assert change(bundle(weight_digest=WEIGHTS), bundle(weight_digest=IMAGE), "prompt/system") == ENGINE


@pytest.mark.parametrize(
    ("fields", "forbidden"), [({}, None), ({"weight_digest": WEIGHTS}, ENGINE), ({"serving_image": IMAGE}, ENGINE)]
)
def test_an_agents_own_model_may_change_only_if_it_is_hosted(fields, forbidden):
    old, new = (Member.of("small", Model("vllm", name, **fields)) for name in ("old", "new"))
    base = with_agents(agent(model=old.link), old, weight_digest=IMAGE)
    assert change(base, base.with_members([new]), "model/small") == forbidden


def test_the_fallback_model_may_not_change_even_under_the_same_digest():
    base, edited = (bundle(serving=serving(router=Router(fallback_model=f"{name}@{IMAGE}"))) for name in "ab")
    assert change(base, edited, "serving/chat") == ENGINE
    assert change(bundle(serving=serving()), bundle(serving=serving(router=Router("cheap"))), "serving/chat") is None


@pytest.mark.parametrize("model", [None, HOSTED])
def test_an_agent_may_not_leave_the_bundles_weights(model):
    others = agent("second", model=OTHER_HOSTED.link), OTHER_HOSTED
    base = with_agents(agent(), *others, model=model, weight_digest=WEIGHTS)
    edited = base.with_members([agent(model=OTHER_HOSTED.link)])
    assert change(base, edited, "agent/helper", "model/other", "model/default") == ENGINE


def test_a_bundle_with_weights_and_no_model_file_may_lose_an_owned_member():
    base = bundle(serving=serving(guardrails=GUARD.link), others=[GUARD], weight_digest=WEIGHTS)
    assert change(base, base.with_members([serving()]), "serving/chat", "guardrail/pii") is None


def test_an_agent_with_no_model_uses_the_bundles():
    base = with_agents(agent(), agent("second", model=OTHER_HOSTED.link), OTHER_HOSTED, model=HOSTED)
    assert change(base, base.with_members([agent(model=HOSTED.link)]), "agent/helper") is None
    moved = base.with_members([agent(model=OTHER_HOSTED.link)])
    assert change(base, moved, "agent/helper", "model/other") == use_of("model/default", by="agent/helper")
    assert change(base, moved, "agent/helper", "model/other", "model/default") is None


@pytest.mark.parametrize(
    ("tools", "dropped"),
    [
        ([], None),
        ([tool("renamed", handler="order", schema=ORDER.link)], None),
        ([tool("new", schema=ORDER.link), tool("plain"), tool("newer")], None),
        ([tool("plain", schema=ORDER.link)], None),
        ([tool("order")], "order"),
        ([tool("order", schema=USER.link)], "order"),
        ([tool("renamed", handler="order")], "order"),
        ([tool("get_user"), tool("order", schema=ORDER.link)], "user"),
        ([tool("order"), tool("get_user")], "order"),
        ([tool("either")], None),
    ],
)
def test_a_handler_keeps_the_schema_that_code_gave_it(tools, dropped):
    before = [tool("order", schema=ORDER.link), tool("user", handler="get_user", schema=USER.link), tool("plain")]
    before += [tool("strict", handler="either", schema=USER.link), tool("loose", handler="either")]
    base, edited = (bundle(tools=each, others=[ORDER, USER]) for each in (before, tools))
    assert change(base, edited, "toolset/tools") == (dropped and use_of(f"schema/{dropped}", by="toolset/tools"))
    assert change(base, edited, "toolset/tools", "schema/order", "schema/user") is None


def test_an_agent_gains_no_tool_while_code_owns_the_toolset():
    skill, wider = (Member.of("pay", Skill("pay", "Pays.", "Pay.", tools=tools)) for tools in ((), ("refund",)))
    base = with_agents(agent(tools=("lookup",), skills=(skill.link,)), skill, tools=[tool(), tool("refund")])
    assert change(base, base.with_members([agent(skills=(skill.link,))]), "agent/helper") is None
    for name, new in (("agent/helper", agent(tools=("refund",), skills=(skill.link,))), ("skill/pay", wider)):
        edited = base.with_members([new])
        assert change(base, edited, name) == "who may call refund of toolset/tools, which code owns"
        assert change(base, edited, name, "toolset/tools") is None


OWN = Member.of("own", Model("vllm", "own", WEIGHTS, f"vllm@{IMAGE}"))
SPARE = Member.of("spare", Serving(stop=("END",)))


def with_fallbacks(*pairs, **fields):
    fallbacks = tuple(Fallback(model.link, settings and settings.link) for model, settings in pairs)
    return bundle(serving=serving(fallbacks=fallbacks), others=[HOSTED, OTHER_HOSTED, OWN, SPARE], **fields)


def test_a_fallback_may_be_dropped_or_given_other_settings_only_if_operators_own_it():
    base = with_fallbacks((HOSTED, SPARE), (OTHER_HOSTED, None))
    assert change(base, with_fallbacks((OTHER_HOSTED, None), (HOSTED, SPARE)), "serving/chat") is None
    swapped, owned = with_fallbacks((HOSTED, None), (OTHER_HOSTED, SPARE)), ("model/default", "model/other")
    assert change(base, swapped, "serving/chat", "serving/spare") == use_of("model/default", by="serving/chat")
    assert change(base, swapped, "serving/chat", *owned) == use_of("serving/spare", by="serving/chat")
    assert change(base, swapped, "serving/chat", "serving/spare", *owned) is None
    assert change(base, with_fallbacks((HOSTED, SPARE)), "serving/chat") == use_of("model/other", by="serving/chat")


def test_the_fallbacks_of_a_bundle_with_weights_stay_as_they_are():
    owned = ("serving/chat", "model/default", "model/own")
    base = with_fallbacks((HOSTED, None), (OWN, None))
    assert change(base, with_fallbacks((OWN, None), (HOSTED, None)), *owned) == ENGINE
    alone, leaving = (with_fallbacks(*pairs, model=HOSTED, weight_digest=WEIGHTS) for pairs in ([], [(HOSTED, None)]))
    assert change(alone, leaving, *owned) == ENGINE


def test_an_agent_may_change_its_serving_config_only_if_operators_own_both():
    second = agent("second", serving_config=SPARE.link)
    base = with_agents(agent(), second, SPARE, serving=serving())
    edited = base.with_members([agent(serving_config=SPARE.link)])
    assert change(base, edited, "agent/helper", "serving/spare") == use_of("serving/chat", by="agent/helper")
    assert change(base, edited, "agent/helper", "serving/chat") == use_of("serving/spare", by="agent/helper")
    assert change(base, edited, "agent/helper", "serving/chat", "serving/spare") is None


def test_an_agent_may_not_leave_a_serving_config_that_decides_its_weights():
    second, main = agent("second", serving_config=SPARE.link), serving(router=Router(fallback_model=f"a@{IMAGE}"))
    base = with_agents(agent(), second, SPARE, serving=main)
    edited = base.with_members([agent(serving_config=SPARE.link)])
    assert change(base, edited, "agent/helper", "serving/chat", "serving/spare") == ENGINE
    base = with_agents(agent(serving_config=main.link), agent("third", serving_config=main.link), second, SPARE, main)
    edited = base.with_members([agent(serving_config=SPARE.link)])
    assert change(base, edited, "agent/helper", "serving/chat", "serving/spare") == ENGINE


@pytest.mark.parametrize(
    ("args", "forbidden"),
    [
        (("--enable-prefix-caching",), None),
        (("--load_format=dummy",), ENGINE),
        (("--hf-overrides.num_hidden_layers", "1"), ENGINE),
        (("--lora-mod", "a=/b"), ENGINE),
    ],
)
def test_no_engine_argument_may_change_the_weights(args, forbidden):
    base = with_fallbacks((HOSTED, SPARE))
    edited = base.with_members([Member.of("spare", Serving(engine=EngineSettings(args=args)))])
    assert change(base, edited, "serving/spare") == forbidden


def test_an_edit_that_turns_a_fallback_round_is_refused_and_ends():
    last = serving()
    turned = Member.of("spare", Serving(fallbacks=(Fallback(HOSTED.link, last.link),)))
    edited = bundle(serving=turned, others=[HOSTED, last])
    assert change(with_fallbacks((HOSTED, SPARE)), edited, "serving/spare") == "serving/chat, which code owns"
