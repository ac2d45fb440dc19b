import copy

import pytest

from catalogctl.model.definitions import Agent, Message, Model, Prompt, Sampling, Skill
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import children
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.providers import PROVIDERS
from catalogctl.source.catalog import Catalog
from tests.request.bundles import assemble, closed, tool
from tests.support.catalog_files import BUNDLE, SHOP

HELLO = [{"role": "user", "content": "Hello"}]
VARIABLES = {"locale": "de", "product_tier": "pro"}


def with_agent(tools=("book",)):
    own = Member.of("desk", Prompt((Message("system", "At {{ hotel }}."), Message("user", "Hi")), {"hotel": {}}))
    questions = Member.of("questions", Prompt((Message("system", "Ask in {{ locale }}."),), {"locale": {}}))
    skill = Member.of("fault", Skill("fault", "Use for faults.", "Apologise.", (questions.link,), ("repair",)))
    model = Member.of("other", Model("bedrock", "the-agents-model"))
    agent = Member.of("front", Agent(own.link, model.link, (skill.link,), tools))
    return assemble(tools=map(tool, ["repair", "refund", "book"]), members=[own, questions, skill, model, agent])


def test_an_agent_gets_its_own_prompt_model_tools_and_skills():
    builder, variables = with_agent(), {"hotel": "Seaside", "locale": "de"}
    assert builder.render(variables, HELLO, agent="front") == [
        {"role": "system", "content": "At Seaside."},
        {"role": "system", "content": "# Skill: fault\n\nUse for faults.\n\nApologise.\n\nAsk in de."},
        {"role": "user", "content": "Hi"},
        *HELLO,
    ]
    body = builder.request(None, HELLO, variables=variables, agent="front")
    assert body["modelId"] == "the-agents-model"
    assert [each["toolSpec"]["name"] for each in body["toolConfig"]["tools"]] == ["repair", "book"]
    assert [each.name for each in builder.tools("front")] == ["repair", "book"]
    assert set(builder.variables(agent="front")) == set(variables)
    assert len(builder.request()["tools"]) == 3


@pytest.mark.parametrize("syntax", ["plain", "jinja", "handlebars"])
def test_variables_are_those_declared_and_those_used(syntax):
    prompt = Prompt((Message("user", "{{ used }}"),), {"declared": {"type": "integer"}}, syntax)
    assert assemble(prompt=prompt).variables() == {"used": {}, "declared": {"type": "integer"}}


def test_wrong_names_are_errors_that_suggest():
    builder = with_agent()
    with pytest.raises(NotFound, match="Did you mean 'front'"):
        builder.request(agent="fron")
    with pytest.raises(NotFound, match="Did you mean 'desk'"):
        builder.render({}, prompt="desks")
    with pytest.raises(UsageError, match="Did you mean 'openai'"):
        builder.request("open-ai")
    with pytest.raises(UsageError, match="not both"):
        builder.render({}, prompt="desk", agent="front")
    with pytest.raises(InvalidInput, match="the tool 'gone'"):
        with_agent(tools=("gone",))


def test_a_prompts_settings_apply_under_the_serving_configs():
    own, shared = closed(own={"type": "string"}), closed(shared={"type": "string"})
    prompt = Prompt((Message("user", "Hi"),), sampling=Sampling(1, 0.5), stop=("own",), output_schema=own)
    body = assemble(prompt=prompt, sampling={"temperature": 0}).request()
    assert (body["temperature"], body["top_p"], body["stop"]) == (0, 0.5, ["own"])
    assert body["response_format"]["json_schema"] == {"name": "output", "schema": own, "strict": True}
    body = assemble(prompt=prompt, stop=["shared"], output=shared).request()
    assert body["stop"] == ["shared"]
    assert body["response_format"]["json_schema"] == {"name": "answers_v1_2", "schema": shared, "strict": True}


def test_weights_without_a_model_file_are_served_by_vllm():
    bundle = Catalog(SHOP).draft(BUNDLE).bundle
    builder = RequestBuilder(bundle)
    assert builder.provider() == "vllm"
    assert builder.request(variables=VARIABLES)["model"] == bundle.weight_digest
    assert builder.request(variables=VARIABLES, model="served")["model"] == "served"
    assert list(builder.tools()[1].parameters["properties"]) == ["order_id", "amount_usd"]


def test_vllm_is_sent_neutral_values_too():
    """Left out, they would come from the weights' generation_config.json."""
    body = assemble(sampling={"temperature": 1, "topK": 0, "repetitionPenalty": 1}).request("vllm")
    assert (body["temperature"], body["top_k"], body["repetition_penalty"]) == (1, 0, 1)


def empty_out(value):
    for _, item in list(children(value)):
        empty_out(item)
    if isinstance(value, dict | list):
        value.clear()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_changing_a_result_changes_no_later_one(provider):
    builder = assemble(tools=[tool()], output=closed(a={"type": "string"}), sampling={"maxTokens": 64})
    empty_out(builder.tools()[0].parameters)
    first = builder.request(provider, copy.deepcopy(HELLO))
    wanted = copy.deepcopy(first)
    empty_out(first)
    empty_out(builder.render({}))
    assert builder.request(provider, HELLO) == wanted
    assert builder.tools() == [tool()]
    assert "'id'" in repr(wanted)


def test_adding_to_a_result_changes_no_later_one():
    builder = assemble(tools=[tool(parameters=closed())], stop=["END"])
    first = builder.request()
    first["stop"].append("MORE")
    parameters = first["tools"][0]["function"]["parameters"]
    parameters["properties"]["extra"] = {}
    parameters["required"].append("extra")
    later = builder.request()
    assert later["stop"] == ["END"]
    assert later["tools"][0]["function"]["parameters"] == closed()
