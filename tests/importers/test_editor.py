import json
import re

import jsonschema_rs
import pytest

from catalogctl.model.parse_yaml_json import parse_document
from tests.support.cli import ROOT, Cli

POINTER = re.compile(r"# yaml-language-server: \$schema=(\.\.?/\S+)\n")
TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}
CHAT = {
    "name": "team/deep/chat",
    "prompt": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "{{question}}"}],
    "config": {"model": "openai/gpt-4.1", "tools": [{"type": "function", "function": TOOL}]},
}


@pytest.mark.parametrize("options", [(), ("--team",)])
def test_every_yaml_file_points_at_a_schema_that_it_fits(tmp_path, options):
    made = tmp_path / "made"
    assert ".schemas/toolset.schema.json" in Cli(tmp_path).json("init", made, *options)["files"]
    for name, content in (("prompts", [CHAT, {"name": "plain", "prompt": "Hi."}]), ("cool", {"temperature": 0.1})):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
        Cli(made).json("import", tmp_path / f"{name}.json", "--bundle", "--side-effect", "read")
    root = made.rename(tmp_path / "moved")
    cli, used = Cli(root), set()
    assert cli.json("lint")["findings"] == []
    digests = cli.json("digest")["objects"]

    for path in root.rglob("*.yaml"):
        pointer = POINTER.match(text := path.read_text())
        copy = (path.parent / pointer[1]).resolve()
        assert copy.read_text() == (ROOT / "schemas" / copy.name).read_text()
        assert not re.search(r'"\$ref": "[^#]', copy.read_text())
        validator = jsonschema_rs.validator_for(json.loads(copy.read_text()))
        value = parse_document(text.encode(), path.name).value
        validator.validate(value)
        assert not validator.is_valid([value])
        used.add(copy)
        path.write_text(text[pointer.end() :])
    assert used == set((root / ".schemas").resolve().iterdir())
    names = {copy.name.partition(".")[0] for copy in used}
    assert names == {"bundle", "catalog", "model", "prompt-messages", "serving", "toolset", "trust"}
    assert cli.json("digest")["objects"] == digests
    assert (root / "prompts/plain.md").read_text() == "Hi.\n"


def test_an_import_refreshes_the_copies_and_leaves_other_files(desk):
    assert desk.take(TOOL, "--dry-run")["schemas"] == [".schemas/toolset.schema.json"]
    assert desk.written() == {}
    desk.take(TOOL)
    copy = desk.root / ".schemas/toolset.schema.json"
    copy.write_bytes(copy.read_bytes().replace(b"\n", b"\r\n"))
    for name in ("trust.schema.json", "mine.schema.json"):
        copy.with_name(name).write_text("{}")
    assert desk.take(TOOL)["schemas"] == [".schemas/trust.schema.json"]
    assert copy.with_name("trust.schema.json").read_text() == (ROOT / "schemas/trust.schema.json").read_text()
    assert copy.with_name("mine.schema.json").read_text() == "{}"


@pytest.mark.parametrize("link", [".schemas", ".schemas/toolset.schema.json"])
def test_no_copy_is_written_through_a_link(desk, link):
    outside = desk.folder / "outside"
    outside.mkdir()
    (desk.root / link).parent.mkdir(exist_ok=True)
    (desk.root / link).symlink_to(outside)
    assert desk.take(TOOL, code=4)["error"]["place"] == link
    assert list(outside.iterdir()) == []
    assert not (desk.root / "tools").exists()
