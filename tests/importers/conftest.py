import json

import pytest

from catalogctl.model.parse_yaml_json import parse_document
from catalogctl.source.catalog import Catalog
from tests.support.cli import Cli


class Desk:
    """An empty catalog, and a folder beside it for the inputs."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "catalog"
        self.root.mkdir()
        (self.root / "catalog.yaml").write_text("{}\n")
        self.cli = Cli(self.root)

    def save(self, content, name="input.json"):
        path = self.folder / name
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
        return path

    def run(self, *arguments, code=0):
        return json.loads(self.cli("import", *arguments, "--json", code=code).out)

    def take(self, content, *options, code=0, name="input.json"):
        return self.run(self.save(content, name), *options, code=code)

    def tools(self, content, *options, name="input.json"):
        """The tools as they are written, by name."""
        self.report = self.take(content, "--side-effect", "read", *options, name=name)
        return {tool["name"]: tool for tool in self.read(self.report["files"][0])["tools"]}

    def notes(self):
        return "\n".join(note["message"] for note in self.report["notes"])

    def read(self, path):
        return parse_document((self.root / path).read_bytes(), path).value

    def prompt(self, id):
        return Catalog(self.root).loader.by_id("prompt", id).member().definition

    def errors(self):
        findings = json.loads(self.cli("lint", "--json", code=None).out)["findings"]
        return [finding for finding in findings if finding["severity"] == "error"]

    def written(self):
        paths = (path for path in self.root.rglob("*") if path.name != "catalog.yaml")
        return {path.relative_to(self.root).as_posix(): path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
