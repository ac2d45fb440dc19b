import shutil

import pytest

from catalogctl.lint.checks.references import check_chat_templates, check_named_tools
from catalogctl.model.definitions import Agent, Resource, Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.source.catalog import Catalog
from catalogctl.source.find_sources import find_sources
from catalogctl.source.write_bundle import bundle_files, skill_files
from tests.support.corpus import CORPUS, needs_corpus

SKILL = """\
---
name: repair
description: Use for faults.
allowed-tools: Read
metadata:
  author: the hotel
  catalog.corp/prompts: questions, p
  catalog.corp/tools: open_ticket
---
Open a ticket.
"""
FILES = {
    "catalog.yaml": "",
    "prompts/p.md": "Be kind.",
    "prompts/questions.md": "Ask for the room.",
    "models/m.yaml": "{provider: openai, name: gpt}",
    "models/small.yaml": "{provider: openai, name: gpt-small}",
    "tools/t.yaml": "tools: [{name: open_ticket, description: Opens., parameters: {type: object}, "
    "side_effect: write, sandbox: {egress: none}}]",
    "skills/hotel/repair/SKILL.md": SKILL,
    "skills/hotel/repair/notes/rooms.md": "Floor 1\nFloor 2\n",
    "skills/hotel/repair/examples/SKILL.md": "Only an example.\n",
    "skills/hotel/repair/map@2x.png": b"\x89PNG\r\n\x00\xff",
    "agents/desk.yaml": "{prompt: p, model: small, skills: [hotel/repair], tools: [open_ticket]}",
    "bundles/b.yaml": "spec: {prompt: p, model: m, toolset: t, agents: [desk]}",
}


@pytest.fixture
def catalog(tmp_path_factory):
    def write(changes=None, files=FILES):
        root = tmp_path_factory.mktemp("catalog")
        for path, content in (files | (changes or {})).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Catalog(root)

    return write


def findings(catalog):
    bundle = catalog.bundle_file("b")
    return [*check_named_tools(bundle), *check_chat_templates(bundle)]


def test_a_bundle_takes_in_all_that_its_agents_reference(catalog):
    bundle = catalog().draft("b").bundle
    assert {(member.kind, member.id) for member in bundle.members} >= {
        ("agent", "desk"),
        ("model", "small"),
        ("skill", "hotel/repair"),
        ("prompt", "questions"),
    }
    skill = bundle.follow(Skill, bundle.follow(Agent, bundle.spec.agents[0]).skills[0])
    assert [link.id for link in skill.prompts] == ["questions", "p"]
    assert skill.header == {"allowed-tools": "Read", "metadata": {"author": "the hotel"}}
    assert skill.resources == {
        "examples/SKILL.md": Resource(text="Only an example."),
        "map@2x.png": Resource(data=b"\x89PNG\r\n\x00\xff"),
        "notes/rooms.md": Resource(text="Floor 1\nFloor 2"),
    }
    assert findings(catalog()) == []


@pytest.mark.parametrize(
    ("changes", "same"),
    [
        ({"skills/hotel/repair/notes/rooms.md": "\ufeffFloor 1\r\nFloor 2\r\n\r\n"}, True),
        ({"skills/hotel/repair/SKILL.md": "\ufeff" + SKILL.replace("\n", "\r\n")}, True),
        ({"skills/hotel/repair/SKILL.md": SKILL.replace("questions, p", "[questions, p]")}, True),
        ({"skills/hotel/repair/.DS_Store": "x", "skills/hotel/repair/__pycache__/a.pyc": "x"}, True),
        ({"skills/hotel/repair/notes/rooms.md": "Floor 1\nFloor 3\n"}, False),
        ({"skills/hotel/repair/map@2x.png": b"\x89PNG\n\x00\xff"}, False),
        ({"skills/hotel/repair/empty.txt": ""}, False),
        ({"skills/hotel/repair/SKILL.md": SKILL.replace("Read", "Bash")}, False),
        ({"prompts/questions.md": "Ask for the floor."}, False),
        ({"models/small.yaml": "{provider: openai, name: gpt-tiny}"}, False),
    ],
)
def test_the_digest_follows_what_is_served(catalog, changes, same):
    assert (catalog(changes).draft("b").bundle.digest == catalog().draft("b").bundle.digest) == same


def test_pulled_files_give_the_same_bundle(catalog):
    bundle = catalog().draft("b").bundle
    files = bundle_files(bundle)
    assert files["skills/hotel/repair/map@2x.png"] == FILES["skills/hotel/repair/map@2x.png"]
    assert catalog(files=files).draft("b").bundle == bundle


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", ".git/config", "a\\b", "c:x", ""])
def test_a_stored_skill_names_no_file_outside_its_folder(path):
    with pytest.raises(InvalidInput, match="leaves its folder"):
        skill_files(Skill("n", "d", "i", resources={path: Resource(text="x")}))


def test_a_missing_tool_shows_the_chain(catalog):
    [finding] = findings(catalog({"skills/hotel/repair/SKILL.md": SKILL.replace("open_ticket", "open_tickets")}))
    assert (finding.rule, finding.path, finding.line) == ("missing-reference", "skills/hotel/repair/SKILL.md", 8)
    assert "bundle b → agent desk → skill hotel/repair → tool open_tickets" in finding.message
    assert finding.hint == "Did you mean 'open_ticket'?"


@pytest.mark.parametrize(
    ("changes", "place", "cause"),
    [
        ({"skills/hotel/repair/SKILL.md": "No header."}, "skills/hotel/repair/SKILL.md:1", "no front matter"),
        (
            {"skills/hotel/repair/SKILL.md": SKILL.replace("questions,", "nope,")},
            "skills/hotel/repair/SKILL.md:7",
            "nope",
        ),
        ({"skills/hotel/repair/SKILL.md": SKILL.replace("/tools", "/tool")}, "skills/hotel/repair/SKILL.md:8", "tool"),
        ({"skills/hotel/repair/big.bin": b"x" * (4 * 2**20 + 1)}, "skills/hotel/repair/big.bin", "4 MiB a file"),
        ({"agents/desk.yaml": "prompt: p\nmodel: none"}, "agents/desk.yaml:2", "no model 'none'"),
    ],
)
def test_a_broken_member_is_a_located_error(catalog, changes, place, cause):
    with pytest.raises(InvalidInput, match=cause) as raised:
        catalog(changes).draft("b")
    assert raised.value.place == place


def test_a_skill_outside_a_catalog_has_the_same_digest(catalog, tmp_path):
    inside = catalog({"skills/hotel/repair/SKILL.md": "---\nname: n\ndescription: d\n---\nText."})
    shutil.copytree(inside.root / "skills/hotel/repair", tmp_path / "loose")
    [loose] = find_sources(None, [tmp_path / "loose" / "SKILL.md"])
    assert [loose.digest] == [item.digest for item in find_sources(inside, [inside.root / "skills"])]


@needs_corpus
def test_public_skills_are_read_whole(catalog):
    made = catalog(files={"catalog.yaml": ""})
    shutil.copytree(CORPUS / "skills", made.root / "skills")
    skills = [made.loader.load(entry).member().definition for entry in made.loader.entries("skill")]
    files = [path for path in (CORPUS / "skills").rglob("*") if path.is_file()]
    assert sum(1 + len(skill.resources) for skill in skills) == len(files)


def test_a_serving_default_that_is_written_out_keeps_the_digest(catalog):
    specs = {"none": "{}", "auto": "{toolChoice: auto, stop: [], engine: {}}", "required": "{toolChoice: required}"}
    made = catalog({f"serving/{name}.yaml": f"spec: {spec}" for name, spec in specs.items()})
    digests = {item.id: item.digest for item in find_sources(made, [made.root / "serving"])}
    assert digests["none"] == digests["auto"] != digests["required"]
