"""The whole `lint` command: what it scans, and what each format prints."""

import gzip
import json
import shutil

import pytest

from catalogctl.model.limits import MAX_FILE_BYTES
from tests.support.catalog_files import BUNDLE, BUNDLE_FILE, PROMPT_FILE, copy_shop, edit, write
from tests.support.cli import Cli
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.credentials import KINDS, in_json, in_prose, in_yaml, make_credential

TOKEN = make_credential("github").value
SKILL = "---\nname: a\ndescription: Does it.\n---\nDo it."
FORMATS = ([], ["--json"], ["--format", "sarif"], ["--format", "github"])


@pytest.fixture
def cli(tmp_path):
    return Cli(write(tmp_path / "catalog", {"catalog.yaml": "{}"}))


def findings(cli, *arguments, code=1):
    return cli.json("lint", *arguments, code=code)["findings"]


def places(listed):
    return [(each["rule"], each["severity"], each["path"]) for each in listed]


def all_output(cli):
    return "".join(done.out + done.err for done in (cli("lint", *format, code=1) for format in FORMATS))


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("skills/a/run.sh", f"login {TOKEN}".encode()),
        ("skills/a/logo.png", b"\x89PNG\r\n\xff\0Comment\0" + TOKEN.encode() + b"\0more\xfe"),
        ("skills/a/wide.txt", f"use {TOKEN}".encode("utf-16")),
        ("prompts/wide.md", f"use {TOKEN}".encode("utf-16-be")),
        ("prompts/latin.md", f"caf\xe9 {TOKEN}".encode("latin-1")),
        ("prompts/_part.prompt", f"use {TOKEN}".encode()),
        ("tools/stray.csv", f"use {TOKEN}".encode("utf-16")),
        ("models/broken.yaml", f"a: [ {TOKEN}".encode()),
        ("releases.yaml", f"# {TOKEN}".encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_file_is_scanned(cli, path, data):
    write(cli.cwd, {"skills/a/SKILL.md": SKILL, path: data})
    assert ("secret", "error", path) in places(findings(cli))


def test_what_is_not_scanned_or_not_published_says_so(cli):
    write(cli.cwd, {"skills/a/SKILL.md": SKILL, "skills/a/a.gz": gzip.compress(b"a"), "prompts/.env": f"A={TOKEN}"})
    assert places(findings(cli, code=0)) == [
        ("secret", "warning", "prompts/.env"),
        ("unscanned", "warning", "skills/a/a.gz"),
    ]
    write(cli.cwd, {"guardrails/big.yaml": "a" * (MAX_FILE_BYTES + 1)})
    (cli.cwd / "guardrails/link.yaml").symlink_to("absent")
    assert [each["message"].endswith("not scanned for secrets") for each in findings(cli, "guardrails")] == [True, True]


def test_no_format_shows_a_secret_beside_another_finding(cli):
    credentials = [make_credential(kind) for kind in KINDS]
    for index, each in enumerate(credentials):
        lines = in_prose(each.text).replace("\n", " {{ undeclared }}\n" if "\n" not in each.text else "\n")
        write(cli.cwd, {f"prompts/{index}.md": lines, f"models/j{index}.json": in_json(each.text)})
        write(cli.cwd, {f"models/y{index}.yaml": in_yaml(each.text)})
    output = all_output(cli)
    assert "call the service with [secret] and report what it says. {{ undeclared }}" in output
    assert [each for each in credentials if each.value[-8:] in output or each.value[-16:-8] in output] == []


def test_no_format_shows_a_secret_that_is_disguised_repeated_or_in_a_name(cli):
    password = "Zk4" + "#w!q7-Lp"
    escaped = "".join(f"\\u{ord(character):04x}" for character in TOKEN)
    files = {
        "prompts/a.md": f"The password is {password}\n\n- Say {password} {{{{ a }}}}",
        "models/a.json": f'{{"odd": "{escaped}"}}',
        "models/b.json": f'{{"odd": "{escaped}",}}',
        "models/c.yaml": f"{password}: 1",
        f"prompts/{TOKEN}.md": "{{ a }}",
    }
    write(cli.cwd, files)
    output = all_output(cli)
    assert "Say [secret] {{ a }}" in output
    assert not [piece for piece in (password, TOKEN[4:14], escaped[30:60]) if piece in output]


def test_a_long_line_is_cut_around_the_finding(cli):
    write(cli.cwd, {"prompts/a.md": ("word " * 100_000 + f"here\u202e {TOKEN} " + "word " * 100_000).encode()})
    output = cli("lint", code=1).out
    assert "here<U+202E> [secret] word" in output
    assert len(output) < 2000


def test_few_slow_fingerprints_are_made_and_no_password_goes_unreported(cli, monkeypatch):
    monkeypatch.setattr("catalogctl.lint.secret_findings._MAX_SLOW_FINGERPRINTS", 2)
    write(cli.cwd, {"prompts/a.md": "".join(f"password: Zk4#w{index}q!x\n" for index in range(5))})
    assert [bool(each["fingerprint"]) for each in findings(cli)] == [True, True, False, False, False]


def test_sarif_and_github_name_files_from_the_repository_root(cli):
    (cli.cwd.parent / ".git").mkdir()
    write(cli.cwd, {"prompts/50%, b.md": "Hello.\n{{ a }}"})
    (run,) = json.loads(cli("lint", "--format", "sarif", code=1).out)["runs"]
    (result,) = run["results"]
    rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert (rule["id"], result["ruleId"], result["level"]) == ("undeclared-variable", "undeclared-variable", "error")
    assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("catalog/prompts/50%25%2C%20b.md", 2)
    (line,) = cli("lint", "--format", "github", code=1).out.splitlines()
    assert line.startswith("::error file=catalog/prompts/50%25%2C b.md,line=2,title=undeclared-variable::the variable")


def test_a_file_name_starts_no_workflow_command(cli):
    write(cli.cwd, {"prompts/a\n::stop-commands::x ##[error].md": "Hello."})
    (line,) = cli("lint", "--format", "github", code=1).out.splitlines()
    assert line.partition("title=")[0].count("::") == 1
    assert "##[" not in line


def test_a_clean_catalog_gives_an_empty_report(cli):
    assert json.loads(cli("lint", "--format", "sarif").out)["runs"][0]["results"] == []
    assert cli("lint", "--format", "github").out == ""
    assert "no format 'xml'" in cli("lint", "--format", "xml", code=2).err


def test_loose_files(tmp_path):
    files = {"a.md": f"use {TOKEN}", "b.json": '{"type": "strng"}', "c.json": f"[{TOKEN}", "a/SKILL.md": SKILL}
    cli = Cli(write(tmp_path, {**files, "a/run.sh": TOKEN}))
    assert places(findings(cli, "a.md")) == [("secret", "error", "a.md")]
    assert places(findings(cli, "a/SKILL.md")) == [("secret", "error", "a/run.sh")]
    assert "--kind" in cli("lint", "b.json", code=2).err
    assert places(findings(cli, "b.json", "--kind", "schema")) == [("schema", "error", "b.json")]
    assert [each["rule"] for each in findings(cli, "c.json", "--kind", "schema")] == ["secret", "syntax"]


def test_a_missing_reference_shows_its_chain(cli):
    edit(copy_shop(shop := cli.cwd / "shop"), BUNDLE_FILE, "spec:", "spec:\n  agents: [desk]")
    skill = SKILL.replace("name: a", "name: a\nmetadata: {catalog.corp/prompts: absent}")
    write(shop, {"agents/desk.yaml": "prompt: support-system\nskills: [a]", "skills/a/SKILL.md": skill})
    (finding,) = [each for each in findings(Cli(shop)) if each["rule"] == "missing-reference"]
    assert finding["path"] == "skills/a/SKILL.md"
    assert finding["message"].endswith(f"no prompt 'absent', needed by bundle {BUNDLE} → agent desk → skill a")


def test_an_unclassified_tool_gets_one_message(cli):
    write(cli.cwd, {"tools/a.yaml": "tools:\n- {name: a, description: A., parameters: {type: object, properties: {}}}"})
    assert [each["message"] for each in findings(cli)] == ["the tool 'a' is unclassified: it has no side_effect"]


def test_push_shows_the_same_text(cli):
    shop = Cli(copy_shop(cli.cwd / "shop"))
    edit(shop.cwd, PROMPT_FILE, "Offer a", f"Use {TOKEN}. Offer a")
    shown = shop("lint", code=1).out
    assert "Use [secret]. Offer a" in shown
    assert shown in shop("push", "--dry-run", code=1).out


@needs_corpus
def test_the_corpus_gives_no_false_alarm(cli):
    folders = dict.fromkeys(("prompts-markdown", "dotprompt", "prompty", "github-models", "chat-templates"), "prompts")
    folders |= dict.fromkeys(("tools-mcp", "tools-openai", "openapi", "generation-config"), "guardrails")
    for source, folder in (folders | {"skills": "skills"}).items():
        shutil.copytree(CORPUS / source, cli.cwd / folder / source)
    alarms = [each for each in findings(cli) if each["rule"] in ("secret", "secret-ref", "hidden-text")]
    assert [(each["path"], each["line"], each["message"]) for each in alarms if each["severity"] == "error"] == []


def test_excepted_values_cannot_push_a_secret_past_the_end_of_the_scan(cli):
    write(cli.cwd, {"prompts/a.md": f"{TOKEN}\n"})
    (finding,) = findings(cli)
    exceptions = f"lint: {{exceptions: [{{fingerprint: {finding['fingerprint']}, reason: made up}}]}}"
    write(cli.cwd, {"catalog.yaml": exceptions, "prompts/a.md": f"{TOKEN}\n" * 2100 + make_credential("groq").text})
    assert "the scan stopped at the limit" in findings(cli)[0]["message"]
