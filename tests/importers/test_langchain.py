"""The expected messages are those that langchain-core 1.9 gives for the same files and values."""

import pytest

from catalogctl.templates.renderer import Renderer

VALUES = {"a": "Ann", "q": "why", "items": [{"n": "x"}, {"n": "y"}], "user": {"name": "Bo"}}


def lc(name, **kwargs):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "prompts", name], "kwargs": kwargs}


def template(text, format="f-string"):
    return lc("PromptTemplate", input_variables=[], template=text, template_format=format)


def turn(who, text, format="f-string"):
    return lc(f"{who}MessagePromptTemplate", prompt=template(text, format))


def rendered(desk, conversation=()):
    assert desk.errors() == []
    return [(each["role"], each["content"]) for each in Renderer(desk.prompt("input")).render(VALUES, conversation)]


@pytest.mark.parametrize(
    ("format", "text", "expected"),
    [
        ("f-string", "Hi {a}, {q}\n", "Hi Ann, why\n"),
        ("f-string", '{{"k": {{"v": {a}}}}}', '{"k": {"v": Ann}}'),
        ("f-string", "{{{a}}}", "{Ann}"),
        ("f-string", "{{{{a}}}} and {q}", "{{a}} and why"),
        ("f-string", "${a} {{% x %}}", "$Ann {% x %}"),
        ("mustache", "{x} {{a}} {{{q}}}", "{x} Ann why"),
        ("mustache", "{{#items}}{{n}} for {{a}}, {{/items}}{{user.name}}", "x for Ann, y for Ann, Bo"),
        ("jinja2", "{% for i in items %}{{ i.n }}{% endfor %} {{ a|upper }}\n", "xy ANN"),
    ],
)
@pytest.mark.parametrize("is_legacy", [True, False])
def test_a_template_renders_as_in_langchain(desk, format, text, expected, is_legacy):
    serialised = template(text, format)
    desk.take({"_type": "prompt", **serialised["kwargs"]} if is_legacy else serialised)
    assert rendered(desk) == [("user", expected)]


def test_a_chat_with_a_placeholder_fixed_messages_and_a_partial(desk):
    messages = [
        turn("System", "Hi {a} of {shop}."),
        lc("HumanMessage", content="Print {a}."),
        lc("MessagesPlaceholder", variable_name="history", optional=True),
        turn("Human", "{{q}}", "mustache"),
    ]
    desk.take(lc("ChatPromptTemplate", messages=messages, partial_variables={"history": [], "shop": "Acme"}))
    assert rendered(desk, [{"role": "assistant", "content": "No."}]) == [
        ("system", "Hi Ann of Acme."),
        ("user", "Print {a}."),
        ("assistant", "No."),
        ("user", "why"),
    ]


def test_few_shot_examples_in_files_beside_the_prompt(desk):
    desk.save([{"i": "1", "o": True}, {"i": "2", "o": 2.5}], "examples.json")
    desk.save("{q} ->", "suffix.txt")
    desk.save("input_variables: [i, o]\ntemplate: '{i} -> {o}'\n", "example.yaml")
    text = "_type: few_shot\nprefix: For {a}\nsuffix_path: suffix.txt\nexamples: examples.json\n"
    desk.take(text + "example_prompt_path: example.yaml\n", name="input.yaml")
    assert rendered(desk) == [("user", "For Ann\n\n1 -> True\n\n2 -> 2.5\n\nwhy ->")]


@pytest.mark.parametrize("path", ["../input.txt", "/input.txt", ".private/a.txt", "signing.key", "missing.txt"])
def test_only_a_text_file_beside_the_input_is_read(desk, path):
    error = desk.take({"_type": "prompt", "template_path": path}, code=1)["error"]
    assert error["place"].endswith("input.json:3")
    assert desk.written() == {}


def test_a_chain_gives_its_model_and_settings(desk):
    key = {"lc": 1, "type": "secret", "id": ["OPENAI_API_KEY"]}
    model = lc("ChatOpenAI", model_name="tuned-7", temperature=0.1, openai_api_key=key)
    chain = lc(
        "RunnableSequence",
        first=lc("ChatPromptTemplate", messages=[turn("Human", "{q}")]),
        last=lc("RunnableBinding", bound=model, kwargs={"seed": 4}),
    )
    report = desk.take({"commit_hash": "abc", "manifest": chain}, "--bundle")
    assert report["files"] == ["prompts/input.yaml", "models/openai/tuned-7.yaml", "bundles/input.yaml"]
    assert desk.read("prompts/input.yaml")["sampling"] == {"temperature": 0.1, "seed": 4}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (template("{a"), "not closed"),
        (template("{a.__class__}"), "cannot name a variable"),
        (template("{a}", "liquid"), "is not f-string"),
        ({"lc": 1, "type": "not_implemented", "id": ["FewShotPromptTemplate"]}, "did not save the content"),
        (lc("ChatPromptTemplate", messages=[lc("HumanMessagePromptTemplate", prompt=[lc("Image")])]), "not a text"),
    ],
)
def test_what_cannot_be_imported_names_its_cause(desk, content, cause):
    assert cause in desk.take(content, code=1)["error"]["message"]
