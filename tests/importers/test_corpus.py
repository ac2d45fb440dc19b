import json
import re

import jsonschema
import pytest

from tests.support.corpus import CORPUS, needs_corpus

pytestmark = needs_corpus
FOLDERS = ("tools-mcp", "tools-openai", "openapi", "generation-config")
FILES = sorted(path for folder in FOLDERS for path in (CORPUS / folder).rglob("*.*") if path.is_file())


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(CORPUS)))
def test_a_public_file_imports_lints_and_gives_the_same_bytes_again(desk, path):
    report = desk.run(path, "--side-effect", "read")
    assert desk.errors() == []
    for tool in desk.read(report["files"][0]).get("tools", ()):
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool["name"])
        if "builtin" not in tool:
            jsonschema.Draft202012Validator.check_schema(tool["parameters"])
    assert not any(note["message"].startswith("the whole") for note in report["notes"])
    assert desk.run(path, "--side-effect", "read")["unchanged"] == report["files"]


def test_valid_schemas_are_kept_exactly(desk):
    paths = sorted((CORPUS / "tools-mcp").glob("github-*.json"))
    desk.run(*paths, "--id", "github")
    written = [tool["parameters"] for tool in desk.read("tools/github.yaml")["tools"]]
    assert json.dumps(written) == json.dumps([json.loads(path.read_text())["inputSchema"] for path in paths])
