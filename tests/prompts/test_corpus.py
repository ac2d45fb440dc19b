"""Public prompt files: each is read, survives `prompt_file`, and renders as in its format's own library."""

import asyncio
import re
import shutil

import pytest

from catalogctl.lint.run import lint
from catalogctl.source.catalog import Catalog
from catalogctl.templates.renderer import Renderer
from tests.prompts.support import read, rewritten
from tests.support.corpus import CORPUS, needs_corpus

pytestmark = needs_corpus

FOLDERS = ("prompts-markdown", "dotprompt", "prompty", "github-models", "chat-templates")
PATHS = sorted(path.relative_to(CORPUS).as_posix() for name in FOLDERS for path in (CORPUS / name).rglob("*.*"))
PROMPTS = [path for path in PATHS if not path.endswith(".json") and "/_" not in path]
INVALID = {line.split("\t")[0] for line in (CORPUS / "INVALID.txt").read_text().splitlines()} if PATHS else set()
VALID = [path for path in PROMPTS if path not in INVALID]
CONVERSATION = [{"role": "user", "content": "Before?"}, {"role": "assistant", "content": "Before."}]
# dotpromptz drops the text inside {{#role}} blocks.
DROPS_TEXT = "valid-customer-support.prompt"


def load(path, change=lambda data: data):
    beside = {file.name: change(file.read_bytes()) for file in (CORPUS / path).parent.iterdir() if file.is_file()}
    name = path.rpartition("/")[2]
    return read(name, beside.pop(name), beside)


def sample(name, schema):
    kinds = schema.get("type", "string")
    kind = kinds if isinstance(kinds, str) else kinds[0]
    if name.endswith("Url"):
        return "https://example.com/a.png"
    by_type = {"integer": 3, "number": 3, "boolean": True, "array": ["a<", "b"], "object": {}}
    return schema["enum"][0] if "enum" in schema else by_type.get(kind, f"<{name} & 'co'>")


def values_for(prompt):
    return {name: sample(name, schema) for name, schema in prompt.variables.items() if "default" not in schema}


@pytest.mark.parametrize("path", VALID)
def test_a_valid_file_has_one_digest_however_it_is_saved(path):
    member = load(path).member()
    assert (member.definition.syntax == "chat-template") == path.startswith("chat-templates/")
    assert rewritten(member).digest == member.digest
    for change in (
        lambda data: b"\xef\xbb\xbf" + re.sub(rb"\r?\n", b"\r\n", data.removeprefix(b"\xef\xbb\xbf")) + b"\r\n\r\n",
        lambda data: data.rstrip(b"\r\n"),
    ):
        assert load(path, change).digest == member.digest


@pytest.mark.parametrize("path", sorted(INVALID & {*PROMPTS}))
def test_an_invalid_file_gets_a_located_error(path):
    source = load(path)
    assert source.value is None
    assert source.problems[0].error.line > 1


@pytest.mark.parametrize("folder", FOLDERS[1:])
def test_lint_finds_errors_in_the_invalid_files_alone(folder, tmp_path):
    shutil.copytree(CORPUS / folder, tmp_path / "prompts" / folder, copy_function=shutil.copyfile)
    errors = [each for each in lint(Catalog(tmp_path)) if each.severity == "error"]
    assert [each for each in errors if each.path.removeprefix("prompts/") not in INVALID] == []


@pytest.mark.parametrize("path", [path for path in VALID if path.endswith(".prompt") and DROPS_TEXT not in path])
def test_dotprompt_renders_as_dotpromptz_does(path):
    from dotpromptz import DataArgument, Dotprompt

    prompt, file = load(path).member().definition, CORPUS / path
    values = values_for(prompt)
    partials = {each.stem[1:]: each.read_text() for each in file.parent.glob("_*.prompt")}
    history = CONVERSATION if "{{history}}" in prompt.messages[0].content else []
    turns = [
        {"role": each["role"].replace("assistant", "model"), "content": [{"text": each["content"]}]} for each in history
    ]
    library = Dotprompt(partials=partials, schema_resolver=lambda name: {"type": "object"})
    try:
        theirs = asyncio.run(library.render(file.read_text(), DataArgument(input=values, messages=turns or None)))
    except ValueError as error:
        pytest.skip(f"dotpromptz cannot run it: {error}")
    ours = Renderer(prompt).render(values, history)
    assert [(each["role"], flattened(each["content"])) for each in ours] == [
        (each.role.replace("model", "assistant"), "".join(map(part_text, each.content))) for each in theirs.messages
    ]
    if prompt.output_schema:
        assert prompt.output_schema == theirs.output.schema


def flattened(content):
    return content if isinstance(content, str) else "".join(p.get("text") or p["image_url"]["url"] for p in content)


def part_text(part):
    return part.media.url if hasattr(part, "media") else getattr(part, "text", "")


@pytest.mark.parametrize("path", [path for path in VALID if path.endswith(".prompty")])
def test_prompty_renders_as_its_library_does(path, monkeypatch):
    import prompty

    prompt, file = load(path).member().definition, CORPUS / path
    for name in re.findall(r"(?i)\$\{env:(\w+)\}", file.read_text()):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    values, history = values_for(prompt), CONVERSATION if prompt.thread else []
    try:
        agent = prompty.load(file, trusted_endpoints=re.findall(r"https?://[\w.:-]+", file.read_text()))
        theirs = prompty.prepare(agent, values | ({prompt.thread: history} if history else {}))
    except ValueError as error:
        pytest.skip(f"prompty cannot run it: {error}")
    assert Renderer(prompt).render(values, history) == [{"role": each.role, "content": each.text} for each in theirs]
