"""What each guide takes its reader to have already."""

import json
import shutil

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from catalogctl.signing.keys import load_private_key
from tests.docs.pages import ROOT, blocks
from tests.support.cli import Cli

REGISTRY = "registry.example/catalog"
COMMIT = "git init -q -b main && git add . && git commit -qm Start"


class Team(Cli):
    """The catalog of `init --team` with three cells, on a registry."""

    @classmethod
    def starter(cls, folder):
        """Its keys are turned into plain PEM, which opens at once."""
        team = cls(folder, {"CATALOG_KEY": "keys/release.key", "COSIGN_PASSWORD": ""})
        team("init", "--team")
        for path in folder.glob("keys/*.key"):
            key = load_private_key(path.read_bytes(), b"", path.name)
            path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return team

    def copy_to(self, folder, registry):
        shutil.copytree(self.cwd, folder, dirs_exist_ok=True)
        (folder / "catalog.yaml").write_text(f"registry: {registry}\ncells: [us-east, us-west, eu-west]\n")
        return Team(folder, self.env)

    def write(self, line):
        with (self.cwd / "prompts/assistant.md").open("a") as prompt:
            prompt.write(f"{line}\n")

    def publish(self, line):
        self.write(line)
        return self.json("push", "--key", "keys/ci.key")["bundles"][0]["digest"]

    def evaluate(self, digest):
        stamp = f'<properties><property name="catalog_bundle_digest" value="{digest}"/></properties>'
        (self.cwd / "results.xml").write_text(f'<testsuite>{stamp}<testcase name="answers"/></testsuite>')
        self("attest", "assistant", "--eval", "results.xml", "--key", "keys/evals.key")

    def release(self, line):
        digest = self.publish(line)
        self.evaluate(digest)
        for role, key in (("security", "security-lead"), ("eval-platform", "eval-lead")):
            self("approve", "assistant", "--role", role, "--for", "production", "--key", f"keys/{key}.key")
        self("promote", "assistant", "--to", "production", "--all-cells")
        return digest

    def hand_out(self, folder, *keys):
        self("export", "trust", "-o", folder / "policy.yaml")
        for key in keys:
            shutil.copy(self.cwd / "keys" / key, folder)

    def serves(self, cell):
        return self.json("resolve", f"assistant/{cell}:production")["bundle_digest"]


def save_files_of(page, folder):
    for block in blocks(ROOT / page):
        if name := block.marks.get("file"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(block.text)


def langfuse_export(count):
    """Text and chat prompts on three kinds of model, each with a production version and a newer one."""
    configs = [
        {},
        {"model": "gpt-4o-2024-08-06", "temperature": 0.2},
        {"model": "claude-sonnet-4-5-20250929", "max_tokens": 500},
    ]

    def prompt(number, version, label):
        text = f"Help {{{{customer}}}} with topic {number}, version {version}."
        chat = [{"role": "system", "content": text}, {"type": "placeholder", "name": "history"}]
        kind, content = ("chat", chat) if number % 2 else ("text", text)
        about = {"name": f"support/Reply_{number}", "version": version, "labels": [label], "tags": []}
        return about | {"type": kind, "prompt": content, "config": configs[number % 3]}

    return json.dumps([prompt(n, *version) for n in range(count) for version in ((1, "production"), (2, "latest"))])
