import subprocess
import sys

import msgspec
import pytest

from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Agent, Message, Model, Prompt, Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.request.builder import RequestBuilder
from catalogctl.request.requirements import provider_of, required_variables
from tests.request.bundles import bundle_of


def prompt(text, variables=None, **fields):
    return Prompt((Message("user", text),), variables or {}, **fields)


@pytest.mark.parametrize(("weights", "expected"), [(None, None), ("sha256:" + "a" * 64, "vllm")])
def test_without_a_model_file_the_weights_give_the_provider(weights, expected):
    with_model = bundle_of(provider="gemini")
    spec = msgspec.structs.replace(with_model.spec, model=None, weight_digest=weights)
    bundle = Bundle.of(spec, lambda kind, link: with_model.member(kind, link.id))
    assert provider_of(with_model) == "gemini"
    assert provider_of(bundle) == RequestBuilder(bundle).provider() == expected
    assert provider_of(bundle, Model("bedrock", "the-agents-model")) == "bedrock"


@pytest.mark.parametrize(
    ("main", "expected"),
    [
        (prompt("{{ a }} {{ b }} {{ c }}", {"a": {}, "b": {"default": 1}, "c": {}}, optional=("c",)), {"a"}),
        (prompt("{{ undeclared }}", {"unused": {}}), {"undeclared", "unused"}),
        (prompt("{{ text }}", syntax="literal"), set()),
        (prompt("{{a}} {{#if b}}{{b}}{{/if}}", syntax="handlebars"), {"a"}),
        (prompt("{{ a }} {{ chat }}", {"a": {}, "chat": {}}, syntax="jinja", thread="chat"), {"a"}),
    ],
)
def test_the_required_variables_are_those_that_rendering_asks_for(main, expected):
    bundle = bundle_of(prompt=main)
    assert required_variables(bundle) == expected
    assert RequestBuilder(bundle).render(dict.fromkeys(expected, "x"))
    for name in expected:
        with pytest.raises(InvalidInput, match=f"'{name}' is missing"):
            RequestBuilder(bundle).render(dict.fromkeys(expected - {name}, "x"))


def test_agents_and_skills_count_and_chat_templates_do_not():
    own = Member.of("desk", prompt("{{ hotel }}", {"hotel": {}}))
    questions = Member.of("questions", prompt("{{ locale }}", {"locale": {}}))
    chat = Member.of("chat", prompt("{{ messages }}", syntax="chat-template"))
    skill = Member.of("fault", Skill("fault", "Use for faults.", "Apologise.", (questions.link,)))
    agent = Member.of("front", Agent(own.link, None, (skill.link,)))
    assert required_variables(bundle_of(members=[own, questions, chat, skill, agent])) == {"hotel", "locale"}


def test_importing_loads_no_template_engine_or_provider():
    code = "import sys, catalogctl.request.requirements; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"jinja2", "jsonschema_rs", "catalogctl.templates.engine_base", "catalogctl.request.providers"}.isdisjoint(
        loaded
    )
