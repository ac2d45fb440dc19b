import errno
import io
import json
import random
import string

import pytest

from catalogctl.source.importers import write_files

TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}


def prompts(text, names="ab"):
    return [{"name": name, "prompt": text} for name in names]


def test_nothing_is_replaced_unasked(desk):
    desk.take(prompts("One.", "b"))
    (desk.root / "prompts/b.md").write_text("Mine.\n")
    before = desk.written()
    assert desk.take(prompts("Two."), code=4)["error"]["place"] == "prompts/b.md"
    desk.take(prompts("Two."), "--dry-run", code=4)
    assert desk.take(prompts("Two."), "--dry-run", "--force")["files"] == ["prompts/a.md", "prompts/b.md"]
    assert desk.take(prompts("One.", "b"))["unchanged"] == ["prompts/b.md"]
    assert desk.written() == before
    desk.take(prompts("Two."), "--force")
    assert desk.prompt("b").messages[0].content == "Two."


def test_an_id_that_another_file_has_is_a_conflict(desk):
    (desk.root / "tools").mkdir()
    (desk.root / "tools/input.json").write_text('{"tools": []}')
    assert desk.take(TOOL, "--force", code=4)["error"]["place"] == "tools/input.json"


def test_a_failed_write_undoes_the_others(desk, monkeypatch):
    desk.take(prompts("One.", "a"))
    before, write = desk.written(), write_files.write_atomically

    def until_full(path, data):
        if path.name == "c.md":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(write_files, "write_atomically", until_full)
    desk.take(prompts("Two.", ["a", "new/b", "c"]), "--force", code=5)
    assert desk.written() == before


def test_no_link_or_id_leads_outside(desk):
    outside = desk.folder / "outside"
    outside.mkdir()
    (desk.root / "tools").symlink_to(outside)
    desk.take(TOOL, "--force", code=1)
    desk.take(TOOL, "--id", "../../outside/x", code=2)
    assert list(outside.iterdir()) == []


def test_standard_input(desk, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(TOOL).encode())))
    assert desk.run("-", "--id", "piped")["files"] == ["tools/piped.yaml"]


def test_a_file_past_the_limit_is_refused(desk):
    assert "4 MiB" in desk.take(" " * (4 * 1024 * 1024 + 1), code=1)["error"]["message"]


SECRET = "gh" + "p_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))


@pytest.mark.parametrize("options", [(), ("--json",)])
@pytest.mark.parametrize(
    ("content", "code", "is_written"),
    [
        (TOOL | {"name": f"a.{SECRET}"}, 1, False),
        (TOOL | {"description": f"Use {SECRET}."}, 0, True),
        (TOOL | {SECRET: 1, "parameters": {"properties": {"a": {"default": SECRET, "type": SECRET}}}}, 0, False),
        (TOOL | {"parameters": {"$ref": f"#/{SECRET}"}}, 1, False),
        ({"name": SECRET, "prompt": "Hi."}, 1, False),
        ({"name": "p", "prompt": "Hi.", "config": {"api_key": SECRET}}, 0, False),
    ],
    ids=range(6),
)
def test_a_secret_is_never_printed(desk, content, code, is_written, options):
    outcome = desk.cli("import", desk.save(content), *options, code=code)
    assert SECRET[4:] not in outcome.out + outcome.err
    assert (SECRET in str(desk.written())) is is_written
    assert ("do not commit it" in outcome.out) is is_written
