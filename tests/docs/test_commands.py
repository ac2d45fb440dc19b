"""Every command and option that a page names exists."""

import re
from functools import cache

import pytest
import typer

from catalogctl.cli.app import app
from catalogctl.cli.command_list import GROUPS, SUMMARIES, TOP_LEVEL
from tests.docs.pages import PAGES, blocks, inline, name_of

# Other programs' options that pages name on their own.
FOREIGN = {
    "--confidence",  # Kingfisher's.
    *("--catalogctl-dir", "--catalogctl-product", "--catalogctl-pushed"),  # The pytest plugin's.
    *("--runs", "--prompts"),  # The benchmarks'. The rest are vLLM's.
    *("--generation-config", "--served-model-name", "--tool-call-parser", "--enable-auto-tool-choice"),
    *("--max-model-len", "--quantization", "--dtype", "--chat-template", "--tensor-parallel-size"),
    *("--max_model_len", "--max-model", "--no-FLAG", "--trust-request-chat-template", "--override-generation-config"),
    *("--tokenizer", "--revision", "--lora-modules", "--speculative-config", "--tool-server", "--config", "--port"),
    *("--uds", "--load-format", "--hf-overrides", "--host", "--gpu-memory-utilization", "--disable-log-stats"),
    *("--disable-uvicorn-access-log", "--uvicorn-log-level"),
}

_CALL = re.compile(r"(?:^|[$(|;&:`]|\brun|\bm)\s*(?:\w+=\S+ +)*catalogctl +([^|;&#)`\n]*)", re.MULTILINE)
_QUOTED = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'")
_OPTION = re.compile(r"(?<![^\s\[])--?[a-zA-Z][\w-]*")


@cache
def options_of(name):
    command = typer.main.get_command(app)
    context = typer.Context(command, help_option_names=["-h", "--help"])
    for word in name.split():
        command = command.get_command(context, word)
    return {option for each in command.get_params(context) for option in (*each.opts, *each.secondary_opts)}


def unknown_in_call(call):
    """`call` is what follows the program's name. A word in capitals stands for any command."""
    call = _QUOTED.sub("", call)
    words = call.split()
    words = words[: 2 if words and words[0] in GROUPS else 1]
    name = " ".join(word for word in words if re.fullmatch(r"[a-z][a-z-]*", word))
    if name and name not in SUMMARIES and name not in GROUPS:
        return [name]
    meant = [name] if name in SUMMARIES else [name, *(each for each in SUMMARIES if each.startswith(name))]
    known = set().union(*map(options_of, meant))
    return [f"{name} {option}".strip() for option in _OPTION.findall(call) if option not in known]


def unknown_names(page):
    spans = [token.content for token in inline(page) if token.type == "code_inline"]
    code = [block.text.replace("\\\n", " ") for block in blocks(page) if block.language not in ("python", "mermaid")]
    calls = [call for text in spans + code for call in _CALL.findall(text)]
    # Prose often leaves the program's name out: `verify --all`, or just `--all`.
    calls += [span for span in spans if span.partition(" ")[0] in TOP_LEVEL]
    calls += [span for span in spans if re.match(r"--[a-z]", span) and _OPTION.match(span)[0] not in FOREIGN]
    return [name for call in calls for name in unknown_in_call(call)]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_options_exist(page):
    assert unknown_names(page) == []


def test_unknown_names_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "`catalogctl ship`, `verify --percent 5`, `--nope`, `export helm`, `verify --all`\n\n"
        '```sh\nx=$(catalogctl log a:b --reason "no --such" \\\n  -z) | jq -r .\n```\n'
    )
    assert unknown_names(page) == ["ship", "log --reason", "log -z", "verify --percent", "export helm", "--nope"]
