import pytest

from tests.request.catalog import FILES
from tests.support.catalog_files import write
from tests.support.cli import Cli
from tests.support.credentials import KINDS, make_credential
from tests.support.shop import BUNDLE, PRODUCTION, PROMPT

VARIABLES = ("--var", "locale=de", "--var", "product_tier=pro")
TYPED = """\
---
variables:
  text: {}
  count: {type: integer}
  level: {enum: [1, "2"]}
  tags: {type: array}
---
{{ text }} {{ count }} {{ level }} {{ tags }}
"""


def test_a_draft_is_rendered_with_no_registry_or_policy(shop):
    (shop.cwd / "trust.yaml").unlink()
    result = shop.json("render", BUNDLE, *VARIABLES, "--message", "Where is it?")
    assert "Answer in de. The customer is on the pro plan." in result["messages"][0]["content"]
    assert result["messages"][1:] == [{"role": "user", "content": "Where is it?"}]
    assert (result["provider"], result["request"]["messages"]) == ("vllm", result["messages"])
    assert list(result["request"]["response_format"]["json_schema"]["schema"]["properties"]) == ["reasoning", "answer"]
    assert "Nothing sets presencePenalty, frequencyPenalty, topK, repetitionPenalty" in result["warnings"][0]
    assert not (shop.cwd / ".catalog").exists()
    assert shop.json("render", f"bundles/{BUNDLE}.yaml", *VARIABLES, "--message", "Where is it?") == result


def test_a_published_reference_is_verified(shop):
    shop.release("Published.")
    shop.edit_prompt("Only a draft.")
    assert shop.json("render", PRODUCTION, *VARIABLES)["messages"][0]["content"].endswith("Published.")
    shop.update("trust.yaml", roles=shop.read("trust.yaml")["roles"] | {"publisher": ["pager"]})
    assert shop.json("render", PRODUCTION, *VARIABLES, code=1)["messages"] == []


def test_a_prompt_file_has_a_request_only_with_a_provider(shop):
    assert shop.json("render", PROMPT, *VARIABLES)["request"] is None
    result = shop.json("render", PROMPT, *VARIABLES, "--provider", "bedrock", "--model", "m")
    [system], sample = result["messages"], {"role": "user", "content": [{"text": "(the user's message)"}]}
    assert result["request"] == {"modelId": "m", "system": [{"text": system["content"]}], "messages": [sample]}
    assert "bedrock refuses a request with no turn" in result["warnings"][0]
    blank = shop.json("render", PROMPT, *VARIABLES, "--provider", "bedrock", "--message", " ", code=1)
    assert "only white space" in blank["error"]["message"]
    assert "--model" in shop.json("render", PROMPT, *VARIABLES, "--provider", "openai")["warnings"][0]


def test_a_fallback_and_a_further_prompt_are_rendered_for_their_own_models(tmp_path):
    cli = Cli(write(tmp_path, FILES))
    result = cli.json("render", "b", "--fallback", "1", "--message", "Hi")
    assert (result["provider"], result["request"]["model"], result["warnings"]) == ("anthropic", "claude-opus-5-5", [])
    assert cli.json("render", "b", "--prompt", "classify")["request"]["model"] == "gpt-4.1-nano"
    assert "no fallback 3" in cli.json("render", "b", "--fallback", "3", code=3)["error"]["message"]


def test_a_few_shot_tool_call_is_shown(tmp_path):
    example = """messages:
      - {role: user, content: Where is it}
      - {role: assistant, tool_calls: [{id: c1, function: {name: look_up, arguments: {id: A}}}]}
      - {role: tool, tool_call_id: c1, content: Late, cache: true}"""
    cli = Cli(write(tmp_path, FILES | {"prompts/shots.yaml": example}))
    _, calling, answer = cli.json("render", "prompts/shots.yaml")["messages"]
    assert (calling["tool_calls"][0]["id"], answer) == ("c1", {"role": "tool", "content": "Late", "tool_call_id": "c1"})
    assert 'look_up({"id": "A"})' in cli("render", "prompts/shots.yaml").out


def test_a_variable_is_text_unless_its_schema_says_otherwise(tmp_path):
    cli = Cli(write(tmp_path, {"loose.md": TYPED, "vars.yaml": "count: 1\ntags: [a]\n"}))
    given = ["--vars", "vars.yaml", "--var", "text=007=[", "--var", "count=07"]
    for level in "12":
        [message] = cli.json("render", "loose.md", *given, "--var", f"level={level}")["messages"]
        assert message["content"] == f'007=[ 7 {level} ["a"]'
    assert (
        "'count' does not fit" in cli("render", "loose.md", *given, "--var", "level=1", "--var", "count=x", code=1).err
    )


def test_a_variable_that_is_only_used_can_be_given(tmp_path):
    cli = Cli(write(tmp_path, {"loose.md": "Sum up {{ input }}."}))
    assert cli.json("render", "loose.md", "--var", "input=this")["messages"][0]["content"] == "Sum up this."


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ((BUNDLE, "--var", "locail=de"), 2, "Did you mean 'locale'?"),
        ((BUNDLE, "--var", "locale"), 2, "has no '='"),
        ((BUNDLE, "--var", "locale=de"), 1, "'product_tier' is missing"),
        ((BUNDLE, "--vars", "catalog.yaml"), 1, "has no variable"),
        ((BUNDLE, "--vars", "gone.yaml"), 1, "cannot read"),
        ((BUNDLE, *VARIABLES, "--provider", "antropic"), 2, "Did you mean 'anthropic'?"),
        ((BUNDLE, *VARIABLES, "--provider", "anthropic"), 1, "anthropic would refuse temperature"),
        ((BUNDLE, "--agent", "nobody"), 3, "no agent 'nobody'"),
        (("prompts/gone.md",), 3, "no such file"),
        ((BUNDLE, "--var", "locale=\udcff"), 2, "not UTF-8"),
        (("gone",), 3, "no bundle 'gone'"),
    ],
)
def test_a_mistake_is_named(shop, arguments, code, cause):
    assert cause in shop("render", *arguments, code=code).err


def test_text_cannot_act_on_the_terminal(shop):
    out = shop("render", BUNDLE, *VARIABLES, "--message", "\x1b[2J\u202e\n::error::x").out
    assert "vllm request" in out
    assert not {"\x1b", "\u202e"} & set(out)
    assert not any(line.lstrip().startswith("::") for line in out.splitlines())


def test_a_prompt_with_an_image_is_shown(tmp_path):
    write(tmp_path, {"look.prompt": "Describe {{media url=photo}}"})
    cli, arguments = Cli(tmp_path), ("render", "look.prompt", "--var", "photo=https://example.com/a.png")
    assert cli.json(*arguments)["messages"][0]["content"][1]["image_url"] == {"url": "https://example.com/a.png"}
    assert "[image: https://example.com/a.png]" in cli(*arguments).out


def test_a_draft_with_a_secret_is_refused_until_it_has_an_exception(shop):
    text = make_credential(next(iter(KINDS))).text
    with (shop.cwd / PROMPT).open("a") as file:
        file.write(f"Use {text} for it.\n")
    for ref in (BUNDLE, PROMPT):
        outcome = shop("render", ref, *VARIABLES, code=1)
        assert PROMPT in outcome.err and text[-20:] not in outcome.out + outcome.err
    (finding,) = shop.json("lint", code=1)["findings"]
    with (shop.cwd / "catalog.yaml").open("a") as file:
        file.write(f"lint: {{exceptions: [{{fingerprint: '{finding['fingerprint']}', reason: Made up.}}]}}\n")
    assert text in shop("render", BUNDLE, *VARIABLES).out
