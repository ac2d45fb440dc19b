import msgspec
import pytest

from catalogctl.model.definitions import Agent, Message, Model, Prompt, Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from tests.request.bundles import assemble, tool
from tests.request.catalog import ONE_SYSTEM
from tests.request.turns import call, calls, result, user
from tests.support.corpus import CORPUS, needs_corpus


def pinned(text, **parts):
    template = Member.of("chat", Prompt((Message("system", text),), syntax="chat-template"))
    own = Member.of("desk", Prompt((Message("system", "At the desk."),)))
    skill = Member.of("fault", Skill("fault", "For faults.", "Apologise."))
    model = Member.of("local", Model("vllm", "local", "sha256:" + "a" * 64))
    agent = Member.of("front", Agent(own.link, model.link, (skill.link,)))
    members = [template, own, skill, model, agent]
    return assemble(provider="vllm", members=members, chatTemplate=msgspec.to_builtins(template.link), **parts)


def test_system_messages_are_joined_only_for_a_template_that_needs_it():
    builder = pinned(ONE_SYSTEM)
    joined = {"role": "system", "content": "At the desk.\n\n# Skill: fault\n\nFor faults.\n\nApologise."}
    for _ in range(2):
        assert builder.request(None, [user()], agent="front")["messages"] == [joined, user()]
    assert len(builder.request("openai", [user()], agent="front")["messages"]) == 3
    assert len(pinned("{{ messages }}").request(None, [user()], agent="front")["messages"]) == 3


def test_what_the_template_raises_is_an_error_each_time():
    builder = pinned(ONE_SYSTEM)
    builder.request(None, [user()])
    for _ in range(2):
        with pytest.raises(InvalidInput, match=r"chat template chat would refuse.*must be at the beginning"):
            builder.request(None, [user(), {"role": "system", "content": "Late."}])


@pytest.mark.parametrize(
    "text",
    [
        "{{ messages | odd_filter }}{{ raise_exception('no') }}",
        "{{ engines_own() }}{{ raise_exception('no') }}",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}{{ raise_exception('no') }}",
        "{% if messages[0].content is string %}{{ raise_exception('only parts') }}{% endif %}",
    ],
)
def test_a_template_that_cannot_be_judged_here_refuses_nothing(text):
    assert pinned(text).request(None, [user()])["messages"][-1] == user()


def test_the_template_gets_the_tools_and_its_arguments():
    text = "{% if tools and not enable_thinking %}{{ raise_exception('tools need thinking') }}{% endif %}"
    pinned(text, tools=[tool()], options={"vllm": {"chat_template_kwargs": {"enable_thinking": True}}}).request()
    with pytest.raises(InvalidInput, match="tools need thinking"):
        pinned(text, tools=[tool()]).request()


@needs_corpus
def test_real_templates_take_an_agent_with_a_skill_and_judge_tool_turns():
    refused = set()
    for path in sorted(CORPUS.glob("chat-templates/*tool_chat*.jinja")):
        builder = pinned(path.read_text(), tools=[tool()])
        if "granite_20b" in path.name:
            # This template's loop has no branch for a system message.
            with pytest.raises(InvalidInput, match="Unexpected combination of role"):
                builder.request(None, [user()])
            continue
        assert builder.request(None, [user()], agent="front")["messages"][-1] == user()
        builder.request(None, [user(), calls(call("abcdefghi")), result("abcdefghi")])
        try:
            builder.request(None, [user(), calls(call("c1")), result("c1")])
        except InvalidInput:
            refused.add(path.stem.removeprefix("vllm-tool_chat_template_"))
    assert refused == {"mistral", "mistral3", "mistral_parallel"}
