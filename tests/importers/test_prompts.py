import json

import pytest

from catalogctl.model.definitions import Message, Sampling
from tests.importers.exports import CHAT, langfuse

ANSWER = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "string"}}}


@pytest.mark.parametrize("text", ['Costs ${{price}}: {"a": {"b": 1}}', "---\nx: {{price}}\n---\n\n", "{{price}}\r\nb "])
def test_text_is_kept_exactly(desk, text):
    desk.take(langfuse("p", text))
    assert desk.prompt("p").messages == (Message("system", text),)
    assert list(desk.prompt("p").variables) == ["price"]
    assert desk.errors() == []


def test_chat_with_a_placeholder_and_config(desk):
    messages = [CHAT[0], {"type": "placeholder", "name": "shots"}, {"type": "placeholder", "name": "history"}, CHAT[1]]
    output = {"type": "json_schema", "json_schema": {"name": "a", "schema": ANSWER}}
    config = {"temperature": 0.2, "max_tokens": 50, "stop": "END", "response_format": output, "owner": "x"}
    desk.report = desk.take({"data": [langfuse("team/p", messages, **config)]})
    prompt = desk.prompt("team/p")
    assert prompt.messages == tuple(Message(**message) for message in CHAT)
    assert (prompt.conversation_at, prompt.stop) == (1, ("END",))
    assert prompt.sampling == Sampling(temperature=0.2, max_tokens=50)
    assert json.dumps(prompt.output_schema["properties"]) == json.dumps(ANSWER["properties"])
    assert "placeholder shots" in desk.notes()
    assert desk.read("configs/team/p.yaml") == {"owner": "x"}
    assert desk.errors() == []


@pytest.mark.parametrize(
    ("options", "text"), [((), "two"), (("--label", "beta"), "one"), (("--label", "latest"), "ten")]
)
def test_the_served_version_is_the_default(desk, options, text):
    desk.take(
        [langfuse("p", "ten", 10), langfuse("p", "two", 2, ["production"]), langfuse("p", "one", 1, ["beta"])], *options
    )
    assert desk.prompt("p").messages[0].content == text


def test_references_are_written_out_across_files(desk):
    parts = [langfuse("tone", "old", 1), langfuse("tone", r"{{tone}} \1", 2, ["production"])]
    main = langfuse("p", "@@@langfusePrompt:name=tone|version=1@@@ @@@langfusePrompt:name=tone|label=production@@@")
    assert "no such text prompt" in desk.take(main, code=1)["error"]["message"]
    desk.run(desk.save(main), desk.save(parts, "parts.json"))
    assert desk.prompt("p").messages[0].content == r"old {{tone}} \1"
    assert list(desk.prompt("p").variables) == ["tone"]


def test_references_that_circle_or_multiply_are_refused(desk):
    def to(number):
        return f"@@@langfusePrompt:name=p{number}|version=1@@@"

    assert "circle" in desk.take(langfuse("p0", to(0)), code=1)["error"]["message"]
    doubling = [*(langfuse(f"p{n}", to(n + 1) * 2) for n in range(40)), langfuse("p40", "x")]
    assert "4 MiB" in desk.take(doubling, code=1)["error"]["message"]


def test_names_stay_inside_the_catalog_and_apart(desk):
    names = ["../../up", "/etc/x", "C:\\y", "..", "Same", "same", "a.prompt", "nul"]
    files = desk.take([langfuse(name, "Hi.") for name in names])["files"]
    ids = ["up", "etc/x", "C-y", "imported", "Same", "same-2", "a-prompt", "nul_"]
    assert files == [f"prompts/{id}.md" for id in ids]


def test_sixty_prompts_with_bundles(desk):
    (desk.root / "models").mkdir()
    (desk.root / "models/default.yaml").write_text("provider: openai\nname: gpt-4.1-2025-04-14\n")
    tool = {"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": ANSWER}}
    prompts = [langfuse(f"Team/P_{n}", CHAT, model="gpt-4o-2024-08-06", tools=[tool]) for n in range(59)]
    desk.take([*prompts, langfuse("bare", "Hi.")], "--bundle", "--side-effect", "read")
    model = "openai/gpt-4o-2024-08-06"
    assert desk.read("bundles/team-p-7.yaml")["spec"] == {"prompt": "Team/P_7", "toolset": "Team/P_7", "model": model}
    assert desk.read("bundles/bare.yaml")["spec"] == {"prompt": "bare", "model": "default"}
    assert desk.errors() == []


def test_a_list_of_names_says_what_to_export(desk):
    listing = {"data": [{"name": "p", "versions": [1], "labels": [], "lastConfig": {}}], "meta": {"page": 1}}
    assert "holds no text" in desk.take(listing, code=1)["error"]["message"]


TAGS = {
    "mlflow.prompt.text": json.dumps(CHAT),
    "_mlflow_prompt_type": "chat",
    "_mlflow_prompt_model_config": json.dumps({"temperature": 0.5, "extra_params": {"seed": 3}}),
}
REST = {"name": "p", "version": "2", "tags": [{"key": key, "value": value} for key, value in TAGS.items()]}
SDK = {"name": "p", "version": 2, "template": CHAT, "model_config": {"temperature": 0.5, "extra_params": {"seed": 3}}}
NEWER = {"name": "p", "version": "3", "tags": [{"key": "mlflow.prompt.text", "value": "Draft."}]}


@pytest.mark.parametrize(
    "export",
    [
        SDK,
        {"system": {}, "mlflow": {"prompt": SDK}},
        {"model_version": REST},
        {"model_versions": [NEWER, REST | {"aliases": ["production"]}]},
        {"registered_model": {"latest_versions": [NEWER, REST], "aliases": [{"alias": "production", "version": "2"}]}},
    ],
)
def test_every_shape_of_mlflow_gives_the_same_prompt(desk, export):
    desk.take(export)
    assert desk.prompt("p").messages == tuple(Message(**message) for message in CHAT)
    assert desk.prompt("p").sampling == Sampling(temperature=0.5, seed=3)


def test_mlflow_jinja_stays_jinja(desk):
    desk.take({"name": "p", "version": 1, "template": "{% for x in items %}{{ x }} {{ user.name }}{% endfor %}"})
    assert (desk.prompt("p").syntax, list(desk.prompt("p").variables)) == ("jinja", ["items", "user"])
    assert desk.errors() == []


@pytest.mark.parametrize(
    ("config", "spec"),
    [
        (
            {"do_sample": True, "top_p": 0.8, "max_new_tokens": 9, "stop_strings": ["a"], "eos_token_id": [1]},
            {"sampling": {"topP": 0.8, "maxTokens": 9}, "stop": ["a"]},
        ),
        ({"do_sample": False, "temperature": 0.7, "top_k": 5}, {"sampling": {"temperature": 0}}),
        ({"eos_token_id": 2, "max_length": 4096}, {}),
    ],
)
def test_generation_config(desk, config, spec):
    desk.take(config, "--id", "m")
    assert desk.read("serving/m.yaml")["spec"] == spec
